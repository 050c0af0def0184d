"""Reading a tensor at given indices."""

from __future__ import annotations

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.cpu_primitives import Compress, Coordinates
from gpu_tensor.core.dispatch import Call, call_of, call_through_views, common_device
from gpu_tensor.core.primitives import Gather, Nonzero
from gpu_tensor.core.recording import Uncapturable, refuse_in_capture
from gpu_tensor.devices import CPU
from gpu_tensor.layout import Ints, broadcast_shapes
from gpu_tensor.ops import pointwise, reduction
from gpu_tensor.ops.arguments import TensorLike, public, wrap_dim
from gpu_tensor.ops.casting import cast, contiguous, item
from gpu_tensor.ops.joining import stack
from gpu_tensor.ops.views import at_least_1d, broadcast_tensors, expand, replaced, reshaped
from gpu_tensor.ops.writing import deliver, run_into


def require_index_dtype(op: str, index: Spec) -> None:
    if index.dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(f"{op}: the index must be int64 or int32, not {index.dtype.name}")


@planned
def require_index_within(
    op: str, index: Spec, other: Spec, role: str, free_dim: int | None
) -> None:
    """The index has the rank of `other`, and is no larger but along `free_dim`."""
    sizes, limits = index.shape or (1,), other.shape or (1,)
    if len(sizes) != len(limits):
        raise RuntimeError(f"{op}: index {index.shape} and {role} {other.shape} differ in rank")
    for axis, (size, limit) in enumerate(zip(sizes, limits, strict=True)):
        if size > limit and axis != free_dim:
            raise RuntimeError(
                f"{op}: index {index.shape} is larger than {role} {other.shape} at dim {axis}"
            )


@planned
def _plan_gather(op: str, source: Spec, dim: int, index: Spec, wrap: bool, has_out: bool) -> Call:
    dim = wrap_dim(op, dim, source.shape)
    if index.numel:
        require_index_dtype(op, index)
        require_index_within(op, index, source, "input", dim)
    result = contiguous_spec(index.shape, source.dtype, common_device(op, (source, index)))
    operands = at_least_1d(source), at_least_1d(index)
    work = Gather(op, (at_least_1d(result),), operands, dim, wrap, has_out)
    return call_of(work) if source.rank and index.rank else call_through_views(work, (result,))


@public
def gather(
    input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None
) -> Tensor:
    """result[i][j] = input[index[i][j]][j] for dim 0, and likewise for any dim and rank."""
    if sparse_grad:
        raise NotImplementedError("gather: cannot take sparse_grad=True; there is no autograd")
    call = _plan_gather("gather", input._spec, dim, index._spec, False, out is not None)
    return call.run(input, index) if out is None else run_into("gather", call, out, input, index)


@planned
def spread_over_slices(indexed: Spec, dim: int, index: Spec) -> tuple[Spec, Spec]:
    """Views that make picking whole slices along `dim`, by an index of any shape, a gather.

    The index is expanded over the other dims, and `indexed` over all the index's but the first.
    """
    index = at_least_1d(index)
    extra = index.shape[1:]
    shape = replaced(indexed.shape, dim, *index.shape)
    return (
        indexed.viewed(
            replaced(indexed.shape, dim, indexed.shape[dim], *extra),
            replaced(indexed.strides, dim, indexed.strides[dim], *(0,) * len(extra)),
        ),
        index.viewed(shape, replaced((0,) * indexed.rank, dim, *index.strides)),
    )


@planned
def plan_slices(
    op: str, source: Spec, dim: int, index: Spec, wrap: bool, has_out: bool = False
) -> Call:
    """Picks slices along `dim`; the index's dims take its place."""
    require_index_dtype(op, index)
    operands = spread_over_slices(source, dim, index)
    place = common_device(op, operands)
    written = contiguous_spec(operands[1].shape, source.dtype, place)
    result = contiguous_spec(replaced(source.shape, dim, *index.shape), source.dtype, place)
    return call_through_views(Gather(op, (written,), operands, dim, wrap, has_out), (result,))


@planned
def _plan_index_select(source: Spec, dim: int, index: Spec, has_out: bool) -> Call:
    dim = wrap_dim("index_select", dim, source.shape)
    if index.rank > 1 or (source.rank == 0 and index.numel != 1):
        error = IndexError if index.rank > 1 else RuntimeError
        raise error(f"index_select: cannot index shape {source.shape} by shape {index.shape}")
    picks = at_least_1d(index) if source.rank else index.viewed((), ())
    return plan_slices("index_select", at_least_1d(source), dim, picks, False, has_out)


@public
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The slices of a dim that a vector of indices names."""
    call = _plan_index_select(input._spec, dim, index._spec, out is not None)
    if out is None:
        return call.run(input, index)
    return run_into("index_select", call, out, input, index)


@public
def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at row-major positions, in the index's shape."""
    flat = reshaped(input, (input._spec.numel,))
    return deliver(
        "take", plan_slices("take", flat._spec, 0, index._spec, True).run(flat, index), out
    )


