"""Turns work on float8 tensors into work on their bits, so that no backend has to know them.

Moving values is moving bytes, a cast is an operator from or to bytes, and the rest is refused.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, spec_of, view_of
from gpu_tensor.core.cpu_primitives import Flip, Triangle
from gpu_tensor.core.errors import unsupported_dtype
from gpu_tensor.core.numpy_math import Array
from gpu_tensor.core.operators import COPY, SAME, WHERE, Operator
from gpu_tensor.core.primitives import (
    Gather,
    Kernel,
    Map,
    Operand,
    Primitive,
    Scatter,
)
from gpu_tensor.dtypes import dtype, float32, uint8

_HEADERS = ("common/float8.cuh",)
# The code that a value too large becomes, as in PyTorch: e4m3fn's largest, and e5m2's infinity.
_TOP = {dtypes.float8_e4m3fn: 0x7E, dtypes.float8_e5m2: 0x7C}
_NAN, _SIGN = 0x7F, 0x80


def _shift_and_bias(of: dtype) -> tuple[int, int]:
    """How many fraction bits it lacks beside float32, and its exponent's bias."""
    return 23 - of.fraction_bits, 2 ** (6 - of.fraction_bits) - 1


def _encoded(to: dtype, values: Array) -> Array:
    """The bits of float32 values, by the method of kernels/common/float8.cuh."""
    shift, bias = _shift_and_bias(to)
    least_exponent, limit = 128 - bias, (_TOP[to] << shift) + (127 - bias << 23)
    magnitudes = np.atleast_1d(values).view(np.uint32) & 0x7FFFFFFF
    is_nan = magnitudes > 0x7F800000
    magnitudes.clip(np.uint32(0), np.uint32(limit), out=magnitudes)
    addends = magnitudes >> 23
    addends.clip(np.uint32(least_exponent), np.uint32(255), out=addends)
    addends *= (1 << 23) + (1 << to.fraction_bits)  # also just above the bits that are kept
    addends += (shift << 23) - (least_exponent << to.fraction_bits)
    sums = magnitudes.view(np.float32)
    sums += addends.view(np.float32)
    codes: Array = magnitudes.astype(np.uint8)
    codes[is_nan] = _NAN
    codes |= np.signbit(values).view(np.uint8) * np.uint8(_SIGN)
    return codes.reshape(values.shape)


def _all_values(of: dtype) -> Array:
    """As float32, in the order of their bits. A NaN keeps its sign and payload."""
    codes = np.arange(256, dtype=np.uint32)
    values = codes.astype(np.uint8).view(of.numpy).astype(np.float32)
    values.view(np.uint32)[np.isnan(values)] |= (codes << _shift_and_bias(of)[0])[np.isnan(values)]
    return values


@cache
def _conversion(source: dtype, target: dtype) -> Operator:
    """Reads float8 as its bits, and any other dtype as float32."""
    numpy: Callable[..., Any]
    if source.is_float8:
        table, c = _all_values(source), f"{source.name}::decoded(a)"
        if target.is_float8:
            table, c = _encoded(target, table), f"{target.name}::encoded({c}, a >> 7)"
        elif target.is_inexact:
            table = table.astype(target.numpy)
        numpy = partial(table.take, mode="wrap")  # which skips the check of each index
    else:
        numpy, c = partial(_encoded, target), f"{target.name}::encoded(a, sign_bit(stored_a))"
    return Operator(f"{source.name}_to_{target.name}", SAME, numpy, c, headers=_HEADERS)


def _as_bits(spec: Spec) -> Spec:
    return spec_of(spec.shape, spec.strides, uint8, spec.device) if spec.dtype.is_float8 else spec


def _cast(work: Map, source: Spec) -> Map:
    if source.dtype.is_complex:  # the real parts
        source = source.as_real()
        source = source.viewed(source.shape[:-1], source.strides[:-1])
    operator = _conversion(source.dtype, work.result.dtype)
    read_as = uint8 if source.dtype.is_float8 else float32
    return Map(work.op, (_as_bits(work.result),), (_as_bits(source),), operator, (read_as,))


def _on_bits(work: Primitive) -> Primitive:
    element = work.result.dtype
    operands: tuple[Operand, ...] = tuple(
        _as_bits(each) if isinstance(each, Spec) else int for each in work.operands
    )
    moving = replace(work, results=(_as_bits(work.result),), operands=operands)
    if isinstance(work, Gather | Flip | Triangle) or (
        isinstance(work, Scatter) and work.combine == "set"
    ):
        return moving
    if isinstance(moving, Map) and moving.operator in (COPY, WHERE):
        masks = moving.operator.conditions
        values = [each for each in work.operands[masks:] if isinstance(each, Spec)]
        if element.is_float8 and all(each.dtype is element for each in values):
            return replace(moving, types=moving.types[:masks] + (uint8,) * len(operands[masks:]))
        if moving.operator is COPY:
            return _cast(work, values[0])  # type: ignore[arg-type]
    specs = (*work.tensors, work.result)
    raise unsupported_dtype(work.op, next(each.dtype for each in specs if each.dtype.is_float8))


def kernel_on_bits(work: Primitive, kernel_of: Callable[[Primitive], Kernel]) -> Kernel:
    """The kernel for work that has a float8 tensor, made from the one for its bits."""
    on_bits, element = _on_bits(work), work.result.dtype
    kernel, kinds = kernel_of(on_bits), (on_bits.result, *on_bits.operands)

    def shown(argument: Any, kind: Operand) -> Any:
        if isinstance(kind, Spec):
            return view_of(argument, kind)
        with np.errstate(over="ignore"):
            return int(_encoded(element, np.array(float(argument), np.float32)))

    return lambda *arguments: kernel(*map(shown, arguments, kinds))
