"""A run as Markdown: each case, each family against its targets, and the overall means."""

from itertools import product

from benchmarks import figures
from benchmarks.ceilings import floor_seconds
from benchmarks.contenders import EAGER, OURS, OWN_KERNELS
from benchmarks.figures import BEST, limit_share, mean, middle, speedup, speedup_on_best
from benchmarks.tables import (
    NOTHING,
    arithmetic,
    bandwidth,
    duration,
    megabytes,
    percent,
    table,
    times,
)

# For each peer, the targets of the overall mean and of the worst case.
GPU_TARGETS = {BEST: (None, None), EAGER: (2, 0.95)}
CPU_TARGETS = {BEST: (1.8, 0.4), "numpy": (3, 0.9), EAGER: (1.3, 0.4)}
# The families that are reported beside the overall mean, as they are nearer to what users run.
BESIDE = ("EL", "EM", "ES", "WP", "VC", "U")
WORST_SHOWN = 15  # of a family of many cases
SHORT_DTYPES = {"float64": "f64", "float32": "f32", "float16": "f16", "bfloat16": "bf16"}


def _rate(case, run):
    """In the unit of whichever limit is nearer."""
    if limit_share(case, run) is None:
        return NOTHING
    seconds, rates = case["seconds"][OURS], run["ceilings"]
    if floor_seconds(0, case["flops"], case["dtype"], rates) > case["bytes"] / rates["bytes"]:
        return arithmetic(case["flops"] / seconds)
    return bandwidth(case["bytes"] / seconds)


def _error(error):
    return NOTHING if error is None else f"{error:.0e}" if error else "0"


def _verdict(value, target, shown):
    if target is None:
        return NOTHING
    return shown(target) + ("" if value is None else " met" if value >= target else " missed")


def _without_cublas(run, cases=None):
    """A cell for these cases, or else its heading; nothing if the run had no cuBLAS."""
    if not figures.has_own_kernels(run):
        return []
    if cases is None:
        return ["Without cuBLAS"]
    return [times(mean(speedup(case, ours=OWN_KERNELS) for case in cases))]


def progress(case, run):
    ours = duration(case["seconds"].get(OURS))
    return f"{ours}, {times(speedup(case))} torch" if speedup(case) else ours


def cases_table(run):
    def row(case):
        peer = figures.best_peer(case)
        return [
            case["family"],
            case["name"],
            f"{SHORT_DTYPES[case['dtype']]} {case['shapes']}",
            duration(case["seconds"].get(OURS)),
            _rate(case, run),
            percent(limit_share(case, run)),
            times(speedup(case)),
            *_without_cublas(run, [case]),
            f"{times(speedup_on_best(case))} {peer}" if peer else NOTHING,
            f"{_error(case['error'].get(OURS))} / {_error(case['error'].get(EAGER))}",
            megabytes(case["extra_bytes"].get(OURS)),
            times(speedup(case, "numpy"))
            if figures.is_cpu(run)
            else duration(case["host_seconds"].get(OURS)),
        ]

    heading = ["", "Case", "Operands", "Time", "Rate", "Of limit", "vs torch"]
    heading += [*_without_cublas(run), "vs best peer"]
    heading += ["Error / torch's", "Extra memory", "vs numpy" if figures.is_cpu(run) else "Host"]
    shown = [case for each, cases in figures.by_family(run) if not each.is_broad for case in cases]
    return table(heading, map(row, shown)) if shown else ""


def ratios_table(cases):
    """Each contender's time, and the ratio to the best peer."""
    names = list(dict.fromkeys(name for case in cases for name in case["seconds"]))

    def row(case):
        each = [duration(case["seconds"].get(name)) for name in names]
        return [times(speedup_on_best(case)), *each, case["name"]]

    return table(["Ratio", *names, "Case"], map(row, cases))


def worst_tables(run):
    return [
        f"{family.title}, the worst of {len(cases)}:\n\n{ratios_table(worst[:WORST_SHOWN])}"
        for family, cases in figures.by_family(run)
        if family.is_broad and (worst := figures.worst_first(cases))
    ]


def families_table(run):
    def row(family, cases):
        listed = figures.listed(cases)
        ratio, share = mean(map(speedup, listed)), mean(limit_share(case, run) for case in listed)
        worst = min(filter(None, map(speedup, listed)), default=None)
        judged, each = (worst, "each ") if family.holds_each_case else (ratio, "")
        errors = [case["error"][OURS] for case in cases if OURS in case["error"]]
        return [
            family.key,
            figures.title(family, run),
            times(ratio),
            _verdict(judged, figures.speed_target(family, run), lambda t: each + times(t)),
            *_without_cublas(run, listed),
            percent(share),
            times(mean(speedup(case, "numpy") for case in listed))
            if figures.is_cpu(run)
            else _verdict(share, family.limit_target, percent),
            times(mean(map(speedup_on_best, listed))),
            times(mean(speedup(case) for case in cases if case["drawn"])),
            _error(max(errors, default=None)),
        ]

    heading = ["", "Family", "vs torch", "Target", *_without_cublas(run), "Of limit"]
    heading += ["vs numpy" if figures.is_cpu(run) else "Target", "vs best peer", "Drawn vs torch"]
    return table([*heading, "Error"], [row(*pair) for pair in figures.by_family(run)])


