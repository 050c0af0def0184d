"""Histograms, integrals, and the statistics that leave NaN out."""

import warnings

import numpy as np
import pytest
import torch

import gpu_tensor as gt
from tests.numerics.common import assert_close, exact, on_both
from tests.ops.differential import NUMBERS, WIDE_FLOATS, same_as_torch_on_the_cpu

INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")
NAN = float("nan")


def finite_or_nan(x):
    return x.nan_to_num(NAN, 5, -5)


def median_and_its_element(x, dim):
    values, indices = x.nanmedian(dim, keepdim=True)
    return values, x.gather(dim, indices)


# fmt: off
test_same_as_torch = same_as_torch_on_the_cpu(
    lambda t, d: t.histc(d.finite(WIDE_FLOATS), d.int(0, 9)),
    lambda t, d: d.tensor(WIDE_FLOATS).histc(d.int(1, 12), d.one(-3, -1, 2.5), d.one(2, 3)),
    lambda t, d: t.histogram(d.finite(WIDE_FLOATS), d.one(1, 2, 4, 8), density=d.flag()),
    lambda t, d: (x := d.tensor(WIDE_FLOATS)).histogram(8, range=(-1, 3), weight=d.like(x, specials=False)),
    lambda t, d: t.histogram(x := d.tensor(WIDE_FLOATS), d.like(x, (d.int(0, 6),), specials=False).sort().values),
    lambda t, d: t.corrcoef(d.finite(("float64",), d.shape(0, 3))),
    lambda t, d: t.nanmedian(d.floats()),
    lambda t, d: median_and_its_element(x := d.target(NUMBERS), d.dim(x)),
    lambda t, d: t.nanquantile(x := finite_or_nan(d.tensor(WIDE_FLOATS)), d.one(0, 0.25, 0.5, 1), d.dim(x), d.flag(), interpolation=d.one(*INTERPOLATIONS)),
    lambda t, d: (x := finite_or_nan(d.tensor(WIDE_FLOATS))).nanquantile(d.like(x, (3,), specials=False).abs() / 4, d.one(None, 0)),
    lambda t, d: t.logcumsumexp(x := d.floats(), d.dim(x)),
    lambda t, d: t.trapezoid(y := d.finite(NUMBERS), dx=d.one(1, 0.5), dim=d.dim(y)),
    lambda t, d: t.trapezoid(y := d.finite(WIDE_FLOATS, d.shape(1)), d.finite((*WIDE_FLOATS, "int64"), d.one(y.shape, y.shape[-1:]))),
    lambda t, d: t.trapz(y := d.finite(WIDE_FLOATS, d.shape(1, smallest=1)), d.like(y, d.one(y.shape[:1], (2,)), specials=False), dim=0),
)
# fmt: on


def with_gaps(dtype=np.float32):
    generator = np.random.default_rng(0)
    values = generator.integers(-8, 9, (6, 40)).astype(dtype)
    values[generator.random(values.shape) < 0.3] = np.nan
    values[0], values[1, 1:], values[2, :9], values[2, 9:] = np.nan, np.nan, 3, np.nan
    return values


@pytest.mark.parametrize("name", ["nanmax", "nanmin", "nanvar", "nanstd"])
@pytest.mark.parametrize(
    ("place", "dim", "keepdim"),
    on_both((1, False), cpu_only=[(None, False), ((0, 1), True), (0, True)]),
)
def test_nan_is_left_out_as_by_numpy(name, place, dim, keepdim):
    values = with_gaps()
    values[3, 5], values[4] = np.inf if dim == 1 else 0, -np.inf if dim == 1 else 0
    options = {} if "m" in name else {"correction": 1}
    with warnings.catch_warnings(action="ignore"):
        wanted = getattr(np, name)(values.astype(float), dim, keepdims=keepdim, **options)
    assert_close(getattr(gt.tensor(values, device=place), name)(dim, keepdim=keepdim), wanted)


@pytest.mark.parametrize(
    ("dtype", "centre", "unit"),
    [(gt.float32, 2**23, 1), (gt.float32, 0, 2.0**124), (gt.float32, 0, 2.0**-100), (gt.half, 1024, 1), (gt.double, 2**52, 1), (gt.double, 0, 2.0**1020)],
)  # fmt: skip
def test_spreads_far_from_zero_and_at_the_ends_of_the_range(dtype, centre, unit):
    values = with_gaps(float)[2:]
    x = gt.tensor(centre + values * unit).to(dtype)
    with np.errstate(over="ignore"):
        assert_close(x.nanvar(1, correction=0), np.nanvar(values, 1) * unit * unit)
    assert_close(x.nanstd(1, False), np.nanstd(values, 1) * unit)
    assert x.nanstd(1)[0] == 0


def test_medians_and_quantiles_leave_nan_out(device):
    ours, theirs = gt.tensor(with_gaps(), device=device), torch.tensor(with_gaps())
    assert_close(ours.nanmedian(1).values, theirs.nanmedian(1).values)
    assert_close(ours.nanquantile(0.25, 1), theirs.nanquantile(0.25, 1))


