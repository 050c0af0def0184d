"""Writes to tensors that already exist: `copy_`, `fill_`, `out=` and in-place forms."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from math import prod
from sys import getrefcount
from typing import Any, Concatenate, NamedTuple, ParamSpec

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, allocated, contiguous_spec, rebind, view_of
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, moved, plan_copy, without_repeats
from gpu_tensor.core.recording import is_shared, kept_casts, settle
from gpu_tensor.core.stand_ins import stand_in_of, stand_ins
from gpu_tensor.layout import Ints, broadcast_shapes, reshaped_strides
from gpu_tensor.ops.arguments import fitting, named, not_a_tensor, public, require_no_part_dropped

Rest = ParamSpec("Rest")
Method = Callable[Concatenate[Tensor, Rest], Tensor]


class Selection(NamedTuple):
    """Values picked along a dim, and where they were."""

    values: Tensor
    indices: Tensor


def require_writable(op: str, tensor: Tensor) -> None:
    spec = tensor._spec
    if not spec.is_distinct and without_repeats(spec).shape != spec.shape:
        raise RuntimeError(
            f"{op}: elements of the expanded tensor of shape {spec.shape} share memory; "
            "clone() it before writing to it"
        )
    if not spec.backend.is_writable(tensor):
        raise RuntimeError(f"{op}: the tensor shares read-only memory; clone() it to write to it")
    if stand_ins and (stand_in := stand_in_of(tensor)):  # last: the tensor is no longer pending
        raise stand_in.refusal(op)
    if kept_casts:
        kept_casts.pop(id(tensor._storage), None)


def overlaps(first: Tensor, second: object) -> bool:
    return (
        isinstance(second, Tensor)
        and first._spec.device is second._spec.device
        and first._spec.backend.may_overlap(first, second)
    )


def apart_from(destination: Tensor, source: Tensor) -> Tensor:
    """`source`, on the destination's device and in memory that a write to it cannot change."""
    if not overlaps(destination, source):
        return moved(source, destination._spec.device)
    spec = source._spec
    compact = view_of(source, without_repeats(spec))
    copy = plan_copy(compact._spec.densified(), compact._spec).run(compact)
    return view_of(copy, spec.viewed(spec.shape, copy._spec.strides_as(spec.shape)))


def is_same_view(first: Tensor, second: Tensor) -> bool:
    """Whether both show the same elements, each once, so that one can be mapped onto the other."""
    return (
        first._spec is second._spec
        and first._storage is second._storage
        and first._offset == second._offset
        and first._spec.is_distinct
    )


@planned
def require_broadcastable(op: str, source: Spec, destination: Spec) -> None:
    if source.shape == destination.shape[destination.rank - source.rank :]:
        return
    if broadcast_shapes(op, destination.shape, source.shape) != destination.shape:
        raise RuntimeError(f"{op}: cannot write shape {source.shape} to shape {destination.shape}")


@public
def copy_(input: Tensor, src: Tensor | complex, non_blocking: bool = False) -> Tensor:
    """Writes `src`, broadcast and converted, to this tensor."""
    if not isinstance(src, Tensor):
        return fill_(input, src)
    require_broadcastable("copy_", src._spec, input._spec)
    require_writable("copy_", input)
    if not is_same_view(input, src):
        src = apart_from(input, src)
        plan_copy(input._spec, src._spec).kernel(input, src)
    return input


@public
def fill_(input: Tensor, value: Tensor | complex) -> Tensor:
    """Sets every element to `value`."""
    target = input if input._spec.is_distinct else view_of(input, without_repeats(input._spec))
    if isinstance(value, Tensor):
        if value._spec.rank:
            raise RuntimeError(f"fill_: the value must be 0-d, not of shape {value._spec.shape}")
        require_no_part_dropped(value._spec.dtype, input._spec.dtype)
        copy_(target, value)
    else:
        number = fitting("fill_", value, input._spec.dtype)
        require_writable("fill_", target)
        plan_copy(target._spec, type(number), "fill_").kernel(target, number)
    return input


def zero_(input: Tensor) -> Tensor:
    """Sets every element to 0."""
    return fill_(input, 0)


