"""Copies of a tensor: in another dtype, on another device, or as Python and NumPy values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gpu_tensor import devices, dtypes
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, moved, plan_copy
from gpu_tensor.core.recording import Uncapturable, captures, lend, recordings, refuse_in_capture
from gpu_tensor.core.stand_ins import stand_in_of, stand_ins
from gpu_tensor.devices import CPU, DeviceLike
from gpu_tensor.ops.arguments import named, public, require_no_part_dropped
from gpu_tensor.ops.options import (
    contiguous_format,
    is_in_format,
    memory_format,
    preserve_format,
    spec_like,
)


@planned
def _plan(spec: Spec, dtype: dtypes.dtype, order: memory_format | None) -> Call:
    return plan_copy(spec_like("to", spec, dtypes.checked("to", dtype), spec.device, order), spec)


@planned
def _plan_cast(spec: Spec, dtype: dtypes.dtype) -> Call:
    require_no_part_dropped(spec.dtype, dtypes.checked("to", dtype))
    return _plan(spec, dtype, None)


def cast(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    """For ops. Only a user's own `to` or `copy_` may drop an imaginary part."""
    spec = input._spec
    return input if spec.dtype is dtype else _plan_cast(spec, dtype).run(input)


def _converted(input: Tensor, dtype: dtypes.dtype) -> Tensor:
    spec = input._spec
    return input if spec.dtype is dtype else _plan(spec, dtype, None).run(input)


@public
def clone(input: Tensor, *, memory_format: memory_format | None = None) -> Tensor:
    """A copy in new memory."""
    spec = input._spec
    return _plan(spec, spec.dtype, memory_format).run(input)


def contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """This tensor if it is in that order, by default row-major, without gaps; else a copy."""
    spec = input._spec
    is_ordered = spec.is_contiguous
    if memory_format is not contiguous_format:
        is_ordered = is_in_format("contiguous", spec, memory_format)
        if memory_format is preserve_format and not is_ordered:
            raise RuntimeError("contiguous: preserve_format names no order to copy into")
    if is_ordered and not ((stand_ins or recordings) and _stands_in_for_gaps(input)):
        return input
    return _plan(spec, spec.dtype, memory_format).run(input)


def _stands_in_for_gaps(input: Tensor) -> bool:
    """Whether this is a copy in place of a view that would not be contiguous."""
    stand_in = stand_in_of(input)
    return stand_in is not None and not (stand_in.is_conjugate and stand_in.source._spec.is_dense)


def to(
    input: Tensor,
    *targets: DeviceLike | dtypes.dtype | Tensor | None,
    device: DeviceLike | None = None,
    dtype: dtypes.dtype | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    """This tensor with a device, a dtype, or those of another tensor; a copy only if needed."""
    flags = [target for target in targets if isinstance(target, bool)]  # non_blocking, then copy
    copy = copy or any(flags[1:])
    for target in targets:
        if isinstance(target, Tensor):
            device, dtype = target._spec.device, target._spec.dtype
        elif isinstance(target, dtypes.SPELLINGS):
            dtype = dtypes.checked("to", target)
        elif target is not None and not isinstance(target, bool):
            device = target
    spec = input._spec
    place = spec.device if device is None else devices.resolve(device)
    dtype = spec.dtype if dtype is None else dtypes.checked("to", dtype)

    result = input
    if place is not spec.device:
        shrinks = dtype.itemsize < spec.dtype.itemsize  # then fewer bytes travel
        result = moved(_converted(input, dtype) if shrinks else input, place)
    spec = result._spec
    is_ordered = (
        memory_format is None
        or memory_format is preserve_format
        or spec is spec_like("to", spec, spec.dtype, place, memory_format)
        or (memory_format is contiguous_format and spec.is_contiguous)
    )
    is_copied_enough = not copy if result is input else spec.is_dense
    if spec.dtype is dtype and is_ordered and is_copied_enough:
        return result
    return _plan(spec, dtype, memory_format).run(result)


def cpu(input: Tensor) -> Tensor:
    """This tensor on the host."""
    return to(input, device=CPU)


def cuda(input: Tensor, device: DeviceLike | None = None, non_blocking: bool = False) -> Tensor:
    """This tensor on a GPU: the current one, unless `device` names another."""
    if device is not None and devices.device(device).type != "cuda":
        raise RuntimeError(f"cuda: {device!r} is not a CUDA device")
    return to(input, device="cuda" if device is None else device)


@public
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return input._spec.dtype.is_floating_point


def caster(name: str, dtype: dtypes.dtype) -> Callable[[Tensor], Tensor]:
    return named(name, f"This tensor as {dtype.name}.", lambda input: _converted(input, dtype))


class _Lent:
    """The base of an exported array, and so of its views: the loan lasts as long as they do."""

    __slots__ = ("__array_struct__", "loan")

    def __init__(self, tensor: Tensor) -> None:
        array = tensor._array
        if tensor._spec.dtype.is_float8:  # NumPy cannot read its own description of e5m2
            array = array.view(np.uint8)
        self.__array_struct__, self.loan = array.__array_struct__, lend(tensor._storage)


def numpy(input: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """A NumPy array that shares a CPU tensor's memory, or a read-only copy of a GPU tensor."""
    if input._spec.device is CPU:
        shared = np.asarray(_Lent(input)).view(input._spec.dtype.numpy)
        if stand_ins and stand_in_of(input):
            shared.flags.writeable = False
        return shared
    array: np.ndarray[Any, Any] = moved(input, CPU)._array.view()
    array.flags.writeable = False  # a write would silently miss the tensor
    return array


def tolist(input: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    if captures:
        refuse_in_capture(Uncapturable.READING)
    return moved(input, CPU)._array.tolist()


def item(input: Tensor) -> Any:
    """The only element, as a Python number."""
    if input._spec.numel != 1:
        raise RuntimeError(f"item: a tensor of shape {input._spec.shape} is not a single value")
    if captures:
        refuse_in_capture(Uncapturable.READING)
    return moved(input, CPU)._array.item()


def widened(input: Tensor) -> Tensor:
    """For intermediate values that a 16-bit type would round, or could not hold."""
    return cast(input, input._spec.dtype.widened)
