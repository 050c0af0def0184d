"""Reductions along dims."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec, view_of
from gpu_tensor.core import operators, settings
from gpu_tensor.core.caching import planned
from gpu_tensor.core.complex_operators import HYPOT_OF_PARTS
from gpu_tensor.core.dispatch import Call, call_filling, call_of, call_through_views, plan_copy
from gpu_tensor.core.operators import Operator
from gpu_tensor.core.primitives import Primitive, Reduce, Reducer
from gpu_tensor.devices import CPU
from gpu_tensor.layout import Ints
from gpu_tensor.ops import pointwise
from gpu_tensor.ops.arguments import (
    Dims,
    hashable,
    named,
    public,
    require_no_part_dropped,
    wrap_dim,
    wrap_dims,
)
from gpu_tensor.ops.casting import cast
from gpu_tensor.ops.complex_numbers import real, view_as_real
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.views import at_least_1d, reshaped
from gpu_tensor.ops.writing import Selection, deliver_all, run_into

_OF_NOTHING: dict[Reducer, float] = {
    "sum": 0,
    "norm": 0,
    "prod": 1,
    "any": False,
    "all": True,
    "logsumexp": -math.inf,
    "mean": math.nan,
    "var": math.nan,
    "std": math.nan,
}


def reduced_dims(op: str, dim: object, spec: Spec) -> Ints:
    """None, or no dims, means all of them. A 0-d tensor counts as 1-d."""
    if dim is None or hashable(dim) == ():
        return tuple(range(spec.rank or 1))
    if type(dim) is int:
        return (wrap_dim(op, dim, spec.shape),)
    return tuple(sorted(wrap_dims(op, dim, spec.shape)))


def reduced_shape(spec: Spec, dims: Ints, keepdim: bool) -> Ints:
    sizes = enumerate(spec.shape)
    return tuple([1 if axis in dims else n for axis, n in sizes if keepdim or axis not in dims])


def _result_dtype(
    reducer: Reducer, given: dtypes.dtype, asked: dtypes.dtype | None
) -> dtypes.dtype:
    dtype = given if asked is None else dtypes.checked(reducer, asked)
    if reducer in ("argmax", "argmin"):
        if given is dtypes.bool_:
            raise RuntimeError(f"{reducer} is not defined for bool tensors")
        return dtypes.int64
    if reducer in ("any", "all"):
        return given if given is dtypes.uint8 else dtypes.bool_
    if reducer in ("var", "std"):
        dtype = dtype.to_real()
    if dtype.is_inexact:
        return dtype
    if reducer in ("mean", "var", "std"):
        raise RuntimeError(f"{reducer}: expected a floating-point dtype, not {dtype.name}")
    if reducer == "logsumexp":
        return settings.get_default_dtype()
    return dtypes.int64 if reducer in ("sum", "prod") and asked is None else dtype


def is_read_exactly(given: dtypes.dtype, dtype: dtypes.dtype) -> bool:
    """Whether a kernel that works in `dtype` sees the same values as after a cast to it."""
    holds = dtypes.promote_types(given, dtype) is dtype and given.is_complex == dtype.is_complex
    return given is dtype or (holds and dtype.widened is dtype)


def call_along(
    record: Callable[..., Primitive],
    op: str,
    results: tuple[Spec, ...],
    spec: Spec,
    dim: int,
    kind: object,
) -> Call:
    dim = wrap_dim(op, dim, spec.shape)
    work = record(op, tuple(map(at_least_1d, results)), (at_least_1d(spec),), dim, kind)
    return call_of(work) if spec.rank else call_through_views(work, results)


def after_cast(spec: Spec, dtype: dtypes.dtype, plan: Callable[[Spec], Call]) -> Call:
    require_no_part_dropped(spec.dtype, dtype)
    converting = plan_copy(spec.densified(dtype), spec)
    call = plan(converting.result)
    return Call(call.results, lambda result, x: call.kernel(result, converting.run(x)))


def _spread_of_parts(of_parts: Call, source: Spec, result: Spec, join: Operator) -> Call:
    """A complex variance is that of the real parts plus that of the imaginary parts."""
    parts, pairs = source.as_real(), result.viewed(result.shape, [2 * n for n in result.strides])

    def kernel(result: Tensor, input: Tensor) -> None:
        both = of_parts.run(view_of(input, parts))
        apply(join, view_of(both, pairs), view_of(both, pairs, 1), out=result)

    return Call((result,), kernel)


def _write_complex_logsumexp(dims: Ints, result: Tensor, input: Tensor) -> None:
    top = pointwise.nan_to_num(amax(real(input), dims, True), 0, 0, 0)
    logs = pointwise.log(sum(pointwise.exp(input - top), dims, True))
    pointwise.add(logs, top, out=reshaped(result, top._spec.shape))


@planned
def _plan(
    reducer: Reducer,
    spec: Spec,
    dim: Any,
    keepdim: bool,
    asked: dtypes.dtype | None = None,
    correction: float = 0,
    scale: float = 1,
) -> Call:
    dtype = _result_dtype(reducer, spec.dtype, asked)
    if asked is not None and not is_read_exactly(spec.dtype, dtype):
        return after_cast(spec, dtype, lambda cast: _plan(reducer, cast, dim, keepdim, dtype))
    if spec.dtype.is_complex and reducer in ("any", "all"):
        return after_cast(spec, dtypes.bool_, lambda cast: _plan(reducer, cast, dim, keepdim))
    dims, source = reduced_dims(reducer, dim, spec), at_least_1d(spec)
    result = contiguous_spec(reduced_shape(spec, dims, keepdim), dtype, spec.device)
    if 0 in [source.shape[axis] for axis in dims]:
        if reducer in _OF_NOTHING:
            return call_filling(reducer, result, _OF_NOTHING[reducer])
        error = RuntimeError if dim in (None, ()) and "arg" not in reducer else IndexError
        raise error(f"{reducer}: shape {spec.shape} has no elements along dim {dim} to pick from")

    if spec.dtype.is_complex and reducer in ("var", "std"):
        of_parts = _plan(reducer, source.as_real(), dims, False, None, correction)
        return _spread_of_parts(
            of_parts, source, result, operators.ADD if reducer == "var" else HYPOT_OF_PARTS
        )
    if spec.dtype.is_complex and reducer == "logsumexp":
        return Call((result,), partial(_write_complex_logsumexp, dims))
    op = reducer
    results = (result, result.densified(dtypes.int64)) if reducer in ("max", "min") else (result,)
    if dtype is dtypes.bool_ and reducer in ("sum", "prod"):
        reducer = "any" if reducer == "sum" else "all"
    written = (result.densified(dtypes.bool_),) if reducer in ("any", "all") else results
    work = Reduce(op, written, (source,), reducer, dims, correction, scale)
    is_as_given = source is spec and written[0].dtype is dtype
    return call_of(work) if is_as_given else call_through_views(work, results)


@planned
def plan_on_cpu(
    reducer: Reducer,
    spec: Spec,
    dim: Any,
    keepdim: bool,
    *result_dtypes: dtypes.dtype,
    rank: int | None = None,
) -> Call | None:
    """For a reducer that only the CPU has; None if the op has to be composed of others.

    The rank is the lower median's unless it is given.
    """
    is_refused = spec.dtype.is_complex or spec.dtype in dtypes.FLOAT8
    if spec.device is not CPU or not (spec.rank and spec.numel) or is_refused:
        return None
    dims = reduced_dims(reducer, dim, spec)
    shape = reduced_shape(spec, dims, keepdim)
    results = tuple([contiguous_spec(shape, dtype, CPU) for dtype in result_dtypes])
    length = math.prod([spec.shape[axis] for axis in dims])
    rank = (length - 1) // 2 if rank is None else rank
    is_many = spec.numel > 8192 or spec.numel > 1024 * length
    is_low = 64 * rank <= length or length <= 4
    if reducer in ("kthvalue", "median") and is_low and is_many:
        return None  # top-k finds it sooner
    return call_of(Reduce(reducer, results, (spec,), reducer, dims, rank=rank))


def _accumulation(reducer: Reducer, doc: str) -> Callable[..., Tensor]:
    def op(
        input: Tensor,
        dim: Dims = None,
        keepdim: bool = False,
        *,
        dtype: dtypes.dtype | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        if type(dim) is not int:  # the call would cost a fiftieth of a tiny op's time
            dim = hashable(dim)
        if out is None:
            return _plan(reducer, input._spec, dim, keepdim, dtype).run(input)
        call = _plan(reducer, input._spec, dim, keepdim, dtype or out._spec.dtype)
        return run_into(reducer, call, out, input)

    return public(named(reducer, doc, op))


sum = _accumulation("sum", "The sum; of integers and bools, as int64.")
prod = _accumulation("prod", "The product; of integers and bools, as int64.")
mean = _accumulation("mean", "The mean.")


def _reduction(reducer: Reducer, doc: str) -> Callable[..., Tensor]:
    def op(
        input: Tensor, dim: Dims = None, keepdim: bool = False, *, out: Tensor | None = None
    ) -> Tensor:
        dim = hashable(dim)
        if reducer in ("any", "all") and dim == ():  # these two reduce nothing then
            input, dim, keepdim = input.unsqueeze(0), 0, False
        call = _plan(reducer, input._spec, dim, keepdim)
        return call.run(input) if out is None else run_into(reducer, call, out, input)

    return public(named(reducer, doc, op))


amax = _reduction("amax", "The largest value; NaN wins.")
amin = _reduction("amin", "The smallest value; NaN wins.")
argmax = _reduction("argmax", "The index of the first largest value; NaN wins.")
argmin = _reduction("argmin", "The index of the first smallest value; NaN wins.")
any = _reduction("any", "Whether some value is not zero.")
all = _reduction("all", "Whether no value is zero.")
logsumexp = _reduction("logsumexp", "log(sum(exp(x))), without overflow.")


def _extreme(
    reducer: Reducer, overall: Reducer, pairwise: Callable[..., Tensor]
) -> Callable[..., Any]:
    def op(
        input: Tensor,
        dim: int | Sequence[int] | Tensor | None = None,
        keepdim: bool = False,
        *,
        other: Tensor | None = None,
        out: Any = None,
    ) -> Tensor | Selection:
        if other is not None or isinstance(dim, Tensor):
            return pairwise(input, dim if other is None else other, out=out)
        if dim is None:
            call = _plan(overall, input._spec, None, keepdim)
            return call.run(input) if out is None else run_into(overall, call, out, input)
        if type(dim) is not int:  # several dims are refused here
            dim = wrap_dim(reducer, hashable(dim), input._spec.shape)
        results = _plan(reducer, input._spec, dim, keepdim).run_all(input)
        return Selection(*deliver_all(reducer, results, out))

    doc = (
        f"With a dim, its values and indices; with a tensor, `{pairwise.__name__}`; "
        f"else `{overall}` of everything."
    )
    return public(named(reducer, doc, op))


max = _extreme("max", "amax", pointwise.maximum)
min = _extreme("min", "amin", pointwise.minimum)


def dim_and_correction(
    op: str, dim: Dims, unbiased: bool | None, correction: float | None
) -> tuple[Dims, float]:
    if isinstance(dim, bool):  # var(x, False)
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise TypeError(f"{op}: got both unbiased and correction")
    return dim, correction


def _spread(reducer: Reducer, doc: str) -> Callable[..., Tensor]:
    def op(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        dim, correction = dim_and_correction(reducer, dim, unbiased, correction)
        call = _plan(reducer, input._spec, hashable(dim), keepdim, None, float(correction))
        return call.run(input) if out is None else run_into(reducer, call, out, input, casts=True)

    return public(named(reducer, doc, op))


var = _spread("var", "The variance, divided by the count less `correction` (1 by default).")
std = _spread("std", "The square root of `var`.")


@public
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many values are not zero."""
    spec = input._spec
    is_whole = dim is None and spec.dtype.widened is spec.dtype
    if is_whole and (call := plan_on_cpu("count_nonzero", spec, None, False, dtypes.int64)):
        return call.run(input)
    return sum(cast(input, dtypes.bool_), dim)


def wide_euclidean_norm(input: Tensor, dim: Dims, keepdim: bool, scale: float = 1) -> Tensor:
    """The 2-norm times `scale`, in the widened dtype."""
    spec = input._spec
    if spec.dtype.is_complex:
        dims = reduced_dims("norm", dim, spec) if spec.rank else ()
        norms = wide_euclidean_norm(view_as_real(input), (*dims, -1), keepdim, scale)
        return norms.squeeze(-1) if keepdim else norms
    return _plan("norm", spec, hashable(dim), keepdim, spec.dtype.widened, 0, scale).run(input)
