"""Every case in this folder, on complex tensors: an op agrees with PyTorch or names the dtype."""

import inspect
import itertools
import pkgutil
import random
import re
from importlib import import_module
from pathlib import Path
from types import FunctionType
from unittest import mock
from zlib import crc32

import pytest
import torch

import gpu_tensor as gt
from tests.ops.differential import (
    COMPLEX,
    THOROUGHNESS,
    TOLERANCES,
    Draws,
    _compare,
    _is_substantial,
    _observed,
    _outcome,
)
from tests.ops.replaying import assert_replays_alike

TRIES = {"cpu": 12, "cuda": 6}
CASES_FOR_EACH_ON_A_GPU = 40
# A cast up does not undo the roundings of complex64.
OF_SINGLE_INPUTS = dict.fromkeys(("float64", "complex128"), TOLERANCES["complex64"])
# PyTorch takes complex tensors for these, and we refuse them.
REFUSED = "silu|rms_norm|softmax|scatter: prod|scatter_reduce|cannot be used as|logcumsumexp"
REFUSED += "|cumm|sort|topk|kthvalue|mode|median"  # which it takes only with nothing to compare
REFUSED += "|softsign|tanhshrink|dropout|mse_loss"
# PyTorch refuses complex tensors for these, and we take them.
TAKEN = "In-place abs|nansum|nanmean|unique"


class ComplexDraws(Draws):
    """The first tensor that is not an index or a mask is complex, and so are most later ones.

    Choices come from `random`, since Hypothesis would take most of the time.
    """

    def start(self, library, device):
        super().start(library, device)
        self.random, self.has_complex = random.Random(self.data), False

    def one(self, *choices):
        return self.random.choice(choices)

    def flag(self):
        return self.one(False, True)

    def int(self, low, high):
        return self.random.randint(low, max(low, high))

    def number(self):
        return self.one(super().number(), super().number(), 1j, 0.5 - 2j)

    def shape(self, low=0, high=4, smallest=0):
        sizes = [size for size in (3, 2, 1, 5, 4, 2, 3, 8) * 2 + (0,) if size >= smallest]
        return tuple(self.random.choices(sizes, k=self.int(low, high)))

    def dims(self, x):
        order = self.order(x) or [0]
        return self.one(None, order[0], -1 - order[0], order[: self.int(1, 3)])

    def order(self, x):
        return self.random.sample(range(x.ndim), x.ndim)

    def distinct_index(self, size):
        chosen = self.random.sample(range(size), self.int(0, size))
        return self.library.tensor(chosen, dtype=self.library.int64, device=self.device)

    def dtype(self, names=COMPLEX):
        return super().dtype(COMPLEX)

    def tensor(self, dtypes=COMPLEX, shape=None, specials=True, within=None, writable=False):
        if within is None and dtypes != ("bool",) and not set(dtypes) <= set(COMPLEX):
            reals = [each for each in dtypes if "float16" not in each]  # we have no complex32
            stays_real = self.has_complex and len(dtypes) > 1 and not self.int(0, 3)
            dtypes = reals if stays_real else COMPLEX if len(dtypes) > 1 else COMPLEX[:1]
        drawn = super().tensor(dtypes, shape, False, within, writable)
        self.has_complex |= drawn.is_complex()
        return drawn


def _cases_of(test):
    """The cases that a test function would compare with PyTorch, each with a name."""
    marks = [mark.args for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
    choices = [
        [
            {names: row} if isinstance(names, str) else dict(zip(names, row, strict=True))
            for row in rows
        ]
        for names, rows in marks
    ]
    for chosen in itertools.product(*choices):
        given = {name: value for each in chosen for name, value in each.items()}
        found = []
        scope = test.__globals__ | {
            "assert_same_as_torch": lambda case, _, to=found: to.append(case)
        }
        device = dict.fromkeys({"device"} & set(inspect.signature(test).parameters))
        FunctionType(test.__code__, scope, closure=test.__closure__)(**given, **device)
        for case in found:
            words = [each for each in given.values() if isinstance(each, str)]
            yield (
                "-".join(
                    words or [each for each in case.__code__.co_names if each != "tensor"][:3]
                ),
                case,
            )


def _all_cases():
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name.startswith("test_") and not re.search("complex|differential", module.name):
            for name, test in vars(import_module(f"tests.ops.{module.name}")).items():
                if name.startswith("test_") and "assert_same_as_torch" in test.__code__.co_names:
                    yield from ((f"{module.name[5:]}-{x}", case) for x, case in _cases_of(test))


CASES = list(_all_cases())
RUNS = [pytest.param(case, "cpu", id=f"{name}-cpu") for name, case in CASES] + [
    pytest.param(case, "cuda", id=f"{name}-cuda")
    for name, case in CASES
    if crc32(name.encode()) % CASES_FOR_EACH_ON_A_GPU < THOROUGHNESS
]


def test_the_sweep_finds_the_cases():
    assert len(CASES) > 350


@pytest.mark.parametrize(("case", "place"), RUNS)
def test_is_right_or_refused(case, place):
    is_replayed = False
    for seed in range(TRIES[place] * THOROUGHNESS):
        draws = ComplexDraws(seed)
        theirs = _outcome(case, draws, torch, "cpu")
        if not draws.has_complex or (
            not all(each.numel() for each in draws.inputs if each.is_complex())
            and isinstance(theirs, Exception)
        ):
            continue
        try:
            ours = _outcome(case, draws, gt, place)
        except UserWarning:  # of a dropped imaginary part, for which the case must have asked
            assert {"float", "float64", "double", "int64", "to", "copy_"} & {
                *case.__code__.co_names
            }
            continue
        if isinstance(theirs, Exception):
            assert isinstance(ours, Exception) or re.search(TAKEN, str(theirs))
        elif isinstance(ours, Exception):
            assert re.search(REFUSED, str(ours)) or not _is_substantial(theirs)
            assert "complex" in str(ours)
        else:
            is_substantial = _is_substantial(theirs)
            is_single = any(each.dtype is gt.complex64 for each in draws.inputs)
            with mock.patch.dict(TOLERANCES, OF_SINGLE_INPUTS if is_single else {}):
                _compare(ours, theirs)
            if is_substantial and not is_replayed:
                assert_replays_alike(case, draws, place, _observed)
                is_replayed = True
                if place == "cuda":  # each new layout costs a compile
                    return
