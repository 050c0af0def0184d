"""Elementwise operators: one NumPy call for a small tensor, and one for each block of a large."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from operator import call, methodcaller
from typing import Any

import numpy as np

from gpu_tensor import layout
from gpu_tensor.backends.cpu import blocks, casts, short_rows
from gpu_tensor.backends.cpu.blocks import Array, Block, Grid, viewer
from gpu_tensor.backends.cpu.casts import converted, from_number, normalized, store
from gpu_tensor.backends.cpu.short_rows import Apply
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Spec
from gpu_tensor.core.numpy_math import WITH_NUMBER, unexpanded
from gpu_tensor.core.operators import COPY, WHERE, Guard
from gpu_tensor.core.primitives import Kernel, Map, Operand
from gpu_tensor.dtypes import bfloat16, bool_, dtype
from gpu_tensor.layout import Axis

Load = Callable[[Any], Array]
_COMPARISONS = (
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_xor, np.bitwise_xor),
)

# These run as fast as memory does, so that a second thread pays only for a few megabytes.
_LIGHT = frozenset({
    np.add, np.subtract, np.multiply, np.negative, np.absolute, np.square, np.maximum, np.minimum,
    np.divide,
    np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal, np.isnan,
    np.logical_and, np.logical_or, np.logical_xor, np.logical_not,
    np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert,
})  # fmt: skip


def prepare(work: Map) -> Kernel:
    # Operators that only move values have no need to widen them.
    is_move = work.operator is COPY or work.operator is WHERE
    wide = [each if is_move else each.widened for each in work.types]
    conversions = list(map(_conversion, work.operands, work.types, wide))
    if bfloat16 in (*work.types, work.result.dtype) or _compares_a_repeated_bool(work):
        conversions = list(map(_normalizing, work.operands, conversions))
    guard = work.operator.guard_for(work.types)
    function = work.operator.numpy
    if work.operator is COPY and wide[0].is_complex and not work.result.dtype.is_complex:
        function = partial(np.not_equal, 0) if work.result.dtype is bool_ else np.real
    writes_in_place = isinstance(function, np.ufunc) and (
        function.resolve_dtypes((*[each.numpy for each in wide], None))[-1]
        == work.result.dtype.numpy
    )
    writes_in_place |= work.operator.takes_out and work.result.dtype is wide[-1]
    count, last = work.result.numel, work.operands[-1]
    if count >= casts.WORTH_PASSES and not (isinstance(last, Spec) and last.rank):
        function = WITH_NUMBER.get(function, function)
    is_copy = work.operator is COPY and work.result.dtype is wide[0]
    if is_copy and not isinstance(last, Spec):
        function, writes_in_place = _fill, True

    def apply(result: Array, values: list[Array]) -> None:
        if writes_in_place:
            function(*values, out=result)
        else:
            store(result, function(*values))

    is_light = is_copy or (writes_in_place and function in _LIGHT)
    if count >= 8 * blocks.SMALL:
        axes = _merged_axes(work)
        longer = short_rows.lengthened(apply, axes, is_light)
        budget = _block_size(work, axes, wide, is_light) if count > blocks.uncut() else None
        if budget or longer:
            return _blocked(work, axes, conversions, guard, longer or apply, budget or count)
    if not guard and not any(conversions):
        if writes_in_place and len(conversions) <= 2:
            return _direct(function, len(conversions))
        if is_copy:
            return _copy
    loads = list(map(_whole_load, work.operands, conversions))
    if guard or len(loads) > 3 or not (writes_in_place or count < casts.WORTH_PASSES):

        def whole(result: Any, *operands: Any) -> None:
            values = list(map(call, loads, operands))
            if guard:
                _check(guard, values)
            apply(result._array, values)

        return lambda *arguments: quiet().run(whole, *arguments)
    return _unrolled(function, loads, writes_in_place)


def _merged_axes(work: Map) -> list[Axis]:
    """In the result's order in memory, with its stride and then each tensor operand's."""
    shape, specs = work.result.shape, (work.result, *work.tensors)
    axes = layout.axes_of(shape, *[spec.strides_as(shape) for spec in specs])
    return layout.merge_axes(axes[number] for number in reversed(blocks.fastest_first(axes, 0)))


def _block_size(work: Map, axes: list[Axis], wide: list[dtype], is_light: bool) -> int | None:
    """For more than one usual block. None if one call on this thread is soonest."""
    pairs = zip(work.operands, wide, strict=True)
    is_converted = any(isinstance(x, Spec) and x.dtype is not read_as for x, read_as in pairs)
    if is_light and not is_converted and len(axes) == 1 and max(axes[0].strides) == 1:
        return blocks.streamed_block(work.result.numel, wide[-1].itemsize)
    if is_light and not is_converted:
        return blocks.light_block(work.result.numel, 2)
    return blocks.BLOCK * blocks.enlargement(work.result.numel, 2)


def _copy(result: Any, source: Any) -> None:
    result._array[...] = source._array


def _fill(value: Array, out: Array) -> None:
    if out.size >= casts.WORTH_PASSES and out.flags.forc and not any(value.tobytes()):
        out.ravel("K").view(np.uint8).fill(0)  # memset, which is twice as fast
    else:
        out[...] = value


def _direct(function: Any, arity: int) -> Kernel:
    if arity == 1:
        return lambda result, a: quiet().run(function, a._array, out=result._array)
    return lambda result, a, b: quiet().run(function, a._array, b._array, out=result._array)


def _unrolled(function: Any, loads: list[Load], writes_in_place: bool) -> Kernel:
    """For small tensors, to which a loop over the operands would add half as much again."""
    first, second, last = loads[0], loads[len(loads) // 2], loads[-1]

    def unary(out: Array, a: Any) -> None:
        if writes_in_place:
            function(first(a), out=out)
        else:
            out[...] = function(first(a))

    def binary(out: Array, a: Any, b: Any) -> None:
        if writes_in_place:
            function(first(a), second(b), out=out)
        else:
            out[...] = function(first(a), second(b))

    def ternary(out: Array, a: Any, b: Any, c: Any) -> None:
        if writes_in_place:
            function(first(a), second(b), last(c), out=out)
        else:
            out[...] = function(first(a), second(b), last(c))

    kernels: list[Kernel] = [
        lambda result, a: quiet().run(unary, result._array, a),
        lambda result, a, b: quiet().run(binary, result._array, a, b),
        lambda result, a, b, c: quiet().run(ternary, result._array, a, b, c),
    ]
    return kernels[len(loads) - 1]


def _conversion(operand: Operand, first: dtype, then: dtype) -> Load | None:
    """What turns a number or an array into the operator's argument, if anything is needed."""
    narrow, wide = first.numpy, then.numpy
    if not isinstance(operand, Spec):
        return _number_load(narrow, wide)
    if operand.dtype is first is then:
        return None
    if operand.numel < casts.WORTH_PASSES and first in (operand.dtype, then):
        return methodcaller("astype", wide)
    return lambda array: converted(converted(unexpanded(array), narrow), wide)


