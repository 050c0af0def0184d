"""`python -m benchmarks` from end to end, at tiny sizes."""

import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import fairness, results
from benchmarks.families import FAMILIES
from tests import simulator

# A pytest plugin that makes family G's second case raise. With a RuntimeError, every later call
# in the process raises too, as after an illegal access on a card.
SABOTAGE = """
import gpu_tensor

def broken(*arguments, **options):
    if issubclass({error}, RuntimeError):
        gpu_tensor.ones = gpu_tensor.sum = broken
    raise {error}("sabotaged")

gpu_tensor.mean = broken
"""


@pytest.fixture(autouse=True)
def outside_xdist(monkeypatch):
    """pytest-benchmark turns itself off in a process that inherits this."""
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)


def bench(folder, *arguments, env=None):
    command = [sys.executable, "-m", "benchmarks", f"--output={folder}", *arguments]
    return subprocess.run(command, cwd=results.ROOT, env=env, capture_output=True, text=True)


def sabotaged(folder, error, *arguments):
    (folder / "sabotage.py").write_text(SABOTAGE.format(error=error))
    env = os.environ | {"PYTHONPATH": str(folder), "PYTEST_PLUGINS": "sabotage"}
    return bench(folder, *arguments, env=env)


def names_in(run):
    return [case["name"] for case in run["cases"]]


@pytest.mark.simulator
def test_the_gpu_path_runs_on_the_simulator(tmp_path):
    peers = "--peers=torch,cupy"  # neither can work there
    done = bench(tmp_path, "--quick", "--device=cuda", peers, env=simulator.child_environment())
    assert done.returncode == 0, done.stdout + done.stderr
    run = results.load(tmp_path / "simulated-h100.json")
    scalable = [each for each in FAMILIES.values() if each.gpu_target and not each.workload]
    listed = {case.name for each in scalable for case in each.cases}
    assert listed <= set(names_in(run))
    for case in run["cases"]:
        assert list(case["seconds"]) == list(case["extra_bytes"]) == ["gpu_tensor"]
    assert run["simulated"]
    assert "They say nothing of any GPU" in done.stdout
    assert "torch was not timed" in done.stdout
    assert (tmp_path / "simulated-h100.png").read_bytes().startswith(b"\x89PNG")


def test_one_family_on_the_cpu_beside_its_peers(tmp_path):
    done = bench(tmp_path, "--tiny", "--device=cpu", "--family=O", "--draws=1", "--commit=abc")
    assert done.returncode == 0, done.stdout + done.stderr
    run = results.load(tmp_path / "cpu.json")
    assert (run["device"], run["commit"], run["complete"]) == ("cpu", "abc", True)
    assert names_in(run) == ["45-aggregate", "O1-like-45-aggregate"]
    assert all(set(case["seconds"]) == {"gpu_tensor", "torch", "numpy"} for case in run["cases"])
    assert "The committed results are as they were" in done.stdout
    assert run["has_fair_settings"] == fairness.HAS_GLIBC
    assert f"numpy {np.__version__} on {run['blas']['numpy']}" in done.stdout


FAMILY_G = "--tiny", "--device=cpu", "--family=G", "--draws=0", "--peers="


def test_an_interrupted_run_keeps_what_it_measured_and_can_go_on(tmp_path):
    done = sabotaged(tmp_path, "KeyboardInterrupt", *FAMILY_G)
    first = results.load(tmp_path / "cpu.json")
    assert (names_in(first), first["complete"]) == (["22-sum-all"], False)
    assert "cut short" in done.stdout

    assert bench(tmp_path, *FAMILY_G, "--resume").returncode == 0
    whole = results.load(tmp_path / "cpu.json")
    assert (len(whole["cases"]), whole["complete"]) == (3, True)
    assert whole["cases"][0] == first["cases"][0]


def test_a_case_that_breaks_the_device_costs_only_itself(tmp_path):
    done = sabotaged(tmp_path, "RuntimeError", *FAMILY_G)
    run = results.load(tmp_path / "cpu.json")
    assert ["gpu_tensor" in case["seconds"] for case in run["cases"]] == [True, False, True]
    assert "gpu_tensor failed on 23-mean-rows" in done.stdout
    assert done.returncode == 1


def test_an_unknown_family_is_refused_by_name(tmp_path):
    done = bench(tmp_path, "--family=G,ZZ")
    assert done.returncode != 0
    assert "there is no 'ZZ'; choose from A, B" in done.stderr
