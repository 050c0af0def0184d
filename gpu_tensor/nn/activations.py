"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gpu_tensor import dtypes, random
from gpu_tensor.base import Tensor
from gpu_tensor.core import layer_operators, operators
from gpu_tensor.core.operators import Operator
from gpu_tensor.ops import pointwise, reduction
from gpu_tensor.ops import softmax as softmax_ops
from gpu_tensor.ops.arguments import (
    fitting,
    named,
    public,
    require_float,
    unsupported_dtype,
    wrap_dim,
)
from gpu_tensor.ops.casting import cast
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.scattering import scatter_into
from gpu_tensor.ops.slicing import run_of

_GELUS = {"none": operators.GELU, "tanh": operators.GELU_TANH}
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _class_dim(input: Tensor, dim: int | None) -> int:
    """Without a dim, PyTorch takes dim 1 unless the tensor looks unbatched."""
    return int(input._spec.rank not in (0, 1, 3)) if dim is None else dim


@public
def softmax(input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """exp(x) / sum(exp(x)) along a dim."""
    return softmax_ops.softmax(input, _class_dim(input, dim), dtype)


@public
def log_softmax(
    input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None
) -> Tensor:
    """x - logsumexp(x) along a dim."""
    return softmax_ops.log_softmax(input, _class_dim(input, dim), dtype)


@public
def softmin(input: Tensor, dim: int | None = None, *, dtype: dtypes.dtype | None = None) -> Tensor:
    """softmax(-x)."""
    return softmax(-input, dim, dtype=dtype)


@public
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A softmax of the logits plus Gumbel noise, over `tau`; if `hard`, one-hot at its largest."""
    spec = logits._spec
    require_float("gumbel_softmax", spec)
    noise = random.exponential_(logits.new_empty(spec.shape, dtype=spec.dtype.widened)).log_()
    scores = (logits - noise) / tau
    if not hard:
        return cast(softmax_ops.softmax(scores, dim), spec.dtype)
    chosen = reduction.argmax(scores, dim, True)
    return scatter_into("new", logits.new_zeros(spec.shape), dim, chosen, 1)


def _activated(op: str, operator: Operator, input: Tensor, inplace: bool, *others: Any) -> Tensor:
    require_float(op, input._spec)
    return apply(operator, input, *others, out=input if inplace else None)


def _plain(operator: Operator, doc: str) -> Callable[..., Tensor]:
    def op(input: Tensor, inplace: bool = False) -> Tensor:
        return _activated(operator.name, operator, input, inplace)

    return public(named(operator.name, doc, op))


silu = _plain(operators.SILU, "x * sigmoid(x).")
mish = _plain(layer_operators.MISH, "x * tanh(softplus(x)).")
hardsigmoid = _plain(layer_operators.HARDSIGMOID, "relu6(x + 3) / 6.")
hardswish = _plain(layer_operators.HARDSWISH, "x * hardsigmoid(x).")


@public
def softsign(input: Tensor) -> Tensor:
    """x / (1 + |x|)."""
    return apply(layer_operators.SOFTSIGN, input)


@public
def tanhshrink(input: Tensor) -> Tensor:
    """x - tanh(x)."""
    return apply(layer_operators.TANHSHRINK, input)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0)."""
    return pointwise.relu(input, out=input if inplace else None)


@public
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x, or its "tanh" approximation."""
    require_float("gelu", input._spec)
    if approximate not in _GELUS:
        raise RuntimeError(f"gelu: approximate is 'none' or 'tanh', not {approximate!r}")
    return apply(_GELUS[approximate], input)


@public
def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), without overflow."""
    require_float("logsigmoid", input._spec)
    return apply(operators.LOGSIGMOID, input)


@public
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta * x)) / beta, and x itself where beta * x passes `threshold`."""
    require_float("softplus", input._spec)
    return apply(operators.SOFTPLUS, input, float(beta), float(threshold))


@public
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, else negative_slope * x."""
    slope = float(negative_slope)
    return _activated("leaky_relu", layer_operators.LEAKY_RELU, input, inplace, slope)


@public
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    return _activated("elu", layer_operators.ELU, input, inplace, float(alpha), 1.0, 1.0)


@public
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, else alpha * (exp(x / alpha) - 1)."""
    if not (alpha := float(alpha)):
        raise RuntimeError("celu: alpha cannot be 0")
    return _activated("celu", layer_operators.ELU, input, inplace, alpha, 1 / alpha, 1.0)


@public
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu` with the alpha and the scale that keep a mean of 0 and a variance of 1."""
    alpha = _SELU_ALPHA * _SELU_SCALE
    return _activated("selu", layer_operators.ELU, input, inplace, alpha, 1.0, _SELU_SCALE)


def _with_levels(
    op: str, operator: Operator, input: Tensor, inplace: bool, first: float, second: float
) -> Tensor:
    """For ops that keep an integer dtype, and so cut their two numbers to it."""
    dtype = input._spec.dtype
    if not dtype.is_floating_point:
        if not dtype.is_integer:
            raise unsupported_dtype(op, dtype)
        first, second = fitting(op, first, dtype), fitting(op, second, dtype)
    return apply(operator, input, first, second, out=input if inplace else None)


@public
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """x, limited to a range."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}")
    if input._spec.dtype is dtypes.uint8 and min_val <= -1:
        raise RuntimeError(f"hardtanh: uint8 cannot hold min_val {min_val}")
    return _with_levels("hardtanh", operators.CLAMP, input, inplace, min_val, max_val)


@public
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """x, limited to the range from 0 to 6."""
    return _with_levels("relu6", operators.CLAMP, input, inplace, 0.0, 6.0)


@public
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """x where it is above `threshold`, else `value`."""
    return _with_levels("threshold", layer_operators.THRESHOLD, input, inplace, threshold, value)


@public
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """x, moved towards 0 by at most `lambd`."""
    if not lambd >= 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, but is {lambd}")
    return _activated("softshrink", layer_operators.SOFTSHRINK, input, False, float(lambd))


@public
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half along a dim, times the sigmoid of the second."""
    shape = input._spec.shape
    if not shape or shape[(dim := wrap_dim("glu", dim, shape))] % 2:
        raise RuntimeError(f"glu: cannot halve dim {dim} of shape {shape}")
    half = shape[dim] // 2
    values, gates = run_of(input, dim, 0, half), run_of(input, dim, half, half)
    return _activated("glu", layer_operators.GLU, values, False, gates)


def _in_place(op: Any) -> Callable[..., Tensor]:
    def in_place(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        op(input, *arguments, **keywords, inplace=True)
        return input

    return public(named(f"{op.__name__}_", f"`{op.__name__}`, written to the input.", in_place))


relu_, leaky_relu_, hardtanh_, threshold_ = map(_in_place, (relu, leaky_relu, hardtanh, threshold))
elu_, celu_, selu_ = map(_in_place, (elu, celu, selu))
