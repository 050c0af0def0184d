"""Gather and scatter on drawn shapes and layouts, against NumPy's indexing."""

import numpy as np
import pytest

from gpu_tensor.core.primitives import Gather, Scatter
from tests.cpu.drawing import (
    EVERY,
    assert_same,
    blank,
    draw_shape,
    draw_values,
    expanded,
    laid_out,
    pick,
    run,
    wide,
)

UFUNCS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def drawn_lookups():
    rng = np.random.default_rng(0)
    for _ in range(250):
        shape, name, wrap = draw_shape(rng, 10_000), pick(rng, EVERY), rng.random() < 0.3
        dim = int(rng.integers(len(shape)))
        table_shape = [size + pick(rng, [0, 0, 0, 2]) for size in shape]
        size = table_shape[dim] = pick(rng, [1, 3, 40, 20 * shape[dim]])
        index = rng.integers(-size if wrap else 0, size, shape, pick(rng, [np.int32, np.int64]))
        index = laid_out(rng, index)
        key = list(np.indices(shape, sparse=True))
        key[dim] = index = expanded(rng, index) if rng.random() < 0.7 else index
        yield rng, draw_values(rng, table_shape, name, special=True), index, dim, wrap, tuple(key)


def test_gather(either_blocks):
    for rng, table, index, dim, wrap, key in drawn_lookups():
        table = laid_out(rng, table)
        (got,) = run(Gather, [blank(index.shape, table.dtype.name)], [table, index], dim, wrap)
        assert_same(got, table[key])


def test_gather_from_overlapping_rows(either_blocks):
    windows = np.ndarray((2000, 7), np.float32, np.arange(2006, dtype=np.float32), 0, (4, 4))
    starts = np.random.default_rng(0).integers(0, 2000, (300, 1))
    operands = [windows, np.broadcast_to(starts, (300, 7))]
    assert_same(*run(Gather, [blank((300, 7), "float32")], operands, 0), windows[starts[:, 0]])


def test_scatter(either_blocks):
    for rng, table, index, dim, wrap, key in drawn_lookups():
        combine = pick(rng, ["set", "sum", "sum", *UFUNCS])
        if combine == "set":  # writes to one element agree, as any of them may win
            items = draw_values(rng, table.shape, table.dtype.name)[key].copy()
        else:  # sums of whole numbers are exact in any order
            items = rng.integers(-1, 2, index.shape).astype(table.dtype)
            items, table = laid_out(rng, items), np.round(wide(table)).astype(table.dtype)
        expected = wide(table).copy()
        with np.errstate(all="ignore"):
            if combine == "set":
                expected[key] = items
            else:
                UFUNCS[combine].at(expected, key, wide(items))
        result = laid_out(rng, table, may_expand=False)
        run(Scatter, [result], [index, items], dim, combine, wrap)
        assert_same(result, expected.astype(table.dtype))


@pytest.mark.parametrize("size", [1, 100_000])
def test_16_bit_sums_are_kept_in_float32(small_blocks, size):
    ones, result = blank(4096, "bfloat16") / blank(1, "bfloat16"), blank(size, "bfloat16")
    result[0] = 0
    run(Scatter, [result], [np.zeros(4096, np.int64), ones], 0, "sum")
    assert result[0] == 4096


@pytest.mark.parametrize("length", [4, 3000])
@pytest.mark.parametrize(("bad", "wrap"), [(5, False), (-1, False), (-6, True), (2**62, True)])
def test_a_bad_index_damages_nothing(small_blocks, length, bad, wrap):
    index = np.zeros(length, np.int64)
    index[-1] = bad
    table, items = np.zeros(5), np.ones(length)
    message = f"op: index {bad} is out of bounds for size 5"
    with pytest.raises(IndexError, match=message):
        run(Gather, [items], [table, index], 0, wrap, in_place=True)
    with pytest.raises(IndexError, match=message):
        run(Scatter, [table], [index, items], 0, "sum", wrap, in_place=True)
    assert items.all()
    assert not table.any()


def test_nothing_can_be_gathered_from_an_empty_axis():
    with pytest.raises(IndexError, match="index 0 is out of bounds for size 0"):
        run(Gather, [np.ones((2, 1))], [np.ones((2, 0)), np.zeros((2, 1), np.int64)], 1)


@pytest.mark.parametrize("combine", list(UFUNCS))
def test_rows_with_a_few_busy_targets(combine):
    rng = np.random.default_rng(0)
    targets = np.minimum(rng.zipf(1.3, (3000, 1)), 500) - 1
    items, table = rng.integers(-9, 9, (3000, 20)) | 1, rng.integers(-9, 9, (500, 20))
    expected = table.copy()
    UFUNCS[combine].at(expected, targets[:, 0], items)
    run(Scatter, [table], [np.broadcast_to(targets, items.shape), items], 0, combine)
    assert_same(table, expected)


@pytest.mark.parametrize("name", ["float32", "float16"])
def test_scatter_into_overlapping_rows(either_blocks, name):
    memory, starts = np.zeros(219, name), np.random.default_rng(0).integers(0, 200, (400, 1))
    windows = np.ndarray((200, 20), name, memory, 0, (memory.itemsize,) * 2)
    run(
        Scatter, [windows], [np.broadcast_to(starts, (400, 20)), np.ones((400, 20), name)], 0, "sum"
    )
    assert memory.tolist() == np.bincount((starts + np.arange(20)).ravel(), minlength=219).tolist()
