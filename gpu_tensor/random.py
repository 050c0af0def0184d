"""Random tensors, made on their device from one counter-based stream that all devices share."""

from __future__ import annotations

import operator
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from gpu_tensor import devices, dtypes
from gpu_tensor.base import Spec, Tensor, allocated, contiguous_spec
from gpu_tensor.core import operators
from gpu_tensor.core.caching import planned
from gpu_tensor.core.dispatch import Call, call_of, common_device
from gpu_tensor.core.primitives import Random
from gpu_tensor.core.recording import Uncapturable, captures, refuse_in_capture, this_thread
from gpu_tensor.devices import DeviceLike
from gpu_tensor.dtypes import finfo
from gpu_tensor.layout import broadcast_shapes
from gpu_tensor.ops import cumulative, pointwise, reduction, views
from gpu_tensor.ops.arguments import (
    TensorLike,
    fitting,
    number_of,
    public,
    require_float,
    require_whole_range,
    shape_of,
    unsupported_dtype,
)
from gpu_tensor.ops.casting import cast
from gpu_tensor.ops.complex_numbers import view_as_complex, view_as_real
from gpu_tensor.ops.creation import factories, like_spec, new_spec
from gpu_tensor.ops.elementwise import apply
from gpu_tensor.ops.from_data import tensor
from gpu_tensor.ops.gathering import gather
from gpu_tensor.ops.options import memory_format
from gpu_tensor.ops.promotion import nearest_held
from gpu_tensor.ops.sorting import argsort, searchsorted, topk
from gpu_tensor.ops.writing import copy_, deliver, fill_

Distribution = Literal["uniform", "normal", "bits"]

_WORDS_PER_COUNTER = 4
# Of the 2^64 words, those left over after whole runs of a range make its low numbers more likely.
_NEGLIGIBLE_SURPLUS = 2**32
_SPARE_KEYS = 0x243F6A8885A308D3, 0x13198A2E03707344  # digits of pi
_STATE = struct.Struct("<QQ")  # the seed and the counter
_counter_lock = threading.Lock()


