"""Exception types, and the faults that only the data can reveal."""

from typing import NamedTuple

import numpy as np

from gpu_tensor.dtypes import dtype


class BadIndexError(IndexError, RuntimeError):
    """An index is out of range. PyTorch raises one base or the other, depending on the op."""


class LinAlgError(RuntimeError, np.linalg.LinAlgError):
    """A matrix is singular or not positive-definite, or an iteration on it did not converge.

    It is NumPy's error too, which SciPy and scikit-learn catch.
    """


class OutOfMemoryError(MemoryError, RuntimeError):
    """A device has no room for a tensor."""


class NoUsableGpuError(RuntimeError):
    """CUDA cannot be used, for a reason that installing packages would not remove."""


class Fault(NamedTuple):
    """An error found in a tensor's values, which a GPU can only report after the call."""

    error: type[Exception]
    message: str  # may quote {value} and {size}

    def exception(self, value: int = 0, size: int = 0) -> Exception:
        return self.error(self.message.format(value=value, size=size))


def unsupported_dtype(op: str, given: dtype) -> NotImplementedError:
    advice = "; cast first, as with .float() or .bfloat16()" if given.is_float8 else ""
    return NotImplementedError(f"{op} is not defined for {given.name} tensors{advice}")


def bad_index(op: str) -> Fault:
    return Fault(BadIndexError, op + ": index {value} is out of bounds for size {size}")


NO_VALUES = (
    "a meta tensor has no values; give its module some with "
    "load_state_dict(..., assign=True), or new memory with to_empty()"
)
