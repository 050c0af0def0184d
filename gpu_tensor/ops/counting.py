"""Which values occur, and how often. Results whose size depends on the data wait for the device."""

from __future__ import annotations

import operator
from math import prod
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import MAX_RANK, Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.cpu_primitives import Bincount, Unique, not_countable
from gpu_tensor.core.dispatch import Call, call_of
from gpu_tensor.core.recording import Uncapturable, refuse_in_capture
from gpu_tensor.devices import CPU
from gpu_tensor.ops import cumulative, logic, pointwise, reduction, views
from gpu_tensor.ops.arguments import TensorLike, public, unsupported_dtype
from gpu_tensor.ops.casting import cast, contiguous
from gpu_tensor.ops.complex_numbers import view_as_real
from gpu_tensor.ops.creation import positions, tensor_beside
from gpu_tensor.ops.gathering import index_select, masked_slices, take, true_positions
from gpu_tensor.ops.joining import stack
from gpu_tensor.ops.promotion import comparable
from gpu_tensor.ops.scattering import index_add_into, index_copy_into
from gpu_tensor.ops.sorting import argsort, searchsorted, sort
from gpu_tensor.ops.statistics import diff
from gpu_tensor.ops.writing import deliver

# Up to either, `isin` compares all pairs, and needs no sort or search.
_FEW_TESTS, _FEW_PAIRS = 16, 1 << 14
_MOST_ON_ONE_THREAD = 1 << 19  # with nothing to sort, more values are done sooner by several ops


def _lexical_order(rows: Tensor) -> Tensor:
    if rows._spec.dtype.is_complex:  # by the real part, and then the imaginary part
        rows = views.flatten(view_as_real(rows), 1)
    count, width = rows._spec.shape
    if width == 1:
        return argsort(rows[:, 0])
    order = positions(count, rows._spec.device)
    for column in reversed(range(width)):  # each sort is stable, so the first column decides last
        order = order[argsort(rows[:, column][order])]
    return order


@planned
def _plan_unique(
    op: str, spec: Spec, sorts: bool, with_inverse: bool, with_counts: bool
) -> Call | None:
    is_plain = spec.dtype.is_integer or spec.dtype in (dtypes.float32, dtypes.float64)
    if spec.device is not CPU or not is_plain or not spec.numel:
        return None
    if not sorts and spec.numel > _MOST_ON_ONE_THREAD:
        return None
    values = contiguous_spec((1,), spec.dtype, CPU)
    inverse, counts = (contiguous_spec(shape, dtypes.int64, CPU) for shape in (spec.shape, (1,)))
    results = (values, *[inverse] * with_inverse, *[counts] * with_counts)
    return call_of(Unique(op, results, (spec,), sorts, with_inverse, with_counts))


def _runs(
    op: str,
    input: Tensor,
    dim: int | None,
    sorts: bool,
    with_inverse: bool,
    with_counts: bool,
    with_index: bool = False,
) -> Any:
    if dim is None and not with_index:
        input = contiguous(input) if input._spec.device is CPU else input
        if call := _plan_unique(op, input._spec, sorts, bool(with_inverse), bool(with_counts)):
            refuse_in_capture(Uncapturable.SHAPE_FROM_DATA)
            return tuple(call.run_all(input)) if call.others else call.run(input)
    axis = 0 if dim is None else views.dim_of_sized(op, dim, input._spec)
    slices = views.flatten(input) if dim is None else views.movedim(input, axis, 0)
    count, *slice_shape = slices._spec.shape
    rows = views.reshaped(slices, (count, prod(slice_shape)))
    order = _lexical_order(rows) if sorts else None
    rows = rows if order is None else index_select(rows, 0, order)

    is_first = rows.new_ones(count, dtype=dtypes.bool_)
    if rows._spec.shape[1] == 1:
        logic.ne(rows[1:, 0], rows[:-1, 0], out=is_first[1:])
    else:
        reduction.any(logic.ne(rows[1:], rows[:-1]), 1, out=is_first[1:])
    if with_index or with_counts:
        starts = true_positions(is_first)
        values = index_select(rows, 0, starts)
    else:
        values = masked_slices(op, rows, rows._spec, is_first)
    values = views.reshaped(values, (len(values), *slice_shape))
    results = [views.movedim(values, 0, axis)]
    if with_index and order is not None:  # the sort is stable, so a run starts with its earliest
        results.append(index_select(order, 0, starts))
    if with_inverse:
        runs = cumulative.cumsum(is_first, 0) - 1
        inverse = runs
        if order is not None:
            inverse = index_copy_into("new", runs.new_empty(count), 0, order, runs)
        results.append(views.reshaped(inverse, input._spec.shape) if dim is None else inverse)
    if with_counts:
        results.append(diff(starts, append=starts.new_full((1,), count)))
    return tuple(results) if len(results) > 1 else results[0]


