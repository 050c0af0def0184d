"""A run as a picture: each family's speed against the best peer, and its share of the limit."""

from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from benchmarks import figures

BAR, DOT = "#9ecae1", "#08519c"


def _panel(axes, run, value_of, origin):
    """A bar for each family's mean, and a dot for each case."""
    for row, (_, cases) in enumerate(figures.by_family(run)):
        if middle := figures.mean(value_of(case) for case in figures.listed(cases)):
            axes.barh(row, middle - origin, 0.62, origin, color=BAR, label="geometric mean")
        for is_drawn, fill, label in (False, DOT, "listed case"), (True, "white", "drawn shape"):
            values = [value_of(case) for case in cases if case["drawn"] == is_drawn]
            if values := list(filter(None, values)):
                axes.plot(values, [row] * len(values), "o", ms=3.5, mec=DOT, mfc=fill, label=label)
    axes.axvline(1, color="0.25", lw=1)
    axes.grid(axis="x", color="0.9")
    axes.set_axisbelow(True)
    axes.use_sticky_edges = False
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)


def draw(run, path):
    names = [f"{figures.title(family, run)}  {family.key}" for family, _ in figures.by_family(run)]
    figure = Figure((11, 1.8 + 0.3 * len(names)), dpi=110, layout="constrained")
    speed, share = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    _panel(speed, run, figures.speedup_on_best, origin=1)
    speed.set_xscale("log", base=2)
    speed.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}x"))
    speed.xaxis.set_minor_formatter(NullFormatter())
    speed.set_xlabel("Speed against the best peer (higher is faster)")
    speed.set_yticks(range(len(names)), names)
    speed.set_ylim(len(names) - 0.4, -0.6)
    _panel(share, run, partial(figures.limit_share, run=run), origin=0)
    share.set_xlim(left=0)
    share.xaxis.set_major_formatter(PercentFormatter(1))
    share.set_xlabel("Share of the measured copy or matmul rate")

    marks = {}
    for axes in (speed, share):
        handles, labels = axes.get_legend_handles_labels()
        marks.update(zip(labels, handles, strict=True))
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=4, frameon=False)
    caveat = "; simulated, so no measure of a GPU" if run["simulated"] else ""
    figure.suptitle(f"gpu_tensor on {run['device']} ({run['scope']} run{caveat})")
    figure.savefig(path)
