"""Checks and spellings of arguments that many ops share."""

import math
import sys
from collections.abc import Sequence
from functools import cache, wraps
from operator import index
from types import FunctionType
from typing import Any, SupportsIndex, cast

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.autocasting import autocast_arguments, autocasts
from gpu_tensor.core.caching import Function, planned
from gpu_tensor.core.errors import unsupported_dtype as unsupported_dtype
from gpu_tensor.dtypes import dtype, finfo, iinfo
from gpu_tensor.interop.foreign import NEVER_FOREIGN, adopted
from gpu_tensor.layout import Ints

Number = bool | int | float
TensorLike = Tensor | complex
Dims = int | Sequence[int] | None
Sizes = SupportsIndex | Sequence[SupportsIndex]

_NUMPY_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}


def public(op: Function) -> Function:
    """Accepts NumPy's keywords and other libraries' tensors, and names what should be a tensor.

    Arguments are converted before the op runs. `out` is not, and an op that takes a list of
    tensors passes that to `adopted` itself, so that lists of sizes need not be searched.
    """

    @wraps(op)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        for argument in arguments:
            if type(argument) not in NEVER_FOREIGN:
                arguments = adopted(arguments)
                break
        if autocasts:
            arguments, keywords = autocast_arguments(checked.__name__, arguments, keywords)
        try:
            if not keywords:
                return op(*arguments)
            for name in keywords:
                if name in _NUMPY_SPELLINGS or type(keywords[name]) not in NEVER_FOREIGN:
                    keywords = _converted(op.__name__, keywords)
                    break
            return op(*arguments, **keywords)
        except AttributeError as error:
            if error.name != "_spec":
                raise
            raise not_a_tensor(op.__name__, error.obj) from None

    return cast(Function, checked)


def _converted(op: str, keywords: dict[str, Any]) -> dict[str, Any]:
    for alias, name in _NUMPY_SPELLINGS.items():
        if alias in keywords and name in keywords:
            raise TypeError(f"{op}: got both {name} and its alias {alias}")
    return {
        _NUMPY_SPELLINGS.get(name, name): value if name == "out" else adopted(value)
        for name, value in keywords.items()
    }


def named(name: str, doc: str | None, function: Function) -> Function:
    """Gives a function that a factory made its public name."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def make_picklable(module: str) -> None:
    """Pickle looks a function up by module and name, and a factory's module has no such name."""
    for name, value in vars(sys.modules[module]).items():
        is_own_name = isinstance(value, FunctionType) and value.__name__ == name
        if is_own_name and vars(sys.modules[value.__module__]).get(name) is not value:
            value.__module__ = module


def not_a_tensor(op: str, value: object) -> TypeError:
    kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
    return TypeError(f"{op}: expected a Tensor, not {kind}; gpu_tensor.as_tensor converts one")


def require_float(op: str, spec: Spec) -> None:
    if not spec.dtype.is_floating_point:
        raise RuntimeError(f"{op}: expected a floating-point tensor, not {spec.dtype.name}")


def require_inexact(op: str, spec: Spec) -> None:
    if not spec.dtype.is_complex:
        require_float(op, spec)


def require_no_part_dropped(given: dtype, wanted: dtype) -> None:
    if dtypes.drops_imaginary_part(given, wanted):
        raise RuntimeError(
            f"a {given.name} tensor cannot be used as {wanted.name}; take its .real or .abs()"
        )


def require_one_dtype(op: str, *specs: Spec) -> dtype:
    for spec in specs:
        if spec.dtype is not specs[0].dtype:
            listed = " and ".join(spec.dtype.name for spec in specs)
            raise RuntimeError(f"{op}: the tensors must have one dtype, not {listed}")
    return specs[0].dtype


def wrap_dim(op: str, dim: object, shape: Sequence[int], added: int = 0) -> int:
    """`dim` counted from the front. A 0-d tensor has the dims of a 1-d one."""
    # Not `index`: a tensor could change after the plan made from its value was cached.
    if isinstance(dim, bool) or not isinstance(dim, (int, np.integer)):
        raise TypeError(f"{op}: a dim must be an int, not {dim!r}")
    rank = max(len(shape) + added, 1)
    if not -rank <= dim < rank:
        raise IndexError(
            f"{op}: dim {dim} is out of range for shape {tuple(shape)}; "
            f"expected {-rank} to {rank - 1}"
        )
    return int(dim) % rank