@public
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
    *,
    return_index: bool = False,
) -> Any:
    """The distinct values, or slices of a dim, always in order. On request there follow where each
    first occurs, which of them each element is, and their counts.
    """
    return _runs("unique", input, dim, True, return_inverse, return_counts, return_index)


@public
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal values or slices; on request, indices and counts."""
    return _runs("unique_consecutive", input, dim, False, return_inverse, return_counts)


@planned
def _plan_bincount(spec: Spec, minlength: int) -> Call:
    result = contiguous_spec((1,), dtypes.int64, CPU)
    return call_of(Bincount("bincount", (result,), (spec,), minlength))


@public
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each whole number from 0 occurs, or the sum of its weights."""
    spec = input._spec
    if not spec.dtype.is_integer:
        raise unsupported_dtype("bincount", spec.dtype)
    if spec.device is CPU and weights is None and spec.rank == 1 and minlength >= 0:
        refuse_in_capture(Uncapturable.READING)
        return _plan_bincount(spec, operator.index(minlength)).run(input)
    lowest, highest = stack([input.amin(), input.amax()]).tolist() if spec.numel else (0, -1)
    if spec.rank != 1 or min(lowest, minlength) < 0:
        raise not_countable(spec.shape, lowest, minlength)
    if weights is None:
        weights = views.expand(input.new_ones((), dtype=dtypes.int64), spec.shape)
    elif weights._spec.dtype is not dtypes.float32:
        weights = cast(weights, dtypes.float64)
    totals = input.new_zeros(max(highest + 1, minlength), dtype=weights._spec.dtype)
    return index_add_into("new", totals, 0, cast(input, dtypes.int64), weights)


@public
def isin(
    elements: TensorLike,
    test_elements: TensorLike,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Whether each of `elements` is among `test_elements`."""
    dtype, (elements, test_elements) = comparable("isin", elements, test_elements)
    tensor: Any = elements if isinstance(elements, Tensor) else test_elements
    wanted, known = (tensor_beside(tensor, each, dtype) for each in (elements, test_elements))
    if known._spec.numel == 0:
        return deliver("isin", wanted.new_full(wanted._spec.shape, invert, dtype=dtypes.bool_), out)
    count = known._spec.numel
    is_few = count <= _FEW_TESTS or count * wanted._spec.numel <= _FEW_PAIRS
    if is_few and not dtype.is_complex and wanted._spec.rank < MAX_RANK:
        known = views.reshaped(known, (count,) + (1,) * wanted._spec.rank)
        if invert:
            return deliver("isin", reduction.all(logic.ne(known, wanted), 0), out)
        return deliver("isin", reduction.any(logic.eq(known, wanted), 0), out)
    ordered = sort(views.flatten(known)).values
    nearest = take(ordered, pointwise.clamp(searchsorted(ordered, wanted), max=len(ordered) - 1))
    return (logic.ne if invert else logic.eq)(nearest, wanted, out=out)
