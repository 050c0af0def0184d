"""Copies of a tensor with its elements repeated, reordered or cut to a triangle."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

from gpu_tensor.base import Spec, Tensor, contiguous_spec, view_of
from gpu_tensor.core import operators
from gpu_tensor.core.caching import planned
from gpu_tensor.core.cpu_primitives import Flip, Triangle
from gpu_tensor.core.dispatch import Call, call_of, plan_copy
from gpu_tensor.core.recording import recordings
from gpu_tensor.devices import CPU
from gpu_tensor.layout import Ints
from gpu_tensor.ops import cumulative, pointwise, reduction, views
from gpu_tensor.ops.arguments import Number, Sizes, ints_of, named, public, wrap_dim, wrap_dims
from gpu_tensor.ops.assembling import Piece, assembly
from gpu_tensor.ops.casting import clone, item
from gpu_tensor.ops.creation import positions
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.gathering import index_select, require_index_dtype
from gpu_tensor.ops.sorting import searchsorted
from gpu_tensor.ops.writing import deliver, fill_


@planned
def _repetition(spec: Spec, counts: Ints, is_interleaved: bool) -> tuple[Spec, Call, Spec]:
    """A view with an expanded axis beside each axis, its copy, and that with the pairs joined."""
    added = len(counts) - spec.rank
    old_shape, old_strides = (1,) * added + spec.shape, (0,) * added + spec.strides
    shape, strides = [], []
    for count, size, stride in zip(counts, old_shape, old_strides, strict=True):
        if count != 1:
            shape += [size, count] if is_interleaved else [count, size]
            strides += [stride, 0] if is_interleaved else [0, stride]
        else:
            shape.append(size)
            strides.append(stride)
    repeating, joined = spec.viewed(shape, strides), tuple(map(operator.mul, counts, old_shape))
    copy = plan_copy(contiguous_spec(shape, spec.dtype, spec.device), repeating)
    return repeating, copy, contiguous_spec(joined, spec.dtype, spec.device)


def _repeated(input: Tensor, counts: Ints, is_interleaved: bool) -> Tensor:
    repeating, copy, joined = _repetition(input._spec, counts, is_interleaved)
    return view_of(copy.run(view_of(input, repeating)), joined)


def repeat(input: Tensor, *sizes: Sizes, repeats: Sequence[int] | None = None) -> Tensor:
    """The whole tensor, laid end to end so many times along each dim."""
    spec, counts = input._spec, ints_of("repeat", sizes, repeats)
    if len(counts) < spec.rank or min(counts, default=0) < 0:
        raise RuntimeError(f"repeat: cannot repeat shape {spec.shape} by {counts}")
    return _repeated(input, counts, False)


@public
def tile(input: Tensor, *sizes: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, with missing leading counts taken as 1."""
    counts = ints_of("tile", sizes, dims)
    return repeat(input, (1,) * (input._spec.rank - len(counts)) + counts)


def _repeated_positions(counts: Tensor, total: int | None) -> Tensor:
    require_index_dtype("repeat_interleave", counts._spec)
    if counts._spec.rank != 1:
        raise RuntimeError(f"repeat_interleave: repeats of shape {counts._spec.shape} is no vector")
    ends = apply(operators.REPEAT_END, cumulative.cumsum(apply(operators.REPEAT_COUNT, counts), 0))
    found = reduction.sum(ends[-1:])
    if total is None:
        total = item(found)
    else:  # a GPU's result fails only if it is computed from the check
        ends = pointwise.minimum(ends, apply(operators.REPEAT_TOTAL, found, total))
    return searchsorted(ends, positions(total, counts._spec.device), right=True)


@public
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice of a dim, so many times in a row; with one argument, each index."""
    if repeats is None:
        return _repeated_positions(input, output_size).to(input._spec.dtype)
    if dim is None:
        input, dim = views.flatten(input), 0
    dim, shape = views.dim_of_sized("repeat_interleave", dim, input._spec), input._spec.shape
    if isinstance(repeats, Tensor):
        if repeats._spec.shape not in ((), (1,), (shape[dim],)):
            raise RuntimeError(
                f"repeat_interleave: repeats of shape {repeats._spec.shape} "
                f"does not fit dim {dim} of shape {shape}"
            )
        counts = views.expand(repeats, shape[dim])
        return index_select(input, dim, _repeated_positions(counts, output_size))
    if repeats < 0 or output_size not in (None, repeats * shape[dim]):
        raise RuntimeError(f"repeat_interleave: {repeats} repeats cannot give size {output_size}")
    ones = (1,) * len(shape)
    return _repeated(input, views.replaced(ones, dim, operator.index(repeats)), True)


@planned
def _reversed_dims(spec: Spec, dims: Ints) -> tuple[Ints, Call | None]:
    """Those along which a flip changes anything, and the CPU's call for them."""
    named_dims = wrap_dims("flip", dims, spec.shape)
    long = tuple([dim for dim in named_dims if spec.rank and spec.shape[dim] > 1])
    if not long or spec.device is not CPU:
        return long, None
    is_many = len(long) == 1 and spec.numel > 8192 and spec.is_contiguous
    if is_many and 4 < spec.strides[long[0]] <= 16:  # a gather moves short slices sooner
        return long, None
    return long, call_of(
        Flip("flip", (contiguous_spec(spec.shape, spec.dtype, CPU),), (spec,), long)
    )


