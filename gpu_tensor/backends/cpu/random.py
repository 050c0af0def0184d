"""Random numbers from NumPy's Philox bits, made into elements just as kernels/random.cu does."""

import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid, enlargement
from gpu_tensor.backends.cpu.casts import store
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Tensor
from gpu_tensor.core.primitives import Kernel, Random
from gpu_tensor.layout import Axis

BLOCK_ELEMENTS = 1 << 16  # a whole number of counters for every dtype
WINDOW_COUNTERS = 512  # small draws are cut from this many counters' elements, made at once
WORDS_PER_COUNTER = 4
_WORD_MASK = 2**64 - 1
_DIGITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}


class _Stream(threading.local):
    """A Philox for each thread: making one costs ten times as much as moving it."""

    def __init__(self) -> None:
        self.philox = np.random.Philox(key=0)
        self.state: Any = self.philox.state

    def words(self, seed: int, counter: int, count: int) -> Array:
        # NumPy steps its 256-bit counter before it enciphers it.
        previous = (counter - 1, 0, 0, 0) if counter else (_WORD_MASK,) * 4
        self.state["state"] = {"counter": previous, "key": (seed & _WORD_MASK, 0)}
        self.philox.state = self.state
        return self.philox.random_raw(count)


_stream = _Stream()


def _bits(words: Array) -> Array:
    return words.view(np.int64)


def _uniform(element: dtypes.dtype, words: Array) -> Array:
    size, digits = element.itemsize, _DIGITS[element]
    whole = words.view(f"u{size}")
    whole >>= 8 * size - digits
    values = whole.view(f"i{size}").astype(element.widened.numpy)  # signed converts faster
    values *= 2.0**-digits
    return values


def _box_muller(fraction: Array, angle: Array) -> Array:
    radius = np.log(fraction, out=fraction)
    radius *= -2
    np.sqrt(radius, out=radius)
    values = np.empty(2 * radius.size, radius.dtype)
    np.multiply(radius, np.cos(angle), out=values[0::2])
    np.multiply(radius, np.sin(angle, out=angle), out=values[1::2])
    return values


def _normal_float32(words: Array) -> Array:
    angle = (words.astype(np.int32) << 8).astype(np.float32)
    angle *= np.pi * 2.0**-31
    words >>= 24
    words |= 1
    fraction = words.view(np.int64).astype(np.float32)
    fraction *= 2.0**-40
    return _box_muller(fraction, angle)


def _normal_float64(words: Array) -> Array:
    fraction = (words[0::2] | 1) * 2.0**-64
    angle = (words[1::2].view(np.int64) >> 11) * (np.pi * 2.0**-52)
    return _box_muller(fraction, angle)


def _conversion(distribution: str, element: dtypes.dtype) -> tuple[Callable[[Array], Array], int]:
    """The function from 64-bit words to elements, and how many elements a counter gives."""
    if distribution == "normal":
        return (_normal_float64, 4) if element is dtypes.float64 else (_normal_float32, 8)
    convert = _bits if distribution == "bits" else partial(_uniform, element)
    return convert, WORDS_PER_COUNTER * 8 // element.itemsize


class _Drawing:
    """Makes one kind of element. It remembers a window of them, as small draws come in runs."""

    def __init__(self, distribution: str, element: dtypes.dtype) -> None:
        self.convert, self.width = _conversion(distribution, element)
        self.window: tuple[int | None, int, Array] = None, 0, np.empty(0, element.numpy)

    def fill(self, elements: Array, seed: int, counter: int) -> None:
        words = _stream.words(seed, counter, -(-elements.size // self.width) * WORDS_PER_COUNTER)
        store(elements, self.convert(words)[: elements.size])

    def from_window(self, seed: int, counter: int, count: int) -> Array:
        known_seed, first, elements = self.window
        start = (counter - first) * self.width
        if seed != known_seed or not 0 <= start <= len(elements) - count:
            start, elements = 0, np.empty(WINDOW_COUNTERS * self.width, elements.dtype)
            quiet().run(self.fill, elements, seed, counter)
            self.window = seed, counter, elements
        return elements[start : start + count]


_drawing = cache(_Drawing)


def prepare(work: Random) -> Kernel:
    drawing, count = _drawing(work.distribution, work.result.dtype), work.result.numel
    size = BLOCK_ELEMENTS * enlargement(4 * count, 4)
    grid = Grid([Axis(count, (1,))], [min(count, size)])

    def kernel(result: Tensor, seed: int, counter: int, state: Tensor | None = None) -> None:
        if state is not None:
            key, first = state._array.tolist()
            seed, counter = seed ^ key, counter + first
        flat = result._array.ravel()
        if count <= WINDOW_COUNTERS:  # which leaves room for a few more
            flat[...] = drawing.from_window(int(seed), int(counter), count)
            return

        def fill(block: Block) -> None:
            drawing.fill(flat[block], int(seed), int(counter) + block[0].start // drawing.width)

        grid.each(fill)

    return kernel
