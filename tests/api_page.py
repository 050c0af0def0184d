"""Writes docs/api.md from the signatures and docstrings: `python -m tests.api_page`."""

import inspect
import re
import symtable
from functools import cache
from operator import attrgetter
from pathlib import Path

import gpu_tensor as gt

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
TITLES = {
    "from_data buffers creation ranges": "Creation",
    "views slicing restriding": "Views",
    "joining rearranging matrices": "Joining and rearranging",
    "pointwise activations special_functions": "Arithmetic",
    "logic": "Comparisons and logic",
    "reduction softmax cumulative statistics nan_statistics": "Reductions",
    "matmul contraction distances": "Products",
    "linalg.older lowrank": "Linear algebra's older names",
    "gathering scattering subscript": "Gather and scatter",
    "sorting order_statistics counting histograms": "Ordering",
    "short_time_fourier windows": "Signals",
    "random": "Random numbers",
}
OTHER = "Types, settings and tools"
INTRODUCTION = """\
# API reference

<!-- Written by `python -m tests.api_page`; edit the docstrings instead. -->

Names, signatures and behaviour are PyTorch's, but for the [differences](differences.md).
**m** marks a function that is also a method of `Tensor`, and **m_** one that has an in-place method
`name_` as well. `axis=` and `keepdims=` stand for `dim=` and `keepdim=`. A factory's `**options`
are `requires_grad=False`, `pin_memory=False`, `layout=strided` and, for a random one, `generator`.

- **Dtypes:** `bool`, `uint8`, `int8`, `int16` (`short`), `int32` (`int`), `int64` (`long`),
  `float16` (`half`), `bfloat16`, `float32` (`float`), `float64` (`double`).
- **Constants:** `inf`, `nan`, `pi`, `e`, `newaxis`, `strided`, `default_generator`, and the
  memory formats `contiguous_format`, `preserve_format`, `channels_last` and `channels_last_3d`.
- **Operators:** `+ - * / // % ** @ & | ^ ~ << >>`, reflected and in place, and the comparisons.
- **Indexing**, to read and to write: ints, slices, `None`, `...`, lists, index tensors and masks.
"""


def _row(name, value, mark="", skipped=0):
    call = name
    if callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
        signature = inspect.signature(value)
        plain = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        call += re.sub(r"<function (\w+) at 0x\w+>", r"\1", str(inspect.Signature(plain[skipped:])))
    summary = " ".join((inspect.getdoc(value) or "").partition("\n\n")[0].split())
    assert summary, f"{name} has no docstring"
    escaped = summary.replace("|", r"\|")
    return f"| `{call}` {mark}| {escaped} |"


def _modules(names):
    at_the_top = {"random": gt.random, "lowrank": gt.lowrank}
    return [at_the_top.get(name) or attrgetter(name)(gt.ops) for name in names.split()]


def _title(value):
    """Modules import each other's ops, so the one whose source defines the op decides."""
    for modules, title in TITLES.items():
        for module in _modules(modules):
            if any(vars(module).get(name) is value for name in _defined_in(module)):
                return title
    return OTHER


def text():
    sections = {title: [] for title in (*TITLES.values(), OTHER)}
    for name in gt.__all__:
        if callable(value := getattr(gt, name)) and not name.startswith("_"):
            marks = [mark for mark in ("", "_") if hasattr(gt.Tensor, name + mark)]
            mark = f"**m{marks[-1]}** " if marks and not inspect.isclass(value) else ""
            sections[_title(value)].append(_row(name, value, mark))
    members = [name for name in vars(gt.Tensor) if not name.startswith("_")]
    own = [name for name in members if not inspect.isfunction(getattr(gt, name.rstrip("_"), None))]
    sections["Tensor only"] = [_row(name, getattr(gt.Tensor, name), skipped=1) for name in own]
    utils = gt.nn.utils
    classes = [name for name in gt.nn.__all__ if name[0].isupper()]
    sections["`nn`"] = [_row(name, getattr(gt.nn, name)) for name in classes]
    methods = [name for name in dir(gt.nn.Module) if not name.startswith("_")]
    sections["`nn.Module`"] = [_row(x, getattr(gt.nn.Module, x), skipped=1) for x in methods]
    for module in (gt.nn.init, utils, utils.parametrizations, utils.parametrize, utils.rnn):
        title = f"`{module.__name__.removeprefix('gpu_tensor.')}`"
        members = {name: getattr(module, name) for name in _public(module)}
        sections[title] = [_row(name, x) for name, x in members.items() if callable(x)]
    others = gt.distributions, gt.linalg, gt.fft, gt.cuda, gt.testing
    for module in (gt.special, gt.nn.functional, *others):
        title = f"`{module.__name__.removeprefix('gpu_tensor.')}`"
        sections[title] = [_row(name, getattr(module, name)) for name in _public(module)]
    tables = (
        f"## {t}\n\n| Name | Gives |\n|---|---|\n" + "\n".join(r) for t, r in sections.items()
    )
    return "\n\n".join([INTRODUCTION.rstrip(), *tables]) + "\n"


def _public(module):
    return getattr(module, "__all__", None) or [n for n in _defined_in(module) if n[0] != "_"]


@cache
def _defined_in(module):
    table = symtable.symtable(inspect.getsource(module), module.__file__, "exec")
    return [symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned()]


if __name__ == "__main__":
    PAGE.write_text(text(), encoding="utf-8")