def _number_load(narrow: np.dtype[Any], wide: np.dtype[Any]) -> Load:
    """It remembers the last, by identity as 0.0 equals -0.0. A constant in code is one object."""
    last: tuple[object, Any] = None, None

    def load(number: Any) -> Any:
        nonlocal last
        known, array = last
        if number is not known:
            array = from_number(narrow, number)
            if narrow is not wide:
                array = array.astype(wide)
            last = number, array
        return array

    return load


def _compares_a_repeated_bool(work: Map) -> bool:
    """NumPy's loops for a scalar take its byte as it is, where its other loops take any as true."""
    shape = work.result.shape
    if work.types != (bool_, bool_) or work.operator.numpy not in _COMPARISONS:
        return False
    return any(each.numel == 1 or 0 in each.strides_as(shape) for each in work.tensors)


def _normalizing(operand: Operand, convert: Load | None) -> Load | None:
    if not isinstance(operand, Spec) or operand.dtype is not bool_:
        return convert
    return (lambda array: convert(normalized(array))) if convert else normalized


def _whole_load(operand: Operand, convert: Load | None) -> Load:
    if convert is None:
        return blocks.own_array
    return (lambda tensor: convert(tensor._array)) if isinstance(operand, Spec) else convert


def _check(guard: Guard, values: list[Array]) -> None:
    is_bad = guard.numpy(*values)
    if np.count_nonzero(is_bad):
        is_bad, *operands = np.broadcast_arrays(is_bad, *values[:2])
        quoted = [each.flat[is_bad.argmax()] for each in operands]
        raise guard.fault.exception(*[int(each) if np.isfinite(each) else 0 for each in quoted])


def _blocked(
    work: Map,
    axes: list[Axis],
    conversions: list[Load | None],
    guard: Guard | None,
    apply: Apply,
    budget: int,
) -> Kernel:
    specs = (work.result, *work.tensors)
    result_view, *tensor_views = [viewer(axes, n, spec.dtype) for n, spec in enumerate(specs)]

    # An operand that lies across the result is read in tiles, through a dense copy: its own rows,
    # often a power of two apart, would evict one another from the cache.
    least, is_across = [1] * len(axes), []
    for which in range(1, len(specs)):
        fastest = blocks.fastest_first(axes, which)[0]
        is_across.append(axes[-1].strides[which] > max(axes[fastest].strides[which], 32))
        if is_across[-1]:
            least[fastest] = min(axes[fastest].size, isqrt(blocks.BLOCK) // 2 + 16)
    grid = Grid(axes, blocks.fit(axes, blocks.BLOCK if any(is_across) else budget, least=least))
    tensors = iter(zip(tensor_views, is_across, strict=True))
    readers = [
        _tensor_reader(*next(tensors), convert) if isinstance(operand, Spec) else _constant(convert)
        for operand, convert in zip(work.operands, conversions, strict=True)
    ]

    def kernel(result: Any, *operands: Any) -> None:
        out = result_view(result)
        reads = [reader(operand) for reader, operand in zip(readers, operands, strict=True)]
        if guard:
            grid.each(lambda block: _check(guard, [read(block) for read in reads]))
        grid.each(lambda block: apply(out[block], [read(block) for read in reads]))

    return kernel


Reader = Callable[[Any], Callable[[Block], Array]]


def _constant(convert: Any) -> Reader:
    def reader(number: Any) -> Callable[[Block], Array]:
        value: Array = quiet().run(convert, number)
        return lambda block: value

    return reader


def _tensor_reader(view: Load, is_across: bool, convert: Load | None) -> Reader:
    def reader(tensor: Any) -> Callable[[Block], Array]:
        array = view(tensor)
        if convert:
            return lambda block: convert(unexpanded(array[block]))
        if is_across:
            return lambda block: unexpanded(array[block]).copy("K")
        return array.__getitem__

    return reader
