"""`python -m benchmarks.audit` writes docs/internals/audit.md and the tables behind it."""

import argparse
import sys
from itertools import chain

from benchmarks import results
from benchmarks.audit import findings
from benchmarks.audit.resources import H100, OTHER_CARDS
from benchmarks.families import FAMILIES
from benchmarks.families.matmul import MID_SIZED
from benchmarks.tables import megabytes, percent, table, times
from gpu_tensor.backends.cuda.codegen import nvrtc
from tests import simulator

AUDITED = [key for key, family in FAMILIES.items() if family.gpu_target and not family.workload]
HOPPER_FAMILIES = "ABC"
HOPPER_FLOAT32, HOPPER_16_BIT = "hopper_bf16x3", "hopper_128x256_4_stages"
PAGE_PATH = results.ROOT / "docs" / "internals" / "audit.md"
TABLES_PATH = results.COMMITTED / "audit.md"

PAGE = """\
# Audit

**Static evidence, not speed.** No GPU ran any of this. `make audit` examines each
[benchmark](benchmarks.md) case that has a GPU target. It writes this page and
[each case's tables](../../benchmarks/results/audit.md). With `ARGS="--family D E"` it prints them
for those families instead.

## Method

Each case is planned at full size for an H100, an A100, an L4 and a T4. Registers and spills come
from {compiler}'s machine code. Memory traffic is counted for the H100 alone, by running
NVRTC's PTX in the [simulator](simulator.md) on a smaller shape that takes the same kernels. Large
products are also examined with the Hopper kernels, as "(tuned)".

Each case should have:

- No spills.
- A block for nearly every multiprocessor, unless the case is small. A tiled product should fill
  75% of the card.
- Scratch memory within 5% of the inputs, or 32 MB.
- Traffic within 1.1x of the least possible, behind a perfect cache.
- Use of 90% of the 32-byte sectors that it requests, except in a gather's reads.
- Under 0.05 bank conflicts for each request to shared memory.

## Findings

Of {cases} cases, {sound} meet every aim. The most traffic of any is {moved} the least possible.
These findings are open. One that holds for an H100 is not repeated for the other cards.

{misses}
"""

TABLES = """\
# The audit's tables

**Static evidence, not speed.** `make audit` writes this file, with {compiler}.
[The audit](../../docs/internals/audit.md) gives its method and findings. A "(tuned)" row is the
Hopper kernel, which runs only where `python -m gpu_tensor tune` picks it.

## Plans at full size, for an H100

Occupancy is the most that registers, shared memory and block size allow; matmul kernels give it up
for registers on purpose. The load is the widest global one in the machine code. Scratch is
all that a call allocates beyond its result.

{plans}

## Tiled products on each card

A cell has the tiling, with "+" for split-K, then its blocks, waves and fill. A wave is as many
blocks as the card holds at once. Fill is a multiprocessor's mean count of blocks, over the highest.

{cards}

## Traffic in the simulator

Each shape is scaled down, yet compiles to the same source as the full case unless marked "~": then
the kernels are the same, but a compiled-in parameter differs. "SMs" is the simulated card's count
of multiprocessors. Partial tiles weigh more here than at full size; scratch keeps its share if any
shape allows. The counts are of NVRTC's PTX.

- Moved: the 32-byte sectors that each launch touches at all, against the least bytes possible.
  It is what memory would supply behind a perfect cache. A gather's repeats take it under 1x.
  L2 is not emptied between launches, so if all that the full case touches fits in half of it, a
  sector counts only in the first launch that reads it and the first that writes it.
- Requested: the sectors of every request, against the least. The caches must absorb the difference.
- Sector use: the share of those sectors that the request wanted.
- Conflicts: extra passes over the shared memory banks, for each request.

{traffic}
"""


