"""The translations from NumPy in the docs are right."""

import re
from pathlib import Path

import numpy as np
import pytest

import gpu_tensor as gt

FROM_NUMPY = (Path(__file__).parents[2] / "docs" / "from_numpy.md").read_text("utf-8")
TRANSLATIONS = re.findall(
    r"^\| `(.*?)` \| `(.*?)` \|",
    FROM_NUMPY[FROM_NUMPY.index("## Same name") : FROM_NUMPY.index("## What behaves")],
    re.M,
)
DATA = {"x": np.random.default_rng(0).normal(size=(3, 4)), "i": np.array([2, 0, 3, 3])}


@pytest.mark.parametrize(("theirs", "ours"), TRANSLATIONS)
def test_a_translation_gives_numpys_answer(theirs, ours):
    found = eval(ours, {"gt": gt, **{name: gt.tensor(each) for name, each in DATA.items()}})
    expected = eval(theirs, {"np": np, **DATA})
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-12, atol=1e-14, strict=True)