@public
def take_along_dim(
    input: Tensor, indices: Tensor, dim: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """`gather`, with the other dims broadcast; without a dim, both tensors are flattened."""
    op = "take_along_dim"
    if dim is None:
        input, indices, dim = input.flatten(), indices.flatten(), 0
    shapes = input._spec.shape, indices._spec.shape
    if len(shapes[0]) != len(shapes[1]):
        raise RuntimeError("{}: input {} and indices {} differ in rank".format(op, *shapes))
    dim = wrap_dim(op, dim, shapes[0])
    if shapes[0]:
        sizes = replaced(broadcast_shapes(op, *(replaced(s, dim, 1) for s in shapes)), dim, -1)
        input, indices = expand(input, sizes), expand(indices, sizes)
    return deliver(
        op, _plan_gather(op, input._spec, dim, indices._spec, True, False).run(input, indices), out
    )


def _flags(mask: Tensor) -> Tensor:
    refuse_in_capture(Uncapturable.SHAPE_FROM_DATA)
    spec = mask._spec
    return (
        mask
        if spec.dtype is dtypes.bool_ and spec.is_contiguous
        else contiguous(cast(mask, dtypes.bool_))
    )


@planned
def _plan_coordinates(mask: Spec, shape: Ints, is_matrix: bool) -> Call:
    result = contiguous_spec((1, len(shape)) if is_matrix else (1,), dtypes.int64, CPU)
    return call_of(
        Coordinates("nonzero", (result,) * (1 if is_matrix else len(shape)), (mask,), shape)
    )


def true_positions(mask: Tensor) -> Tensor:
    """The row-major positions of the values that are not zero. Waits for the device to count."""
    mask = _flags(mask)
    spec = mask._spec
    if spec.device is CPU:
        return _plan_coordinates(spec, (spec.numel,), False).run(mask)
    flat = reshaped(mask, (spec.numel,))
    return _plan_nonzero(flat._spec, item(reduction.sum(flat))).run(flat)


@planned
def _plan_nonzero(mask: Spec, count: int) -> Call:
    return call_of(
        Nonzero("nonzero", (contiguous_spec((count,), dtypes.int64, mask.device),), (mask,))
    )


def true_coordinates(mask: Tensor) -> tuple[Tensor, ...]:
    if mask._spec.device is CPU and mask._spec.rank > 1:
        mask = _flags(mask)
        return tuple(_plan_coordinates(mask._spec, mask._spec.shape, False).run_all(mask))
    remaining, coordinates = true_positions(mask), []
    for size in mask._spec.shape[:0:-1]:
        quotient = pointwise.floor_divide(remaining, size or 1)
        coordinates.append(pointwise.sub(remaining, quotient, alpha=size))
        remaining = quotient
    return (remaining, *reversed(coordinates))


@public
def nonzero(
    input: Tensor, *, out: Tensor | None = None, as_tuple: bool = False
) -> Tensor | tuple[Tensor, ...]:
    """The indices of the values that are not zero: one row each, or one vector for each dim."""
    if as_tuple:
        if out is not None:
            raise TypeError("nonzero: cannot take both out and as_tuple")
        return true_coordinates(input)
    if input._spec.device is CPU and input._spec.rank:
        mask = _flags(input)
        return deliver(
            "nonzero", _plan_coordinates(mask._spec, mask._spec.shape, True).run(mask), out
        )
    return deliver("nonzero", stack(true_coordinates(input), 1)[:, : input._spec.rank], out)


@planned
def _plan_compress(op: str, source: Spec, mask: Spec) -> Call | None:
    result = contiguous_spec((1, *source.shape[1:]), source.dtype, source.device)
    if common_device(op, (source, mask)) is not CPU or source.dtype.is_float8 or not result.numel:
        return None
    flat = mask.viewed((mask.numel,), (1,))
    return call_through_views(Compress(op, (result,), (source, flat)), (result,))


def masked_slices(op: str, input: Tensor, view: Spec, mask: Tensor) -> Tensor:
    """The slices of a view of `input`, along dim 0, for which the flattened mask is True."""
    mask = _flags(mask)
    if call := _plan_compress(op, view, mask._spec):
        return call.run(input, mask)
    positions = true_positions(mask)
    return plan_slices(op, view, 0, positions._spec, False).run(input, positions)


@public
def where(
    condition: Tensor,
    input: TensorLike | None = None,
    other: TensorLike | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """`input` where the condition holds and `other` elsewhere; alone, its indices as a tuple."""
    if input is None and other is None:
        return nonzero(condition, out=out, as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: give both input and other, or neither")
    return pointwise.choose(condition, input, other, out)


def require_mask(op: str, mask: Tensor) -> None:
    if mask._spec.dtype is not dtypes.bool_:
        raise RuntimeError(f"{op}: the mask must be bool, not {mask._spec.dtype.name}")


@public
def argwhere(input: Tensor) -> Tensor:
    """The coordinates of the elements that are not zero, a row for each."""
    found = nonzero(input)
    assert isinstance(found, Tensor)
    return found


@public
def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A vector of the elements where `mask` is True."""
    require_mask("masked_select", mask)
    if input._spec.shape != mask._spec.shape:
        input, mask = broadcast_tensors(input, mask)
    flat = reshaped(input, (input._spec.numel,))
    return deliver("masked_select", masked_slices("masked_select", flat, flat._spec, mask), out)