class Generator:
    """A stream of random numbers. It serves any device, with the same numbers on each."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = devices.resolve(device)
        self.manual_seed(0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        refuse_in_capture(Uncapturable.SEEDING)  # a replay would not make the copy again
        vars(self).update(state)

    def manual_seed(self, seed: int) -> Generator:
        """Starts the stream of `seed`."""
        refuse_in_capture(Uncapturable.SEEDING)
        seed = operator.index(seed)
        if not -(2**63) <= seed < 2**64:
            raise ValueError(f"manual_seed: {seed} does not fit 64 bits")
        with _counter_lock:
            self._seed, self._counter = seed % 2**64, 0
        return self

    def seed(self) -> int:
        """Starts a stream that the operating system chooses, and gives its seed."""
        return self.manual_seed(int.from_bytes(os.urandom(8))).initial_seed()

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """The stream and the place in it, as 16 bytes on the CPU."""
        refuse_in_capture(Uncapturable.SEEDING)
        with _counter_lock:
            state = _STATE.pack(self._seed, self._counter)
        return tensor(list(state), dtype=dtypes.uint8, device="cpu")

    def set_state(self, new_state: Tensor) -> Generator:
        """Goes on from where `get_state` was called."""
        refuse_in_capture(Uncapturable.SEEDING)
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8:
            raise TypeError("set_state: expected the uint8 tensor that get_state gives")
        if new_state.shape != (_STATE.size,):
            raise RuntimeError(
                f"set_state: a state is {_STATE.size} bytes, not of shape {tuple(new_state.shape)};"
                " PyTorch's generators have other numbers, and other states"
            )
        seed, counter = _STATE.unpack(bytes(new_state.tolist()))
        if counter >= 2**62:  # no stream gets there
            raise RuntimeError("set_state: these bytes are not a generator's state")
        with _counter_lock:
            self._seed, self._counter = seed, counter
        return self

    def _reserve(self, count: int) -> tuple[int, int]:
        """The key, as a signed number, and the first counter for `count` elements."""
        with _counter_lock:
            first = self._counter
            self._counter += -(-count // _WORDS_PER_COUNTER)
            return self._seed - (self._seed >> 63 << 64), first


class _CapturedDraws:
    """A graph's draws from one generator. They count from a state that each replay sets."""

    def __init__(self, generator: Generator, place: devices.device) -> None:
        self._generator, self._counters = generator, 0
        self._state = allocated(contiguous_spec((2,), dtypes.int64, place))
        self._key, self._first = self._state[0], self._state[1]

    def reserve(self, count: int) -> tuple[int, int, Tensor]:
        first = self._counters
        self._counters += -(-count // _WORDS_PER_COUNTER)
        return 0, first, self._state

    def advance(self) -> None:
        """Gives the next replay the numbers that eager code would draw."""
        key, first = self._generator._reserve(self._counters * _WORDS_PER_COUNTER)
        fill_(self._key, key)
        fill_(self._first, first)


default_generator = Generator()
default_generator.seed()


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator, for every device."""
    return default_generator.manual_seed(seed)


def initial_seed() -> int:
    """The default generator's seed."""
    return default_generator.initial_seed()


def seed() -> int:
    """Gives the default generator a seed that the operating system chooses."""
    return default_generator.seed()


def get_rng_state(device: DeviceLike | None = None) -> Tensor:
    """The state of the default generator, which all devices share."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike | None = None) -> None:
    """Takes the default generator back to a state."""
    default_generator.set_state(new_state)


@contextmanager
def fork_rng(devices: object = None, enabled: bool = True, **options: object) -> Iterator[None]:
    """A context after which the default generator is where it was before."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


@planned
def _plan(
    op: str, distribution: Distribution, like: Spec, dtype: dtypes.dtype, has_state: bool
) -> Call:
    if distribution != "bits" and not dtype.is_floating_point:
        raise unsupported_dtype(op, dtype)
    result = contiguous_spec(like.shape, dtype, like.device)
    state = [contiguous_spec((2,), dtypes.int64, like.device)] * has_state
    return call_of(Random(op, (result,), (int, int, *state), distribution))


def _is_capturing() -> bool:
    return this_thread.capture is not None if captures else False


def _reserved(op: str, like: Spec, generator: Generator | None) -> tuple[Any, ...]:
    """The operands of a `Random`."""
    if generator is not None and not isinstance(generator, Generator):
        raise TypeError(f"{op}: generator must be a gpu_tensor.Generator, not {generator!r}")
    generator = generator or default_generator
    if captures and (capture := this_thread.capture):
        key = generator, like.device
        draws: _CapturedDraws = capture.draws.setdefault(key, _CapturedDraws(*key))
        return draws.reserve(like.numel)
    return generator._reserve(like.numel)


def _draw(
    op: str,
    distribution: Distribution,
    like: Spec,
    dtype: dtypes.dtype,
    generator: Generator | None,
) -> Tensor:
    if dtype.is_complex:
        parts = _draw(op, distribution, like.as_real(), dtype.to_real(), generator)
        # Each part of a standard normal number has half of its variance.
        return view_as_complex(parts.mul_(0.5**0.5) if distribution == "normal" else parts)
    return _plan(op, distribution, like, dtype, _is_capturing()).run(
        *_reserved(op, like, generator)
    )


def _uniform(spec: Spec, generator: Generator | None = None) -> Tensor:
    return _draw("rand", "uniform", spec, spec.dtype, generator)


def _normal(spec: Spec, generator: Generator | None = None) -> Tensor:
    return _draw("randn", "normal", spec, spec.dtype, generator)


rand, rand_like = factories("rand", "uniform numbers from 0 up to 1", _uniform, "generator")
randn, randn_like = factories("randn", "standard normal numbers", _normal, "generator")


def _held_ends(dtype: dtypes.dtype, low: int, high: int) -> tuple[int, int]:
    """The least and the greatest number in the range that a float dtype holds."""
    for end in (low, high - 1):
        fitting("randint", end, dtype)
    first, last = nearest_held(low, dtype, "above"), nearest_held(high - 1, dtype, "below")
    if first > last:
        raise RuntimeError(f"randint: {dtype.name} holds no number from {low} to {high - 1}")
    return int(first), int(last)


@planned
def _ends_for(dtype: dtypes.dtype, low: int, high: int) -> tuple[int, int]:
    if low >= high:
        raise RuntimeError(f"randint: low {low} must be less than high {high}")
    is_float = dtype.is_floating_point
    require_whole_range("randint", dtypes.int64 if is_float else dtype, low, high - 1)
    return _held_ends(dtype, low, high) if is_float else (low, high - 1)


def _integers(spec: Spec, low: int, high: int, generator: Generator | None) -> Tensor:
    low, high = operator.index(low), operator.index(high)
    ends = _ends_for(spec.dtype, low, high)
    call = _plan("randint", "bits", spec, dtypes.int64, _is_capturing())
    key, *position = _reserved("randint", spec, generator)
    bits, count = call.run(key, *position), high - low
    signed_count = (count + 2**63) % 2**64 - 2**63
    if 2**64 % count > _NEGLIGIBLE_SURPLUS:
        # From other keys' streams, so that later draws do not depend on the range.
        spares = [call.run(key ^ each, *position) for each in _SPARE_KEYS]
        apply(operators.EVENLY_BOUNDED_BITS, bits, low, signed_count, *spares, out=bits)
    elif signed_count:  # else every int64 is wanted
        apply(operators.BOUNDED_BITS, bits, low, signed_count, out=bits)
    if ends != (low, high - 1):  # rounding must not leave the range
        apply(operators.CLAMP, bits, *ends, out=bits)
    return cast(bits, spec.dtype)


def _bounds(op: str, given: Sequence[Any], low: int | None, high: int | None) -> tuple[int, int]:
    ends = [each for each in (low, *given, high) if each is not None]
    if len(ends) not in (1, 2) or (high is None and not given):
        raise TypeError(f"{op}: expected high, or low and high")
    return (0, ends[0]) if len(ends) == 1 else (ends[0], ends[1])


def randint(
    *bounds_and_size: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """randint([low,] high, size): whole numbers from `low` up to, but not including, `high`."""
    bounds = list(bounds_and_size)
    if size is None:
        if not bounds or not isinstance(bounds[-1], tuple | list):
            raise TypeError("randint: expected a size, as a tuple, after the bounds")
        size = bounds.pop()
    spec = new_spec(
        "randint", shape_of("randint", (size,)), dtype, device, out, options, dtypes.int64
    )
    return deliver(
        "randint", _integers(spec, *_bounds("randint", bounds, low, high), generator), out
    )


@public
def randint_like(
    input: Tensor,
    *bounds: int,
    low: int | None = None,
    high: int | None = None,
    generator: Generator | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    memory_format: memory_format | None = None,
    **options: Any,
) -> Tensor:
    """`randint`, with the shape, dtype and device of `input`."""
    spec = like_spec("randint_like", input, dtype, device, memory_format, options)
    return _integers(spec, *_bounds("randint_like", bounds, low, high), generator)


def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """The numbers from 0 to n - 1 in a random order."""
    spec = new_spec(
        "randperm", shape_of("randperm", (n,)), dtype, device, out, options, dtypes.int64
    )
    fitting("randperm", max(spec.numel - 1, 0), spec.dtype)
    if spec.dtype.is_floating_point and spec.numel - 1 > 2 / finfo(spec.dtype).eps:
        raise RuntimeError(f"randperm: {spec.dtype.name} cannot hold every number below {n}")
    order = argsort(_draw("randperm", "bits", spec, dtypes.int64, generator))
    return deliver("randperm", cast(order, spec.dtype), out)


def _shifted_normal(
    spec: Spec, mean: TensorLike, std: TensorLike, generator: Generator | None
) -> Tensor:
    if isinstance(std, Tensor):
        std = apply(operators.DEVIATION, std)
    elif not number_of("normal", std) >= 0:
        raise RuntimeError(f"normal: std must not be negative, but is {std}")
    if spec.dtype.is_complex and isinstance(mean, int | float):  # of each part, as in PyTorch
        mean = complex(mean, mean)
    noise = _draw("normal", "normal", spec, spec.dtype.widened, generator)
    return cast(apply(operators.ADD_SCALED, mean, noise, std, out=noise), spec.dtype)


@public
def normal(
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    **options: Any,
) -> Tensor:
    """Normal numbers: one for each element of a tensor mean or std, or `size` of them."""
    specs = [each._spec for each in (mean, std) if isinstance(each, Tensor)]
    if (size is None) == (not specs):
        raise TypeError("normal: give a size if mean and std are numbers, and only then")
    if specs:
        size = broadcast_shapes("normal", *(spec.shape for spec in specs))
        dtype = dtype or specs[0].dtype
        device = common_device("normal", specs) if device is None else device
    spec = new_spec("normal", shape_of("normal", (size,)), dtype, device, out, options)
    return deliver("normal", _shifted_normal(spec, mean, std, generator), out)


def normal_(
    input: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills this tensor with normal numbers."""
    return copy_(input, _shifted_normal(input._spec, mean, std, generator))


def uniform_(
    input: Tensor,
    low: float = 0,
    to: float = 1,
    *,
    generator: Generator | None = None,
    **names: float,
) -> Tensor:
    """Fills this tensor with uniform numbers from `low`, which PyTorch calls `from`, up to `to`."""
    low = names.pop("from", low)
    if names:
        raise TypeError(f"uniform_() got unexpected keyword arguments {list(names)}")
    if not low <= to:
        raise RuntimeError(f"uniform_: the range from {low} to {to} is empty")
    if input._spec.dtype.is_complex:
        uniform_(view_as_real(input), low, to, generator=generator)
        return input
    shares = _draw("uniform_", "uniform", input._spec, input._spec.dtype, generator)
    if to - low <= finfo(input._spec.dtype.widened).max:
        values = apply(operators.ADD_SCALED, float(low), shares, float(to - low))
    else:
        values = apply(operators.LERP, float(low), float(to), shares)
    return pointwise.choose(values >= to, float(low), values, input)  # rounding can reach `to`


def exponential_(input: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills this tensor with exponential numbers of rate `lambd`, none of them 0."""
    spec = input._spec
    require_float("exponential_", spec)
    if not lambd > 0:
        raise RuntimeError(f"exponential_: lambd must be positive, not {lambd}")
    # Sampling divides by these, so the smallest need more than float32's 24 bits behind them.
    shares = _draw("exponential_", "uniform", spec, dtypes.float64, generator)
    smallest = finfo(spec.dtype).tiny * finfo(spec.dtype).eps
    return pointwise.clamp(
        apply(operators.EXPONENTIAL, shares, lambd, out=shares), smallest, out=input
    )


def _trials(like: Spec, p: TensorLike, generator: Generator | None) -> Tensor:
    if isinstance(p, Tensor):
        require_float("bernoulli", p._spec)
        p = apply(operators.PROBABILITY, p)
    elif not 0 <= number_of("bernoulli", p) <= 1:
        raise RuntimeError(f"bernoulli: p must be from 0 to 1, not {p}")
    return _draw("bernoulli", "uniform", like, dtypes.float32, generator) < p


@public
def bernoulli(
    input: Tensor,
    p: float | None = None,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """1 with the probability in `input`, or with probability `p`; else 0."""
    trials = _trials(input._spec, input if p is None else p, generator)
    return deliver("bernoulli", cast(trials, (input if out is None else out)._spec.dtype), out)


def bernoulli_(input: Tensor, p: TensorLike = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fills this tensor with 1 with probability `p`, else 0."""
    return copy_(input, _trials(input._spec, p, generator))


def _with_replacement(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    spec = weights._spec
    largest, likeliest = reduction.max(weights, -1, True)
    if spec.dtype is dtypes.float64:  # so that the total is in range
        weights = weights / apply(operators.BINADE, largest)
    ends = cumulative.cumsum(weights, -1, dtype=dtypes.float64)
    wanted = ends._spec.viewed(views.replaced(spec.shape, spec.rank - 1, count), ends._spec.strides)
    spots = _uniform(wanted, generator) * apply(operators.SAMPLING_TOTAL, ends[..., -1:])
    drawn = pointwise.clamp(searchsorted(ends, spots, right=True), max=spec.shape[-1] - 1)
    # Running totals are added in pieces, so a rounding can leave room for a weight of 0.
    return pointwise.choose(gather(weights, -1, drawn) > 0, drawn, likeliest)


def _without_replacement(weights: Tensor, count: int, generator: Generator | None) -> Tensor:
    """A race in which each index arrives after an exponential time at its own rate."""
    spec = weights._spec
    times = exponential_(weights.new_empty(spec.shape, dtype=dtypes.float64), generator=generator)
    # Quotients of float64 weights could leave the range, and tie.
    speeds = weights.log() - times.log() if spec.dtype is dtypes.float64 else weights / times
    drawn = topk(speeds, count).indices
    return apply(operators.SAMPLED_CLASS, drawn, gather(weights, -1, drawn) > 0)


@public
def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Indices drawn from each row in proportion to its values."""
    spec = input._spec
    require_float("multinomial", spec)
    num_samples = operator.index(num_samples)
    choices = spec.shape[-1] if spec.rank in (1, 2) else 0
    if num_samples <= 0 or choices < (1 if replacement else num_samples):
        manner = "with" if replacement else "without"
        raise RuntimeError(
            f"multinomial: cannot draw {num_samples} {manner} replacement from shape {spec.shape}"
        )
    weights = apply(operators.SAMPLING_WEIGHT, input)
    draw = _with_replacement if replacement or num_samples == 1 else _without_replacement
    return deliver("multinomial", draw(weights, num_samples, generator), out)