def plans_table(found):
    rows = []
    for finding in found:
        scratch = f"{megabytes(finding.scratch_bytes)} of {megabytes(finding.scratch_limit)}"
        first = [finding.name, len(finding.kernels), scratch if finding.scratch_bytes else "0"]
        for number, kernel in enumerate(finding.kernels):
            name, launches, scratch = ["", "", ""] if number else first
            grid = [kernel.blocks, f"{kernel.blocks / H100.multiprocessors:.1f}", kernel.threads]
            code = [kernel.registers, kernel.spilled_bytes, percent(kernel.occupancy)]
            rows.append([name, launches, kernel.name, *grid, *code, kernel.widest_load, scratch])
    heading = ["Case", "Launches", "Kernel", "Blocks", f"Over {H100.multiprocessors} SMs"]
    heading += ["Threads", "Registers", "Spills", "Occupancy", "Load", "Scratch"]
    return table(heading, rows)


def cards_table(found):
    """Of a finding for each card, for each case."""

    def cell(finding):
        kernel = finding.tiled_kernel
        tiling = "_".join(kernel.name.split("_")[1:-1]) + "+" * (kernel is not finding.kernels[-1])
        return f"{tiling}, {kernel.blocks}, {kernel.waves:.1f}, {percent(kernel.fill)}"

    rows = [[each[0].case.name, *map(cell, each)] for each in found if each[0].tiled_kernel]
    cards = [f"{card.key.upper()}, {card.multiprocessors} SMs" for card in (H100, *OTHER_CARDS)]
    return table(["Case", *cards], rows)


def traffic_table(found):
    rows = []
    for finding in filter(lambda each: each.twin, found):
        twin, (moved, requested, *uses, conflicts) = finding.twin, finding.traffic
        shapes = twin.case.description + ("" if twin.is_exact else " ~")
        where = [shapes, 2 if twin.card == "tiny" else H100.multiprocessors]
        counts = [times(moved), times(requested), *map(percent, uses)]
        rows.append(
            [finding.name, *where, *counts, "-" if conflicts is None else f"{conflicts:.2f}"]
        )
    heading = ["Case", "Operands", "SMs", "Moved", "Requested", "Sector use"]
    return table([*heading, "In reads", "In writes", "Conflicts"], rows)


def examine_all(keys):
    """Each case in full on an H100, unless it is mid-sized; and its plan on each card."""
    in_full, plans = [], []
    for family in (FAMILIES[key] for key in keys):
        for case in family.cases:
            print(f"auditing {case.name}", file=sys.stderr)
            cards = H100, *OTHER_CARDS
            plans.append([findings.examine_plan(case, family, card) for card in cards])
            if family is not MID_SIZED:
                in_full.append(findings.examine(case, family))
            if family.key in HOPPER_FAMILIES:
                candidate = HOPPER_FLOAT32 if case.dtype == "float32" else HOPPER_16_BIT
                in_full.append(findings.examine(case, family, candidate))
    return list(filter(None, in_full)), plans


def open_findings(in_full, plans):
    """The misses of each finding that has any, but for those that its case has already shown."""
    found, seen = {}, set()
    for finding in chain(in_full, *plans):
        misses = [miss for miss in finding.misses() if (finding.case.name, miss) not in seen]
        seen.update((finding.case.name, miss) for miss in misses)
        if misses:
            found[finding.case.name, finding.name] = "; ".join(misses)
    return found


def page(in_full, plans):
    found = open_findings(in_full, plans)
    return PAGE.format(
        compiler=nvrtc.release(),
        cases=len(plans),
        sound=len(plans) - len({case for case, _ in found}),
        moved=times(max((each.traffic.moved for each in in_full if each.traffic), default=None)),
        misses="\n".join(f"- {name}: {text}." for (_, name), text in found.items()) or "None.",
    )


def tables(in_full, plans):
    return TABLES.format(
        compiler=nvrtc.release(),
        plans=plans_table(in_full),
        cards=cards_table(plans),
        traffic=traffic_table(in_full),
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.audit", description=__doc__)
    parser.add_argument("--family", nargs="+", choices=AUDITED, help="print these; write no file")
    families = parser.parse_args(arguments).family
    simulator.install()
    found = examine_all(families or AUDITED)
    if families:
        print(page(*found), tables(*found), sep="\n")
    else:
        PAGE_PATH.write_text(page(*found), "utf-8")
        TABLES_PATH.write_text(tables(*found), "utf-8")
        print(f"Wrote {PAGE_PATH} and {TABLES_PATH}.")


if __name__ == "__main__":
    main()
