"""New tensors from sizes and numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from gpu_tensor import devices, dtypes
from gpu_tensor.base import Spec, Tensor, allocated
from gpu_tensor.core import settings
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of, plan_copy
from gpu_tensor.core.primitives import Arange
from gpu_tensor.devices import DeviceLike
from gpu_tensor.layout import Ints
from gpu_tensor.ops import casting
from gpu_tensor.ops.arguments import (
    Number,
    Sizes,
    fitting,
    named,
    not_a_tensor,
    number_of,
    public,
    shape_of,
    unsupported_dtype,
)
from gpu_tensor.ops.assembling import Piece, assembly
from gpu_tensor.ops.options import check_options, kept_contiguous_spec, memory_format, spec_like
from gpu_tensor.ops.writing import deliver


def new_spec(
    op: str,
    shape: Ints,
    dtype: dtypes.dtype | None,
    device: DeviceLike | None,
    out: Tensor | None,
    options: dict[str, Any],
    usual_dtype: dtypes.dtype | None = None,
) -> Spec:
    """The spec that a factory's keywords ask for."""
    order = None
    if options:
        order = options.pop("memory_format", None) if op == "empty" else None
        check_options(op, options)
    if out is not None:
        if not hasattr(out, "_spec"):
            raise not_a_tensor(f"{op}: out", out)
        dtype, device = dtype or out._spec.dtype, out._spec.device if device is None else device
    dtype = dtypes.checked(op, dtype or usual_dtype or settings.get_default_dtype())
    spec = kept_contiguous_spec(shape, dtype, devices.resolve(device))
    return spec if order is None else spec_like(op, spec, dtype, spec.device, order)


def like_spec(
    op: str,
    input: Tensor,
    dtype: dtypes.dtype | None,
    device: DeviceLike | None,
    order: memory_format | None,
    options: dict[str, Any],
) -> Spec:
    if options:
        check_options(op, options)
    spec = input._spec
    place = spec.device if device is None else devices.resolve(device)
    return spec_like(op, spec, dtypes.checked(op, dtype) if dtype else spec.dtype, place, order)


def filled(op: str, spec: Spec, value: Any) -> Tensor:
    number = fitting(op, value, spec.dtype)
    return plan_copy(spec, type(number), op).run(number)


@planned
def _plan_constant(op: str, spec: Spec, value: int) -> Callable[[], Tensor]:
    number = fitting(op, value, spec.dtype)
    return partial(plan_copy(spec, type(number), op).run, number)


def tensor_beside(neighbour: Tensor, value: Any, dtype: dtypes.dtype, op: str = "full") -> Tensor:
    """A tensor as `dtype`; or a number as a 0-d tensor, made on the neighbour's device."""
    if isinstance(value, Tensor):
        return casting.cast(value, dtype)
    return filled(op, kept_contiguous_spec((), dtype, neighbour._spec.device), value)


class Factory(Protocol):
    def __call__(
        self,
        *sizes: Sizes,
        size: Sequence[int] | None = None,
        out: Tensor | None = None,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        **options: Any,
    ) -> Tensor: ...


class LikeFactory(Protocol):
    def __call__(
        self,
        input: Tensor,
        *,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        memory_format: memory_format | None = None,
        **options: Any,
    ) -> Tensor: ...


def factories(
    name: str, contents: str, make: Callable[..., Tensor], *extras: str
) -> tuple[Factory, LikeFactory]:
    """`name` and `name_like`, from a function of a spec and of the keywords in `extras`."""
    like_name = f"{name}_like"

    def taken(options: dict[str, Any]) -> dict[str, Any]:
        return {extra: options.pop(extra) for extra in extras if extra in options}

    def by_size(
        *sizes: Sizes,
        size: Sequence[int] | None = None,
        out: Tensor | None = None,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        **options: Any,
    ) -> Tensor:
        keywords = taken(options) if options else options
        spec = new_spec(name, shape_of(name, sizes, size), dtype, device, out, options)
        made = make(spec, **keywords) if keywords else make(spec)
        return made if out is None else deliver(name, made, out)

    def like(
        input: Tensor,
        *,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        memory_format: memory_format | None = None,
        **options: Any,
    ) -> Tensor:
        keywords = taken(options) if options else options
        spec = like_spec(like_name, input, dtype, device, memory_format, options)
        return make(spec, **keywords) if keywords else make(spec)

    return (
        named(name, f"A tensor of {contents}.", by_size),
        public(named(like_name, f"A tensor like `input`, of {contents}.", like)),
    )


empty, empty_like = factories("empty", "unset values", allocated)
zeros, zeros_like = factories("zeros", "zeros", lambda spec: _plan_constant("zeros", spec, 0)())
ones, ones_like = factories("ones", "ones", lambda spec: _plan_constant("ones", spec, 1)())


def full(
    size: Sequence[int],
    fill_value: Number | Tensor,
    *,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """A tensor of one value."""
    number = number_of("full", fill_value, allow_complex=True)
    shape = shape_of("full", (size,))
    spec = new_spec("full", shape, dtype, device, out, options, dtypes.of_number(type(number)))
    return deliver("full", filled("full", spec, number), out)


def scalar_tensor(
    s: Number,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """A 0-d tensor of a number; of the default dtype, even for a whole one."""
    return filled("scalar_tensor", new_spec("scalar_tensor", (), dtype, device, None, options), s)


@public
def full_like(
    input: Tensor,
    fill_value: Number | Tensor,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    memory_format: memory_format | None = None,
    **options: Any,
) -> Tensor:
    """A tensor like `input`, of one value."""
    spec = like_spec("full_like", input, dtype, device, memory_format, options)
    return filled("full_like", spec, fill_value)


def with_defaults_of(factory: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The method `new_name`: the factory, by default with this tensor's dtype and device."""

    def method(
        self: Tensor,
        *arguments: Any,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        **keywords: Any,
    ) -> Tensor:
        device = self._spec.device if device is None else device
        return factory(*arguments, dtype=dtype or self._spec.dtype, device=device, **keywords)

    doc = f"`{factory.__name__}`, by default with this tensor's dtype and device."
    return named(f"new_{factory.__name__}", doc, method)


@planned
def plan_progression(op: str, spec: Spec, kind: type) -> Call:
    if spec.dtype is dtypes.bool_:
        raise unsupported_dtype(op, spec.dtype)
    return call_of(Arange(op, (spec,), (kind, kind)))


@planned
def _plan_eye(spec: Spec) -> Callable[[], Tensor]:
    zero, one = (fitting("eye", each, spec.dtype) for each in (0, 1))
    diagonal = spec.viewed((min(spec.shape),), (sum(spec.strides),))
    pieces = [Piece(spec, 0, 0, type(zero)), Piece(diagonal, 0, 1, type(one))]
    return partial(assembly("eye", spec, pieces).run, zero, one)


def eye(
    n: int,
    m: int | None = None,
    *,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """A matrix with ones on its diagonal and zeros elsewhere."""
    shape = shape_of("eye", (n, n if m is None else m))
    return deliver("eye", _plan_eye(new_spec("eye", shape, dtype, device, out, options))(), out)


def positions(count: int, device: devices.device, start: int = 0, step: int = 1) -> Tensor:
    """So many int64 in even steps; by default, 0 to count - 1."""
    spec = kept_contiguous_spec((count,), dtypes.int64, device)
    return plan_progression("arange", spec, int).run(start, step)