@public
def flip(input: Tensor, *axes: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the order along some dims reversed."""
    spec, result = input._spec, input
    long_dims, call = _reversed_dims(spec, ints_of("flip", axes, dims))
    if call and not recordings:  # a gather can be fused
        return call.run(input)
    for dim in long_dims:
        size = spec.shape[dim]
        result = index_select(result, dim, positions(size, spec.device, size - 1, -1))
    return clone(input) if result is input else result


@public
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned by k right angles, from the first of `dims` towards the second."""
    shape, plane = input._spec.shape, ints_of("rot90", (dims,))
    if len(plane) != 2 or len(shape) < 2:
        raise RuntimeError(f"rot90: dims {plane} are not two dims of shape {shape}")
    first, second = wrap_dims("rot90", plane, shape)
    turns = operator.index(k) % 4
    flipped = flip(input, [(), (second,), (first, second), (first,)][turns])
    return views.transpose(flipped, first, second) if turns % 2 else flipped


@planned
def _plan_roll(spec: Spec, distance: int, dim: int) -> Call:
    dim, result = (
        wrap_dim("roll", dim, spec.shape),
        contiguous_spec(spec.shape, spec.dtype, spec.device),
    )
    size = spec.shape[dim]
    moved = distance % size if size else 0

    def piece(length: int, start: int, arrival: int) -> Piece:
        shape = views.replaced(spec.shape, dim, length)
        target, source = result.viewed(shape, result.strides), spec.viewed(shape, spec.strides)
        return Piece(target, arrival * result.strides[dim], 0, source, start * spec.strides[dim])

    return assembly("roll", result, [piece(moved, size - moved, 0), piece(size - moved, 0, moved)])


@public
def roll(input: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] = ()) -> Tensor:
    """Moves the elements along dims, bringing those that leave round to the start."""
    distances, axes = ints_of("roll", (shifts,)), ints_of("roll", () if dims is None else (dims,))
    shape = input._spec.shape
    if not distances or len(distances) != max(len(axes), 1):
        raise RuntimeError(f"roll: shifts {shifts} and dims {dims} differ in length")
    if not axes or not shape:
        return views.reshaped(roll(views.flatten(input), distances, 0), shape)
    for distance, axis in zip(distances, axes, strict=True):
        input = _plan_roll(input._spec, distance, axis).run(input)
    return input


@planned
def _plan_triangle(op: str, spec: Spec, diagonal: int) -> tuple[int, Call | None]:
    """The diagonal, no further out than matters, and the CPU's call."""
    if spec.rank < 2:
        raise RuntimeError(f"{op}: expected a matrix or a batch of them, not shape {spec.shape}")
    diagonal = max(-spec.shape[-2], min(diagonal, spec.shape[-1]))
    if spec.device is not CPU or spec.dtype.is_complex:
        return diagonal, None
    result = contiguous_spec(spec.shape, spec.dtype, CPU)
    return diagonal, call_of(Triangle(op, (result,), (spec,), diagonal, op == "tril"))


def _triangle(name: str, keeps: Callable[..., Tensor], doc: str) -> Callable[..., Tensor]:
    def op(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
        spec = input._spec
        diagonal, call = _plan_triangle(name, spec, operator.index(diagonal))
        if call and out is None and not recordings:  # a map can be fused, or work in place
            return call.run(input)
        rows, columns = (positions(size, spec.device) for size in spec.shape[-2:])
        return pointwise.choose(keeps(columns, rows.unsqueeze(1) + diagonal), input, False, out)

    return public(named(name, doc, op))


tril = _triangle("tril", operator.le, "Each matrix with zeros above a diagonal.")
triu = _triangle("triu", operator.ge, "Each matrix with zeros below a diagonal.")


@public
def diag(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """A copy of a matrix's diagonal, or the matrix with a vector on that diagonal."""
    spec = input._spec
    if spec.rank == 2:
        return deliver("diag", clone(views.diagonal(input, diagonal)), out)
    if spec.rank != 1:
        raise RuntimeError(f"diag: expected a vector or a matrix, not shape {spec.shape}")
    result = input.new_zeros((spec.numel + abs(diagonal),) * 2)
    views.diagonal(result, diagonal).copy_(input)
    return deliver("diag", result, out)


def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Fills the main diagonal; with `wrap`, a tall matrix's starts again after a row's gap."""
    spec = input._spec
    if spec.rank < 2 or (spec.rank > 2 and len(set(spec.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: shape {spec.shape} is neither a matrix nor a cube")
    rows, columns = spec.shape[:2]
    for start in range(0, rows if wrap else 1, columns + 1):
        line = spec.viewed((min(rows - start, columns),), (sum(spec.strides),))
        fill_(view_of(input, line, start * spec.strides[0]), fill_value)
    return input