def check_out(op: str, out: object, result: Spec, operands: Sequence[object], casts: bool) -> None:
    if not isinstance(out, Tensor):
        raise not_a_tensor(f"{op}: out", out)
    spec = out._spec
    if not (dtypes.can_cast(result.dtype, spec.dtype) if casts else result.dtype is spec.dtype):
        raise RuntimeError(f"{op}: a {result.dtype.name} result cannot go in {spec.dtype.name}")
    if spec.shape == result.shape:
        require_writable(op, out)
        return
    misfit = f"{op}: a result of shape {result.shape} does not fit shape {spec.shape}"
    if any(out is operand for operand in operands):
        raise RuntimeError(misfit)
    if _reshaped_spec(spec, result.shape):
        require_writable(op, out)
    elif spec.numel and shares_memory(out):
        raise RuntimeError(
            f"{misfit}, and out cannot be resized, as another tensor or array shares its memory"
        )


def _reshaped_spec(spec: Spec, shape: Ints) -> Spec | None:
    """The same elements in that shape, if their number and strides allow."""
    if spec.numel != prod(shape):
        return None
    strides = reshaped_strides(spec.shape, spec.strides, shape)
    return None if strides is None else spec.viewed(shape, strides)


def shares_memory(tensor: Tensor) -> bool:
    """By counting references, as NumPy's `resize` does, so that making a view costs nothing."""
    settle()  # pending ops refer to their operands
    storage, unshared = tensor._storage, object()
    own = 1 + (tensor._array is storage) + (getattr(tensor._array, "base", None) is storage)
    is_tied = is_shared(storage) or id(storage) in stand_ins
    return is_tied or getrefcount(storage) - getrefcount(unshared) > own


def _resize_and_copy(op: str, out: Tensor, value: Tensor) -> None:
    spec, shape = out._spec, value._spec.shape
    if spec.shape != shape:
        if spec.numel:
            message = f"{op}: out had shape {spec.shape} and was resized to {shape}"
            warnings.warn(message, stacklevel=5)
        if reshaped := _reshaped_spec(spec, shape):
            rebind(out, view_of(out, reshaped))
        else:
            rebind(out, allocated(contiguous_spec(shape, spec.dtype, spec.device)))
    copy_(out, value)


def deliver(op: str, value: Tensor, out: Tensor | None, casts: bool = False) -> Tensor:
    """`value`, copied to `out` if there is one. With `casts`, their dtypes may differ."""
    if out is None:
        return value
    check_out(op, out, value._spec, (), casts)
    _resize_and_copy(op, out, value)
    return out


def deliver_all(
    op: str, values: Sequence[Tensor], outs: Sequence[Tensor] | None, casts: bool = False
) -> Sequence[Tensor]:
    if outs is None:
        return values
    if not isinstance(outs, tuple | list) or len(outs) != len(values):
        raise TypeError(f"{op}: out must be a tuple of {len(values)} tensors")
    for out, value in zip(outs, values, strict=True):
        check_out(op, out, value._spec, (), casts)
    for out, value in zip(outs, values, strict=True):
        _resize_and_copy(op, out, value)
    return outs


def run_into(op: str, call: Call, out: Tensor, *operands: Any, casts: bool = False) -> Tensor:
    """Runs straight into `out` where the kernel can, and through a temporary where it cannot."""
    result = call.result
    check_out(op, out, result, operands, casts)
    if out._spec is result and not any(overlaps(out, operand) for operand in operands):
        call.kernel(out, *operands)
    else:
        _resize_and_copy(op, out, call.run(*operands))
    return out


def update_source(copy: Tensor, update: Callable[[Tensor], object]) -> bool:
    """Does `x[::-1] += 1` and its like to x, and refreshes the copy; not for a view of that."""
    stand_in = stand_in_of(copy)
    if stand_in is None or copy._spec is not stand_in.spec or copy._offset:
        return False
    values = stand_in.mirror(stand_in.source)
    update(values)
    copy_(stand_in.source, stand_in.mirror(values))
    plan_copy(copy._spec, values._spec).kernel(copy, values)
    return True


def rebinding(view: Method[Rest]) -> Method[Rest]:
    """The method `name_` of an op that makes a view."""

    def method(self: Tensor, /, *arguments: Rest.args, **keywords: Rest.kwargs) -> Tensor:
        rebind(self, view(self, *arguments, **keywords))
        return self

    return named(f"{view.__name__}_", f"`{view.__name__}`, changing this tensor itself.", method)


def with_inplace(op: Method[Rest]) -> tuple[Method[Rest], Method[Rest]]:
    """An op that takes `out=`, and its method `name_`. That never resizes, as out is an operand."""
    general: Any = op

    def method(self: Tensor, /, *arguments: Rest.args, **keywords: Rest.kwargs) -> Tensor:
        general(self, *arguments, out=self, **keywords)
        return self

    return op, named(f"{op.__name__}_", f"`{op.__name__}`, written to this tensor.", method)
