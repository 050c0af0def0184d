"""What each reduction keeps of a block, and how the states of two blocks merge."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gpu_tensor import dtypes
from gpu_tensor.backends.cpu import blocks, lines
from gpu_tensor.backends.cpu.blocks import Array
from gpu_tensor.core.numpy_math import is_moderate, where
from gpu_tensor.core.primitives import Reduce
from gpu_tensor.dtypes import dtype

State = tuple[Any, ...]

INDEXED = ("argmax", "argmin", "max", "min")
UFUNCS: dict[str, np.ufunc] = {  # by the names that Reduce, Scan and Scatter use
    "sum": np.add,
    "prod": np.multiply,
    "any": np.logical_or,
    "all": np.logical_and,
    "amax": np.maximum,
    "amin": np.minimum,
    "max": np.maximum,
    "min": np.minimum,
    "logaddexp": np.logaddexp,
}

# Between these, a block's total has lost nothing to underflow, and merges cannot overflow.
_SAFE_TOTALS = {
    np.dtype(np.float32): (lines.LEAST_SUM, 2.0**127),
    np.dtype(np.float64): (2.0**-800, 2.0**800),
}
_EXPONENT_OF_ZEROS = -2000  # below any other line's


class Reducer(NamedTuple):
    partial: Callable[[Array], State]  # of a block of shape (outer, line, inner)
    merge: Callable[[State, State], State]
    finish: Callable[[State], State] = lambda state: state  # gives one array for each result


def working_type(work: Reduce) -> dtype:
    if work.reducer in ("any", "all"):
        return dtypes.bool_
    if work.reducer == "count_nonzero":
        return work.tensors[0].dtype
    return (work.tensors[0] if work.reducer in INDEXED else work.result).dtype.widened


def by_ufunc(ufunc: np.ufunc, element: np.dtype[Any]) -> Reducer:
    def partial(x: Array) -> State:
        x = lines.arranged(x)
        # Along memory NumPy waits for each product before the next; two halves multiply at once.
        while ufunc is np.multiply and x.shape[1] >= lines.SHORT and x.size > blocks.SMALL:
            half, is_odd = divmod(x.shape[1], 2)
            x, last = x[:, :half] * x[:, half : 2 * half], x[:, -1]
            if is_odd:
                x[:, 0] *= last
        return (ufunc.reduce(x, 1, element, keepdims=True),)

    return Reducer(partial, lambda a, b: (ufunc(a[0], b[0]),))


def _count(x: Array) -> State:
    x = x.astype(np.bool_, copy=False)
    if x.shape[2] == 1 and x.shape[1] >= 2 * blocks.SMALL:
        return (np.array([np.count_nonzero(row) for row in x], np.int64),)
    return (lines.total(lines.regular(x.astype(np.float32))).astype(np.int64).ravel(),)  # exact


COUNT = Reducer(_count, lambda a, b: (a[0] + b[0],))


FLOAT_SUM = Reducer(
    lambda x: (lines.total(lines.regular(x)),),
    lambda a, b: (np.add(a[0], b[0], dtype=np.float64),),
)


@cache
def _zeros(element: np.dtype[Any], count: int) -> Array:
    return np.zeros(count, element)


def _total_of_numbers(x: Array) -> Any:
    """Leaves NaN out. `fmax` and `fmin` are vectorised, but only between two whole arrays."""
    x = lines.regular(x)
    if x.size > blocks.SMALL and x.flags.c_contiguous:
        flat, zeros = x.reshape(-1), _zeros(x.dtype, lines.LONGEST_DOT)
        numbers, whole = np.empty_like(flat), x.size - x.size % len(zeros)
        np.fmax(
            flat[:whole].reshape(-1, len(zeros)), zeros, numbers[:whole].reshape(-1, len(zeros))
        )
        np.fmax(flat[whole:], zeros[: x.size - whole], numbers[whole:])
        totals = lines.total(np.fmin(flat, numbers, numbers).reshape(x.shape))
        if not np.isnan(totals.item(totals.argmax())):  # they may pass on a signalling NaN
            return totals
    return lines.total(where(x == x, x, np.zeros((), x.dtype)))


NANSUM = FLOAT_SUM._replace(partial=lambda x: (_total_of_numbers(x),))


def nanmean() -> Reducer:
    def partial(x: Array) -> State:
        totals = _total_of_numbers(x)
        return _count(x == x)[0].reshape(totals.shape), totals

    plain = Reducer(
        partial,
        lambda a, b: (a[0] + b[0], np.add(a[1], b[1], dtype=np.float64)),
        lambda state: (state[1] / state[0],),
    )
    return _rescaling(plain, state_degrees=(0, 1), result_degree=1)


def mean(count: int) -> Reducer:
    plain = FLOAT_SUM._replace(finish=lambda state: (state[0] / count,))
    return _rescaling(plain, state_degrees=(1,), result_degree=1)


def norm(scale: float) -> Reducer:
    plain = FLOAT_SUM._replace(
        partial=lambda x: (lines.total(for_squares(x), squared=True),),
        finish=lambda state: (np.sqrt(state[0]) * scale,),
    )
    return _rescaling(plain, state_degrees=(2,), result_degree=1)


def for_squares(x: Array) -> Array:
    return lines.regular(x) if x.shape[1] >= lines.SHORT else lines.arranged(x, 16)


def is_safe(totals: Any, are_squares: bool) -> bool:
    """A quick test that most totals pass. Only squares can underflow."""
    flat = totals.ravel("K")
    if are_squares and flat[flat.argmin()] < _SAFE_TOTALS[flat.dtype][0]:  # sooner than `min`
        return False
    return is_moderate(flat)


def _rescaling(plain: Reducer, state_degrees: tuple[int, ...], result_degree: int) -> Reducer:
    """`plain`, made right for lines whose sums or squares leave the range.

    Such a line is reduced again as x * 2^-exponent. The state gains those exponents, or None if no
    line has needed one. A value of degree n grows by 2^n when the elements double.
    """

    def partial(x: Array) -> State:
        state = plain.partial(x)
        total, are_squares = state[-1], state_degrees[-1] == 2
        if is_safe(total, are_squares):
            return *state, None
        lowest, highest = _SAFE_TOTALS[x.dtype]
        sizes = total if are_squares else np.maximum(np.abs(total), lowest)
        outer, _, inner = unsafe = np.nonzero(~((sizes >= lowest) & (sizes <= highest)))
        if not len(outer):
            return *state, None
        picked = x[outer, :, inner][..., None]
        tops = np.fmin(lines.extreme(np.abs(picked), largest=True), np.finfo(x.dtype).max)
        found = np.where(tops == 0, _EXPONENT_OF_ZEROS, np.frexp(tops)[1])
        redone = plain.partial(np.ldexp(picked, -found))
        values = [np.array(np.broadcast_to(each, total.shape), np.float64) for each in (*state, 0)]
        for value, again in zip(values, (*redone, found), strict=True):
            value[unsafe] = np.ravel(again)
        return *values[:-1], values[-1].astype(np.int32)

    def merge(a: State, b: State) -> State:
        if a[-1] is None and b[-1] is None:
            return *plain.merge(a[:-1], b[:-1]), None
        exponents = [0 if state[-1] is None else state[-1] for state in (a, b)]
        common = np.maximum(exponents[0], exponents[1])

        def in_common_units(state: State, exponent: Any) -> State:
            pairs = zip(state[:-1], state_degrees, strict=True)
            return tuple(np.ldexp(np.float64(x), n * (exponent - common)) for x, n in pairs)

        return *plain.merge(*map(in_common_units, (a, b), exponents)), common

    def finish(state: State) -> State:
        (value,) = plain.finish(state[:-1])
        return (value if state[-1] is None else np.ldexp(value, result_degree * state[-1]),)

    return Reducer(partial, merge, finish)


def extreme(largest: bool) -> Reducer:
    better = np.maximum if largest else np.minimum
    return Reducer(lambda x: (lines.extreme(x, largest),), lambda a, b: (better(a[0], b[0]),))


def first_extreme(largest: bool, with_values: bool) -> Reducer:
    beats = np.greater if largest else np.less

    def merge(a: State, b: State) -> State:
        is_nan, was_nan = b[0] != b[0], a[0] != a[0]
        is_tie = (a[0] == b[0]) | (is_nan & was_nan)
        wins = beats(b[0], a[0]) | (is_nan > was_nan) | (is_tie & (b[1] < a[1]))
        return np.where(wins, b[0], a[0]), np.where(wins, b[1], a[1])

    return Reducer(
        lambda x: lines.first_extreme(x, largest),
        merge,
        lambda state: state if with_values else state[1:],
    )


def _moments(x: Array) -> State:
    """The count, the mean as a value and a remainder, and the sum of squared deviations."""
    x = for_squares(x)
    count, sums = x.shape[1], lines.total(x)
    mean = sums / count
    if count >= lines.SHORT:
        # While the mean is no larger than the spread, little cancels and a pass can be saved.
        excess = sums * mean
        squares = lines.total(x, squared=True) - excess
        if ((excess <= squares) & (squares < np.inf)).all():
            return count, mean, 0, squares
    deviations = x - mean
    residue = lines.total(deviations)  # what rounding the mean left over
    remainder = residue / count
    return count, mean, remainder, lines.total(deviations, squared=True) - residue * remainder


def _merge_moments(a: State, b: State) -> State:
    count = a[0] + b[0]
    gap = np.subtract(b[1], a[1], dtype=np.float64) + (b[2] - a[2])
    step = gap * (b[0] / count)
    return count, a[1], a[2] + step, gap * step * a[0] + a[3] + b[3]


def variance(divisor: float, root: bool) -> Reducer:
    def finish(state: State) -> State:
        value = np.abs(state[3]) / divisor  # equal values can round to just under 0
        return (np.sqrt(value) if root else value,)

    plain = Reducer(_moments, _merge_moments, finish)
    return _rescaling(plain, state_degrees=(0, 1, 1, 2), result_degree=1 if root else 2)


def shifted_state(sums: Array, shift: Array | None) -> State:
    """A shift and the sum of exp(x - shift), from what `lines.exponentials` gives."""
    if shift is None:
        return np.zeros_like(sums), sums
    return shift, np.where(np.isinf(shift), 1, sums)


def _merge_shifted(a: State, b: State) -> State:
    shift = np.maximum(a[0], b[0])

    def rescaled(state: State) -> Any:
        gap = np.subtract(state[0], shift, dtype=np.float64)
        return state[1] * np.exp(np.where(state[0] == shift, 0, gap))

    return shift, rescaled(a) + rescaled(b)


def _sum_of_exponentials(x: Array) -> State:
    x = lines.regular(x)
    plain, shift = lines.plain_exponentials(x, None), 0
    if plain is None and x.size > blocks.SMALL and -np.inf < (top := x.max()) < 0:
        # As in a table of log-probabilities. One shift for all rounds no more than the result does.
        shift, shifted = top, x - top
        plain = lines.plain_exponentials(shifted, shifted)
    if plain and lines.is_within(plain[1], lines.LEAST_SUM):
        return np.full_like(plain[1], shift), plain[1]
    return shifted_state(*lines.exponentials(x, None, always_shift=True)[1:])


LOGSUMEXP = Reducer(
    _sum_of_exponentials, _merge_shifted, lambda state: (state[0] + np.log(state[1]),)
)
