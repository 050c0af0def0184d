"""Conversions between dtypes. NumPy's for 16-bit floats go one element at a time; ours do not."""

from typing import Any

import numpy as np

from gpu_tensor.backends.cpu.blocks import Array

WORTH_PASSES = 1 << 13  # fewer elements convert faster in one call
_FLOAT32 = np.dtype(np.float32)
_FLOAT16 = np.dtype(np.float16)


def from_number(element: np.dtype[Any], value: Any) -> Array:
    """A Python or NumPy number as a 0-d array. Integers wrap round, but must fit int64."""
    try:
        return np.array(value, element)
    except (OverflowError, ValueError, TypeError):
        if isinstance(value, int):
            value = np.int64(value) if element.kind in "iu" else float(value)
        return np.array(value).astype(element)


def _is_half(element: np.dtype[Any]) -> bool:
    return element.itemsize == 2 and element.kind != "i"


def normalized(array: Array) -> Array:
    """Bools with 1 for every true byte; other dtypes as they are.

    Any byte but 0 is true, and Pillow's are 255. NumPy's sorts and searches, and the cast to
    bfloat16, take the byte's value instead.
    """
    return np.asarray(array.view(np.uint8) != 0) if array.dtype.kind == "b" else array


def converted(array: Array, element: np.dtype[Any]) -> Array:
    """The array itself if it has that dtype, else a copy with its axes in the same order."""
    if array.dtype == element:
        return array
    if _is_half(element):
        array = normalized(array)
    if array.size >= WORTH_PASSES and _is_half(array.dtype):
        array = _widened(array, np.empty_like(array, _FLOAT32))
    return array.astype(element, copy=False)


def store(result: Array, values: Any) -> None:
    """result[...] = values"""
    if values.size < WORTH_PASSES or values.dtype == result.dtype:
        result[...] = values
    elif _is_half(values.dtype) and result.dtype == _FLOAT32 and result.flags.forc:
        _widened(values, result)
    elif _is_half(values.dtype):
        store(result, converted(values, _FLOAT32))
    elif _is_half(result.dtype) and values.dtype == _FLOAT32:
        narrow = _float16_bits if result.dtype == _FLOAT16 else _bfloat16_bits
        bits = narrow(values)
        if bits is None:
            result[...] = values
        else:
            result.view(np.uint16)[...] = bits
    else:
        result[...] = values


def _widened(halves: Array, values: Array) -> Array:
    """Writes 16-bit floats to float32 ones."""
    bits = values.view(np.int32)
    bits[...] = halves.view(np.int16)
    if halves.dtype != _FLOAT16:
        bits <<= 16
        return values
    bits <<= 13
    bits &= ~0x70000000  # copies of the sign
    values *= 2.0**112  # the difference of the exponents' biases; subnormals come out right too
    if values.max() >= 65536 or values.min() <= -65536:  # infinities and NaN
        bits |= (np.abs(values) >= 65536) * np.int32(0x7F800000)
    return values


def _bfloat16_bits(values: Array) -> Array | None:
    """Rounds to nearest even. Gives up on NaN, whose payload could carry into the sign."""
    if np.isnan(values.max()):
        return None
    bits = values.view(np.uint32)
    rounded: Array = bits >> 16
    rounded &= 1
    rounded += bits
    rounded += 0x7FFF
    rounded >>= 16
    return rounded


def _float16_bits(values: Array) -> Array | None:
    """The result in the low 16 bits. Gives up on NaN.

    Adding a number 2^13 times as large makes the hardware round away all but 11 bits, which land
    at the bottom of the sum. The addend carries float16's exponent just above them.
    """
    magnitudes = np.abs(values)
    largest = magnitudes.max()
    if np.isnan(largest):
        return None
    if largest > 65536:
        magnitudes.clip(0, 65536, out=magnitudes)  # which rounds to infinity
    bits: Array = magnitudes.view(np.uint32)
    addends = bits >> 23
    addends.clip(np.uint32(113), np.uint32(255), out=addends)  # subnormals share one exponent
    addends *= (1 << 23) + (1 << 10)
    addends += (13 << 23) - (113 << 10)
    magnitudes += addends.view(np.float32)
    signs = np.right_shift(values.view(np.uint32), 16, out=addends)
    signs &= 0x8000
    bits |= signs
    return bits