@pytest.mark.parametrize(("bins", "low", "high"), [(10, 0, 1), (49, -0.7, 4.2), (7, 0.1, 1000)])
def test_values_on_and_beside_the_edges(device, bins, low, high):
    edges = np.histogram_bin_edges(np.float32([]), bins, (low, high))
    values = np.concatenate([edges, *(np.nextafter(edges, x) for x in (-np.inf, np.inf))])
    values = np.repeat(values, np.arange(len(values)) % 5 + 1)  # so that no two errors cancel
    ours, theirs = gt.tensor(values, device=device), torch.tensor(values)
    assert ours.histc(bins, low, high).tolist() == theirs.histc(bins, low, high).tolist()
    wanted = np.histogram(values, bins, (low, high))[0].tolist()
    assert theirs.histogram(torch.tensor(edges)).hist.tolist() == wanted
    for found in (ours.histogram(bins, range=(low, high)), ours.histogram(ours.new_tensor(edges))):
        assert (found.hist.tolist(), found.bin_edges.tolist()) == (wanted, edges.tolist())


def test_counts_go_on_past_what_float32_can_add_one_to():
    x = gt.ones(1).expand(2**24 + 4)
    assert x.histc(1, 0, 2).item() == x.histogram(1, range=(0, 2)).hist.item() == 2**24 + 4


def test_histograms_of_integers_and_of_extreme_ranges():
    assert gt.tensor([0, 1, 1, 3, 4]).histc(4, 0, 3).tolist() == [1, 2, 0, 1]
    for dtype in (gt.float32, gt.float64):
        x = gt.tensor([-1, -0.1, 0.6, 1], dtype=dtype) * gt.finfo(dtype).max
        assert x.histc(4).tolist() == x.histogram(4).hist.tolist() == [1, 1, 0, 2]
        assert x[-1].histc(3).sum() == x[-1].histogram(3).hist.sum() == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda x: x.histogram(x.flip(0)), "edges must not fall"),
        (lambda x: x.histogram(2, weight=x[:2]), "weight has shape"),
        (lambda x: (x / 0).histc(), "must be finite"),
        (lambda x: gt.zeros(200, dtype=gt.int8).histc(), "200 cannot be converted to int8"),
        (lambda x: gt.trapezoid(x, x[:2]), "one point for each y"),
    ],
)
def test_errors_name_the_cause(call, cause):
    with pytest.raises(RuntimeError, match=cause):
        call(gt.arange(3.0))


@pytest.mark.parametrize(
    ("place", "shape"), on_both(((20_000,),), cpu_only=[((3000, 3),), ((9, 300),)])
)
def test_logcumsumexp_is_accurate_on_long_and_steep_lines(place, shape):
    noise = np.random.default_rng(0).standard_normal(shape)
    for values in (noise + 9, np.sort(noise * 1e4, 0), np.where(noise > 1, -1e30, -np.inf)):
        x = gt.tensor(values, dtype=gt.float32, device=place)
        assert_close(x.logcumsumexp(0), np.logaddexp.accumulate(exact(x), 0), roundings=4)


def test_correlations_of_huge_tiny_and_offset_rows():
    rows = np.random.default_rng(0).integers(-8, 9, (3, 50))
    x = gt.tensor(rows * [[2.0**124], [2.0**-120], [1]] + [[0], [0], [2**23]], dtype=gt.float32)
    assert_close(gt.corrcoef(x), np.corrcoef(rows), size=1)
    assert gt.corrcoef(x).abs().max() <= 1


def test_trapezoid_overflows_and_cancels_only_if_its_answer_does(device):
    big = 2.0**127
    y = gt.tensor([big] * 4 + [-big] * 4, device=device)
    assert gt.trapezoid(y[:2]) == big
    assert gt.trapezoid(y[:7], dx=0.5) == big / 2
    assert gt.trapezoid(y.repeat_interleave(32)).isfinite()
    assert gt.trapezoid(y.new_full((2,), 0.25), y[3:5]) == -big / 2
    assert gt.trapezoid(y[:7], gt.arange(7.0, device=device) / 2) == big / 2
    times = gt.tensor([0, 1, 3], device=device) + 2**60
    assert gt.trapezoid(y.new_ones(3), times) == 3


@pytest.mark.parametrize("dim", [None, 0])
def test_unique_gives_first_occurrences(dim):
    values = np.random.default_rng(0).integers(0, 3, (40, 2))
    flags = {"return_index": True, "return_inverse": True, "return_counts": True}
    pairs = zip(
        gt.tensor(values).unique(dim=dim, **flags),
        np.unique(values, axis=dim, **flags),
        strict=True,
    )
    for ours, theirs in pairs:
        assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [1, 5, 64, 255, 256])
def test_many_values_are_found_in_a_short_row(length, side):
    generator = np.random.default_rng(0)
    row = np.sort(generator.integers(0, 99, length)).astype(float)
    values = np.append(generator.integers(-1, 101, 5000), [np.nan, np.inf, -np.inf])
    for last in (row[-1], np.inf, np.nan):
        row[-1] = last
        found = gt.searchsorted(gt.tensor(row), gt.tensor(values), side=side)
        assert found.tolist() == row.searchsorted(values, side).tolist()


@pytest.mark.parametrize("points", [False, True])
def test_trapezoid_of_no_values_keeps_their_dtype(device, points):
    y = gt.zeros(2, 0, dtype=gt.int64, device=device)
    area = gt.trapezoid(y, y.float() if points else None)
    assert (area.dtype, area.tolist()) == (gt.int64, [0, 0])
