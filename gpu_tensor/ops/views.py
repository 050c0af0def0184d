"""Other shapes and orders of a tensor's elements that share its memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import Any

from gpu_tensor import dtypes, layout
from gpu_tensor.base import Size, Spec, Tensor, on_storage, spec_of, view_of
from gpu_tensor.core.caching import planned
from gpu_tensor.interop.foreign import adopted
from gpu_tensor.layout import Ints
from gpu_tensor.ops.arguments import (
    Dims,
    Sizes,
    hashable,
    ints_of,
    public,
    shape_of,
    wrap_dim,
    wrap_dims,
)
from gpu_tensor.ops.casting import contiguous


def replaced(values: Ints, dim: int, *new: int) -> Ints:
    return (*values[:dim], *new, *values[dim + 1 :])


def with_axes(spec: Spec, axes: Sequence[int]) -> Spec:
    return spec.viewed([spec.shape[a] for a in axes], [spec.strides[a] for a in axes])


def at_least_1d(spec: Spec) -> Spec:
    return spec if spec.rank else spec.viewed((1,), (1,))


@public
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input._spec.numel


def dim_of_sized(op: str, dim: int, spec: Spec) -> int:
    if spec.rank == 0:
        raise (IndexError if op == "select" else RuntimeError)(f"{op}: a 0-d tensor has no dims")
    return wrap_dim(op, dim, spec.shape)


def _inferred(op: str, shape: Ints, numel: int) -> Ints:
    known = prod(size for size in shape if size != -1)
    unknowns = shape.count(-1)
    fits = known == numel if unknowns == 0 else unknowns == 1 and known > 0 and numel % known == 0
    if not fits or min(shape, default=0) < -1:
        raise RuntimeError(f"{op}: shape {shape} is invalid for {numel} elements")
    return tuple(numel // known if size == -1 else size for size in shape)


@planned
def _reshaped(op: str, spec: Spec, shape: Ints) -> Spec | None:
    shape = _inferred(op, shape, spec.numel)
    strides = layout.reshaped_strides(spec.shape, spec.strides, shape)
    return None if strides is None else spec.viewed(shape, strides)


def reshaped(input: Tensor, shape: Ints) -> Tensor:
    spec = _reshaped("reshape", input._spec, shape)
    return reshaped(contiguous(input), shape) if spec is None else view_of(input, spec)


@public
def reshape(input: Tensor, *sizes: Sizes, shape: Sequence[int] | None = None) -> Tensor:
    """The same elements in another shape: a view if strides allow, else a copy."""
    return reshaped(input, ints_of("reshape", sizes, shape))


def view(
    input: Tensor,
    *sizes: Sizes | dtypes.dtype,
    size: Sequence[int] | None = None,
    dtype: dtypes.dtype | None = None,
) -> Tensor:
    """The same memory in another shape, or read as another dtype."""
    if len(sizes) == 1 and isinstance(sizes[0], dtypes.SPELLINGS):
        dtype = dtypes.checked("view", sizes[0])
    if dtype is not None:
        return _reinterpreted(input, dtypes.checked("view", dtype))
    shape, source = ints_of("view", sizes, size), input._spec
    spec = _reshaped("view", source, shape)
    if spec is None:
        raise RuntimeError(
            f"view: shape {source.shape} with strides {source.strides} cannot be seen as {shape}; "
            "use reshape()"
        )
    return view_of(input, spec)


def _reinterpreted(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    spec = input._spec
    shape, strides, old, new = spec.shape, spec.strides, spec.dtype.itemsize, dtype.itemsize
    if old != new:
        steps = [each * old for each in (*strides[:-1], *shape[-1:])]
        if strides[-1:] != (1,) or any(n % new for n in (*steps, spec.backend.address(input))):
            raise RuntimeError(
                f"view: {spec.dtype.name} of shape {shape} and strides {strides} "
                f"does not divide into aligned {dtype.name} elements"
            )
        shape = (*shape[:-1], steps[-1] // new)
        strides = (*(step // new for step in steps[:-1]), 1)
    return on_storage(spec_of(shape, strides, dtype, spec.device), input._storage, input._offset)


@public
def view_as(input: Tensor, other: Tensor) -> Tensor:
    """`view`, to the shape of `other`."""
    return view(input, other._spec.shape)


@public
def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """`reshape`, to the shape of `other`."""
    return reshaped(input, other._spec.shape)


@planned
def _flattened(spec: Spec, start_dim: int, end_dim: int) -> Spec | Ints:
    """The view, or else just the shape of the copy."""
    shape = spec.shape
    start, end = wrap_dim("flatten", start_dim, shape), wrap_dim("flatten", end_dim, shape) + 1
    if start >= end:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    shape = (*shape[:start], prod(shape[start:end]), *shape[end:])
    return _reshaped("flatten", spec, shape) or shape


@public
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Joins the dims from `start_dim` to `end_dim` into one."""
    flat = _flattened(input._spec, start_dim, end_dim)
    return view_of(input, flat) if isinstance(flat, Spec) else reshaped(input, flat)


