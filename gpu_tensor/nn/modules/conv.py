"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from gpu_tensor import dtypes
from gpu_tensor._tensor import Tensor
from gpu_tensor.devices import DeviceLike
from gpu_tensor.layout import Ints
from gpu_tensor.nn import functional, init
from gpu_tensor.nn.convolution import PerDim
from gpu_tensor.nn.modules.module import Module
from gpu_tensor.nn.modules.utils import _ntuple, _reverse_repeat_tuple
from gpu_tensor.nn.parameter import Parameter
from gpu_tensor.ops.creation import empty

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _pad_widths(op: str, padding: Ints | str, taps: Ints, stride: Ints, dilation: Ints) -> Ints:
    """The padding as `pad` takes it: before and after each dim, the last first."""
    if not isinstance(padding, str):
        return _reverse_repeat_tuple(padding, 2)
    if padding == "valid":
        return (0, 0) * len(taps)
    if padding != "same":
        raise ValueError(f"{op}: padding must be numbers, 'same' or 'valid', not {padding!r}")
    if set(stride) != {1}:
        raise ValueError(f"{op}: padding='same' needs a stride of 1, not {stride}")
    reaches = [(count - 1) * step for count, step in zip(taps, dilation, strict=True)]
    return tuple([width for r in reversed(reaches) for width in (r // 2, r - r // 2)])


class _ConvNd(Module):
    """The weights and options of any convolution. Model code tests for it, and derives from it."""

    weight: Parameter
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Ints | str,
        dilation: Ints,
        transposed: bool,
        output_padding: Ints,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        super().__init__()
        op, modes = type(self).__name__, _PADDING_MODES[: 1 if transposed else None]
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{op}: {groups} groups do not divide both "
                f"{in_channels} input and {out_channels} output channels"
            )
        if padding_mode not in modes:
            raise ValueError(f"{op}: padding_mode must be one of {modes}, not {padding_mode!r}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.output_padding, self.padding_mode = padding, output_padding, padding_mode
        self.transposed, self.groups = transposed, groups
        widths = _pad_widths(op, padding, kernel_size, stride, dilation)
        self._reversed_padding_repeated_twice = widths

        first, second = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        options: dict[str, Any] = {"device": device, "dtype": dtype}
        self.weight = Parameter(empty((first, second // groups, *kernel_size), **options))
        self.register_parameter("bias", Parameter(empty(out_channels, **options)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_affine(self.weight, self.bias)

    def extra_repr(self) -> str:
        shown = [f"{self.in_channels}, {self.out_channels}"]
        shown += [f"kernel_size={self.kernel_size}", f"stride={self.stride}"]
        for name, usual in (("padding", 0), ("dilation", 1), ("output_padding", 0)):
            if set(value := getattr(self, name)) != {usual}:
                shown.append(f"{name}={value}")
        shown += [f"groups={self.groups}"] * (self.groups != 1)
        shown += ["bias=False"] * (self.bias is None)
        shown += [f"padding_mode={self.padding_mode}"] * (self.padding_mode != "zeros")
        return ", ".join(shown)


class _Conv(_ConvNd):
    _spatial_dims: ClassVar[int]
    _convolve: ClassVar[staticmethod[..., Tensor]]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerDim,
        stride: PerDim = 1,
        padding: PerDim | str = 0,
        dilation: PerDim = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        each = _ntuple(self._spatial_dims)
        margins = padding if isinstance(padding, str) else each(padding)
        geometry = each(kernel_size), each(stride), margins, each(dilation), False, each(0)
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding: PerDim | str = self.padding
        if self.padding_mode != "zeros":
            widths = self._reversed_padding_repeated_twice
            input, padding = functional.pad(input, widths, self.padding_mode), 0
        return self._convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        """The output padding that gives `output_size`, which may include the leading dims."""
        if output_size is None:
            return self.output_padding
        op, rank = type(self).__name__, num_spatial_dims
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(
                f"{op}: output_size must have {rank} or {input.ndim} sizes, not {len(output_size)}"
            )
        wanted, sizes = list(output_size[-rank:]), input.shape[-rank:]
        dims = zip(sizes, stride, padding, kernel_size, dilation or [1] * rank, strict=True)
        least = [(size - 1) * s - 2 * p + (taps - 1) * d + 1 for size, s, p, taps, d in dims]
        added = [size - smallest for size, smallest in zip(wanted, least, strict=True)]
        if not all(0 <= extra < step for extra, step in zip(added, stride, strict=True)):
            most = [smallest + step - 1 for smallest, step in zip(least, stride, strict=True)]
            raise ValueError(
                f"{op}: input {tuple(input.shape)} can give sizes {least} to {most}, not {wanted}"
            )
        return added


class _ConvTranspose(_ConvTransposeNd):
    _spatial_dims: ClassVar[int]
    _convolve: ClassVar[staticmethod[..., Tensor]]
    padding: Ints

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerDim,
        stride: PerDim = 1,
        padding: PerDim = 0,
        output_padding: PerDim = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerDim = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
    ) -> None:
        each = _ntuple(self._spatial_dims)
        geometry = each(kernel_size), each(stride), each(padding), each(dilation)
        shape = in_channels, out_channels, *geometry, True, each(output_padding), groups
        super().__init__(*shape, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        stride, padding, dilation = self.stride, self.padding, self.dilation
        added = self._output_padding(
            input, output_size, stride, padding, self.kernel_size, self._spatial_dims, dilation
        )
        return self._convolve(
            input, self.weight, self.bias, stride, padding, added, self.groups, dilation
        )


class Conv1d(_Conv):
    """`conv1d` with its own weight and bias."""

    _spatial_dims, _convolve = 1, staticmethod(functional.conv1d)


class Conv2d(_Conv):
    """`conv2d` with its own weight and bias."""

    _spatial_dims, _convolve = 2, staticmethod(functional.conv2d)


class Conv3d(_Conv):
    """`conv3d` with its own weight and bias."""

    _spatial_dims, _convolve = 3, staticmethod(functional.conv3d)


class ConvTranspose1d(_ConvTranspose):
    """`conv_transpose1d` with its own weight and bias."""

    _spatial_dims, _convolve = 1, staticmethod(functional.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """`conv_transpose2d` with its own weight and bias."""

    _spatial_dims, _convolve = 2, staticmethod(functional.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    """`conv_transpose3d` with its own weight and bias."""

    _spatial_dims, _convolve = 3, staticmethod(functional.conv_transpose3d)
