"""Plans kernels/resample.cu."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import get_args

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index, View
from gpu_tensor.backends.cuda.codegen.plan import (
    Argument,
    Code,
    Gpu,
    Launch,
    Parameter,
    Scratch,
    ceil_div,
    construct,
    invoke,
    template,
)
from gpu_tensor.base import Spec
from gpu_tensor.core.primitives import Primitive
from gpu_tensor.core.resampling import (
    FILTER_TAPS,
    Adaptive,
    GridSample,
    Padded,
    PadMode,
    Resample,
    Rule,
    Scaled,
    Sliding,
    image_spec,
)

THREADS = 256
MOST_UNROLLED_TAPS = 4  # on each of the last two axes
_BY_SIZE = {x.itemsize: x for x in (dtypes.uint8, dtypes.int16, dtypes.int32, dtypes.int64)}


def _real(spec: Spec) -> str:
    return "double" if spec.dtype is dtypes.float64 else "float"


def _width(result: Spec) -> int:
    """How many channels a thread takes."""
    widths = (8, 4, 3, 2, 1) if result.dtype.itemsize <= 2 else (4, 3, 2, 1)
    return next(width for width in widths if result.shape[1] % width == 0)


def _reach(argument: Argument, spec: Spec, index: Index, width: int, writes: bool = False) -> Code:
    """A Load or a Store by (batch, positions..., channel)."""
    strides = (spec.strides[0], *spec.strides[2:], spec.strides[1])
    view = View(argument, spec.dtype, strides)
    access = "strided" if width % 2 else functors.access_of(*view, width)
    functor = functors.store if writes else functors.load
    return functor(argument, spec.dtype, access, index, strides)


def _launch(
    name: str, work: Primitive, source: Argument, index: Index, combiner: Code, rules: list[Code]
) -> Launch:
    result, width = work.result, _width(work.result)
    batch, channels, *counts = result.shape
    is_inner = not result.is_contiguous
    sizes = [batch, *counts]
    sizes.insert(len(sizes) if is_inner else 1, channels // width)
    call = invoke(
        template("resample", _real(result), width, is_inner),
        functors.shape(index, sizes),
        Parameter(index, prod(sizes)),
        _reach(source, work.tensors[0], index, width),
        combiner,
        *rules,
    )
    files = ("resample.cu", *["common/complex.cuh"] * result.dtype.is_complex)
    blocks = ceil_div(prod(sizes), THREADS)
    return Launch(f"resample_{name}_{result.dtype.name}", files, call, (blocks,), THREADS)


def _rule(rule: Rule | None, length: int, index: Index, real: str, may_unroll: bool) -> Code:
    def made(name: str, *fields: int | Code | Parameter) -> Code:
        given = [Parameter(index, x) if isinstance(x, int) else x for x in (length, *fields)]
        return construct(name, *given)

    if rule is None:
        return made(template("Unchanged", index))
    if isinstance(rule, Sliding):
        unrolled = rule.kernel if may_unroll and rule.kernel <= MOST_UNROLLED_TAPS else 0
        counted = rule.padding * rule.counts_padding
        return made(template("Sliding", index, unrolled), *rule[:4], counted)
    if isinstance(rule, Adaptive):
        return made(template("Adaptive", index), functors.divisor(index, rule.results))
    if isinstance(rule, Padded):
        mode = Parameter("i32", get_args(PadMode).index(rule.mode))
        return made(template("Padded", index), rule.before, mode)
    real = "float" if rule.filter == "nearest" else real
    name = "Antialiased" if rule.is_antialiased else "Scaled"
    numbers = rule.scale, rule.stretch if rule.is_antialiased else 0.5 * rule.is_centred
    name = template(name, real, index, FILTER_TAPS[rule.filter])
    return made(name, *[Parameter(real, each) for each in numbers])


def _farthest(rule: Rule | None, length: int) -> int:
    """A bound on the whole numbers that the rule computes."""
    if isinstance(rule, Sliding):
        return length + rule.kernel * rule.dilation + rule.stride
    if isinstance(rule, Padded):
        return length + abs(rule.before)
    return length * rule.results if isinstance(rule, Adaptive) else length


def _in_passes(work: Resample, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    """The first axis alone, and then the rest: a result then has a sum of taps, not a product."""
    (source,), result, first = work.tensors, work.result, work.pass_order()[0]
    shape = (*source.shape[:first], result.shape[first], *source.shape[first + 1 :])
    between = image_spec(result, shape, not result.is_contiguous, result.dtype.widened)
    scratch = Scratch(nbytes=between.numel * between.dtype.itemsize)
    own = tuple(rule if axis == first else None for axis, rule in enumerate(work.rules, 2))
    rest = tuple(None if axis == first else rule for axis, rule in enumerate(work.rules, 2))
    return [
        *plan(replace(work, results=(between,), rules=own), (scratch, arguments[1]), gpu),
        *plan(replace(work, operands=(between,), rules=rest), (arguments[0], scratch), gpu),
    ]


def _as_bits(spec: Spec) -> Spec:
    """So that dtypes of one size share a kernel."""
    return Spec(
        spec.shape, spec.strides, _BY_SIZE.get(spec.dtype.itemsize, spec.dtype), spec.device
    )


def plan(work: Resample, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    if sum(isinstance(rule, Scaled) and rule.is_antialiased for rule in work.rules) > 1:
        return _in_passes(work, arguments, gpu)
    if work.combine == "copy":
        work = replace(work, results=(_as_bits(work.result),), operands=(_as_bits(*work.tensors),))
    (source,), real, width = work.tensors, _real(work.result), _width(work.result)
    lengths = source.shape[2:]
    index = functors.index_type((source, *work.results), max(map(_farthest, work.rules, lengths)))
    pairs = zip(arguments[:-1], work.results, strict=True)
    stores = [_reach(argument, spec, index, width, writes=True) for argument, spec in pairs]
    if work.combine == "copy":
        combiner = invoke("copying", *stores)
    elif work.combine == "max":
        combiner = invoke("maximizing", Parameter(index, prod(lengths)), *stores)
    elif any(isinstance(rule, Scaled) and not rule.is_antialiased for rule in work.rules):
        combiner = invoke("averaging", *stores, f"{real}(1)")  # the weights add up to that
    else:
        combiner = invoke("averaging", *stores, Parameter(real, work.divisor or 0))
    rules = [
        _rule(rule, lengths[axis], index, real, may_unroll=axis >= len(lengths) - 2)
        for axis, rule in enumerate(work.rules)
    ]
    return [_launch(work.combine, work, arguments[-1], index, combiner, rules)]


def plan_grid(work: GridSample, arguments: Sequence[Argument], gpu: Gpu) -> list[Launch]:
    (source, grid), result, real = work.tensors, work.result, _real(work.result)
    index, lengths = functors.index_type((source, grid, result)), source.shape[2:]
    coordinates = functors.load(arguments[2], grid.dtype, "strided", index, grid.strides)
    padding = f"GridPadding::{work.padding}"
    rules = [
        invoke(
            template("sampled", FILTER_TAPS[work.filter], padding),
            Parameter(index, length),
            Parameter(index, len(lengths) - 1 - axis),
            Parameter(real, 0 if work.align_corners else 0.5),
            coordinates,
        )
        for axis, length in enumerate(lengths)
    ]
    store = _reach(arguments[0], result, index, _width(result), writes=True)
    combiner = invoke("averaging", store, f"{real}(1)")
    return [_launch("grid", work, arguments[1], index, combiner, rules)]
