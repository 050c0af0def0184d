"""Matrix products."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor, contiguous_spec, view_of
from gpu_tensor.core import operators, settings
from gpu_tensor.core.autocasting import autocast_arguments, autocasts
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.dispatch import Call, call_filling, call_of, common_device
from gpu_tensor.core.primitives import Matmul
from gpu_tensor.devices import CPU
from gpu_tensor.interop.foreign import is_foreign
from gpu_tensor.layout import Ints, broadcast_shapes
from gpu_tensor.ops import pointwise
from gpu_tensor.ops.arguments import (
    Number,
    number_of,
    public,
    require_one_dtype,
    unsupported_dtype,
    wrap_dim,
)
from gpu_tensor.ops.complex_numbers import conj
from gpu_tensor.ops.complex_products import write_product
from gpu_tensor.ops.elementwise import apply, with_tensors
from gpu_tensor.ops.joining import stack
from gpu_tensor.ops.writing import copy_, require_broadcastable, run_into

_RANKS = {
    "mm": (2, 2),
    "addmm": (2, 2),
    "bmm": (3, 3),
    "baddbmm": (3, 3),
    "mv": (2, 1),
    "dot": (1, 1),
    "vdot": (1, 1),
}


def _refusal(op: str, left: Ints, right: Ints, reason: str) -> RuntimeError:
    return RuntimeError(f"{op}: cannot multiply {left} by {right}: {reason}")


def _product_shape(op: str, left: Ints, right: Ints) -> Ints:
    ranks, batch, other_batch = _RANKS.get(op), left[:-2], right[:-2]
    if ranks and (len(left), len(right)) != ranks:
        reason = "expected {}-d and {}-d tensors; matmul broadcasts".format(*ranks)
        raise _refusal(op, left, right, reason)
    if not left or not right:
        raise _refusal(op, left, right, "both need at least one dim")
    inner, columns = (right[-2], right[-1:]) if len(right) > 1 else (right[0], ())
    if left[-1] != inner:
        raise _refusal(op, left, right, f"inner sizes {left[-1]} and {inner} differ")
    if batch != other_batch:
        if ranks:
            reason = f"batch sizes {left[0]} and {right[0]} differ; matmul broadcasts"
            raise _refusal(op, left, right, reason)
        try:
            batch = broadcast_shapes(op, batch, other_batch) if other_batch else batch
        except RuntimeError:
            reason = f"batches {batch} and {other_batch} do not broadcast"
            raise _refusal(op, left, right, reason) from None
    return batch + left[-2:-1] + columns


@planned_untyped
def _plan(
    op: str, left: Spec, right: Spec, bias: Spec | None = None, alpha: Number = 1, beta: Number = 1
) -> Call:
    shape = _product_shape(op, left.shape, right.shape)
    operands = (left, right) if bias is None else (left, right, bias)
    dtype = require_one_dtype(op, *operands)
    if dtype is dtypes.bool_:
        raise unsupported_dtype(op, dtype)
    result = contiguous_spec(shape, dtype, common_device(op, operands))
    if not dtype.is_inexact:
        alpha, beta = int(alpha), int(beta)
    if bias is not None:
        require_broadcastable(op, bias, result)
        if beta == 0:  # then even a NaN in it is ignored
            plain = _plan(op, left, right, None, alpha).bare_kernel
            return Call((result,), lambda result, left, right, bias: plain(result, left, right))
    if left.shape[-1] == 0:
        if bias is None:
            return call_filling(op, result, 0)
        return Call((result,), lambda result, *given: copy_(result, pointwise.mul(given[2], beta)))
    if dtype.is_complex and result.device is not CPU:
        return Call((result,), partial(_write_complex, alpha, beta))
    precision, library = settings.get_float32_matmul_precision(), settings.preferred_blas_library()
    return call_of(Matmul(op, (result,), operands, alpha, beta, precision, library))


def _write_complex(
    alpha: Number,
    beta: Number,
    out: Tensor,
    left: Tensor,
    right: Tensor,
    bias: Tensor | None = None,
) -> None:
    if out._spec.numel:
        write_product(partial(multiply, "matmul"), left, right, out)
    if alpha != 1:
        pointwise.mul(out, alpha, out=out)
    if bias is not None:
        pointwise.add(out, bias, alpha=beta, out=out)


def multiply(
    op: str, left: Tensor, right: Tensor, out: Tensor | None = None, alpha: Number = 1
) -> Tensor:
    call = _plan(op, left._spec, right._spec, None, alpha)
    return call.run(left, right) if out is None else run_into(op, call, out, left, right)


def multiply_and_add(
    op: str,
    left: Tensor,
    right: Tensor,
    bias: Tensor,
    alpha: Number = 1,
    beta: Number = 1,
    out: Tensor | None = None,
) -> Tensor:
    is_complex = left._spec.dtype.is_complex
    alpha, beta = number_of(op, alpha, is_complex), number_of(op, beta, is_complex)
    call = _plan(op, left._spec, right._spec, bias._spec, alpha, beta)
    operands = left, right, bias
    return call.run(*operands) if out is None else run_into(op, call, out, *operands)


@planned_untyped
def _plan_linear(input: Spec, weight: Spec, bias: Spec | None) -> tuple[Call, Spec]:
    if weight.rank > 2:
        raise RuntimeError(f"linear: expected a weight of at most 2 dims, not {weight.shape}")
    transposed = weight.viewed(weight.shape[::-1], weight.strides[::-1])
    return _plan("linear", input, transposed, bias), transposed


def multiply_by_transpose(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear`, which small models call more than any other op."""
    call, transposed = _plan_linear(input._spec, weight._spec, None if bias is None else bias._spec)
    right = view_of(weight, transposed)
    return call.run(input, right) if bias is None else call.run(input, right, bias)


