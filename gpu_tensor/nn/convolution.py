"""Convolutions and transposed convolutions, over one to three spatial dims."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, Tensor
from gpu_tensor.core import settings
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of, common_device
from gpu_tensor.core.primitives import Convolution
from gpu_tensor.core.resampling import image_spec, keeps_channels_last
from gpu_tensor.devices import CPU
from gpu_tensor.layout import Ints
from gpu_tensor.ops import complex_numbers
from gpu_tensor.ops.arguments import ints_of, named, public, require_one_dtype, unsupported_dtype
from gpu_tensor.ops.resampling import per_axis

PerDim = int | Sequence[int]


def _per_dim(op: str, name: str, given: Ints, rank: int, least: int) -> Ints:
    values = per_axis(op, name, given, rank)
    if min(given) < least:
        raise RuntimeError(f"{op}: {name} must be at least {least}, not {given}")
    return values


def _margins(op: str, padding: Ints | str, reaches: Ints, stride: Ints) -> tuple[Ints, Ints]:
    """The padding before each dim, and that on both of its sides together."""
    if not isinstance(padding, str):
        before = _per_dim(op, "padding", padding, len(stride), 0)
        return before, tuple([2 * each for each in before])
    if padding == "valid":
        return (0,) * len(stride), (0,) * len(stride)
    if padding != "same":
        raise RuntimeError(f"{op}: padding must be numbers, 'same' or 'valid', not {padding!r}")
    if max(stride) > 1:
        raise RuntimeError(f"{op}: padding='same' needs a stride of 1, not {stride}")
    return tuple([reach // 2 for reach in reaches]), reaches


def _output_channels(
    op: str, rank: int, specs: Sequence[Spec], groups: int, is_transposed: bool
) -> int:
    input, weight, *bias = [spec.shape for spec in specs]

    def refusal(reason: str) -> RuntimeError:
        return RuntimeError(f"{op}: input {input} and weight {weight} do not fit: {reason}")

    if len(input) not in (rank + 1, rank + 2):
        raise refusal(f"the input must have {rank + 2} dims, or {rank + 1} without a batch")
    if len(weight) != rank + 2 or 0 in weight:
        raise refusal(f"the weight must have {rank + 2} dims, and none of size 0")
    if groups < 1:
        raise RuntimeError(f"{op}: groups must be at least 1, not {groups}")
    if weight[0] % groups:
        raise refusal(f"{groups} groups do not divide the weight's first size")
    inputs, outputs = weight[1] * groups, weight[0]
    if is_transposed:
        inputs, outputs = outputs, inputs
    if input[-rank - 1] != inputs:
        grouped = f"in {groups} groups " * (groups > 1)
        raise refusal(f"{grouped}the weight takes {inputs} channels, not {input[-rank - 1]}")
    if 0 in input[-rank:] and input[0] + (len(input) == rank + 1):
        raise refusal("only the batch may be empty")
    if bias and bias[0] != (outputs,):
        raise RuntimeError(f"{op}: weight {weight} needs a bias ({outputs},), not {bias[0]}")
    return outputs


@planned
def _plan(
    op: str,
    rank: int,
    stride: Ints,
    padding: Ints | str,
    output_padding: Ints | None,
    dilation: Ints,
    groups: int,
    *specs: Spec,
) -> Call:
    """`output_padding` is None unless the convolution is transposed."""
    is_transposed = output_padding is not None
    channels = _output_channels(op, rank, specs, groups, is_transposed)
    input, weight = specs[:2]
    stride = _per_dim(op, "stride", stride, rank, 1)
    dilation = _per_dim(op, "dilation", dilation, rank, 1)
    reaches = tuple([(taps - 1) * d for taps, d in zip(weight.shape[2:], dilation, strict=True)])
    before, margins = _margins(op, padding, reaches, stride)
    dims = list(zip(input.shape[-rank:], reaches, margins, stride, strict=True))
    if output_padding is None:
        sizes = [(size + margin - reach - 1) // step + 1 for size, reach, margin, step in dims]
    else:
        added = _per_dim(op, "output_padding", output_padding, rank, 0)
        if any(extra >= max(pair) for extra, *pair in zip(added, stride, dilation, strict=True)):
            raise RuntimeError(
                f"{op}: output_padding {added} must be less than "
                f"stride {stride} or dilation {dilation}"
            )
        sizes = [
            (size - 1) * step + reach + 1 - margin + extra
            for (size, reach, margin, step), extra in zip(dims, added, strict=True)
        ]
    if min(sizes) < 1:
        raise RuntimeError(
            f"{op}: input {input.shape} is too small for weight {weight.shape} "
            f"with padding {before} and dilation {dilation}"
        )

    dtype, place = require_one_dtype(op, *specs), common_device(op, specs)
    if dtype is dtypes.bool_:
        raise unsupported_dtype(op, dtype)
    if dtype.is_integer and place is not CPU:
        raise NotImplementedError(f"{op}: a GPU takes no {dtype.name} tensors; cast them to floats")
    if input.rank == rank + 1:
        input = input.viewed((1, *input.shape), (0, *input.strides))
    shape, is_last = (
        (input.shape[0], channels, *sizes),
        any(map(keeps_channels_last, (input, weight))),
    )
    results, operands = (image_spec(input, shape, is_last, dtype),), (input, *specs[1:])
    preferences = settings.get_float32_matmul_precision(), settings.preferred_blas_library()
    return call_of(
        Convolution(
            op, results, operands, stride, before, dilation, groups, is_transposed, *preferences
        )
    )


def _convolve(
    op: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerDim,
    padding: Ints | str,
    output_padding: Ints | None,
    dilation: PerDim,
    groups: int,
) -> Tensor:
    strides, dilations = ints_of(op, (stride,)), ints_of(op, (dilation,))
    (groups,) = ints_of(op, ((groups,),))

    def convolved(input: Tensor, *others: Tensor) -> Tensor:
        specs = [each._spec for each in (input, *others)]
        call = _plan(op, rank, strides, padding, output_padding, dilations, groups, *specs)
        if input._spec.rank == rank + 2:
            return call.run(input, *others)
        return call.run(input.unsqueeze(0), *others).squeeze(0)

    operands = (input, weight) if bias is None else (input, weight, bias)
    if not input._spec.dtype.is_complex:
        return convolved(*operands)
    require_one_dtype(op, *[each._spec for each in operands])
    real, imag = [each.real for each in operands], [each.imag for each in operands]
    return complex_numbers.complex(
        convolved(*real) - convolved(*imag[:2]),
        convolved(real[0], *imag[1:]) + convolved(imag[0], real[1]),
    )


def _convolution(rank: int) -> Callable[..., Tensor]:
    op = f"conv{rank}d"

    def convolution(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerDim = 1,
        padding: PerDim | str = 0,
        dilation: PerDim = 1,
        groups: int = 1,
    ) -> Tensor:
        margins = padding if isinstance(padding, str) else ints_of(op, (padding,))
        return _convolve(op, rank, input, weight, bias, stride, margins, None, dilation, groups)

    doc = f"Slides {rank}-d filters (out channels, in channels / groups, *size) over the input."
    return public(named(op, doc, convolution))


def _transposed_convolution(rank: int) -> Callable[..., Tensor]:
    op = f"conv_transpose{rank}d"

    def convolution(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerDim = 1,
        padding: PerDim = 0,
        output_padding: PerDim = 0,
        groups: int = 1,
        dilation: PerDim = 1,
    ) -> Tensor:
        margins, added = ints_of(op, (padding,)), ints_of(op, (output_padding,))
        return _convolve(op, rank, input, weight, bias, stride, margins, added, dilation, groups)

    doc = f"The transpose of `conv{rank}d`: each element adds a scaled filter to the result."
    return public(named(op, doc, convolution))


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))