def wrap_dims(op: str, dims: object, shape: Sequence[int]) -> Ints:
    given = dims if isinstance(dims, tuple | list) else (dims,)
    wrapped = tuple(wrap_dim(op, dim, shape) for dim in given)
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{op}: {dims} names a dim more than once")
    return wrapped


def hashable(dims: Any) -> Any:
    """Dims as a plain value that a plan can be cached by."""
    if dims is None or type(dims) is int:
        return dims
    if isinstance(dims, (list, tuple, range)):
        return tuple(dims)
    return index(dims) if isinstance(dims, (np.integer, Tensor)) else dims


def ints_of(op: str, given: Sequence[Any], keyword: Any = None) -> Ints:
    """Whole numbers given one by one, as one sequence, or by keyword."""
    if keyword is not None:
        if given:
            raise TypeError(f"{op}: got sizes both by position and by keyword")
        given = (keyword,)
    if len(given) == 1:
        if type(first := given[0]) is int:
            return (first,)
        if isinstance(first, (tuple, list)):
            given = first
    try:
        return tuple(map(index, given))
    except TypeError:
        raise TypeError(f"{op}: expected whole numbers, not {tuple(given)!r:.200}") from None


def shape_of(op: str, given: Sequence[Any], keyword: Any = None) -> Ints:
    if not given and keyword is None:
        raise TypeError(f"{op}: a size is required; () gives a 0-d tensor")
    shape = ints_of(op, given, keyword)
    if shape and min(shape) < 0:
        raise RuntimeError(f"{op}: size {shape} has a negative dimension")
    return shape


_NARROW_FLOATS = {each.name for each in (dtypes.bfloat16, *dtypes.FLOAT8)}  # ml_dtypes' scalars


@planned
def number_kind(given: type) -> type | None:
    """bool, int, float or complex, for Python's and NumPy's scalar types."""
    if issubclass(given, bool | np.bool_):
        return bool
    if issubclass(given, int | np.integer):
        return int
    if issubclass(given, float | np.floating) or given.__name__ in _NARROW_FLOATS:
        return float
    return complex if issubclass(given, complex | np.complexfloating) else None


def number_of(op: str, value: Any, allow_complex: bool = False) -> Number:
    """A Python number, from that or from a NumPy scalar or a 0-d tensor."""
    if type(value) in (int, float):
        return value  # type: ignore[no-any-return]
    if isinstance(value, Tensor) and value._spec.rank == 0:
        value = value.item()
    kind = number_kind(type(value))
    if kind is None or (kind is complex and not allow_complex):
        wanted = "number" if allow_complex else "real number"
        raise TypeError(f"{op}: expected a {wanted}, not {value!r:.80}")
    number: Number = kind(value)
    return number


@cache
def range_of(target: dtype) -> tuple[float, float]:
    limits = finfo(target) if target.is_inexact else iinfo(target)
    return limits.min, limits.max


@cache
def whole_range(target: dtype) -> tuple[int, int]:
    """The ends of the run of whole numbers that a dtype holds exactly."""
    if target.is_inexact:
        return -(2 << target.fraction_bits), 2 << target.fraction_bits
    return (0, 1) if target is dtypes.bool_ else (iinfo(target).min, iinfo(target).max)


def require_whole_range(op: str, target: dtype, *numbers: int) -> None:
    low, high = whole_range(target)
    for number in numbers:
        if not low <= number <= high:
            raise RuntimeError(
                f"{op}: {number} is out of range for {target.name}, "
                f"which holds the whole numbers from {low} to {high}"
            )


def _fitting_parts(op: str, number: complex, target: dtype) -> complex:
    if number.imag and not target.is_complex:
        raise RuntimeError(f"{op}: {target.name} cannot hold the complex number {number}")
    real, imag = (fitting(op, part, target.to_real()) for part in (number.real, number.imag))
    return complex(real, imag) if target.is_complex else real


def fitting(op: str, value: Any, target: dtype) -> Number:
    """The number, if a tensor of dtype `target` can hold it."""
    number = number_of(op, value, allow_complex=True)
    if target is dtypes.bool_:
        return bool(number)
    if target.is_complex or type(number) is complex:
        return _fitting_parts(op, number, target)  # type: ignore[return-value]
    lowest, highest = range_of(target)
    if target.is_floating_point:
        if lowest <= number <= highest or number != number or abs(number) == math.inf:
            return float(number)
    elif lowest <= number <= highest:
        return int(number)
    elif target is dtypes.uint8 and isinstance(number, int) and -highest <= number < 0:
        return number  # wraps round, as in PyTorch
    raise RuntimeError(f"{op}: {number} cannot be converted to {target.name} without overflow")
