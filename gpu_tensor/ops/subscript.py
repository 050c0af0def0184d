"""x[key] and x[key] = value. Ints and slices make a view; tensors then gather or scatter.

A slice with a negative step picks its elements forwards, and what is read or written is flipped.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor import dtypes, layout
from gpu_tensor.base import Spec, Tensor, contiguous_spec, view_of
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of, common_device
from gpu_tensor.core.errors import bad_index
from gpu_tensor.core.primitives import Offsets
from gpu_tensor.core.stand_ins import StandIn, note_stand_in
from gpu_tensor.interop.foreign import adopted
from gpu_tensor.layout import Ints
from gpu_tensor.ops import pointwise
from gpu_tensor.ops.arguments import number_kind, require_one_dtype
from gpu_tensor.ops.casting import cast
from gpu_tensor.ops.creation import tensor_beside
from gpu_tensor.ops.from_data import as_tensor
from gpu_tensor.ops.gathering import masked_slices, plan_slices, true_coordinates, true_positions
from gpu_tensor.ops.rearranging import flip
from gpu_tensor.ops.scattering import Into, destination, forms_of, write_slices
from gpu_tensor.ops.slicing import plan_select
from gpu_tensor.ops.views import reshaped, with_axes
from gpu_tensor.ops.writing import copy_, fill_, require_writable

_WHOLE = (slice, None, None, None)
_LONGEST_LIST_OF_ITEMS = 31
_PLAIN_BOUNDS = {int, type(None)}
_spec_of = operator.attrgetter("_spec")


def _is_mask(item: Any) -> bool:
    return type(item) is Spec and item.dtype is dtypes.bool_


def _axes_taken(item: Any) -> int:
    return 0 if item is None or item is Ellipsis else item.rank if _is_mask(item) else 1


def _without_ellipsis(shape: Ints, items: Sequence[Any]) -> list[tuple[int, Any]]:
    """An item for every dim, each with its place in the key."""
    taken, placed = sum(map(_axes_taken, items)), list(enumerate(items))
    if taken > len(shape):
        raise IndexError(f"too many indices for a tensor of shape {shape}")
    places = [place for place, item in placed if item is Ellipsis] or [len(items)]
    if len(places) > 1:
        raise IndexError("an index can have only one ellipsis")
    return [*placed[: places[0]], *[(-1, _WHOLE)] * (len(shape) - taken), *placed[places[0] + 1 :]]


def _is_normal(item: Any) -> bool:
    if type(item) is Spec:
        return _is_mask(item) or (item.rank > 0 and item.dtype in (dtypes.int64, dtypes.int32))
    is_slice = type(item) is tuple and len(item) == 4 and item[0] is slice
    return item is ... or set(map(type, item[1:] if is_slice else [item])) <= _PLAIN_BOUNDS


class _Key(NamedTuple):
    """A key's effect on a spec, whatever its ints are."""

    view: Spec  # in which the dims that tensors index are whole
    skipped: int  # elements before the view, if each int is 0
    ints: tuple[tuple[int, int, int, int], ...]  # the place, dim, size and stride of each
    places: Ints  # of the tensors in the key
    dims: Ints  # the first of the view's that each tensor indexes
    has_mask: bool
    backwards: Ints  # dims with negative steps, numbered among those that no tensor indexes


@planned
def _plan_key(spec: Spec, *items: Any) -> _Key:
    """Slices come as tuples, tensors as specs and ints as 0. Other items raise TypeError."""
    if not all(map(_is_normal, items)):
        raise TypeError("the key needs to be normalised")
    shape: list[int] = []
    strides: list[int] = []
    ints, places, dims, backwards, skipped, axis, unindexed = [], [], [], [], 0, 0, 0
    for place, item in _without_ellipsis(spec.shape, items):
        if type(item) is int:
            ints.append((place, axis, spec.shape[axis], spec.strides[axis]))
        elif type(item) is Spec:
            places.append(place)
            dims.append(len(shape))
            taken = slice(axis, axis + _axes_taken(item))
            sizes = spec.shape[taken]
            if _is_mask(item):  # as the array API standard asks, a dim of size 0 fits any
                sizes = tuple(
                    size if own else 0 for size, own in zip(sizes, item.shape, strict=True)
                )
            shape += sizes or [1]
            strides += spec.strides[taken] or [1]
        elif item is None:
            shape.append(1)
            strides.append(spec.shape[axis] * spec.strides[axis] if axis < spec.rank else 1)
            unindexed += 1
        else:
            size, stride = spec.shape[axis], spec.strides[axis]
            chosen = range(size)[slice(*item[1:])]
            if chosen.step < 0:
                backwards.append(unindexed)
                chosen = chosen[::-1] or range(0)
            shape.append(len(chosen))
            strides.append(stride * min(chosen.step, max(size, 1)))
            skipped += chosen.start * stride
            unindexed += 1
        axis += _axes_taken(item)
    view = spec.viewed(shape, strides)
    masks = [
        (items[at].shape, dim) for at, dim in zip(places, dims, strict=True) if _is_mask(items[at])
    ]
    for sizes, dim in masks:
        if view.shape[dim : dim + len(sizes)] != sizes:
            raise IndexError(f"a mask of shape {sizes} does not fit {view.shape} at dim {dim}")
    return _Key(
        view, skipped, tuple(ints), tuple(places), tuple(dims), bool(masks), tuple(backwards)
    )


