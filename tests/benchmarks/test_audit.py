"""The audit's arithmetic, and that it finds what is there to find."""

import re
from unittest.mock import patch

import pytest

from benchmarks.audit import __main__ as audit
from benchmarks.audit import findings, resources, traffic
from benchmarks.audit.__main__ import cards_table, main
from benchmarks.case import Case
from benchmarks.families import FAMILIES
from gpu_tensor.backends.cuda.planners.matmul import tiled
from tests import simulator

pytestmark = pytest.mark.simulator


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "blocks"),
    [
        (256, 32, 0, 8),
        (256, 33, 0, 6),  # registers come in eights
        (32, 16, 0, 32),
        (128, 255, 0, 2),
        (64, 200, 0, 4),  # each scheduler's registers hold two such warps
        (128, 32, 57 << 10, 3),  # 4 x 57 KB would fit, but for the 1 KB that each block reserves
    ],
)
def test_occupancy(threads, registers, shared_bytes, blocks):
    assert resources.resident_blocks(threads, registers, shared_bytes) == blocks


def test_a_t4_reserves_no_shared_memory():
    t4 = resources.OTHER_CARDS[-1]
    assert [resources.resident_blocks(128, 32, size, t4) for size in (32768, 32769)] == [2, 1]


def test_a_tiling_that_leaves_a_card_half_idle_misses_the_aims():
    case, l4 = FAMILIES["X"].cases[1], resources.OTHER_CARDS[1]
    assert list(findings.examine_plan(case, FAMILIES["X"], l4).misses()) == []
    choice = tiled._choice
    with patch.object(tiled, "_choice", lambda _, problem: choice("f16_128x256x32", problem)):
        found = findings.examine_plan(case, FAMILIES["X"], l4)
    assert found.name == "mid-1024-float16 on the L4"
    assert list(found.misses()) == ["its 32 blocks fill 55% of the card"]
    assert "f16_128x256x32, 32, 0.6, 55%" in cards_table([[found] * 4])
    page = audit.page([], [[found, found._replace(name="the same on another card")]])
    assert "Of 1 cases, 0 meet every aim" in page
    assert page.endswith("\n\n- mid-1024-float16 on the L4: its 32 blocks fill 55% of the card.\n")


def test_a_convolution_is_a_tiled_product_after_its_packing():
    case, l4 = FAMILIES["CV"].cases[1], resources.OTHER_CARDS[1]
    found = findings.examine_plan(case, FAMILIES["CV"], l4)
    _, product = found.kernels
    assert re.search(rf"\| f16_\d+x\d+x\d+, {product.blocks}, ", cards_table([[found] * 4]))


def test_load_width_is_read_from_global_loads_alone():
    assert resources.widest_load("LDG.E.U16.CONSTANT R1, [R2]; LDS.128 R4, [R0];") == "2 B"
    assert resources.widest_load("LDG.E R1, desc[UR4][R2.64]; LDGDEPBAR ;") == "4 B"
    assert resources.widest_load("LDGSTS.E.BYPASS.LTC128B.128 [R1], [R2];") == "16 B"


def test_a_wasteful_expression_misses_the_aims():
    sizes = {"r": 1 << 24, "C": 8}
    case = Case("wasteful", "rC->rC", sizes, "float32", lambda t, x: (x + x)[:, :1] + x)
    found = findings.examine(case, FAMILIES["G"])
    assert found.scratch_bytes == 4 << 27
    assert found.twin.is_exact
    assert found.traffic.moved == pytest.approx(2.5)
    misses = " ".join(found.misses())
    assert "536.9 MB of scratch" in misses
    assert "moves 2.50x the least" in misses
    assert "of the sectors" in misses


@pytest.mark.parametrize(("rows", "moved"), [(1 << 16, 1.5), (1 << 20, 2.5)])
def test_a_later_launch_finds_in_l2_only_what_fits_there_at_full_size(rows, moved):
    case = Case("twice", "rC->rC", {"r": rows, "C": 8}, "float32", lambda t, x: (x + x) + x)
    assert findings.examine(case, FAMILIES["G"]).traffic.moved == pytest.approx(moved)


def test_a_twin_keeps_its_cases_share_of_partial_results():
    (gram,) = (case for case in FAMILIES["E"].cases if case.name == "19-gram")
    launches, scratch_bytes = resources.plan_of(gram, "cuda:0")
    twin = traffic.twin_of(gram, launches, scratch_bytes)
    _, own_bytes = resources.plan_of(twin.case, simulator.device(twin.card))
    assert 0 < own_bytes / twin.case.least_bytes < scratch_bytes / gram.least_bytes + 0.01


def test_no_listed_case_allocates_past_its_limit():
    headline = [case for each in FAMILIES.values() if each.is_headline for case in each.cases]
    for case in headline:
        launches, scratch_bytes = resources.plan_of(case, "cuda:0")
        assert launches
        assert scratch_bytes <= max(0.05 * sum(case.operand_bytes), 32e6), case.name


def test_the_page_of_one_family(capsys):
    main(["--family", "M"])
    page = capsys.readouterr().out
    plan, traffic = (line.split() for line in page.splitlines() if line.startswith("| 41-"))
    assert "Static evidence, not speed" in page
    assert {"gather_rows_16bit", "16", "B"} <= set(plan)
    assert "100%" in traffic


def test_only_a_whole_audit_is_written(tmp_path, monkeypatch):
    page, tables = tmp_path / "page.md", tmp_path / "tables.md"
    monkeypatch.setattr(audit, "PAGE_PATH", page)
    monkeypatch.setattr(audit, "TABLES_PATH", tables)
    monkeypatch.setattr(audit, "examine_all", lambda keys: ([], []))
    main(["--family", "M"])
    assert list(tmp_path.iterdir()) == []
    main([])
    assert "## Findings" in page.read_text()
    assert "## Traffic in the simulator" in tables.read_text()
