"""Everyday expressions, whole programs and row chains: their check, and the command for a few."""

import subprocess
import sys
from random import Random

import numpy as np
import pytest

from benchmarks import fairness, results
from benchmarks.contenders import GpuTensor
from benchmarks.expressions import ExpressionWorkload, expression
from benchmarks.families import FAMILIES
from benchmarks.torch_workload import TorchWorkload


def error_of(work, device="cpu", function=None):
    ours = GpuTensor(device)
    return work.error(ours, (function or work.function(ours))(*work.operands(ours)))


@pytest.mark.parametrize(("rows", "columns"), [(6, 10), (3, 5), (10, 5)])  # the extremes of a draw
def test_every_expression_passes_its_check(rows, columns):
    cases = FAMILIES["ES"].cases
    assert len({case.name for case in cases}) == len(cases) >= 100
    for case in cases:
        work = ExpressionWorkload(case.resized(R=rows, C=columns))
        assert error_of(work) <= work.tolerance, case.name


@pytest.mark.parametrize("line", ["x[mask]", "bf16 * bf16", "torch.ones_like(x)"])
def test_expressions_are_checked_on_either_device(device, line):
    work = ExpressionWorkload(expression(line, 6, 10))
    assert error_of(work, device) <= work.tolerance


@pytest.mark.parametrize(
    "case", [*FAMILIES["WP"].cases, *FAMILIES["VC"].cases], ids=lambda case: case.name
)
def test_programs_and_chains_pass_their_check(case):
    work = TorchWorkload(case.fitted(1 << 18).drawn(case.name, Random(0)))
    assert error_of(work) <= work.tolerance


@pytest.mark.parametrize(
    ("line", "wrong"),
    [
        ("x + 1", lambda x: x + 1.001),
        ("x + 1", lambda x: x.double() + 1),
        ("x + 1", lambda x: (x + 1)[None]),
        ("x.add_(y)", lambda x, y: x),
        ("ints + 10**9", lambda ints: ints + 10**9 + 1),
        ("x.max(1)", lambda x: (x.amax(1), x.argmin(1))),
        ("x.max(1)", lambda x: x.amax(1)),
        ("x.masked_fill(mask, float('-inf'))", lambda x, mask: x.masked_fill(mask, np.inf)),
        ("torch.rand_like(x)", lambda x: x[1:]),
    ],
)
def test_a_wrong_value_shape_or_dtype_is_caught(line, wrong):
    work = ExpressionWorkload(expression(line, 6, 10, is_random="rand" in line))
    assert error_of(work) <= work.tolerance < error_of(work, function=wrong)


# Runs the command, and then looks at the process that it leaves.
COMPARE = """
import os, resource
from benchmarks import compare, fairness

cores = os.sched_getaffinity(0)
assert compare.main(["--device=cpu", "ES", "median", "x + y"]) == 0
assert os.sched_getaffinity(0) == cores
import torch
with fairness.torch_cores():
    assert os.sched_getaffinity(0) < cores or torch.get_num_threads() == 1

bytearray(64 << 20)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
bytearray(48 << 20)
assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 20
"""


@pytest.mark.skipif(not fairness.HAS_GLIBC, reason="the settings are glibc's")
def test_compare_prints_chosen_cases_worst_first_and_without_page_faults():
    command = [sys.executable, "-c", COMPARE]
    done = subprocess.run(command, cwd=results.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = [line.split("|") for line in done.stdout.splitlines() if "at 6x10" in line]
    assert {row[4].split(" at ")[0].strip() for row in rows} == {
        "x.median()",
        "x.median(1)",
        "x + y",
    }
    ratios = [float(row[1].strip(" x")) for row in rows]
    assert ratios == sorted(ratios)