def _overall_rows(run):
    rows, targets = [], CPU_TARGETS if figures.is_cpu(run) else GPU_TARGETS
    for (peer, (target, least)), ours in product(targets.items(), (OURS, OWN_KERNELS)):
        for shapes, drawn in (("listed", False), ("drawn", True)):
            grouped = figures.groups(run, drawn)
            ratio, median, worst = figures.overall(grouped, peer, ours)
            if worst:
                lowest = speedup(worst, peer, ours)
                whole = [times(ratio), _verdict(ratio, target, times), times(median)]
                single = [f"{times(lowest)} {worst['name']}", _verdict(lowest, least, times)]
                over = (", " if figures.is_cpu(run) else "").join(grouped)
                against = peer if ours == OURS else f"{peer}, without cuBLAS"
                rows.append([against, shapes, over, *whole, *single])
    return rows


def beside(run):
    """Those of `BESIDE` that the run timed beside PyTorch, each with its listed cases."""
    found = {
        family.key: (family, figures.listed(cases)) for family, cases in figures.by_family(run)
    }
    return [found[key] for key in BESIDE if key in found and any(map(speedup, found[key][1]))]


def _beside_row(family, cases, run):
    ratio = mean(map(speedup, cases))
    target = None if family.holds_each_case else figures.speed_target(family, run)
    least = figures.least_target(family, run)
    if family.holds_each_case:
        least = figures.speed_target(family, run)
    judged = [case for case in cases if case["dtype"] == "float32" and speedup(case)]
    worst = min(judged, key=speedup, default=None)
    lowest = worst and speedup(worst)
    whole = [times(ratio), _verdict(ratio, target, times), times(middle(map(speedup, cases)))]
    single = [f"{times(lowest)} {worst['name']}" if worst else NOTHING]
    return [EAGER, "listed", family.title, *whole, *single, _verdict(lowest, least, times)]


def overall_table(run):
    rows = _overall_rows(run) + [_beside_row(*pair, run) for pair in beside(run)]
    heading = ["Against", "Shapes", "Over", "Geometric mean", "Target", "Median"]
    return table([*heading, "Worst case", "Target"], rows) if rows else ""


def libraries(run):
    return ", ".join(
        f"{name} {version}" + (f" on {run['blas'][name]}" if name in run["blas"] else "")
        for name, version in run["versions"].items()
    )


def blas_lead(run):
    """Says how much of a lead over PyTorch is only that of NumPy's BLAS over its own, if any is."""
    products = [case for case in figures.listed(run["cases"]) if case["family"] == "A"]
    lead = mean(speedup(case, EAGER, ours="numpy") for case in products)
    if not run["blas"] or lead is None or lead < 1.1:
        return ""
    ours, theirs = (run["blas"][name].split()[0] for name in ("numpy", EAGER))
    return (
        f"gpu_tensor multiplies large matrices with NumPy's {ours}, which on this processor is "
        f"{times(lead)} as fast as PyTorch's {theirs}. Wherever products take most of the time, as "
        f"in the models, a lead over PyTorch is mostly {ours}'s over {theirs}, and may vanish on "
        "another processor."
    )


def settings(run):
    if run["has_fair_settings"]:
        return "Page faults are kept out of all times, and each of PyTorch's threads has a core."
    return "The times include page faults, which slow PyTorch most."


def conditions(run):
    rates = run["ceilings"]
    limits = f"{bandwidth(rates['bytes'])} copied, {arithmetic(rates['float32'])} in float32"
    if not figures.is_cpu(run):
        limits += f", {arithmetic(rates['16-bit'])} in 16 bits"
    lines = [
        f"A {run['scope']} run{'' if run['complete'] else ', cut short,'} on {run['device']} "
        f"({run['details']}), {run['date']}, at commit `{run['commit']}`.",
        f"Libraries: {libraries(run)}.",
        f"Limits, from the same run: {limits}.",
    ]
    if figures.is_cpu(run):
        lines.append("Cases are scaled down, and in float32 unless their names say otherwise.")
        lines += filter(None, [settings(run), blas_lead(run)])
    if failed := figures.failures(run):
        lines.append(f"**gpu_tensor failed on {', '.join(failed)}.** No mean includes those.")
    if run["load"] is not None:
        lines.append(f"At the start, the host's load average was {run['load']:.2f} a core.")
    if run["simulated"]:
        lines.insert(0, "**These are the simulator's times. They say nothing of any GPU.**")
    return "\n".join(f"- {line}" for line in lines)


def notes(run):
    """What did not run and why, with the cases that share a cause together."""
    causes = {(name, cause): ["this machine"] for name, cause in run["absent"].items()}
    for case in run["cases"]:
        for name, cause in case["notes"].items():
            causes.setdefault((name, cause), []).append(case["name"])
    return "\n".join(
        f"- {name} was not timed on {', '.join(cases)}: `{cause.replace('`', '')}`"
        for (name, cause), cases in causes.items()
    )


def markdown(run):
    """For a terminal, where what matters most comes last."""
    parts = [cases_table(run), *worst_tables(run), notes(run), conditions(run)]
    parts += [families_table(run), overall_table(run)]
    return "\n\n".join(filter(None, parts)) + "\n"
