"""Each example in docs/internals/kernels/ is planned as the launches that stand beside it."""

import re
from functools import partial
from pathlib import Path

import pytest

import gpu_tensor as gt
from benchmarks.audit.resources import choosing
from benchmarks.stubbed import stubbed_launches
from gpu_tensor.backends.cuda.codegen.plan import Launch
from gpu_tensor.backends.cuda.codegen.source import KERNELS
from gpu_tensor.nn import functional

PAGES = Path(__file__).parents[2] / "docs" / "internals" / "kernels"
SHORT_NAMES = {"gt": gt, "F": functional, "attend": functional.scaled_dot_product_attention}
DTYPES = {
    "f16": gt.float16,
    "bf16": gt.bfloat16,
    "f32": gt.float32,
    "f64": gt.float64,
    "i32": gt.int32,
    "i64": gt.int64,
}


def rows_with_examples():
    """Each as a dict from its table's headings to its cells."""
    for page in sorted(PAGES.glob("*.md")):
        for table in re.findall(r"(?:^\|.*\n)+", page.read_text(), re.MULTILINE):
            headings, _, *rows = (line.split("|")[1:-1] for line in table.splitlines())
            headings = [heading.strip() for heading in headings]
            if "Example" in headings:
                yield from (dict(zip(headings, row, strict=True)) for row in rows)


def quoted(cell):
    return re.findall("`(.+?)`", cell)


def launches_of(row):
    """A second quotation in the example is a precision; a candidate is a tuned table's choice."""
    expression, *precision = quoted(row["Example"])
    (candidate,) = quoted(row.get("Candidate", "")) or [None]
    names = {name: partial(gt.empty, dtype=dtype, device="cuda") for name, dtype in DTYPES.items()}
    before = gt.get_float32_matmul_precision()
    gt.set_float32_matmul_precision(precision[0].strip('"') if precision else "highest")
    try:
        with stubbed_launches() as log, choosing(candidate):
            eval(expression, {**SHORT_NAMES, **names})
    finally:
        gt.set_float32_matmul_precision(before)
    return log.launches


ROWS = list(rows_with_examples())


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["Example"].strip())
def test_an_example_takes_its_path(row):
    names, wanted = [launch.name for launch in launches_of(row)], quoted(row["Launches"])
    distinct = list(dict.fromkeys(names))
    if "..." in row["Launches"]:
        assert len(distinct) < len(names)
        names = distinct
    assert len(names) == len(wanted), names
    assert all(map(str.startswith, names, wanted)), names


def test_every_kernel_file_has_an_example():
    steps = [step for row in ROWS for step in launches_of(row)]
    reached = {file for step in steps if isinstance(step, Launch) for file in step.files}
    assert {path.name for path in KERNELS.glob("*.cu")} <= reached
