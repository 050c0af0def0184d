"""Runs each case under pytest-benchmark, whose statistics are gpu_tensor's seconds for a call."""

import pytest

import gpu_tensor as gt
from benchmarks import report
from benchmarks.__main__ import DEVICE_LOST
from benchmarks.contenders import OURS, OWN_KERNELS


class Clock:
    """pytest-benchmark's timer. It moves only by what the device's own events measured."""

    def __init__(self):
        self.seconds = 0.0

    def read(self):
        return self.seconds


CLOCK = Clock()


def stop_if_the_device_is_lost(run):
    """After an illegal access by any library, nothing more works in this process."""
    try:
        gt.ones(1, device=run.machine.device).item()
    except RuntimeError as error:
        pytest.exit(f"the device is lost: {error}", DEVICE_LOST)


@pytest.mark.benchmark(timer=CLOCK.read)
def test_case(run, name, benchmark, record_property):
    run.measure_ceilings()
    trial = run.trial(name)
    if trial is None:
        pytest.skip(run.record["absent"][name])

    def time_ours():
        CLOCK.seconds += trial.time_ours()

    if OURS in trial.entrants:
        benchmark.pedantic(time_ours, setup=trial.time_peers, rounds=trial.rounds)
    entry = run.add(name, trial.workload.case, trial.figures())
    if trial.notes:
        stop_if_the_device_is_lost(run)
    trial.close()
    benchmark.group = entry["family"]
    benchmark.extra_info.update(entry)
    if failure := trial.notes.get(OURS) or trial.notes.get(OWN_KERNELS):
        pytest.fail(failure, pytrace=False)
    record_property("progress", report.progress(entry, run.record))
