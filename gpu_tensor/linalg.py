"""PyTorch's `linalg`. docs/science.md says where each function runs."""

from gpu_tensor.core.errors import LinAlgError
from gpu_tensor.ops.linalg.decompositions import (
    cholesky,
    cholesky_ex,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    lu_factor,
    lu_factor_ex,
    qr,
    svd,
    svdvals,
)
from gpu_tensor.ops.linalg.least_squares import lstsq, matrix_rank, pinv
from gpu_tensor.ops.linalg.norms import cond, matrix_norm, norm, vector_norm
from gpu_tensor.ops.linalg.products import (
    cross,
    diagonal,
    matrix_exp,
    matrix_power,
    multi_dot,
    vecdot,
)
from gpu_tensor.ops.linalg.solving import (
    det,
    inv,
    inv_ex,
    lu_solve,
    slogdet,
    solve,
    solve_ex,
    solve_triangular,
)
from gpu_tensor.ops.matmul import matmul

__all__ = [
    "solve", "solve_ex", "solve_triangular", "lu_solve", "inv", "inv_ex", "det", "slogdet",
    "cholesky", "cholesky_ex", "lu_factor", "lu_factor_ex", "qr",
    "eigh", "eigvalsh", "eig", "eigvals", "svd", "svdvals",
    "lstsq", "pinv", "matrix_rank", "norm", "vector_norm", "matrix_norm", "cond",
    "matmul", "multi_dot", "matrix_power", "matrix_exp", "vecdot", "cross", "diagonal",
    "LinAlgError",
]  # fmt: skip
