"""What follows from a run's raw times: ratios, shares of the limit and their means."""

from functools import partial
from statistics import geometric_mean, median

from benchmarks.ceilings import floor_seconds
from benchmarks.contenders import EAGER, OURS, OWN_KERNELS
from benchmarks.families import FAMILIES

BEST = "best peer"  # in place of a peer's name: whichever is fastest on the case


def mean(values):
    """Geometric, of those that are not None."""
    present = [value for value in values if value is not None]
    return geometric_mean(present) if present else None


def middle(values):
    """The median of those that are not None."""
    present = [value for value in values if value is not None]
    return median(present) if present else None


def speedup(case, peer=EAGER, ours=OURS):
    seconds, peer = case["seconds"], best_peer(case) if peer == BEST else peer
    return seconds[peer] / seconds[ours] if {peer, ours} <= seconds.keys() else None


def has_own_kernels(run):
    """Whether cuBLAS was installed, so that the run has times without it as well."""
    return any(OWN_KERNELS in case["seconds"] for case in run["cases"])


def best_peer(case):
    peers = [name for name in case["seconds"] if name not in (OURS, OWN_KERNELS)]
    return min(peers, key=case["seconds"].get, default=None)


def speedup_on_best(case):
    return speedup(case, BEST)


def limit_share(case, run):
    if FAMILIES[case["family"]].has_fixed_size or OURS not in case["seconds"]:
        return None
    floor = floor_seconds(case["bytes"], case["flops"], case["dtype"], run["ceilings"])
    return floor / case["seconds"][OURS]


def failures(run):
    return [case["name"] for case in run["cases"] if {OURS, OWN_KERNELS} & case["notes"].keys()]


def is_cpu(run):
    return run["device"] == "cpu"


def speed_target(family, run):
    return family.cpu_target if is_cpu(run) else family.gpu_target


def least_target(family, run):
    return family.cpu_least if is_cpu(run) else family.gpu_least


def title(family, run):
    return family.cpu_title if is_cpu(run) and family.cpu_title else family.title


def listed(cases):
    return [case for case in cases if not case["drawn"]]


def worst_first(cases):
    """Those that were timed beside a peer, by their speed against the best."""
    return sorted(filter(speedup_on_best, cases), key=speedup_on_best)


def by_family(run):
    """Each family that the run has cases of, with those cases."""
    for family in FAMILIES.values():
        if cases := [case for case in run["cases"] if case["family"] == family.key]:
            yield family, cases


def groups(run, drawn):
    """The groups of cases that count equally in the overall mean: families, or kinds of op."""
    found = {}
    for family, cases in by_family(run):
        group = family.cpu_group if is_cpu(run) else family.key * family.is_headline
        for case in cases:
            if group and case["drawn"] == drawn:
                found.setdefault(group, []).append(case)
    return found


def overall(grouped, peer, ours=OURS):
    """The mean of the groups' means, the median of all cases, and the case that does worst."""
    ratio = partial(speedup, peer=peer, ours=ours)
    cases = [case for group in grouped.values() for case in group if ratio(case)]
    means = [mean(map(ratio, group)) for group in grouped.values()]
    return mean(means), middle(map(ratio, cases)), min(cases, key=ratio, default=None)
