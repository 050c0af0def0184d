"""A line of PyTorch code as a case. The names in the line choose its operands."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from benchmarks.case import Case
from benchmarks.contenders import numpy_dtype
from benchmarks.torch_workload import TorchWorkload
from benchmarks.workload import MEAN


def _uniform(random, count, sizes):
    return (random.permutation(count) + 0.5) / count


def _normal(random, count, sizes):
    """No two are equal, since libraries break ties differently."""
    return ndtri(_uniform(random, count, sizes)) + MEAN


def _with_nans(random, count, sizes):
    return np.where(np.arange(count) % 11 == 3, np.nan, _normal(random, count, sizes))


def _ascending(random, count, sizes):
    return np.sort(_normal(random, count, sizes))


def _below(limit):
    """Whole numbers under a number, or under the size of an axis."""
    return lambda random, count, sizes: random.integers(sizes.get(limit, limit), size=count)


class Operand(NamedTuple):
    axes: str
    dtype: str = "float32"
    draw: Callable = _normal


OPERANDS = {
    "x": Operand("RC"),
    "y": Operand("RC"),
    "probs": Operand("RC", draw=_uniform),
    "gappy": Operand("RC", draw=_with_nans),
    "bf16": Operand("RC", "bfloat16"),
    "mask": Operand("RC", "bool", _below(2)),
    "ints": Operand("RC", "int64", _below(100)),
    "columns": Operand("RC", "int64", _below("C")),
    "rows": Operand("R", "int64", _below("R")),
    "labels": Operand("R", "int64", _below("C")),
    "v": Operand("C"),
    "scale": Operand("C", draw=_uniform),
    "edges": Operand("C", draw=_ascending),
    "u": Operand("R"),
    "w": Operand("CC"),
    "image": Operand("11RC"),
    "filters": Operand("O1KK"),
}
FILTER_SIZES = {"O": 4, "K": 3}


@dataclass(frozen=True)
class Expression(Case):
    operands: tuple[str, ...] = ()

    @property
    def operand_dtypes(self) -> list[str]:
        return [OPERANDS[name].dtype for name in self.operands]


def expression(line, rows, columns, is_random=False):
    names = tuple(name for name in OPERANDS if re.search(rf"(?<![\w.]){name}\b(?!=)", line))
    body = re.sub(r"\bF\.", "torch.nn.functional.", line)
    return Expression(
        f"{line} at {rows}x{columns}",
        ",".join(OPERANDS[name].axes for name in names) + "->",
        {"R": rows, "C": columns, **FILTER_SIZES},
        "bfloat16"
        if re.search("bf16|bfloat16", line)
        else "float16"
        if "half" in line
        else "float32",
        eval(f"lambda torch, {', '.join(names)}: {body}"),
        fixed="".join(FILTER_SIZES),
        is_random=is_random,
        operands=names,
    )


@lru_cache(len(OPERANDS))
def _values(name, shape, rows, columns, seed):
    _, dtype, draw = OPERANDS[name]
    random = np.random.default_rng([seed, *name.encode()])
    values = draw(random, prod(shape), {"R": rows, "C": columns}).astype(numpy_dtype(dtype))
    return values.astype(np.float32) if dtype == "bfloat16" else values


class ExpressionWorkload(TorchWorkload):
    def draw_blocks(self):
        sizes, pairs = self.case.sizes, zip(self.case.operands, self.shapes, strict=True)
        return [_values(name, shape, sizes["R"], sizes["C"], self.seed) for name, shape in pairs]