def _normalised(item: Any) -> Any:
    """A plain item, or a tensor of indices or flags."""
    if item is None or item is Ellipsis:
        return item
    if isinstance(item, slice):
        bounds = (item.start, item.stop, item.step)
        return slice(*(None if bound is None else operator.index(bound) for bound in bounds))
    if number_kind(type(item)) is int:
        return int(item)
    item = adopted(item)
    if not isinstance(item, Tensor):
        if isinstance(item, str | float) or not (
            isinstance(item, bool | Sequence) or hasattr(item, "__array__")
        ):
            raise IndexError(f"cannot index a tensor by {item!r:.60}, a {type(item).__name__}")
        is_empty_list = isinstance(item, Sequence) and not item
        item = as_tensor(item, dtypes.int64 if is_empty_list else None, "cpu")
    dtype = item._spec.dtype
    if dtype.is_inexact:
        raise IndexError(f"an index tensor must hold integers or bools, not {dtype.name}")
    if dtype in (dtypes.bool_, dtypes.uint8):  # PyTorch reads uint8 as a mask too
        return cast(item, dtypes.bool_)
    if item._spec.rank == 0:
        return operator.index(item)
    return item if dtype is dtypes.int32 else cast(item, dtypes.int64)


def _is_several_items(key: Any) -> bool:
    """As in PyTorch, a short list of lists, tensors or slices stands for a tuple of them."""
    if isinstance(key, list) and len(key) <= _LONGEST_LIST_OF_ITEMS:
        return not all(number_kind(type(item)) for item in key)
    return isinstance(key, tuple)


def _parsed(spec: Spec, key: Any) -> tuple[_Key, int, Sequence[Any]]:
    """The key's plan, the elements before its view, and its items."""
    items = key if type(key) is tuple else (key,)
    kinds = []
    for item in items:
        kind = type(item)
        if kind is slice:
            item = (slice, item.start, item.stop, item.step)
        elif kind is int:
            item = 0
        elif isinstance(item, Tensor):
            item = item._spec
        kinds.append(item)
    try:
        plan = _plan_key(spec, *kinds)
    except TypeError:
        plan = None
    if plan is None:
        return _parsed(spec, tuple(map(_normalised, key if _is_several_items(key) else items)))
    skipped = plan.skipped
    for place, dim, size, stride in plan.ints:
        position = items[place]
        if not -size <= position < size:
            raise bad_index(f"dim {dim}").exception(position, size)
        skipped += position % size * stride
    return plan, skipped, items


@planned
def _joined(view: Spec, dim: int, mask: Spec) -> Spec | None:
    """With the dims that a mask covers as one, if their strides allow."""
    shape = (*view.shape[:dim], mask.numel, *view.shape[dim + max(mask.rank, 1) :])
    strides = layout.reshaped_strides(view.shape, view.strides, shape)
    return None if strides is None else view.viewed(shape, strides)


@planned
def _plan_offsets(view: Spec, dims: Ints, *indices: Spec) -> tuple[Spec, int, Call]:
    """The indexed dims become one axis of stride 1 that spans them, and the indices one offset."""
    try:
        shape = layout.broadcast_shapes("index", *(index.shape for index in indices))
    except RuntimeError as error:
        raise IndexError(str(error)) from None
    offsets = contiguous_spec(shape, dtypes.int64, common_device("index", indices))
    indexed = with_axes(view, dims)
    call = call_of(Offsets("index", (offsets,), indices, indexed.shape, indexed.strides))
    rest = with_axes(view, [axis for axis in range(view.rank) if axis not in dims])
    at = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0  # separated indices come first
    shape = (*rest.shape[:at], indexed.span, *rest.shape[at:])
    return view.viewed(shape, (*rest.strides[:at], 1, *rest.strides[at:])), at, call