@public
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product, of vectors, matrices or broadcast batches of them."""
    return multiply("matmul", input, other, out)


def _infix_on_arrays(*operands: Any) -> Any:
    if all(isinstance(each, Tensor | np.ndarray) or is_foreign(each) for each in operands):
        return matmul(*with_tensors("matmul", operands))
    return NotImplemented


def reflected_matmul(self: Tensor, other: Any) -> Any:
    return _infix_on_arrays(other, self)


def infix_matmul(self: Tensor, other: Any) -> Any:
    if not isinstance(other, Tensor):
        return _infix_on_arrays(self, other)
    if autocasts:
        (self, other), _ = autocast_arguments("matmul", (self, other), {})
    return _plan("matmul", self._spec, other._spec).run(self, other)


@public
def mm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""
    return multiply("mm", input, mat2, out)


@public
def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The products of two equally long batches of matrices."""
    return multiply("bmm", input, mat2, out)


@public
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
    return multiply("mv", input, vec, out)


@public
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inner product of two vectors."""
    return multiply("dot", input, tensor, out)


@public
def vdot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`dot`, with the conjugate of the first vector."""
    return multiply("vdot", conj(input), other, out)


@public
def addmm(
    input: Tensor,
    mat1: Tensor,
    mat2: Tensor,
    *,
    beta: Number = 1,
    alpha: Number = 1,
    out: Tensor | None = None,
) -> Tensor:
    """beta * input + alpha * mm(mat1, mat2)."""
    return multiply_and_add("addmm", mat1, mat2, input, alpha, beta, out)


@public
def baddbmm(
    input: Tensor,
    batch1: Tensor,
    batch2: Tensor,
    *,
    beta: Number = 1,
    alpha: Number = 1,
    out: Tensor | None = None,
) -> Tensor:
    """beta * input + alpha * bmm(batch1, batch2)."""
    return multiply_and_add("baddbmm", batch1, batch2, input, alpha, beta, out)


@planned_untyped
def _column(vector: Spec, other: Spec) -> Spec:
    if vector.rank != 1 or other.rank != 1:
        raise RuntimeError(f"outer: expected two vectors, not {vector.shape} and {other.shape}")
    return vector.viewed((*vector.shape, 1), (*vector.strides, 1))


@public
def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix of products of two vectors' elements."""
    column = view_of(input, _column(input._spec, vec2._spec))
    return column * vec2 if out is None else pointwise.mul(column, vec2, out=out)


@public
def cross(
    input: Tensor, other: Tensor, dim: int | None = None, *, out: Tensor | None = None
) -> Tensor:
    """The cross product of 3-vectors along a dim; by default the first of size 3."""
    require_one_dtype("cross", input._spec, other._spec)
    shape, other_shape = input._spec.shape, other._spec.shape
    if dim is None:
        dim = shape.index(3) if 3 in shape else 0
    dim = wrap_dim("cross", dim, shape)
    if len(shape) != len(other_shape) or not shape or (shape[dim], other_shape[dim]) != (3, 3):
        raise RuntimeError(f"cross: {shape} and {other_shape} are not 3-vectors along dim {dim}")
    a, b = input.unbind(dim), other.unbind(dim)
    pairs = (1, 2), (2, 0), (0, 1)
    parts = [apply(operators.DETERMINANT, a[i], b[j], a[j], b[i]) for i, j in pairs]
    return stack(parts, dim, out=out)
