"""One run of the suite: which cases and peers it takes, and what it has measured so far."""

from datetime import UTC, datetime
from functools import cached_property

from pytest_benchmark.utils import get_commit_info

from benchmarks import ceilings, fairness, results
from benchmarks.contenders import (
    EAGER_CONTENDERS,
    OWN_KERNELS,
    PEERS,
    USUAL_PEERS,
    GpuTensor,
    OwnKernels,
)
from benchmarks.families import FAMILIES, draws
from benchmarks.machines import machine_for
from benchmarks.trial import Trial, reason
from benchmarks.workload import Workload

DRAWS = 2
BROAD_DRAWS = 5  # times as many, from a family of many cases
QUICK_ROUNDS = 5


def _scope(options, machine):
    if machine.is_tiny:
        return "tiny"
    if options.family or options.peers is not None or options.draws is not None or options.seed:
        return "partial"
    return "quick" if options.quick else "full"


class Run:
    def __init__(self, options):
        self.options = options
        self.machine = machine = machine_for(options.device, options.tiny)
        if options.quick:
            machine.rounds = min(machine.rounds, QUICK_ROUNDS)
        self.path = results.path_of(machine.name, options.output)
        self.jobs = {case.name: (case, family, drawn) for case, family, drawn in self._jobs()}
        commit = get_commit_info()
        self.record = {
            "device": machine.name,
            "details": machine.details,
            "simulated": machine.is_simulated,
            "commit": options.commit or commit["id"] + "-dirty" * commit["dirty"],
            "date": f"{datetime.now(UTC):%Y-%m-%d}",
            "scope": _scope(options, machine),
            "complete": False,
            "load": results.load_average(),
            "seed": options.seed,
            "has_fair_settings": fairness.apply(machine.device, self._peer_names()),
            "versions": {},
            "blas": {},
            "absent": {},
            "cases": [],
        }
        if options.resume:
            self._resume()

    def _resume(self):
        earlier = results.load(self.path)
        for key in ("commit", "scope", "seed"):
            if earlier[key] != self.record[key]:
                raise ValueError(f"cannot resume {self.path}: its {key} is {earlier[key]!r}")
        self.record = earlier

    def _jobs(self):
        """The listed cases come first, since a run may be cut short."""
        options, machine = self.options, self.machine
        chosen = [FAMILIES[key] for key in options.family or FAMILIES]
        families = [family for family in chosen if machine.suits(family)]
        if not families:
            raise ValueError(
                f"family {chosen[0].key} does not run at these sizes on {machine.name}"
            )
        count = DRAWS * (not options.quick) if options.draws is None else options.draws
        for family in families:
            yield from ((case, family, False) for case in family.cases)
        for family in families:
            drawn = draws(family, count * (BROAD_DRAWS if family.is_broad else 1), options.seed)
            yield from ((case, family, True) for case in drawn)

    @property
    def remaining(self):
        done = {case["name"] for case in self.record["cases"]} | self.record["absent"].keys()
        return [name for name in self.jobs if name not in done]

    def _peer_names(self):
        if self.options.peers is not None:
            return self.options.peers
        if self.machine.is_simulated:  # its memory is real to nobody else
            return []
        usual = USUAL_PEERS[self.machine.device]
        # The other peers compile for seconds on each case.
        return [name for name in usual if name in EAGER_CONTENDERS] if self.options.quick else usual

    @cached_property
    def contenders(self):
        contenders = [GpuTensor(self.machine.device)]
        for name in self._peer_names():
            try:
                contenders.append(PEERS[name](self.machine.device))
            except Exception as error:
                self.record["absent"][name] = reason(error)
        self.record["versions"] = {each.name: each.version for each in contenders}
        if self.machine.device == "cpu":
            eager = [each for each in contenders if each.name in EAGER_CONTENDERS]
            self.record["blas"] = {each.name: each.blas for each in eager}
        if self.machine.has_cublas:
            contenders.append(OwnKernels(self.machine.device))
        return contenders

    def _only(self, names):
        return [each for each in self.contenders if each.name in names or not names]

    def measure_ceilings(self):
        if "ceilings" not in self.record:
            ours, *peers = self._only(EAGER_CONTENDERS)
            self.record["ceilings"] = ceilings.measure(peers or [ours], self.machine)

    def trial(self, name):
        """None, with a note in the record, if the case needs what this machine lacks."""
        case, family, _ = self.jobs[name]
        case = self.machine.fitted(case, family)
        try:
            workload = (family.workload or Workload)(case, self.options.seed)
        except (ImportError, FileNotFoundError) as error:
            self.record["absent"][name] = reason(error)
            self.save()
            return None
        names = family.contenders and (*family.contenders, OWN_KERNELS)
        return Trial(workload, self._only(names), self.machine, family.is_broad)

    def add(self, name, case, figures):
        _, family, is_drawn = self.jobs[name]
        entry = {
            "name": name,
            "family": family.key,
            "drawn": is_drawn,
            "shapes": case.description,
            "dtype": case.dtype,
            "bytes": case.least_bytes,
            "flops": case.flops,
            **figures,
        }
        self.record["cases"].append(entry)
        self.save()
        return entry

    def save(self):
        self.record["complete"] = not self.remaining
        results.save(self.record, self.path)
