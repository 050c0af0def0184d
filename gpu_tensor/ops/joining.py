"""Several tensors joined into one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import attrgetter
from typing import Any

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, common_device
from gpu_tensor.interop.foreign import adopted
from gpu_tensor.layout import Ints
from gpu_tensor.ops.arguments import named, public, wrap_dim
from gpu_tensor.ops.assembling import Piece, assembly
from gpu_tensor.ops.views import replaced, reshaped
from gpu_tensor.ops.writing import deliver

_MOST_TENSORS_IN_A_KEPT_PLAN = 32  # a plan's size grows with their number
_spec_of = attrgetter("_spec")


def _listed(op: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, (list, tuple)):
        raise TypeError(f"{op}: expected a list or tuple of tensors, not {type(tensors).__name__}")
    if not tensors:
        raise (ValueError if op == "cat" else RuntimeError)(f"{op}: there are no tensors to join")
    return adopted(tensors)  # type: ignore[no-any-return]


def _joining(op: str, specs: Sequence[Spec], shape: Ints, dim: int, is_new_dim: bool) -> Call:
    """Copies each tensor to its place along `dim` of a result with `shape`."""
    dtype = reduce(dtypes.promote_types, {spec.dtype for spec in specs})
    result = contiguous_spec(shape, dtype, common_device(op, specs))
    strides = replaced(result.strides, dim) if is_new_dim else result.strides
    pieces, start = [], 0
    for number, spec in enumerate(specs):
        if spec.numel:
            place = result.viewed(spec.shape, strides)
            pieces.append(Piece(place, start * result.strides[dim], number, spec))
            start += 1 if is_new_dim else spec.shape[dim]
    return assembly(op, result, pieces)


def _plan_cat(dim: int, *specs: Spec) -> Call:
    if any(spec.rank == 0 for spec in specs):
        raise RuntimeError("cat: 0-d tensors have no dim to join along; use stack")
    # As in PyTorch, an empty vector joins anything: code often starts from tensor([]).
    shapes = [spec.shape for spec in specs if spec.shape != (0,)] or [(0,)]
    first = shapes[0]
    dim = wrap_dim("cat", dim, first)
    for shape in shapes:
        if len(shape) != len(first) or replaced(shape, dim) != replaced(first, dim):
            raise RuntimeError(f"cat: cannot join shapes {first} and {shape} along dim {dim}")
    return _joining("cat", specs, replaced(first, dim, sum(s[dim] for s in shapes)), dim, False)


def _plan_stack(dim: int, *specs: Spec) -> Call:
    first, *others = dict.fromkeys(spec.shape for spec in specs)
    if others:
        raise RuntimeError(f"stack: the tensors differ in shape: {first} and {others[0]}")
    dim = wrap_dim("stack", dim, first, added=1)
    return _joining("stack", specs, (*first[:dim], len(specs), *first[dim:]), dim, True)


@planned
def _kept(plan: Callable[..., Call], dim: int, *specs: Spec) -> Call:
    return plan(dim, *specs)


def _join(
    op: str, plan: Callable[..., Call], tensors: Sequence[Tensor], dim: int, out: Tensor | None
) -> Tensor:
    tensors = _listed(op, tensors)
    specs = map(_spec_of, tensors)
    is_kept = len(tensors) <= _MOST_TENSORS_IN_A_KEPT_PLAN
    joined = (_kept(plan, dim, *specs) if is_kept else plan(dim, *specs)).run(*tensors)
    return joined if out is None else deliver(op, joined, out, casts=True)


@public
def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Joins tensors along a dim that they have."""
    return _join("cat", _plan_cat, tensors, dim, out)


@public
def stack(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Joins tensors of one shape along a new dim."""
    return _join("stack", _plan_stack, tensors, dim, out)


def _raised(tensor: Tensor, rank: int) -> Tensor:
    """A vector becomes a row, and a matrix gets a last dim."""
    shape = tensor._spec.shape
    if len(shape) >= rank:
        return tensor
    return reshaped(tensor, (1,) * (min(rank, 2) - len(shape)) + shape + (1,) * (rank - 2))


def _at_least(rank: int) -> Callable[..., Any]:
    def op(*tensors: Any) -> Any:
        if len(tensors) == 1 and not isinstance(tensors[0], tuple | list):
            return _raised(tensors[0], rank)
        listed = adopted(tensors[0]) if len(tensors) == 1 else tensors
        return tuple(_raised(each, rank) for each in listed)

    doc = f"Each tensor, with dims of size 1 added if it has fewer than {rank}."
    return public(named(f"atleast_{rank}d", doc, op))


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (1, 2, 3))


def _with_rank(op: str, tensors: Sequence[Tensor], rank: int) -> list[Tensor]:
    return [_raised(each, rank) for each in _listed(op, tensors)]


@public
def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Joins tensors along their first dim, taking vectors as rows."""
    return cat(_with_rank("vstack", tensors, 2), 0, out=out)


@public
def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Joins vectors end to end, and other tensors along their second dim."""
    parts = _with_rank("hstack", tensors, 1)
    return cat(parts, 0 if parts[0]._spec.rank == 1 else 1, out=out)


@public
def column_stack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Joins tensors along their second dim, taking vectors as columns."""
    parts = _listed("column_stack", tensors)
    columns = [x if x._spec.rank > 1 else reshaped(x, (x._spec.numel, 1)) for x in parts]
    return cat(columns, 1, out=out)
