"""The operators that take or give complex numbers. Any other refuses them."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpu_tensor.core import complex_math, operators, special_functions
from gpu_tensor.core.complex_math import power, quotient, reciprocal, times_i
from gpu_tensor.core.operators import FLOAT, FLOATS, SAME, TO_COMPLEX, TO_REAL, Operator
from gpu_tensor.dtypes import Kind

COMPLEX = (Kind.COMPLEX,)

FROM_PARTS = Operator("complex", TO_COMPLEX, complex_math.from_parts, "Complex(a, b)", FLOATS)
POLAR = Operator("polar", TO_COMPLEX, complex_math.cis, "scaled(cis(b), a)", FLOATS)
CONJ = Operator("conj", SAME, np.conjugate, "conjugate(a)", COMPLEX)
SGN = Operator("sgn", SAME, operators.SIGN.numpy, operators.SIGN.c)
ANGLE = Operator(
    "angle",
    FLOAT,
    lambda a: np.where(a == a, (a < 0) * a.dtype.type(np.pi), a),
    "a != a ? a : a < 0 ? decltype(a)(3.141592653589793) : 0",
)
TIMES_I = Operator("matmul", SAME, times_i, "Complex(-a.im, a.re)", COMPLEX)
PLUS_TIMES_I = Operator(
    "matmul", SAME, lambda a, b: a + times_i(b), "a + Complex(-b.im, b.re)", COMPLEX
)
HYPOT_OF_PARTS = Operator("std", SAME, np.hypot, "hypot(a, b)", FLOATS)

# These keep their NumPy function, and their C expression through the overloads in
# kernels/common/complex.cuh and complex_math.cuh.
_UNCHANGED = (
    *(operators.ADD, operators.ADD_SCALED, operators.SUB, operators.SUB_SCALED, operators.NEG),
    *(operators.MUL, operators.SQUARE, operators.DETERMINANT, operators.ZERO_NAN),
    *(operators.EQ, operators.NE, operators.ISNAN),
    *(operators.SQRT, operators.EXP, operators.LOG, operators.LOG2, operators.LOG10),
    *(operators.SIN, operators.COS, operators.TAN, operators.TANH),
    *(operators.ASIN, operators.ACOS, operators.ATAN, operators.ADDCMUL),
    *(operators.SINH, operators.COSH, operators.ASINH, operators.ACOSH, operators.ATANH),
)
_CHANGES: dict[Operator, dict[str, Any]] = {
    **{each: {} for each in _UNCHANGED},
    operators.DIV: {"numpy": quotient},
    operators.RECIPROCAL: {"numpy": reciprocal},
    operators.RSQRT: {"numpy": lambda a: reciprocal(np.sqrt(a)), "c": "1 / sqrt(a)"},
    operators.POW: {"numpy": power},
    operators.ADDCDIV: {"numpy": lambda a, b, c, d: a + quotient(d * b, c)},
    operators.EXP2: {"numpy": complex_math.exp2},
    operators.LOGADDEXP: {"numpy": complex_math.log_add_exp},
    special_functions.SINC: {"numpy": complex_math.sinc, "headers": ()},
    operators.EXPM1: {"numpy": complex_math.expm1},
    operators.LOG1P: {"numpy": complex_math.log1p},
    operators.SIGMOID: {"numpy": complex_math.sigmoid, "c": "sigmoid(a)"},
    operators.LERP: {
        "numpy": complex_math.lerp,
        "c": "fabs(c) < 0.5f ? a + c * (b - a) : b + (c - 1) * (b - a)",
    },
    operators.OVER_SHRUNK: {
        "numpy": lambda a, b, c: quotient(a, b) * c.real,
        "c": "scaled(a / b, c.re)",
    },
    operators.CUBE: {"numpy": lambda a: power(a, np.array(3, a.dtype)), "c": "pow(a, {3, 0})"},
    operators.NAN_TO_NUM: {
        "numpy": complex_math.nan_to_num,
        "c": "replaced_parts(a, b.re, c.re, d.re)",
    },
    operators.ABS: {"rule": TO_REAL, "c": "fabs(a)"},
    ANGLE: {"rule": TO_REAL, "numpy": np.angle, "c": "atan2(a.im, a.re)"},
    SGN: {"numpy": complex_math.direction, "c": "direction(a)"},
    operators.ISINF: {"c": "isinf(a)"},
    operators.ISFINITE: {"c": "isfinite(a)"},
    operators.ISCLOSE: {
        "numpy": lambda a, b, c, d, e: operators.ISCLOSE.numpy(a, b, c, d.real, e.real),
        "c": operators.ISCLOSE.c.replace("e + d *", "e.re + d.re *"),
    },
}

# What takes a real operator's place when an operand is complex.
FORMS = {
    real: replace(real, kinds=COMPLEX, takes_out=False, **changes)
    for real, changes in _CHANGES.items()
}
