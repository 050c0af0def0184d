"""Element types, their ranges, and PyTorch's rules for combining them."""

from __future__ import annotations

from enum import IntEnum
from functools import cached_property, lru_cache
from math import log10
from typing import Any

import numpy as np

shown_package = "gpu_tensor"  # in reprs; programs that import it as torch look for "torch." there


class Kind(IntEnum):
    """A value can be cast to its own kind or a higher one without changing its meaning."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


class dtype:
    """An element type. There is one object for each, so they compare by identity."""

    def __init__(
        self, name: str, kind: Kind, itemsize: int, c_name: str, fraction_bits: int = 0
    ) -> None:
        # No attribute is called `kind`: by that scikit-learn would take this for a NumPy dtype.
        self.name, self.category, self.itemsize, self.c_name = name, kind, itemsize, c_name
        self.fraction_bits = fraction_bits
        self.is_signed = kind is not Kind.BOOL and not name.startswith("uint")
        self.is_integer, self.is_floating_point = kind is Kind.INTEGER, kind is Kind.FLOAT
        self.is_complex = kind is Kind.COMPLEX
        self.is_inexact = kind >= Kind.FLOAT
        self.is_float8 = self.is_floating_point and itemsize == 1

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is bfloat16 or self.is_float8:
            import ml_dtypes  # noqa: F401  (slow to import; registers the name with NumPy)
        return np.dtype(self.name)

    @cached_property
    def widened(self) -> dtype:
        """The type that arithmetic is done in."""
        return float32 if self.is_floating_point and self.itemsize == 2 else self

    def to_real(self) -> dtype:
        """The type of a complex type's parts; any other type itself."""
        return _PARTS.get(self, self)

    def to_complex(self) -> dtype:
        """The smallest complex type that this one promotes to."""
        return complex128 if self.to_real() is float64 else complex64

    def __repr__(self) -> str:
        return f"{shown_package}.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.name,)


# Promotion, widening and limits all follow from these rows.
bool_ = dtype("bool", Kind.BOOL, 1, "bool")
uint8 = dtype("uint8", Kind.INTEGER, 1, "u8")
int8 = dtype("int8", Kind.INTEGER, 1, "i8")
int16 = dtype("int16", Kind.INTEGER, 2, "i16")
int32 = dtype("int32", Kind.INTEGER, 4, "i32")
int64 = dtype("int64", Kind.INTEGER, 8, "i64")
float16 = dtype("float16", Kind.FLOAT, 2, "f16", fraction_bits=10)
bfloat16 = dtype("bfloat16", Kind.FLOAT, 2, "bf16", fraction_bits=7)
float32 = dtype("float32", Kind.FLOAT, 4, "float", fraction_bits=23)
float64 = dtype("float64", Kind.FLOAT, 8, "double", fraction_bits=52)
complex64 = dtype("complex64", Kind.COMPLEX, 8, "c64", fraction_bits=23)
complex128 = dtype("complex128", Kind.COMPLEX, 16, "c128", fraction_bits=52)
# These are only stored, moved and cast, all as bytes: see core/float8.py.
float8_e4m3fn = dtype("float8_e4m3fn", Kind.FLOAT, 1, "u8", fraction_bits=3)
float8_e5m2 = dtype("float8_e5m2", Kind.FLOAT, 1, "u8", fraction_bits=2)

REAL = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
_PARTS = {complex64: float32, complex128: float64}
ALL = (*REAL, *_PARTS)  # that have arithmetic
FLOAT8 = (float8_e4m3fn, float8_e5m2)
_BY_NAME = {each.name: each for each in (*ALL, *FLOAT8)}
default = float32  # as `set_default_dtype` chose
_OF_PYTHON_TYPE: dict[type, dtype] = {bool: bool_, int: int64, float: float64, complex: complex128}


def named(name: str) -> dtype:
    if name not in _BY_NAME:
        raise TypeError(f"dtype {name} is not supported; there are {', '.join(_BY_NAME)}")
    return _BY_NAME[name]


@lru_cache(64)
def of_numpy(element: np.dtype[Any]) -> dtype:
    return named(element.name)  # cached because NumPy takes microseconds to spell a name


def of_number(kind: type) -> dtype:
    """The dtype of a tensor made from a Python `bool`, `int`, `float` or `complex`."""
    if kind is complex:
        return default.to_complex()
    return default if kind is float else _OF_PYTHON_TYPE[kind]


SPELLINGS = (dtype, type, np.dtype)  # the types of what `checked` may accept


def checked(op: str, value: object) -> dtype:
    if not isinstance(value, dtype):
        if isinstance(value, type) and value in _OF_PYTHON_TYPE:
            return _OF_PYTHON_TYPE[value]
        if isinstance(value, np.dtype) or (
            isinstance(value, type) and issubclass(value, np.generic)
        ):
            return of_numpy(np.dtype(value))
        raise TypeError(f"{op}: dtype must be one such as gpu_tensor.float32, not {value!r}")
    return value


def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest type that PyTorch uses for values of both types."""
    if type1 is not type2 and (type1.is_float8 or type2.is_float8):
        raise RuntimeError(
            f"{type1.name} and {type2.name} have no common dtype; cast first, with .to(dtype)"
        )
    if type1.is_complex or type2.is_complex:
        return promote_types(type1.to_real(), type2.to_real()).to_complex()
    if type1 is type2:
        return type1
    larger = max(type1, type2, key=lambda each: (each.category, each.itemsize))
    if (type1.category, type1.itemsize) != (type2.category, type2.itemsize):
        return larger
    # Neither holds the other, as with uint8 and int8, or float16 and bfloat16.
    return next(x for x in ALL if x.category is larger.category and x.itemsize > larger.itemsize)


def can_cast(from_: dtype, to: dtype) -> bool:
    return from_.category <= to.category


def drops_imaginary_part(from_: dtype, to: dtype) -> bool:
    return from_.is_complex and to.category in (Kind.INTEGER, Kind.FLOAT)


class _Limits:
    def __init__(self, of: dtype) -> None:
        self.dtype = of.name
        self.bits = 8 * of.itemsize

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class finfo(_Limits):
    """The limits of a floating-point dtype, or of a complex one's parts."""

    def __init__(self, type: dtype | None = None) -> None:
        type = checked("finfo", type or default).to_real()
        if not type.is_floating_point:
            raise TypeError(f"finfo: {type!r} is not a floating-point dtype; see iinfo")
        super().__init__(type)
        exponent_bits = self.bits - 1 - type.fraction_bits
        largest_exponent = 2 ** (exponent_bits - 1) - 1
        self.eps = 2.0**-type.fraction_bits
        self.max = (2 - self.eps) * 2.0**largest_exponent
        if type is float8_e4m3fn:  # its top exponent holds numbers too, and NaN in the last place
            self.max = (2 - 2 * self.eps) * 2.0 ** (largest_exponent + 1)
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - largest_exponent)
        self.resolution = float(f"1e-{int(-log10(self.eps))}")


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, type: dtype) -> None:
        type = checked("iinfo", type)
        if not type.is_integer:
            raise TypeError(f"iinfo: {type!r} is not an integer dtype; see finfo")
        super().__init__(type)
        self.min = -(1 << self.bits - 1) if type.is_signed else 0
        self.max = self.min + (1 << self.bits) - 1
