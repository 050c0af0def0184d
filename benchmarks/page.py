"""Writes docs/performance.md from the committed results: `python -m benchmarks.page`.

The page is for users, so it has no targets, and leaves each case's figures in the results file.
"""

from textwrap import fill

from benchmarks import figures, report, results
from benchmarks.contenders import EAGER, OURS
from benchmarks.families import FAMILIES
from benchmarks.figures import BEST, mean, middle, speedup, speedup_on_best
from benchmarks.host import report as host_report
from benchmarks.tables import duration, table, times

PAGE = results.ROOT / "docs" / "performance.md"
WIDTH = 100
LARGE_SECONDS = 1e-4  # from this time of the best peer's, a case is mostly arithmetic and memory
WORST_LARGE, WORST_SMALL = 8, 5
NAMES = {EAGER: "PyTorch", "numpy": "NumPy", "cupy": "CuPy", "jax": "JAX"}

INTRODUCTION = """\
# Performance

A ratio is a peer's time over gpu_tensor's, so above 1x gpu_tensor is faster. `make bench` measures
your own machine and writes this page. [benchmarks.md](internals/benchmarks.md) gives the method."""

NO_GPU = """\
## GPU

**No GPU has been measured.** The kernels are compiled with NVRTC and checked in a simulator, which
says nothing of speed. [audit.md](internals/audit.md) holds the static evidence."""


def _paragraph(*sentences):
    text = " ".join(filter(None, sentences))
    return fill(text, WIDTH, break_long_words=False, break_on_hyphens=False)


def _summary(run):
    grouped = figures.groups(run, drawn=False)
    count = sum(map(len, grouped.values()))
    is_cpu = figures.is_cpu(run)
    work = "Matmul, reductions, softmax and gather" if is_cpu else "The main kernels"
    best = "The better of NumPy and PyTorch" if is_cpu else "The best peer"
    rows = []
    for peer, name in [(BEST, best), *([] if is_cpu else [(EAGER, NAMES[EAGER])])]:
        ratio, median, _ = figures.overall(grouped, peer)
        rows.append([work, count, name, times(ratio), times(median)])
    for family, cases in report.beside(run):
        ratios = list(filter(None, map(speedup, cases)))
        both = times(mean(ratios)), times(middle(ratios))
        rows.append([family.title, len(ratios), NAMES[EAGER], *both])
    return table(["Work", "Cases", "Against", "Geometric mean", "Median"], rows)


def _peer(case):
    return NAMES.get(figures.best_peer(case), figures.best_peer(case))


def _name(case, run):
    family = FAMILIES[case["family"]]
    return f"`{case['name']}`" + ("" if family.is_broad else f" ({figures.title(family, run)})")


def _slowest(run):
    slower = [
        c for c in figures.worst_first(figures.listed(run["cases"])) if speedup_on_best(c) < 1
    ]
    large = [case for case in slower if min(case["seconds"].values()) >= LARGE_SECONDS]
    small = [case for case in slower if case not in large]
    rows = [
        [_name(c, run), duration(c["seconds"][OURS]), f"{times(speedup_on_best(c))} {_peer(c)}"]
        for c in large[:WORST_LARGE] + small[:WORST_SMALL]
    ]
    if not rows:
        return []
    count = len(figures.worst_first(figures.listed(run["cases"])))
    return [
        "### Where it is slower",
        _paragraph(
            f"A peer is faster in {len(slower)} of {count} cases. Below are the worst of those",
            f"that take the peer {duration(LARGE_SECONDS)} or more, and then the worst of the",
            "shorter ones, where Python's share of a call counts most.",
            "[cpu.md](cpu.md) gives the causes." if figures.is_cpu(run) else "",
        ),
        table(["Case", "gpu_tensor's time", "Against the best peer"], rows),
    ]


def _section(run, path):
    if run["simulated"] or run["scope"] == "tiny":
        raise ValueError(f"{path} is a simulated or tiny run, which measures nothing; remove it")
    is_cpu, place = figures.is_cpu(run), f"../benchmarks/results/{path.stem}"
    failed = figures.failures(run)
    return [
        f"## {'CPU' if is_cpu else run['device']}",
        _summary(run),
        _paragraph(
            f"Measured on {run['details']}, with {report.libraries(run)}",
            f"({run['date']}, commit `{run['commit'][:7]}`).",
            report.settings(run) if is_cpu else "",
            "" if run["complete"] else "The run was cut short.",
            f"**gpu_tensor failed on {', '.join(failed)}.**" if failed else "",
        ),
        _paragraph(report.blas_lead(run)),
        *_slowest(run),
        "### Each family",
        f"![Each family against the best peer and the limit]({place}.png)",
        f"[{path.name}]({place}.json) has a line for each case, with its times and errors.",
    ]


def _host(run):
    """Figures whose names start alike, up to a colon, are shown as one range."""
    alike = {}
    for name, value, _ in run["figures"]:
        if not name.startswith("The same"):
            alike.setdefault(name.split(":")[0], {})[name] = value
    rows = []
    for start, each in alike.items():
        if len(each) == 1:
            rows += [[name, duration(value)] for name, value in each.items()]
        else:
            span = f"{duration(min(each.values()))} to {duration(max(each.values()))}"
            rows.append([f"{start} ({len(each)} ops)", span])
    return [
        "## The host's share of GPU work",
        _paragraph(
            "`make bench-host` measures this through the real CuPy and NVRTC, on a driver that",
            "does nothing. No kernel ran, and a real driver adds its own time",
            f"({run['machine']}; {run['versions']}; {run['date']}).",
        ),
        table(["Work", "Time"], rows),
    ]


def text(folder=results.COMMITTED):
    runs = [(results.load(path), path) for path in sorted(folder.glob("*.json"))]
    gpus = [_section(*pair) for pair in runs if not figures.is_cpu(pair[0])]
    cpus = [_section(*pair) for pair in runs if figures.is_cpu(pair[0])]
    sections = [
        [INTRODUCTION],
        *(gpus or [[NO_GPU]]),
        *(cpus or [["## CPU", "No CPU has been measured."]]),
        _host(results.load(host_report.PATH)),
    ]
    return "\n\n".join(part for section in sections for part in section if part) + "\n"


def write():
    PAGE.write_text(text(), encoding="utf-8")
    return PAGE


if __name__ == "__main__":
    print(f"Wrote {write()}.")
