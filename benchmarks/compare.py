"""Times chosen cases beside their peers in a few seconds, and prints them worst first."""

import argparse
import sys
import warnings
from random import Random

import gpu_tensor as gt
from benchmarks import fairness, results
from benchmarks.contenders import EAGER, PEERS, GpuTensor
from benchmarks.families import FAMILIES, chosen_from
from benchmarks.figures import mean, middle, speedup_on_best
from benchmarks.machines import machine_for
from benchmarks.report import ratios_table
from benchmarks.tables import times
from benchmarks.trial import Trial
from benchmarks.workload import Workload

BATCHES = 3  # in a round; waiting for threads to idle between rounds takes longer than a batch


def _options(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add("families", type=chosen_from(FAMILIES), help="such as EL, or WP,VC")
    add("words", nargs="*", help="only the cases whose names hold one of these")
    add("--peers", type=chosen_from(PEERS), default=[EAGER], help="ratios are to the best of these")
    add("--device", choices=["cpu", "cuda"], help="by default, the GPU if there is one")
    add("--rounds", type=int, default=1, help=f"each of {BATCHES} batches (default 1)")
    add("--drawn", type=int, metavar="SEED", help="run each case on a drawn shape")
    return parser, parser.parse_intermixed_args(arguments)


def _jobs(options, machine):
    for family in filter(machine.suits, map(FAMILIES.get, options.families)):
        for case in family.cases:
            if any(word in case.name for word in options.words or [""]):
                is_drawn = options.drawn is not None and family.is_drawn
                shaped = case.drawn(case.name, Random(options.drawn)) if is_drawn else case
                yield machine.fitted(shaped, family), family


def _measured(case, family, contenders, machine, rounds):
    able = [each for each in contenders if family.admits(each.name)]
    trial = Trial((family.workload or Workload)(case), able, machine, family.is_broad)
    for _ in range(rounds):
        trial.time_peers(BATCHES)
        trial.time_ours(BATCHES)
    figures = trial.figures(min)  # of so few batches, the median is often a disturbed one
    trial.close()
    return {"name": case.name, **figures}


def main(arguments):
    parser, options = _options(arguments)
    machine = machine_for(options.device or gt.get_default_device().type, is_tiny=False)
    if not (jobs := list(_jobs(options, machine))):
        parser.error(f"no case of those families runs on {machine.name} and has such a name")
    is_busy = results.is_disturbed({"device": machine.device, "load": results.load_average()})
    fairness.apply(machine.device, options.peers)
    contenders = [kind(machine.device) for kind in (GpuTensor, *map(PEERS.get, options.peers))]
    cases = [_measured(*job, contenders, machine, options.rounds) for job in jobs]
    cases.sort(key=lambda case: speedup_on_best(case) or 0)
    ratios = [speedup_on_best(case) for case in cases]
    print(ratios_table(cases))
    print(f"Geometric mean {times(mean(ratios))}, median {times(middle(ratios))}.")
    if is_busy:
        print("The machine was busy, which slows PyTorch's threads most and inflates the ratios.")
    for case in cases:
        for name, cause in case["notes"].items():
            print(f"{name} was not timed on {case['name']}: {cause}")
    return int(any(GpuTensor.name in case["notes"] for case in cases))


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers give many
    sys.exit(main(sys.argv[1:]))
