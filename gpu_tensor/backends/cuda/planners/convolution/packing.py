"""Plans kernels/convolution_pack.cu, which gives a tensor contiguous channels in whole vectors."""

from math import prod
from typing import NamedTuple

from gpu_tensor import layout
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index
from gpu_tensor.backends.cuda.codegen.plan import (
    Argument,
    Code,
    Launch,
    Parameter,
    Pointer,
    Scratch,
    ceil_div,
    construct,
    invoke,
    template,
)
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Ints

THREADS, STEPS = 256, 4


class Packing(NamedTuple):
    """A tensor, whose axes are in the order that they get in the packed copy."""

    source: Argument
    sizes: Ints
    strides: Ints
    channels: int
    channel_stride: int
    width: int  # of a vector
    origin: int = 0
    full_phases: Ints = ()

    @property
    def padded_channels(self) -> int:
        return self.channels + -self.channels % self.width

    @property
    def packed_strides(self) -> Ints:
        return layout.dense_strides((*self.sizes, self.padded_channels))[:-1]

    @property
    def packed_size(self) -> int:
        return prod(self.sizes) * self.padded_channels

    def is_needed(self, element: dtype, is_dense: bool) -> bool:
        """With `is_dense`, the axes after the first two must have no gaps either."""
        if (
            self.channels % self.width
            or self.channel_stride != 1
            or self.origin
            or self.full_phases
        ):
            return True
        pairs = zip(self.sizes, self.strides, strict=True)
        strides = [stride for size, stride in pairs if size > 1]
        if functors.packed_width(self.source, element, (*strides, 1)) < self.width:
            return True
        return is_dense and not layout.is_row_major(
            (*self.sizes[2:], self.channels), (*self.strides[2:], 1)
        )

    def scratch(self, element: dtype) -> Scratch:
        return Scratch(nbytes=self.packed_size * element.itemsize)


def _code(
    packing: Packing, packed: Argument | None, element: dtype, index: Index
) -> tuple[Code, int]:
    """A Packing, and its number of blocks."""
    source, sizes, strides, channels, channel_stride, width, origin, full_phases = packing
    positions, padded = prod(sizes), packing.padded_channels
    pairs = int(padded > width)
    chunks = ceil_div(padded, 2 * STEPS * width)
    threads = chunks * positions << pairs if packed else 0
    numbers = origin, *strides, channel_stride, channels, padded, positions, threads
    code = construct(
        template("Packing", element.c_name, index, len(sizes), width, len(full_phases)),
        Pointer(source, f"const {element.c_name}"),
        Pointer(packed or source, element.c_name),
        functors.shape(index, (chunks, *sizes)),
        functors.members(index, numbers),
        Parameter("i32", pairs),
        functors.values(index, full_phases),
    )
    return code, ceil_div(threads, THREADS)


def launch_of(element: dtype, index: Index, *copies: tuple[Packing, Argument | None]) -> Launch:
    """Of the weight and of the input, each with where it goes. One kernel does either or both."""
    codes, blocks = zip(*[_code(*copy, element, index) for copy in copies], strict=True)
    call = invoke("convolution_pack", *codes)
    name = f"convolution_pack_{element.name}"
    return Launch(name, ("convolution_pack.cu",), call, (sum(blocks),), THREADS)
