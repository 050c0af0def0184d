"""Shapes and strides: pure arithmetic that ops and both backends share.

Strides count elements and are never negative. Every new shape comes through here several times, so
loops stand in place of generators, which would cost twice as much.
"""

from collections.abc import Iterable, Sequence
from functools import cmp_to_key, lru_cache
from itertools import repeat
from operator import gt, mul
from typing import NamedTuple

Ints = tuple[int, ...]


class Axis(NamedTuple):
    """An axis that several tensors walk together, with the stride of each."""

    size: int
    strides: Ints


def dense_strides(shape: Sequence[int], order: Iterable[int] | None = None) -> Ints:
    """Strides without gaps; `order` lists the axes from slowest to fastest."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else list(order)):
        strides[axis] = step
        step *= shape[axis] or 1
    return tuple(strides)


def is_row_major(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether these are the dense strides, on the axes that have more than one element."""
    step = 1
    for axis in reversed(range(len(shape))):
        if shape[axis] != 1 and strides[axis] != step:
            return False
        step *= shape[axis]
    return True


def suggests_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """PyTorch's test of whether results made from these images should have their channels last.

    Strides must grow from the channels through the spatial axes, last first, to the batch.
    """
    if len(shape) not in (4, 5) or 0 in shape or strides[1] == 0:
        return False
    reach = 0
    for axis in (1, *range(len(shape) - 1, 1, -1)):
        if strides[axis] < reach:
            return False
        reach = strides[axis] * shape[axis]
    return strides[0] >= reach != strides[1]  # with one element to an image, nothing tells


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from the first to the last, both included."""
    if 0 in shape:
        return 0
    return 1 + sum(map(mul, shape, strides)) - sum(strides)


def has_distinct_elements(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """True if each axis steps past all faster ones, so that no two elements share memory."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return 0 in shape
        reach += (size - 1) * stride
    return True


def broadcast_shapes(op: str, *shapes: Sequence[int]) -> Ints:
    if shapes and shapes.count(shapes[0]) == len(shapes):
        return tuple(shapes[0])
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                listed = " and ".join(str(tuple(each)) for each in shapes)
                raise RuntimeError(
                    f"{op}: cannot broadcast {listed}: "
                    f"sizes {result[axis]} and {size} differ at dimension {axis}"
                )
    return tuple(result)


def broadcast_strides(shape: Sequence[int], strides: Sequence[int], target: Sequence[int]) -> Ints:
    """The strides that read `shape` as `target`: 0 along each axis that it is repeated on."""
    if shape == target:
        return tuple(strides)
    added = len(target) - len(shape)
    result = [0] * added
    for axis, size in enumerate(shape):
        result.append(strides[axis] if size == target[added + axis] else 0)
    return tuple(result)


def memory_order(shape: Sequence[int], *all_strides: Sequence[int]) -> Ints:
    """The axes from slowest to fastest. The first tensor that walks both of two axes ranks them."""
    first = all_strides[0] if all_strides else ()
    if 0 not in first and all(map(gt, first, first[1:])):
        return tuple(range(len(shape)))

    def is_slower(left: int, right: int) -> int:
        for strides in all_strides:
            if strides[left] and strides[right] and strides[left] != strides[right]:
                return strides[right] - strides[left]
        return 0

    moving = [axis for axis, size in enumerate(shape) if size > 1]
    ranked = iter(sorted(moving, key=cmp_to_key(is_slower)))
    return tuple(next(ranked) if size > 1 else axis for axis, size in enumerate(shape))


def axes_of(shape: Sequence[int], *all_strides: Sequence[int]) -> list[Axis]:
    return list(map(Axis, shape, zip(*all_strides, strict=True) if all_strides else repeat(())))


def merge_axes(axes: Iterable[Axis]) -> list[Axis]:
    """Drops axes of size 1 and joins neighbours that every tensor walks as one."""
    merged: list[Axis] = []
    for axis in axes:
        size, strides = axis
        if size == 1:
            continue
        if merged and merged[-1].strides == tuple([size * each for each in strides]):
            axis = Axis(merged.pop().size * size, strides)
        merged.append(axis)
    return merged


def volume(axes: Iterable[Axis]) -> int:
    total = 1
    for axis in axes:
        total *= axis.size
    return total


class Product(NamedTuple):
    """A matrix product. Each axis has the strides of (result, left, right, bias), 0 if absent."""

    batch: tuple[Axis, ...]
    m: Axis
    n: Axis
    k: Axis


def fold_batches(axes: Iterable[Axis], m: Axis, n: Axis, k: Axis) -> Product:
    """Turns batch axes along which one operand is shared into more rows or columns."""
    batch = merge_axes(axes)
    for axis in batch[::-1]:
        _, left_stride, right_stride, _ = axis.strides
        if right_stride == 0 and len(rows := merge_axes([axis, m])) == 1:
            m = rows[0]
        elif left_stride == 0 and len(columns := merge_axes([axis, n])) == 1:
            n = columns[0]
        else:
            continue
        batch.remove(axis)
    return Product(tuple(merge_axes(batch) if len(batch) > 1 else batch), m, n, k)


class Heads(NamedTuple):
    """Attention's leading axes, with the strides of (result, query, key, value, mask)."""

    batch: tuple[Axis, ...]  # merged; there may be none
    group: Axis  # of heads that share their keys and values; its size may be 1


@lru_cache(256)
def group_heads(*tensors: tuple[Ints, Ints]) -> Heads:
    """From the leading shapes and strides of those five tensors, or of the first four."""
    shape = tensors[0][0]
    steps = [
        (0,) * (len(shape) - len(sizes))
        + tuple([stride if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)])
        for sizes, strides in (*tensors, ((), ()))[:5]
    ]
    axes = list(map(Axis, shape, zip(*steps, strict=True)))
    key_heads = max((1, *tensors[2][0])[-1], (1, *tensors[3][0])[-1])
    if axes and key_heads < shape[-1]:
        size, (result, query, key, value, mask) = shape[-1] // key_heads, axes.pop().strides
        axes.append(Axis(key_heads, (result * size, query * size, key, value, mask * size)))
        axes.append(Axis(size, (result, query, 0, 0, mask)))
    batch = merge_axes(axes)
    for number in reversed(range(len(batch))):
        if batch[number].strides[2:4] == (0, 0):
            group = batch.pop(number)
            return Heads(tuple(batch), group)
    return Heads(tuple(batch), Axis(1, (0, 0, 0, 0, 0)))


def reshaped_strides(shape: Ints, strides: Ints, target: Ints) -> Ints | None:
    """The strides that show the same elements in the same order as `target`, if there are any."""
    if 0 in shape:
        return strides if shape == target else dense_strides(target)
    runs = merge_axes(axes_of(shape, strides))
    result, remaining, step = [], 1, 1
    for size in reversed(target):
        if remaining == 1 and runs:
            remaining, (step,) = runs.pop()
        if remaining % size:
            return None
        result.append(step)
        remaining //= size
        step *= size
    return tuple(reversed(result))
