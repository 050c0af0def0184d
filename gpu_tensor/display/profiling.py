"""Times every kernel and every copy between devices, for `with profile() as p:`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from math import inf, prod
from threading import RLock
from time import perf_counter
from typing import Any, NamedTuple, Self

from gpu_tensor.backends.interface import Timing
from gpu_tensor.backends.registry import gpu_backend
from gpu_tensor.base import Spec
from gpu_tensor.core import dispatch, recording
from gpu_tensor.core.primitives import (
    Attention,
    Convolution,
    Fused,
    Gather,
    Kernel,
    Matmul,
    Primitive,
    Scatter,
    Softmax,
    Transfer,
)
from gpu_tensor.display.notebook import MONOSPACE, RULE

MOST_ROWS = 1000  # past this, calls with new shapes share a row
MOST_PENDING = 1024  # past this, the host waits for the oldest launch
_ROWS_SHOWN = 30
_HEADINGS = "op", "operands", "device", "kernel", "calls", "total", "each", "GB/s", "TFLOP/s"
_TEXT_COLUMNS = 4

# Also held while launching, so that no other thread's kernel falls between a pair of events.
_lock = RLock()
_open: list[profile] = []


class _Label(NamedTuple):
    op: str
    operands: str
    device: str
    kernel: str = ""


@dataclass(frozen=True)
class Row:
    """Totals over the calls of one op on operands of one kind."""

    op: str
    operands: str
    device: str  # "cpu -> cuda:0" for a copy
    kernel: str
    calls: int = 0
    seconds: float = 0
    nbytes: int = 0
    flops: int = 0

    @property
    def is_copy(self) -> bool:
        return "->" in self.device

    def _cells(self) -> list[str]:
        rates = [(self.nbytes, 1e9), (self.flops, 1e12)]
        return [
            *(self.op, self.operands, self.device, self.kernel, f"{self.calls:,}"),
            *(_duration(self.seconds), _duration(self.seconds / self.calls)),
            *(_rounded(n / unit / self.seconds) if n and self.seconds else "" for n, unit in rates),
        ]


class _Span(NamedTuple):
    """A call that a GPU may not have finished."""

    label: _Label
    nbytes: int
    flops: int
    seconds: Callable[[], float]  # waits for it


class profile:
    """Records the work of every thread while its block runs. Print it, or read `rows`."""

    def __init__(self) -> None:
        self._rows: dict[_Label, Row] = {}
        self._pending: deque[_Span] = deque()

    def __enter__(self) -> Self:
        recording.settle()  # inside a compiled function, work is held back
        with _lock:
            if not _open:
                dispatch.set_observer(_observe)
            _open.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            recording.settle()
        finally:
            with _lock:
                _open.remove(self)
                if not _open:
                    dispatch.set_observer(None)

    @property
    def rows(self) -> list[Row]:
        """The slowest first. Waits for the GPU to finish what has been recorded."""
        with _lock:
            self._collect(leave=0)
            return sorted(self._rows.values(), key=lambda row: -row.seconds)

    def _collect(self, leave: int) -> None:
        while len(self._pending) > leave:
            label, nbytes, flops, seconds = self._pending[0]
            if label not in self._rows and len(self._rows) >= MOST_ROWS:
                label = label._replace(operands="other shapes")
            row = self._rows.get(label) or Row(*label)
            self._rows[label] = replace(
                row,
                calls=row.calls + 1,
                seconds=row.seconds + seconds(),
                nbytes=row.nbytes + nbytes,
                flops=row.flops + flops,
            )
            self._pending.popleft()

    def _table(self) -> tuple[list[Sequence[str]], str]:
        """The cells, headings first, and a line of totals."""
        rows = self.rows
        ops, copies = [r for r in rows if not r.is_copy], [r for r in rows if r.is_copy]
        shown = ops[:_ROWS_SHOWN] + copies[:_ROWS_SHOWN]
        copied = sum(row.nbytes for row in copies)
        totals = f"ops: {_total(ops)}; copies between devices: "
        totals += f"{_total(copies)}, {copied:,} bytes" if copies else "none"
        if len(shown) < len(rows):
            totals += f"; {len(rows) - len(shown):,} more in .rows"
        return [_HEADINGS, *(row._cells() for row in shown)], totals

    def __repr__(self) -> str:
        table, totals = self._table()
        formats = [
            f"{'<' if number < _TEXT_COLUMNS else '>'}{max(map(len, column))}"
            for number, column in enumerate(zip(*table, strict=True))
        ]
        lines = ["  ".join(map(format, cells, formats)).rstrip() for cells in table]
        return "\n".join([*lines, totals])

    def _repr_html_(self) -> str:
        from html import escape

        table, totals = self._table()
        headings, body = _html_row("th", table[0]), "".join(_html_row("td", r) for r in table[1:])
        return (
            f'<div style="{MONOSPACE};overflow-x:auto"><table style="border-collapse:collapse;'
            f'table-layout:auto;color:inherit;font:inherit;margin:0 0 6px">'
            f"<thead>{headings}</thead><tbody>{body}</tbody></table>{escape(totals)}</div>"
        )


def _html_row(tag: str, cells: Sequence[str]) -> str:
    from html import escape

    def cell(number: int, text: str) -> str:
        side = "left" if number < _TEXT_COLUMNS else "right;white-space:nowrap"
        style = f"padding:3px 8px;border-bottom:{RULE};text-align:{side}"
        return f'<{tag} style="{style}">{escape(text)}</{tag}>'

    return f"<tr>{''.join(cell(*each) for each in enumerate(cells))}</tr>"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{_rounded(seconds)} s"
    return f"{_rounded(seconds * 1e3)} ms" if seconds >= 1e-3 else f"{_rounded(seconds * 1e6)} us"


def _total(rows: list[Row]) -> str:
    return f"{sum(row.calls for row in rows):,} in {_duration(sum(row.seconds for row in rows))}"


def _label_of(work: Primitive) -> _Label:
    op = work.op.partition(":")[0]  # what follows is for error messages
    specs, place = work.tensors or work.results, str(work.result.device)
    operands = ", ".join(f"{spec.dtype.name}[{','.join(map(str, spec.shape))}]" for spec in specs)
    if isinstance(work, Transfer):
        place = f"{specs[0].device} -> {place}"
    return _Label(op, operands, place)


def _steps(work: Primitive) -> list[Primitive]:
    return [term.work for term in work.terms] if isinstance(work, Fused) else [work]


def _bytes_moved(work: Primitive, given: Sequence[Any]) -> int:
    """What the work must read and write: each element once, however often it is used."""

    def size(spec: Spec, most: float = inf) -> int:
        distinct = min(dispatch.without_repeats(spec).numel, spec.span)
        return int(min(distinct, most)) * spec.dtype.itemsize

    if isinstance(work, Transfer):
        return size(work.result)
    if isinstance(work, Scatter):
        index, *_ = work.tensors
        written = size(work.result, inf if work.has_start else index.numel)
        return written + sum(map(size, work.tensors))
    pairs = zip(given[len(work.results) :], work.operands, strict=True)
    read = {id(tensor): spec for tensor, spec in pairs if isinstance(spec, Spec)}
    # A gather reads only what it picks, unless a softmax needs the whole row.
    steps = _steps(work)
    picked = [step.result.numel for step in steps if isinstance(step, Gather)]
    most = picked[0] if picked and not any(isinstance(step, Softmax) for step in steps) else inf
    return sum(map(size, work.results)) + sum(size(spec, most) for spec in read.values())


def _flops(work: Primitive) -> int:
    if isinstance(work, Attention):
        *heads, queries, value_width = work.result.shape
        keys, width = work.tensors[1].shape[-2:]
        pairs = queries * keys
        if work.is_causal:  # only those that are visible
            diagonal = min(queries, keys)
            pairs = queries * diagonal - diagonal * (diagonal - 1) // 2
        return 2 * prod(heads) * pairs * (width + value_width)
    if isinstance(work, Convolution):
        return 2 * work.multiplications
    products = [step for step in _steps(work) if isinstance(step, Matmul)]
    each_term = 8 if work.is_complex else 2
    return sum(each_term * each.result.numel * each.tensors[0].shape[-1] for each in products)


def _observe(work: Primitive, kernel: Kernel) -> Kernel:
    def timed_on_host(*given: Any) -> Timing:
        start = perf_counter()
        kernel(*given)
        seconds = perf_counter() - start
        return Timing(f"numpy_{type(work).__name__.lower()}", lambda: seconds)

    gpus = [spec.device for spec in (*work.tensors, work.result) if spec.device.type == "cuda"]
    timed = gpu_backend(gpus[0]).prepare_timed(work) if gpus else timed_on_host
    label, flops = _label_of(work), _flops(work)

    def observed(*given: Any) -> None:
        with _lock if gpus else nullcontext():
            steps, seconds = timed(*given)
        span = _Span(label._replace(kernel=steps), _bytes_moved(work, given), flops, seconds)
        with _lock:
            for each in set(_open):
                each._pending.append(span)
                each._collect(leave=MOST_PENDING)

    return observed