@public
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector; a copy only if needed."""
    return reshaped(contiguous(input), (input._spec.numel,))


@public
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Splits one dim into several."""
    shape, dim = input._spec.shape, dim_of_sized("unflatten", dim, input._spec)
    parts = _inferred("unflatten", ints_of("unflatten", (sizes,)), shape[dim])
    return reshaped(input, replaced(shape, dim, *parts))


@planned
def _squeezed(spec: Spec, dims: Any) -> Spec:
    chosen = range(spec.rank) if dims is None else wrap_dims("squeeze", dims, spec.shape)
    return with_axes(spec, [a for a, size in enumerate(spec.shape) if size != 1 or a not in chosen])


@public
def squeeze(input: Tensor, dim: Dims = None, *more_dims: int) -> Tensor:
    """Drops the dims of size 1, or those of them that are named."""
    return view_of(input, _squeezed(input._spec, (dim, *more_dims) if more_dims else hashable(dim)))


@planned
def _unsqueezed(spec: Spec, dim: int) -> Spec:
    shape, strides, at = spec.shape, spec.strides, wrap_dim("unsqueeze", dim, spec.shape, added=1)
    stride = shape[at] * strides[at] if at < spec.rank else 1
    return spec.viewed((*shape[:at], 1, *shape[at:]), (*strides[:at], stride, *strides[at:]))


@public
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Adds a dim of size 1."""
    return view_of(input, _unsqueezed(input._spec, dim))


@planned
def _transposed(spec: Spec, dim0: int, dim1: int) -> Spec:
    first, second = (wrap_dim("transpose", dim, spec.shape) for dim in (dim0, dim1))
    return with_axes(spec, [{first: second, second: first}.get(a, a) for a in range(spec.rank)])


@public
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swaps two dims."""
    return view_of(input, _transposed(input._spec, dim0, dim1))


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Swaps two dims."""
    return transpose(input, axis0, axis1)


@planned
def _reversed_axes(spec: Spec) -> Spec:
    return with_axes(spec, range(spec.rank)[::-1])


def reverse_dims(input: Tensor) -> Tensor:
    """This tensor with its dims in reverse order."""
    return view_of(input, _reversed_axes(input._spec))


@public
def t(input: Tensor) -> Tensor:
    """The transpose of a matrix; a vector or a scalar as it is."""
    spec = input._spec
    if spec.rank > 2:
        raise RuntimeError(f"t: expected at most 2 dims, not shape {spec.shape}")
    return view_of(input, _reversed_axes(spec))


def transpose_matrices(input: Tensor) -> Tensor:
    """This tensor with its last two dims swapped."""
    spec = input._spec
    if spec.rank == 1:
        raise RuntimeError(f"mT: expected a matrix or a batch of them, not shape {spec.shape}")
    return view_of(input, _transposed(spec, -2, -1) if spec.rank else spec)


@planned
def _permuted(spec: Spec, dims: Ints) -> Spec:
    if len(dims) != spec.rank:
        raise RuntimeError(f"permute: {dims} does not order the dims of shape {spec.shape}")
    return with_axes(spec, wrap_dims("permute", dims, spec.shape))


@public
def permute(input: Tensor, *order: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """Puts the dims in another order."""
    return view_of(input, _permuted(input._spec, ints_of("permute", order, dims)))


@public
def movedim(input: Tensor, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Moves dims to new places, keeping the others in order."""
    spec = input._spec
    moving, places = (wrap_dims("movedim", dims, spec.shape) for dims in (source, destination))
    if len(moving) != len(places):
        raise RuntimeError(f"movedim: {source} and {destination} differ in length")
    arrivals = dict(zip(places, moving, strict=True))
    staying = (axis for axis in range(spec.rank) if axis not in moving)
    order = [arrivals[at] if at in arrivals else next(staying) for at in range(spec.rank)]
    return view_of(input, with_axes(spec, order))