def _picks(key: _Key, items: Sequence[Any]) -> tuple[Spec, int, Tensor, bool]:
    """Any advanced index comes down to slices of a view along a dim, at positions that may wrap."""
    view, dims = key.view, key.dims
    if len(dims) == 1:
        item = items[key.places[0]]
        if not key.has_mask:
            return view, dims[0], item, True
        if joined := _joined(view, dims[0], item._spec):
            return joined, dims[0], true_positions(item), False
    tensors = [items[place] for place in key.places]
    if key.has_mask:
        indices: dict[int, Tensor] = {}
        for dim, item in zip(dims, tensors, strict=True):
            indices.update(
                enumerate(true_coordinates(item) if _is_mask(item._spec) else [item], dim)
            )
        dims, tensors = tuple(indices), list(indices.values())
    view, dim, call = _plan_offsets(view, dims, *map(_spec_of, tensors))
    return view, dim, call.run(*tensors), False


def _around(dims: Ints, picked: int, index: Tensor) -> Ints:
    """Where dims that no tensor indexes are, once the index's dims stand at `picked`."""
    return tuple(dim if dim < picked else dim + index._spec.rank for dim in dims)


def getitem(self: Tensor, key: Any) -> Tensor:
    if type(key) is int:
        spec, size, stride = plan_select(self._spec, 0)
        if -size <= key < size:
            return view_of(self, spec, key % size * stride)
    elif (
        isinstance(key, Tensor)
        and key._spec.dtype is dtypes.int64
        and key._spec.rank
        and self._spec.rank
    ):
        return plan_slices("index", self._spec, 0, key._spec, True).run(self, key)
    plan, skipped, items = _parsed(self._spec, key)
    backwards = plan.backwards
    if plan.dims:
        first = view_of(self, plan.view, skipped) if skipped else self
        if plan.has_mask and plan.dims == (0,) and not backwards:
            mask = items[plan.places[0]]
            if rows := _joined(plan.view, 0, mask._spec):
                return masked_slices("index", first, rows, mask)
        spec, dim, index, wrap = _picks(plan, items)
        picked = plan_slices("index", spec, dim, index._spec, wrap).run(first, index)
        return flip(picked, _around(backwards, dim, index)) if backwards else picked
    view = view_of(self, plan.view, skipped)
    if not backwards:
        return view
    copy = flip(view, backwards)
    note_stand_in(copy, StandIn(copy._spec, view, partial(flip, dims=backwards), False))
    return copy


def _assigned(value: Any, target: Tensor, rank: int, backwards: Ints = ()) -> Any:
    """The value as a tensor, less any leading dims of size 1 beyond `rank`.

    It is flipped along those dims in `backwards` that it has, once it is broadcast to that rank.
    """
    if number_kind(type(value)):
        return tensor_beside(target, value, target._spec.dtype, "index assignment")
    spec = target._spec
    source: Any = value if isinstance(value, Tensor) else as_tensor(value, spec.dtype, spec.device)
    while source._spec.rank > rank and source._spec.shape[0] == 1:
        source = source[0]
    if backwards and (dims := [x - rank for x in backwards if rank - x <= source._spec.rank]):
        return flip(source, dims)
    return source


def setitem(
    self: Tensor, key: Any, value: Any, accumulate: bool = False, into: Into = "input"
) -> None:
    plan, skipped, items = _parsed(self._spec, key)
    view = self if plan.view is self._spec and not skipped else view_of(self, plan.view, skipped)
    backwards = plan.backwards
    if not plan.dims:
        if accumulate:
            pointwise.add(view, value, out=view)
        elif number_kind(type(value)):
            fill_(view, value)
        else:
            copy_(view, _assigned(value, view, view._spec.rank, backwards))
        return

    if into == "input":
        require_writable("index assignment", view)
    is_one_mask = plan.has_mask and len(plan.dims) == 1 and not accumulate
    if is_one_mask and (number_kind(type(value)) or np.shape(value) == ()):
        # No positions are needed, so the device is not waited for.
        mask = items[plan.places[0]]
        trailing = (1,) * (view._spec.rank - plan.dims[0] - mask._spec.rank)
        filler = value if number_kind(type(value)) else _assigned(value, view, 0)
        pointwise.masked_fill(view, reshaped(mask, mask._spec.shape + trailing), filler, out=view)
        return
    spec, dim, index, wrap = _picks(plan, items)
    backwards = backwards and _around(backwards, dim, index)
    rank = spec.rank - 1 + index._spec.rank
    source = cast(_assigned(value, view, rank, backwards), spec.dtype)
    write_slices(
        "index", into, view, spec, dim, index, source, "sum" if accumulate else "set", wrap
    )


def index_put_into(
    into: Into, input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """input[indices] = values; with `accumulate`, adds them, repeated indices included."""
    require_one_dtype("index_put", input._spec, values._spec)
    into, input = destination("index_put", into, input, values)
    key = tuple([slice(None) if each is None else each for each in indices])
    setitem(input, key, values, accumulate, into)
    return input


index_put, index_put_ = forms_of(index_put_into)
