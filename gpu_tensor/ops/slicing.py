"""Views of part of a tensor."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, SupportsIndex

from gpu_tensor.base import Spec, Tensor, view_of
from gpu_tensor.core.caching import planned
from gpu_tensor.core.errors import bad_index
from gpu_tensor.ops.arguments import ints_of, public, wrap_dim
from gpu_tensor.ops.views import dim_of_sized, replaced


@planned
def plan_select(spec: Spec, dim: int) -> tuple[Spec, int, int]:
    """The spec without `dim`, and that dim's size and stride."""
    dim = dim_of_sized("select", dim, spec)
    rest = spec.viewed(replaced(spec.shape, dim), replaced(spec.strides, dim))
    return rest, spec.shape[dim], spec.strides[dim]


@public
def select(input: Tensor, dim: int, index: SupportsIndex) -> Tensor:
    """The slice at one index of a dim, without that dim."""
    spec, size, stride = plan_select(input._spec, dim)
    position = operator.index(index)
    if not -size <= position < size:
        raise bad_index("select").exception(position, size)
    return view_of(input, spec, position % size * stride)


@planned
def _shortened(spec: Spec, dim: int, length: int) -> Spec:
    return spec.viewed(replaced(spec.shape, dim, length), spec.strides)


def run_of(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`narrow`, for arguments known to be in range."""
    spec = input._spec
    return view_of(input, _shortened(spec, dim, length), start * spec.strides[dim])


@public
def narrow(input: Tensor, dim: int, start: SupportsIndex, length: SupportsIndex) -> Tensor:
    """`length` slices of a dim, from `start`."""
    dim = dim_of_sized("narrow", dim, input._spec)
    size, (first, count) = input._spec.shape[dim], ints_of("narrow", (start, length))
    if not -size <= first <= size:
        raise bad_index("narrow").exception(first, size)
    first += size if first < 0 else 0
    if not 0 <= count <= size - first:
        raise RuntimeError(f"narrow: start {first} and length {count} do not fit size {size}")
    return run_of(input, dim, first, count)


def _pieces(input: Tensor, dim: int, lengths: Sequence[int]) -> tuple[Tensor, ...]:
    starts = accumulate(lengths, initial=0)
    return tuple(
        run_of(input, dim, at, length) for at, length in zip(starts, lengths, strict=False)
    )


@planned
def _plan_even(op: str, spec: Spec, dim: int, wanted: int) -> tuple[Spec, int, int, Spec]:
    """The spec of all pieces but the last, their number and their step; and the last one's spec."""
    dim = dim_of_sized(op, dim, spec)
    size = spec.shape[dim]
    length = -(-size // wanted) if op == "chunk" else min(wanted, size)
    count = -(-size // length) if length else wanted if op == "chunk" else 1
    rest = size - length * (count - 1)
    return (
        _shortened(spec, dim, length),
        count - 1,
        length * spec.strides[dim],
        _shortened(spec, dim, rest),
    )


def _even_pieces(op: str, input: Tensor, dim: int, wanted: int) -> tuple[Tensor, ...]:
    spec, count, step, last = _plan_even(op, input._spec, dim, wanted)
    pieces = [view_of(input, spec, number * step) for number in range(count)]
    return (*pieces, view_of(input, last, count * step))


@public
def split(
    tensor: Tensor,
    split_size_or_sections: int | Sequence[int] | None = None,
    dim: int = 0,
    *,
    split_size: int | Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    """Pieces of one length (the last may be shorter), or of the listed lengths."""
    wanted = split_size if split_size_or_sections is None else split_size_or_sections
    lengths = ints_of("split", (wanted,))
    if (type(wanted) is int or not isinstance(wanted, Sequence)) and lengths[0] > 0:
        return _even_pieces("split", tensor, dim, lengths[0])
    dim = dim_of_sized("split", dim, tensor._spec)
    size = tensor._spec.shape[dim]
    if sum(lengths) != size or min(lengths, default=0) < 0:
        raise RuntimeError(f"split: cannot cut size {size} into pieces of {wanted}")
    return _pieces(tensor, dim, lengths)


@public
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` pieces of one length; the last may be shorter."""
    if chunks <= 0:
        raise RuntimeError(f"chunk: the number of chunks must be positive, not {chunks}")
    return _even_pieces("chunk", input, dim, operator.index(chunks))


@public
def tensor_split(
    input: Tensor,
    indices_or_sections: int | Sequence[int] | Tensor | None = None,
    dim: int = 0,
    *,
    indices: Sequence[int] | None = None,
    sections: int | None = None,
) -> tuple[Tensor, ...]:
    """So many pieces whose lengths differ by at most 1, or the pieces between the indices."""
    given: list[Any] = [x for x in (indices_or_sections, indices, sections) if x is not None]
    if len(given) != 1:
        raise TypeError("tensor_split: expected either indices or a number of sections")
    dim = dim_of_sized("tensor_split", dim, input._spec)
    wanted = given[0].tolist() if hasattr(given[0], "tolist") else given[0]
    is_listed = isinstance(wanted, Sequence)
    size, cuts = input._spec.shape[dim], ints_of("tensor_split", wanted if is_listed else [wanted])
    if is_listed:
        runs = (range(size)[start:end] for start, end in pairwise((0, *cuts, size)))
        return tuple(run_of(input, dim, run.start, len(run)) for run in runs)
    if cuts[0] <= 0:
        raise RuntimeError(f"tensor_split: the number of sections must be positive, not {wanted}")
    length, longer = divmod(size, cuts[0])
    return _pieces(input, dim, [length + 1] * longer + [length] * (cuts[0] - longer))


@public
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Every slice of a dim."""
    spec, size, stride = plan_select(input._spec, wrap_dim("unbind", dim, input._spec.shape))
    return tuple(view_of(input, spec, position * stride) for position in range(size))
