"""Checks and times one workload on every contender, in interleaved rounds."""

import gc
import time
from functools import partial
from itertools import cycle, islice
from math import ceil, isfinite
from statistics import median

from benchmarks.contenders import OURS, OWN_KERNELS

MOST_COPIES = 64
LEAST_ROTATED_BYTES = 1 << 20
WRONG = 0.05  # a peer may be less accurate than we must be, but past this it is not timed
SLOW_SECONDS, SLOW_ROUNDS = 0.2, 3
# For a family of many cases. The scale is of a batch, and of what counts as slow.
BRIEF_SCALE, BRIEF_ROUNDS = 0.15, 5


def reason(error):
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[0][:160]}"


class Entrant:
    """A contender with its operands in place, and its times so far."""

    def __init__(self, contender, function, operand_sets, machine, scale):
        self.contender, self.machine = contender, machine
        self.batch_seconds, self.slow_seconds = scale * machine.batch_seconds, scale * SLOW_SECONDS
        self.calls = cycle([partial(function, *operands) for operands in operand_sets])
        self.times, self.host_times = [], []
        self.count = 1

    def _batch(self):
        """The device's and the host's seconds for each call of a batch, queued back to back."""
        is_cold = self.contender.activate()
        # This also wakes the CPU's threads, and keeps a GPU busy until the first timed launch.
        if is_cold or self.count > 1:
            self.contender.wait(next(self.calls)())
        *first, last = islice(self.calls, self.count)
        host_seconds = 0

        def work():
            nonlocal host_seconds
            start = time.perf_counter()
            for call in first:
                call()
            result = last()
            host_seconds = time.perf_counter() - start
            self.contender.wait(result)

        return self.machine.seconds(work) / self.count, host_seconds / self.count

    def warm_up(self):
        """Finds how many calls fill a batch. One call alone is slower, so it tries twice."""
        for _ in range(2):
            self.estimate, _ = self._batch()
            self.count = min(ceil(self.batch_seconds / self.estimate), self.machine.most_calls)
            if self.count == 1:
                break

    def time_batches(self, count):
        """Back to back, once the last contender's threads are idle."""
        if self.estimate < self.slow_seconds or len(self.times) < SLOW_ROUNDS:
            self.machine.settle()
            with self.contender.at_its_best():
                for seconds, host_seconds in [self._batch() for _ in range(count)]:
                    self.times.append(seconds)
                    self.host_times.append(host_seconds)


class Trial:
    def __init__(self, workload, contenders, machine, is_brief=False):
        self.workload, self.contenders, self.machine = workload, contenders, machine
        self.is_brief = is_brief
        self.rounds = min(machine.rounds, BRIEF_ROUNDS) if is_brief else machine.rounds
        self.entrants, self.errors, self.peaks, self.notes = {}, {}, {}, {}
        for contender in contenders:
            with contender.at_its_best():
                self._attempt(contender.name, partial(self._enter, contender))

    def _attempt(self, name, step):
        """A contender that fails, or runs out of memory, is noted and the others go on."""
        try:
            step()
        except Exception as error:
            self.notes[name] = reason(error)
            self.entrants.pop(name, None)

    def _copies(self):
        """Enough sets of operands that each has left the cache before its next turn."""
        nbytes = sum(self.workload.case.operand_bytes)
        if nbytes < LEAST_ROTATED_BYTES:
            return 1
        return min(2 * self.machine.cache_bytes // nbytes + 1, MOST_COPIES)

    def _enter(self, contender):
        workload, name = self.workload, contender.name
        contender.activate()
        function, operands = workload.function(contender), workload.operands(contender)
        error = workload.error(contender, function(*operands))
        if isfinite(error):
            self.errors[name] = error
        if error > (workload.tolerance if name in (OURS, OWN_KERNELS) else WRONG):
            raise ValueError(f"wrong result: the error against float64 is {error:.1e}")
        others = [workload.operands(contender) for _ in range(self._copies() - 1)]
        scale = BRIEF_SCALE if self.is_brief else 1
        entrant = Entrant(contender, function, [operands, *others], self.machine, scale)
        self.machine.settle()
        entrant.warm_up()
        if not self.is_brief and (peak := contender.peak_bytes(next(entrant.calls))) is not None:
            self.peaks[name] = peak
        self.entrants[name] = entrant

    def time_peers(self, batches=1):
        """One round of each peer. The order turns, so that none always follows the same one."""
        self.entrants = dict(reversed(self.entrants.items()))
        for name in [name for name in self.entrants if name != OURS]:
            self._attempt(name, partial(self.entrants[name].time_batches, batches))

    def time_ours(self, batches=1):
        """One round of gpu_tensor; gives its seconds for a call."""
        if OURS in self.entrants:
            self._attempt(OURS, partial(self.entrants[OURS].time_batches, batches))
        return self.entrants[OURS].times[-1] if OURS in self.entrants else 0

    def figures(self, typical=median):
        timed = {name: each for name, each in sorted(self.entrants.items()) if each.times}
        result_bytes = self.workload.case.result_bytes
        return {
            "seconds": {name: typical(each.times) for name, each in timed.items()},
            "host_seconds": {name: typical(each.host_times) for name, each in timed.items()},
            "error": self.errors,
            "extra_bytes": {name: max(0, peak - result_bytes) for name, peak in self.peaks.items()},
            "notes": self.notes,
        }

    def close(self):
        self.entrants.clear()
        gc.collect(1)  # the young objects: a full pass over PyTorch's takes a tenth of a second
        for contender in self.contenders:
            contender.release()
