"""A case's data, which every contender gets alike, and its check against float64."""

from functools import cached_property
from math import prod
from random import Random

import numpy as np

from benchmarks.case import Case
from benchmarks.contenders import numpy_dtype
from benchmarks.spellings import ArraySpelling

# Each library repeats one random block on its device, which takes no time at any size. The length
# is prime, so that rows differ.
PERIOD = 1_048_573
MATRICES = 4099  # in the block of a case that draws its own
MEAN = 0.1  # keeps a long sum away from zero, where no relative error is small
SAMPLE_BYTES, SAMPLE_FLOPS = 4 << 20, 1 << 28

# Of the largest error over the largest value. float32's is one that TF32 misses.
TOLERANCES = {"float64": 1e-13, "float32": 2e-5, "float16": 1e-3, "bfloat16": 8e-3}


def relative_error(actual, expected):
    """The largest error over the largest value; infinite for a NaN or a wrong shape."""
    if actual.shape != expected.shape:
        return np.inf
    error = np.abs(actual.astype(np.float64) - expected).max() / np.abs(expected).max()
    return np.inf if np.isnan(error) else float(error)


def as_list(results):
    return list(results) if isinstance(results, tuple | list) else [results]


class Workload:
    def __init__(self, case: Case, seed: int = 0):
        self.case, self.seed = case, seed
        self.tolerance = TOLERANCES[case.dtype]
        self.shapes = [case.shape(axes) for axes in case.operand_axes]
        self.blocks = self.draw_blocks()

    def draw_blocks(self):
        """For each operand, the values that it repeats."""
        case, random = self.case, np.random.default_rng(self.seed)
        pairs = zip(self.shapes, case.operand_dtypes, strict=True)
        blocks = [self._block(shape, dtype, random) for shape, dtype in pairs]
        if case.matrices:
            *batch, n, _ = self.shapes[0]
            drawn = case.matrices(random, min(prod(batch), MATRICES), n)
            blocks[0] = drawn.astype(np.float32).ravel()
        return blocks

    def _block(self, shape, dtype, random):
        if dtype == "bool":
            lengths = random.integers(shape[-1] // 2, shape[-1], (*shape[:-1], 1))
            return (np.arange(shape[-1]) <= lengths).ravel()
        if dtype != "int64":
            values = random.standard_normal(min(prod(shape), PERIOD), np.float32) + np.float32(MEAN)
            return values.astype(numpy_dtype(dtype)).astype(np.float32)
        size = self.case.sizes[self.case.indexes]
        if not self.case.is_permutation:
            return random.integers(size, size=prod(shape))  # repeats would be found in a cache
        rows = min(prod(shape[:-1]), 251)
        return random.permuted(np.tile(np.arange(size), (rows, 1)), axis=1).ravel()

    def operands(self, contender):
        triples = zip(self.blocks, self.shapes, self.case.operand_dtypes, strict=True)
        return [contender.repeated(*triple) for triple in triples]

    def function(self, contender):
        return contender.function(self.case)

    def _windows(self):
        """The first, the last and a random stretch of the independent axes; or all, if small."""
        case = self.case
        axes = [axis for axis in case.sizes if axis.islower()]
        needed = case.shrunk(axes, 0).held_bytes  # by any sample, such as a whole table
        sample = case.shrunk(axes, needed + SAMPLE_BYTES, SAMPLE_FLOPS).sizes
        choose, windows = Random(self.seed).randint, []
        for place in (lambda room: 0, lambda room: room, lambda room: choose(0, room)):
            starts = {
                a: place(case.sizes[a] - sample[a]) for a in axes if sample[a] < case.sizes[a]
            }
            window = {axis: range(start, start + sample[axis]) for axis, start in starts.items()}
            if window not in windows:
                windows.append(window)
        return windows

    def _operand_in(self, window, block, axes):
        shape = self.case.shape(axes)
        wide = block if block.dtype.kind in "ib" else block.astype(np.float64)
        if not window.keys() & set(axes):
            return np.resize(wide, shape)
        ranges = [window.get(axis, range(size)) for axis, size in zip(axes, shape, strict=True)]
        grid = np.ix_(*(np.arange(each.start, each.stop) for each in ranges))
        return wide[np.ravel_multi_index(grid, shape) % block.size]

    @cached_property
    def samples(self):
        """For each window: itself, the operand if positions in it are found, and the results."""
        samples = []
        for window in self._windows():
            pairs = zip(self.blocks, self.case.operand_axes, strict=True)
            operands = [self._operand_in(window, block, axes) for block, axes in pairs]
            results = as_list(self.case.function(ArraySpelling(np), *operands))
            searched = None if self.case.finds is None else operands[0]
            samples.append((window, searched, [np.asarray(each) for each in results]))
        return samples

    def _found(self, searched, positions):
        """Libraries break ties differently, so positions are judged by the values there."""
        dim = self.case.finds
        if positions.ndim < searched.ndim:
            positions = np.expand_dims(positions, dim)
        if positions.min() < 0 or positions.max() >= searched.shape[dim]:
            return np.array(np.nan)
        return np.take_along_axis(searched, positions, dim)

    def error(self, contender, results):
        errors = []
        for window, searched, expected in self.samples:
            key = tuple(
                slice(window[axis].start, window[axis].start + size) if axis in window else np.s_[:]
                for axis, size in zip(self.case.result_axes, expected[0].shape, strict=True)
            )
            actual = [contender.to_host(each[key] if key else each) for each in as_list(results)]
            if searched is not None:
                actual[-1] = self._found(searched, actual[-1])
                expected = [*expected[:-1], self._found(searched, expected[-1])]
            errors += [relative_error(*pair) for pair in zip(actual, expected, strict=True)]
        return max(errors)