@planned
def expanded(spec: Spec, sizes: Ints) -> Spec:
    added = len(sizes) - spec.rank
    old = (1,) * added + spec.shape
    shape = [old[a] if size == -1 and a >= added else size for a, size in enumerate(sizes)]
    if added < 0 or any(n < 0 or was not in (1, n) for was, n in zip(old, shape, strict=True)):
        raise RuntimeError(f"expand: cannot expand shape {spec.shape} to {sizes}")
    return spec.viewed(shape, spec.strides_as(shape))


def expand(input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None) -> Tensor:
    """Repeats dims of size 1 without copying; -1 keeps a size."""
    return view_of(input, expanded(input._spec, ints_of("expand", sizes, size)))


@public
def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """`expand`, to the shape of `other`."""
    return view_of(input, expanded(input._spec, other._spec.shape))


@public
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """Repeats dims of size 1 without copying."""
    return expand(input, size)


def broadcast_shapes(*shapes: Sizes) -> Size:
    """The shape that tensors of these shapes broadcast to."""
    checked = [shape_of("broadcast_shapes", (each,)) for each in shapes]
    return Size(layout.broadcast_shapes("broadcast_shapes", (), *checked))


@public
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors, expanded to their common shape."""
    shape = layout.broadcast_shapes("broadcast_tensors", *(each._spec.shape for each in tensors))
    return tuple(view_of(each, expanded(each._spec, shape)) for each in tensors)


@public
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """For each vector, its values along its own dim of the grid that they span."""
    is_listed = len(tensors) == 1 and isinstance(tensors[0], tuple | list)
    vectors = adopted(tensors[0]) if is_listed else tensors
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing is 'ij' or 'xy', not {indexing!r}")
    if not vectors or any(each._spec.rank > 1 for each in vectors):
        raise RuntimeError("meshgrid: expected one or more tensors with at most one dim")
    ones = (1,) * len(vectors)
    grids = broadcast_tensors(
        *(reshaped(v, replaced(ones, a, v._spec.numel)) for a, v in enumerate(vectors))
    )
    return tuple(transpose(g, 0, 1) for g in grids) if indexing == "xy" and ones[1:] else grids


@public
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dims, as a new last dim; `offset` moves it above the main one."""
    spec, offset = input._spec, operator.index(offset)
    row, column = wrap_dims("diagonal", (dim1, dim2), spec.shape)
    first_row, first_column = max(-offset, 0), max(offset, 0)
    length = max(0, min(spec.shape[row] - first_row, spec.shape[column] - first_column))
    rest = with_axes(spec, [axis for axis in range(spec.rank) if axis not in (row, column)])
    step = spec.strides[row] + spec.strides[column]
    skipped = first_row * spec.strides[row] + first_column * spec.strides[column]
    return view_of(input, spec.viewed((*rest.shape, length), (*rest.strides, step)), skipped)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size` elements, `step` apart, as a new last dim."""
    spec, (size, step) = at_least_1d(input._spec), ints_of("unfold", (size, step))
    dim = wrap_dim("unfold", dimension, spec.shape)
    if not 0 <= size <= spec.shape[dim] or step <= 0:
        raise RuntimeError(f"unfold: size {size} and step {step} do not fit {spec.shape[dim]}")
    shape = replaced(spec.shape, dim, (spec.shape[dim] - size) // step + 1)
    strides = replaced(spec.strides, dim, spec.strides[dim] * step)
    rank = input._spec.rank
    return view_of(input, spec.viewed((*shape[:rank], size), (*strides[:rank], spec.strides[dim])))


@public
def detach(input: Tensor) -> Tensor:
    """Another tensor on the same memory; there is no gradient to leave behind."""
    return view_of(input, input._spec)
