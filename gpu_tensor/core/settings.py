"""Process-wide settings that change what ops compute."""

from typing import Literal, get_args

from gpu_tensor import dtypes
from gpu_tensor.core.caching import forget_plans
from gpu_tensor.dtypes import dtype

Precision = Literal["highest", "high", "medium"]
BlasLibrary = Literal["default", "gpu_tensor", "cublas", "cublaslt"]

_matmul_precision: Precision = "highest"
_blas_library: BlasLibrary = "default"


def get_default_dtype() -> dtype:
    """The type of Python floats, and of floating-point functions of integers."""
    return dtypes.default


def set_default_dtype(d: dtype, /) -> None:
    """Chooses what `get_default_dtype` gives."""
    d = dtypes.checked("set_default_dtype", d)
    if not d.is_floating_point or d.is_float8:
        raise TypeError(f"set_default_dtype: {d} is not a floating-point type of 16 bits or more")
    dtypes.default = d
    forget_plans()


def get_float32_matmul_precision() -> Precision:
    """What `set_float32_matmul_precision` chose; at first "highest"."""
    return _matmul_precision


def set_float32_matmul_precision(precision: Precision) -> None:
    """With "high" or "medium", float32 products on a GPU may round their operands to TF32."""
    global _matmul_precision
    if precision not in get_args(Precision):
        raise ValueError(f"matmul precision {precision!r} is not one of {get_args(Precision)}")
    _matmul_precision = precision
    forget_plans()


def preferred_blas_library(backend: BlasLibrary | None = None) -> BlasLibrary:
    """Chooses whose kernels multiply matrices on a GPU, and gives the choice that now holds.

    "default" takes whichever is expected to be faster, "gpu_tensor" never uses cuBLAS, and
    "cublas" or "cublaslt" uses it wherever it can serve.
    """
    global _blas_library
    if backend is not None and backend != _blas_library:
        if backend not in get_args(BlasLibrary):
            raise RuntimeError(f"BLAS library {backend!r} is not one of {get_args(BlasLibrary)}")
        _blas_library = backend
        forget_plans()
    return _blas_library
