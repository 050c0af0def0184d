"""What a tensor is made of: a shared description, and memory that a backend owns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar

from gpu_tensor import dtypes, layout
from gpu_tensor.core.recording import captures, recordings, settle_where, this_thread
from gpu_tensor.devices import device
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Ints

if TYPE_CHECKING:
    from gpu_tensor._tensor import Tensor as Tensor
    from gpu_tensor.backends.interface import Backend

MAX_RANK = 64  # NumPy's limit, and that of PyTorch's reductions


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return Size(item) if type(key) is slice else item

    def __add__(self, other: tuple[Any, ...]) -> Size:
        return Size(tuple.__add__(self, other))

    def __repr__(self) -> str:
        return f"{dtypes.shown_package}.Size({list(self)})"


class Spec:
    """All that plans depend on: shape, strides, dtype and device.

    `spec_of` hands out one object for equal values, so that a plan is found by identity. Equal
    specs can still be two objects once the cache has dropped one; that only costs a new plan.
    """

    __slots__ = (
        "shape",
        "strides",
        "dtype",
        "device",
        "size",
        "rank",
        "numel",
        "span",
        "is_contiguous",
        "is_distinct",
        "is_dense",
        "backend",
        "allocate",
        "locate",
        "count",
    )
    count: Any  # what `Tensor.size` gives, set on first need
    backend_of: ClassVar[Callable[[device], Backend]]  # set by backends/registry.py, a layer above

    def __init__(self, shape: Ints, strides: Ints, dtype: dtype, device: device) -> None:
        if len(shape) > MAX_RANK:
            raise RuntimeError(f"a tensor has at most {MAX_RANK} dimensions, not {len(shape)}")
        self.numel = numel = prod(shape)
        if (numel or prod(filter(None, shape))) * dtype.itemsize >= 2**63:
            raise RuntimeError(f"a {dtype.name} tensor of shape {shape} is too large to address")
        self.shape, self.strides, self.dtype, self.device = shape, strides, dtype, device
        self.size = Size(shape)
        self.rank = len(shape)
        self.is_contiguous = numel == 0 or layout.is_row_major(shape, strides)
        self.span = numel if self.is_contiguous else layout.span(shape, strides)
        self.is_distinct = self.is_contiguous or layout.has_distinct_elements(shape, strides)
        self.is_dense = self.is_distinct and self.span == numel
        self.backend = Spec.backend_of(device)
        self.allocate = self.backend.allocator(self)
        self.locate = self.backend.locator(self)

    def viewed(self, shape: Sequence[int], strides: Sequence[int]) -> Spec:
        return spec_of(tuple(shape), tuple(strides), self.dtype, self.device)

    def strides_as(self, shape: Sequence[int]) -> Ints:
        if shape == self.shape:
            return self.strides
        return layout.broadcast_strides(self.shape, self.strides, shape)

    def densified(self, dtype: dtype | None = None, device: device | None = None) -> Spec:
        """The spec of a copy: no gaps or repeats, and the axes in the same order in memory."""
        strides = self.strides
        if not self.is_dense:
            strides = layout.dense_strides(self.shape, layout.memory_order(self.shape, strides))
        return spec_of(self.shape, strides, dtype or self.dtype, device or self.device)

    def as_real(self) -> Spec:
        """The same memory as real numbers, with each complex one's parts along a new last axis."""
        strides = (*[2 * stride for stride in self.strides], 1)
        return spec_of((*self.shape, 2), strides, self.dtype.to_real(), self.device)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self.strides}, {self.dtype.name}, {self.device})"


@lru_cache(8192)
def spec_of(shape: Ints, strides: Ints, dtype: dtype, device: device) -> Spec:
    return Spec(shape, strides, dtype, device)


def contiguous_spec(shape: Sequence[int], dtype: dtype, device: device) -> Spec:
    return spec_of(tuple(shape), layout.dense_strides(shape), dtype, device)


class TensorBase:
    """A tensor's fields. `Tensor` adds the methods, which are ops that import this module."""

    __slots__ = ("_spec", "_storage", "_offset", "_array", "_origin", "__weakref__")
    _spec: Spec
    _storage: Any  # keeps the memory alive, and is shared with views
    _offset: int  # bytes from the start of the storage
    _array: Any  # the backend's handle on the elements: a NumPy array or a device address
    _origin: Any  # set in place of the storage and the array while the values are pending
    _is_parameter: ClassVar[bool] = False


# The layers below `_tensor` take the name from here. To mypy it is the class with the methods.
if not TYPE_CHECKING:
    Tensor = TensorBase

tensor_class = Tensor  # until _tensor.py puts its class here
new_object = object.__new__


def new_memory(spec: Spec) -> tuple[Any, Any]:
    """As `spec.allocate`, but a graph that is being captured learns that it holds nothing yet."""
    storage, array = spec.allocate()
    if capture := this_thread.capture:
        capture.note_new(storage, spec)
    return storage, array


def allocated(spec: Spec) -> Tensor:
    """A new tensor whose elements are not yet written."""
    tensor = new_object(tensor_class)
    tensor._spec = spec
    tensor._offset = 0
    tensor._storage, tensor._array = new_memory(spec) if captures else spec.allocate()
    return tensor


def on_storage(spec: Spec, storage: Any, offset: int) -> Tensor:
    """A tensor that shows existing memory, from `offset` bytes into it."""
    tensor = new_object(tensor_class)
    tensor._spec = spec
    tensor._storage = storage
    tensor._offset = offset
    tensor._array = spec.locate(storage, offset)
    return tensor


def view_of(source: TensorBase, spec: Spec, skipped: int = 0) -> Tensor:
    """Another look at the memory of `source`, from `skipped` elements past its first."""
    offset = source._offset + skipped * spec.dtype.itemsize if skipped else source._offset
    if recordings and (origin := getattr(source, "_origin", None)):
        return origin.view(spec, offset)  # type: ignore[no-any-return]
    tensor = new_object(tensor_class)  # as in on_storage, less the cost of a call
    tensor._spec = spec
    tensor._storage = storage = source._storage
    tensor._offset = offset
    tensor._array = spec.locate(storage, offset)
    return tensor


def rebind(tensor: TensorBase, other: TensorBase) -> None:
    """Makes `tensor` show what `other` shows."""
    if recordings:
        settle_where(lambda tape: True)
    tensor._spec, tensor._array = other._spec, other._array
    tensor._storage, tensor._offset = other._storage, other._offset
