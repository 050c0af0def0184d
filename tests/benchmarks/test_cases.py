"""The cases are the stated ones, and the check against float64 catches wrong results."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks import workload
from benchmarks.ceilings import floor_seconds
from benchmarks.contenders import Contender, GpuTensor, Torch
from benchmarks.families import FAMILIES, draws
from benchmarks.machines import Cpu
from benchmarks.workload import Workload

LISTED = [case for family in FAMILIES.values() if family.is_headline for case in family.cases]
EXPRESSIONS = [case for each in FAMILIES.values() if not each.workload for case in each.cases]
BY_NUMBER = {int(case.name[:2]): case for case in LISTED}

H100 = {"bytes": 3.0e12, "float32": 133e12, "16-bit": 798e12}
# Microseconds at those rates, for cases 1 to 48. They were worked out apart from this code.
FLOORS = """
    1033 1033 581 168 241 1378 1206 172 805 792 33 151 134 268 91 134 157 39 179 73 92 358 179 179
    179 134 34 179 88 179 358 159 549 1432 1660 3 179 235 350 830 179 358 380 425 816 44 52 0
"""


def test_each_case_is_the_stated_amount_of_work():
    floors = {n: floor_seconds(c.least_bytes, c.flops, c.dtype, H100) for n, c in BY_NUMBER.items()}
    assert {number: round(1e6 * seconds) for number, seconds in floors.items()} == dict(
        enumerate(map(int, FLOORS.split()), 1)
    )


def test_attention_counts_visible_pairs_and_each_cache_once():
    causal, _, padded, _ = FAMILIES["Y"].cases
    assert causal.flops == 2 * 2 * 4 * 32 * 4096 * 4096 * 128 // 2
    assert FAMILIES["Z"].cases[0].least_bytes == 2 * 2 * (8 * 32768 + 32) * 128
    mask = Workload(padded.resized(h=1, D=1)).blocks[-1].reshape(32, 512)
    assert mask[:, :256].all()
    assert 0.6 < mask.mean() < 0.9
    assert (mask[:, 1:] <= mask[:, :-1]).all()


def test_an_80_gb_card_runs_the_full_sizes_and_a_small_one_scales_them():
    for case in LISTED:
        assert case.fitted(81e9 / 16).sizes == case.sizes
        small = case.fitted(4e9 / 16)
        assert min(case.held_bytes, 4e9 / 64) <= small.held_bytes <= 4e9 / 16
        assert all(small.sizes[axis] % 2 == size % 2 for axis, size in case.sizes.items())


def test_draws_are_seeded_and_differ_from_the_listed_shapes():
    for family in filter(lambda each: each.is_drawn, FAMILIES.values()):
        first, again, other = ([c.sizes for c in draws(family, 3, seed)] for seed in (1, 1, 2))
        assert len(first) == 3
        assert first == again != other
        assert not any(case.sizes in first for case in family.cases)


def test_the_cpu_runs_smaller_cases_in_float32():
    case = Cpu().fitted(BY_NUMBER[35], FAMILIES["J"])
    assert (case.dtype, case.description) == ("float32", "[32,151936]")
    graph = Cpu().fitted(BY_NUMBER[45], FAMILIES["O"]).sizes
    assert graph["N"] // graph["V"] in (8, 16)  # messages for each node: 16 at full size


def error_of(case, contender, spoil=lambda results: results):
    work = Workload(case)
    return work.error(contender, spoil(work.function(contender)(*work.operands(contender))))


@pytest.fixture
def sampled(monkeypatch):
    """Small cases then repeat their data, and are checked in windows, as large ones are."""
    monkeypatch.setattr(workload, "SAMPLE_BYTES", 4096)
    monkeypatch.setattr(workload, "PERIOD", 1009)


@pytest.mark.usefixtures("sampled")
@pytest.mark.parametrize("case", EXPRESSIONS, ids=lambda case: case.name)
def test_every_library_computes_the_same_thing(case):
    small = replace(case, dtype="float32").fitted(1 << 18, 1 << 22)
    for contender in (GpuTensor("cpu"), Torch("cpu"), Contender("cpu")):
        assert error_of(small, contender) < 2e-5, contender.name


@pytest.mark.usefixtures("sampled")
@pytest.mark.parametrize("corner", [0, -1])
@pytest.mark.parametrize("value", [0, np.nan])
def test_one_wrong_corner_is_caught(corner, value):
    def spoil(result):
        result[corner, corner, corner] = value
        return result

    case = BY_NUMBER[2].fitted(1 << 18)
    assert len(Workload(case).samples) == 3
    assert error_of(case, Contender("cpu"), spoil) > 1e-3


@pytest.mark.parametrize("shift", [-1, 1, 1000])
def test_wrong_positions_beside_right_values_are_caught(shift):
    case = BY_NUMBER[47].fitted(1 << 14)
    assert error_of(case, GpuTensor("cpu")) == 0
    assert error_of(case, GpuTensor("cpu"), lambda found: (found[0], found[1] + shift)) > 0.1


def test_tf32_fails_the_float32_tolerance():
    def tf32_product(t, *operands):
        if operands[0].dtype == np.float32:
            operands = [each.astype(np.float16).astype(np.float32) for each in operands]
        return operands[0] @ operands[1]

    case = replace(BY_NUMBER[1].fitted(1 << 18), function=tf32_product)
    assert error_of(case, Contender("cpu")) > 5 * Workload(case).tolerance
