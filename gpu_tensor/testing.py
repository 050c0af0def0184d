"""Assertions about tensors."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor._tensor import Tensor
from gpu_tensor.ops.from_data import as_tensor

_TOLERANCES = {  # rtol and atol
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def _pairs(actual: Any, expected: Any, path: str) -> list[tuple[Tensor, Tensor, str]]:
    keys: Any
    if isinstance(actual, Mapping) and isinstance(expected, Mapping):
        keys = actual.keys()
        if keys != expected.keys():
            raise AssertionError(f"the keys{path} differ: {list(actual)} and {list(expected)}")
    elif all(isinstance(x, Sequence) and not isinstance(x, str) for x in (actual, expected)):
        keys = range(len(actual))
        if len(actual) != len(expected):
            raise AssertionError(f"the lengths{path} differ: {len(actual)} and {len(expected)}")
    else:
        return [(_compared(actual), _compared(expected), path)]
    return [pair for key in keys for pair in _pairs(actual[key], expected[key], f"{path}[{key!r}]")]


def _compared(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else as_tensor(np.asanyarray(value), device="cpu")


def _mismatch(
    actual: Tensor, expected: Tensor, rtol: float | None, atol: float | None, equal_nan: bool
) -> str | None:
    if rtol is None or atol is None:
        usual = [_TOLERANCES.get(each.dtype.to_real(), (0, 0)) for each in (actual, expected)]
        rtol, atol = map(max, *usual)
    actual, expected = (x.float() if x.dtype.is_float8 else x for x in (actual, expected))
    dtype = dtypes.promote_types(actual.dtype, expected.dtype)
    got, wanted = actual.to("cpu", dtype), expected.to("cpu", dtype)
    is_wrong = ~got.isclose(wanted, rtol, atol, equal_nan)
    if not is_wrong.any():
        return None
    wide = dtypes.promote_types(dtype, dtypes.float64)
    gaps = (got.to(wide) - wanted.to(wide)).abs().masked_fill(~is_wrong, -1)
    worst = tuple(map(int, np.unravel_index(int(gaps.argmax()), got.shape)))
    return (
        f"{is_wrong.sum()} of {got.numel()} elements differ by more than rtol {rtol} and atol "
        f"{atol} allow; the worst is at {worst}: {got[worst]}, where {wanted[worst]} was expected"
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless tensors, numbers, or sequences or mappings of them are close."""
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    if not allow_subclasses and type(actual) is not type(expected):
        raise TypeError(f"assert_close: {type(actual)} and {type(expected)} differ")
    checks = {"shape": True, "dtype": check_dtype, "device": check_device, "strides": check_stride}
    for got, wanted, path in _pairs(actual, expected, ""):
        differences = (
            f"the {name} is {getattr(got._spec, name)}, not {getattr(wanted._spec, name)}"
            for name, is_checked in checks.items()
            if is_checked and getattr(got._spec, name) != getattr(wanted._spec, name)
        )
        if problem := next(differences, None) or _mismatch(got, wanted, rtol, atol, equal_nan):
            problem = f"item {path}: {problem}" if path else problem
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)
