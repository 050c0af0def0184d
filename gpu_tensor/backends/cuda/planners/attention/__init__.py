"""Plans kernels/attention.cu. A new length changes only the grid and the parameters' values."""

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.plan import (
    VECTOR_BYTES,
    Argument,
    Code,
    Gpu,
    Launch,
    Number,
    Parameter,
    Pointer,
    ceil_div,
    construct,
    invoke,
    next_power_of_two,
    reusable_scratch,
    template,
)
from gpu_tensor.backends.cuda.planners.attention.variants import (
    THREADS,
    WIDEST_HEAD,
    Variant,
    variant_of,
)
from gpu_tensor.base import Spec
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.primitives import Attention
from gpu_tensor.dtypes import dtype
from gpu_tensor.layout import Axis, Heads, Ints

LONGEST = 2**29  # of the keys, and of the rows of all matrices together
FEW_ROWS = 64
# With fewer keys, a split's partial results would cost more than its share of the work saves.
LEAST_SPLIT_KEYS, LEAST_SPLIT_KEYS_PER_ROW = 128, 16
# The tallest tiles leave their sums in the tensor cores, whose truncation shows with more keys.
MOST_KEYS_OF_TALL_TILES = {dtypes.float16: 2**14, dtypes.bfloat16: 2**17}
_LARGEST_PACKED_STRIDE = 2**24  # the tile loaders' offsets have 32 bits
# Up to three batch axes, so that one kernel serves however the leading axes merge.
_PADDING = (Axis(1, (0,) * 5),) * 3
_RESULT, _QUERY, _KEY, _VALUE, _SCALE, _MASK = range(6)
_FILES = ("attention.cu",)
_NO_MASK = Code("NoMask{}")


class _Operands(NamedTuple):
    """All of a call that stays the same while a sequence grows in its cache."""

    code: Code
    mask_strides: Ints  # of the leading axes
    matrices: int
    is_packed: bool


