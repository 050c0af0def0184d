"""Cases that use more of PyTorch's API than `spellings.py` has. PyTorch is their reference."""

from functools import cached_property

import numpy as np

from benchmarks.contenders import Torch
from benchmarks.workload import Workload, as_list, relative_error


def _kinds(results):
    return [(tuple(each.shape), str(each.dtype).split(".")[-1]) for each in as_list(results)]


def _error(actual, expected):
    if np.array_equal(actual, expected):
        return 0.0
    must_be_equal = expected.dtype.kind != "f" or not np.isfinite(expected).all()
    return np.inf if must_be_equal else relative_error(actual, expected)


class TorchWorkload(Workload):
    """Results are checked whole: shapes and dtypes against PyTorch's, values against float64."""

    def __init__(self, case, seed=0):
        self.reference = Torch("cpu")  # without PyTorch, its ImportError skips the case
        super().__init__(case, seed)

    @cached_property
    def expected(self):
        """The results' shapes and dtypes, and their values unless they are random."""
        reference = self.reference
        function, operands = reference.function(self.case), self.operands(reference)
        wide = [each.double() if each.is_floating_point() else each.clone() for each in operands]
        kinds = _kinds(function(*operands))
        if self.case.is_random:
            return kinds, None
        return kinds, [reference.to_host(each) for each in as_list(function(*wide))]

    def error(self, contender, results):
        kinds, values = self.expected
        if _kinds(results) != kinds:
            return np.inf
        if values is None:
            return 0.0
        return max(map(_error, map(contender.to_host, as_list(results)), values))