def accepts(work: Attention) -> bool:
    result = work.result
    *_, keys, key_width = work.tensors[1].shape
    return (
        result.dtype is not dtypes.float64
        and max(key_width, result.shape[-1]) <= WIDEST_HEAD
        and max(keys, result.numel // result.shape[-1]) <= LONGEST
    )


def _last_strides(spec: Spec) -> Ints:
    shape, strides = spec.shape, spec.strides
    return strides[-2] if shape[-2] > 1 else 0, strides[-1] if shape[-1] > 1 else 0


@planned_untyped
def _blank_matrices(argument: Argument, pointee: str, rank: int) -> Code:
    batch, inner = functors.values("i64", [0] * rank), functors.values("i64", [0] * 3)
    return construct(template("Matrices", pointee, rank), Pointer(argument, pointee), batch, inner)


def _matrices(argument: Argument, pointee: str, strides: Ints) -> Code:
    """From the strides of the batch axes, a group's heads, the rows and the columns."""
    text, _, inputs = _blank_matrices(argument, pointee, len(strides) - 3)
    return Code(text, strides, inputs)


@planned_untyped
def _operands(
    arguments: tuple[Argument, ...], element: dtype, heads: Heads, *last: Ints
) -> _Operands:
    sizes, steps = zip(*_PADDING[len(heads.batch) :], *heads.batch, heads.group, strict=True)
    *leading, mask_strides = zip(*steps, strict=True)
    parts = [functors.shape("i32", sizes[:-1]), functors.divisor("i32", sizes[-1])]
    is_packed = max(last[_KEY][0], last[_VALUE][0]) <= _LARGEST_PACKED_STRIDE
    for slot in _RESULT, _QUERY, _KEY, _VALUE:
        strides, argument = leading[slot] + last[slot], arguments[slot]
        parts.append(_matrices(argument, "const " * (slot != _RESULT) + element.c_name, strides))
        width = functors.packed_width(argument, element, strides)
        is_packed &= width * element.itemsize == VECTOR_BYTES
    code = construct(template("Operands", element.c_name, len(sizes) - 1), *parts)
    return _Operands(code, mask_strides, prod(sizes[:-1]), is_packed)


@planned_untyped
def _blank_mask(argument: Argument, element: dtype, rank: int) -> Code:
    stored = "u8" if element is dtypes.bool_ else element.c_name
    matrices = _blank_matrices(argument, f"const {stored}", rank)
    return construct(template("Mask", stored, rank), matrices, Parameter("i64", 0))


def _mask(mask: Spec, argument: Argument, strides: Ints) -> Code:
    text, _, inputs = _blank_mask(argument, mask.dtype, len(strides) - 3)
    return Code(text, (*strides, mask.span), inputs)


def _splits(variant: Variant, blocks: int, rows: int, keys: int, gpu: Gpu) -> int:
    """As many as one wave of blocks holds, and then the fewest that take no more steps."""
    least_keys = max(LEAST_SPLIT_KEYS, LEAST_SPLIT_KEYS_PER_ROW * min(rows, variant.rows))
    splits = min(gpu.multiprocessors * variant.resident_blocks // blocks, keys // least_keys)
    steps = ceil_div(keys, variant.keys)
    return ceil_div(steps, ceil_div(steps, splits or 1))


def plan(work: Attention, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    result, (query, key, value, *masks) = work.result, work.tensors
    # A mask's leading strides grow with its length. In this unit they do not, so caches still hit.
    mask_unit = (gcd(*masks[0].strides[:-2]) or 1) if masks else 1
    heads = work.heads(mask_unit)
    element = result.dtype
    queries, value_width = result.shape[-2:]
    keys, key_width = key.shape[-2:]
    last = map(_last_strides, (result, query, key, value))
    operands, mask_strides, matrices, is_packed = _operands(tuple(arguments), element, heads, *last)
    is_packed &= gcd(key_width, value_width) * element.itemsize % VECTOR_BYTES == 0
    mask, mask_itemsize = _NO_MASK, 0
    if masks:
        strides = (*[mask_unit * each for each in mask_strides], *work.mask_strides())
        mask = _mask(masks[0], arguments[_MASK], strides)
        mask_itemsize = masks[0].dtype.itemsize
    rows = queries * heads.group.size
    keys = min(keys, queries) if work.is_causal else keys
    may_be_tall = rows > FEW_ROWS and keys <= MOST_KEYS_OF_TALL_TILES.get(element, 0)
    variant = variant_of(
        element, key_width, value_width, mask_itemsize, may_be_tall, is_packed, gpu
    )

    row_tiles, band = ceil_div(rows, variant.rows), 1
    if work.is_causal:
        read_bytes = matrices * keys * (key_width + value_width) * element.itemsize
        band = ceil_div(matrices, ceil_div(read_bytes, gpu.l2_bytes // 3))
    blocks = ceil_div(matrices, band) * band * row_tiles
    splits = _splits(variant, blocks, rows, keys, gpu)
    sizes = matrices, rows, keys, key_width, value_width, work.is_causal, splits, band, row_tiles
    partials = arguments[_RESULT]  # without splits, the kernel leaves this pointer alone
    if splits > 1:
        partials = reusable_scratch(matrices * rows * splits * (variant.value_width + 8) * 4)
    pointer, scale = Pointer(partials, "void"), Number(arguments[_SCALE], "double")
    call = invoke(
        variant.function, operands, scale, mask, pointer, functors.values("i32", (*sizes, 0))
    )
    name, resident = variant.name, variant.resident_blocks
    first = Launch(name, _FILES, call, (blocks, splits), THREADS, variant.shared_bytes, resident)
    if splits == 1:
        return [first]
    lanes = min(16, next_power_of_two(ceil_div(splits, 4)))
    combining = Code(call.text, (*call.values[:-1], lanes), call.inputs)
    grid = ceil_div(matrices * rows * variant.value_width // 4 * lanes, THREADS), 1
    return [first, Launch(name, _FILES, combining, grid, THREADS, 0, resident)]
