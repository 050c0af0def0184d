"""The primitives that a backend implements.

A primitive is a record of a piece of work, with no data in it. A backend prepares it once, and
the kernel that it returns is then called many times as `kernel(*results, *operands)`, with tensors
that have the record's specs, and a number for each operand given as `bool`, `int`, `float` or
`complex`. Such a number may be a NumPy scalar.

Unless a primitive says otherwise, backends can rely on this:
- results are contiguous, not empty, and overlap no operand; they may start at any element;
- operands are not empty, have any strides, and are on the results' device;
- dims are in range and not negative, and operands that they refer to have at least one axis;
- tensors are real, unless complex_work.py lets the primitive through as it is;
- no tensor is float8, but in a `Transfer`.

They cannot rely on a bool's byte being 0 or 1: any other is true as well.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Literal, NamedTuple, cast

from gpu_tensor import layout
from gpu_tensor.base import Spec
from gpu_tensor.core.operators import Operator
from gpu_tensor.core.settings import BlasLibrary, Precision
from gpu_tensor.dtypes import dtype, finfo, float64
from gpu_tensor.layout import Axis, Heads, Ints, Product

if TYPE_CHECKING:
    from gpu_tensor.core.dispatch import Call

Kernel = Callable[..., object]
Operand = Spec | type

_ABSENT = Axis(1, (0, 0, 0, 0))


@dataclass(frozen=True)
class Primitive:
    op: str  # the public function, for errors and profiles
    results: tuple[Spec, ...]
    operands: tuple[Operand, ...]
    result: Spec = field(init=False, repr=False, compare=False)  # the first
    tensors: tuple[Spec, ...] = field(init=False, repr=False, compare=False)  # not the numbers

    def __post_init__(self) -> None:
        tensors = self.operands
        if type in map(type, tensors):
            tensors = tuple([each for each in tensors if isinstance(each, Spec)])
        object.__setattr__(self, "result", self.results[0])
        object.__setattr__(self, "tensors", tensors)

    @property
    def is_complex(self) -> bool:
        """Whether the result or an operand is."""
        for each in self.tensors:
            if each.dtype.is_complex:
                return True
        return self.result.dtype.is_complex or complex in self.operands

    @property
    def has_float8(self) -> bool:
        for each in self.tensors:
            if each.dtype.is_float8:
                return True
        return self.result.dtype.is_float8


@dataclass(frozen=True)
class Map(Primitive):
    """Applies an operator to each element of operands that broadcast to the result.

    Operand i is converted to `types[i]` (integers wrap round) and then widened; the value is
    converted to the result's dtype. The result has any strides, and may be one of the operands.
    """

    operator: Operator
    types: tuple[dtype, ...]


@dataclass(frozen=True)
class Arange(Primitive):
    """result[i] = start + step * i, for two `int` or two `float` operands, in 64 bits."""


Reducer = Literal[
    "sum", "mean", "prod", "var", "std", "norm", "logsumexp", "any", "all",
    "amax", "amin", "argmax", "argmin", "max", "min",
    "nansum", "nanmean", "count_nonzero", "kthvalue", "median",
]  # fmt: skip


@dataclass(frozen=True)
class Reduce(Primitive):
    """Reduces the axes `dims`, which are sorted and not empty, of the one operand.

    Results hold the other axes in row-major order, whatever their own shape. "max" and "min" give
    values and int64 indices. An index counts through `dims` in row-major order; NaN wins, and so
    does the first of equals. Arithmetic is done in the result's widened dtype, which may differ
    from the operand's. "var" and "std" divide by max(0, count - correction). "norm" is the
    Euclidean norm times `scale`. Those three and "mean" are right whenever the result is in range,
    even if a sum or a square is not. A value that comes with an index has that element's bits.

    Only the CPU has the last five reducers. "kthvalue" and "median" give the element that a stable
    sort would put at `rank`, and its index if there are two results; the first NaN wins "median".
    """

    reducer: Reducer
    dims: Ints
    correction: float = 0
    scale: float = 1
    rank: int = 0

    def split_axes(self) -> tuple[list[Axis], list[Axis]]:
        """The kept and the reduced axes, merged.

        Each has the operand's stride, then its stride in the result or in the reduced index.
        """
        (source,) = self.tensors
        kept: list[Axis] = []
        reduced: list[Axis] = []
        for dim in reversed(range(source.rank)):
            axes = reduced if dim in self.dims else kept
            axes.append(Axis(source.shape[dim], (source.strides[dim], layout.volume(axes))))
        return layout.merge_axes(kept[::-1]), layout.merge_axes(reduced[::-1])


@dataclass(frozen=True)
class Softmax(Primitive):
    """Softmax or its log along `dim`, in the result's widened dtype. Both dtypes are floats."""

    dim: int
    log: bool

    @property
    def dims(self) -> Ints:
        return (self.dim,)


Normalisation = Literal["standard", "rms", "unit"]


@dataclass(frozen=True)
class Normalise(Primitive):
    """Scales the first operand along `dims`, which are sorted. Only the CPU has it.

    "standard" is (x - mean) / sqrt(variance + eps), "rms" is x / sqrt(mean square + eps), and
    "unit" is x / max(norm, eps): each right even if a sum or a square is out of range. The first
    two may then be multiplied by a weight and given a bias, which broadcast. All are floats. The
    result has the first operand's dtype, and is dense with its axes in any order.
    """

    kind: Normalisation
    dims: Ints
    eps: float
    has_weight: bool = False


OnLines = Reduce | Softmax | Normalise  # each needs whole lines of its first operand, along `dims`


@dataclass(frozen=True)
class Matmul(Primitive):
    """alpha * (left @ right) + beta * bias, with `matmul`'s rules for vectors and batches.

    The operands are left and right, or those and a bias that broadcasts to the result. All have
    the result's dtype, which is not bool. Without a bias beta is unused.
    """

    alpha: float = 1
    beta: float = 1
    precision: Precision = "highest"
    library: BlasLibrary = "gpu_tensor"  # whose GPU kernels are preferred
    tiling: str = ""  # a GPU kernel to use where it can serve, in place of the planner's choice

    def product(self) -> Product:
        """The work as (batch, M, N, K), with batches folded into M or N where that is free."""
        left, right, *bias = self.tensors
        result = self.result
        bias_strides = bias[0].strides_as(result.shape) if bias else (0,) * result.rank
        shape, strides = result.shape, result.strides
        batch_rank = result.rank - (left.rank > 1) - (right.rank > 1)
        m = n = _ABSENT
        if left.rank > 1:
            at = batch_rank
            m = Axis(shape[at], (strides[at], left.strides[-2], 0, bias_strides[at]))
        if right.rank > 1:
            n = Axis(shape[-1], (strides[-1], 0, right.strides[-1], bias_strides[-1]))
        k = Axis(left.shape[-1], (0, left.strides[-1], right.strides[-min(2, right.rank)], 0))
        if not batch_rank:
            return Product((), m, n, k)
        is_plain = left.is_contiguous and result.is_contiguous and not any(bias_strides[:-1])
        if is_plain and right.rank == 2 and m.size > 1:  # a linear layer, which is common
            return Product((), Axis(result.numel // n.size, m.strides), n, k)
        shape = shape[:batch_rank]
        left_steps = layout.broadcast_strides(left.shape[:-2], left.strides[:-2], shape)
        right_steps = layout.broadcast_strides(right.shape[:-2], right.strides[:-2], shape)
        steps = zip(strides, left_steps, right_steps, bias_strides, strict=False)
        return layout.fold_batches(map(Axis, shape, steps), m, n, k)


@dataclass(frozen=True)
class Convolution(Primitive):
    """Slides a weight over one to three spatial axes, unflipped, and adds a bias.

    The operands are the input (N, C, *sizes), the weight, and perhaps a bias (K,). All have the
    dtype of the result (N, K, *sizes), a float or on the CPU an integer, and sums are in the
    widened one. The result is contiguous, or dense with its channels last. C and K are multiples of
    `groups`, and each group of the result's channels reads only that group of the input's.
    Along each spatial axis:
    - With a weight (K, C / groups, *taps), position p of the result takes tap t from position
      p * stride + t * dilation - padding of the input.
    - If `is_transposed`, the weight is (C, K / groups, *taps), and position p of the input gives
      tap t to position p * stride + t * dilation - padding of the result, if there is one.

    `padding` is that before an axis, and is not negative. The result's shape implies the rest: its
    sizes may be any. Outside the input are zeros, which a weight that is not finite may or may not
    turn into NaN. An element of the input reaches only the results that it has a tap for.
    """

    stride: Ints
    padding: Ints
    dilation: Ints
    groups: int = 1
    is_transposed: bool = False
    precision: Precision = "highest"  # this and the next two are as for `Matmul`
    library: BlasLibrary = "gpu_tensor"
    tiling: str = ""

    @property
    def bias(self) -> Spec | None:
        return cast(Spec, self.operands[2]) if len(self.operands) > 2 else None

    @property
    def multiplications(self) -> int:
        """Those by padding included, but none by the gaps that a transposed stride leaves."""
        source, weight = self.tensors[:2]
        return (source if self.is_transposed else self.result).numel * prod(weight.shape[1:])


@dataclass(frozen=True)
class Attention(Primitive):
    """softmax(query @ key.mT * scale + mask) @ value, without the scores ever whole in memory.

    The operands are query (..., L, E), key (..., S, E) and value (..., S, V) of the result's float
    dtype, the scale as any `float`, and perhaps a mask that broadcasts to (..., L, S). Their
    leading axes broadcast to those of the result (..., L, V), with one addition: along axis -3, key
    and value may have n heads where the result has n * g, and then head h reads their h // g.

    A bool mask is True for visible keys. Any other has the result's dtype or float32, and is added.
    With `is_causal` there is no mask, and query i sees keys 0 to i, whatever L and S are.

    Scores, their softmax and all sums are in the widened dtype. A key that False or `is_causal`
    hides has a score of -inf even if it would be NaN; a value that is not finite may still reach
    the queries that it is hidden from. A query whose scores are all -inf gives zeros, and one with
    a score of NaN or inf gives NaN. A row of `finfo.min` gives the mean of the values. But a key
    may be skipped if its mask is -inf, or is at most bfloat16's `finfo.min` beside a larger one.

    The result is dense with its last axis fastest, but its heads may lie inside its queries.
    A backend's `can_attend` says which of these it takes.
    """

    is_causal: bool = False

    @property
    def mask(self) -> Spec | None:
        return cast(Spec, self.operands[4]) if len(self.operands) > 4 else None

    def heads(self, mask_unit: int = 1) -> Heads:
        """The leading axes. Each has the strides of (result, query, key, value, mask), or 0.

        The mask's are counted in `mask_unit`s, which must divide them.
        """
        leading = [(spec.shape[:-2], spec.strides[:-2]) for spec in (self.result, *self.tensors)]
        if mask_unit > 1:
            sizes, strides = leading.pop()
            leading.append((sizes, tuple([stride // mask_unit for stride in strides])))
        return layout.group_heads(*leading)

    def mask_strides(self) -> Ints:
        """From query to query and from key to key; 0 where it repeats, or if there is no mask."""
        if (mask := self.mask) is None:
            return 0, 0
        sizes, strides = (1, 1, *mask.shape), (0, 0, *mask.strides)
        return strides[-2] if sizes[-2] > 1 else 0, strides[-1] if sizes[-1] > 1 else 0


@dataclass(frozen=True)
class Gather(Primitive):
    """result[..., i, ...] = source[..., index[..., i, ...], ...], the operands in that order.

    The index is int32 or int64, has the result's shape, and is often expanded. Off `dim`, the
    source is at least as large; along it, it may be empty. With `wrap`, -size to -1 count from the
    end. Any other index outside the source is the fault `errors.bad_index(op)`.
    """

    dim: int
    wrap: bool = False
    in_place: bool = False  # the result is the user's; on the CPU, a bad index leaves it alone


@dataclass(frozen=True)
class Offsets(Primitive):
    """The int64 sum of index * stride, over int32 or int64 indices that broadcast to the result.

    Each is treated as in a `Gather` with `wrap`, along a dim of its size. A GPU's fault gives -1.
    """

    sizes: Ints
    strides: Ints


Combine = Literal["set", "sum", "prod", "amax", "amin"]


@dataclass(frozen=True)
class Scatter(Primitive):
    """Combines source[..., i, ...] into result[..., index[..., i, ...], ...].

    The operands are the index and the source, of one shape and often expanded. The result has any
    strides, values already in it, and the source's dtype or for "sum" a wider one. Indices are
    treated as in `Gather`. With "set", any one of several writes to an element wins. NaN wins
    "amax" and "amin".

    There may be a third operand, with the spec of a contiguous result that holds nothing yet. The
    result then starts as a copy of it.
    """

    dim: int
    combine: Combine
    wrap: bool = False
    in_place: bool = False  # the result is the user's, and a bad index must leave it as it was
    has_gaps: bool = False  # elements that no index picks may be another tensor's: never write them

    @property
    def has_start(self) -> bool:
        return len(self.operands) > 2

    @property
    def safe_run(self) -> int:
        """How many updates can be combined one by one, in the widened dtype, as well as `sum` does.

        For a 16-bit float, their errors then stay under a sixteenth of its one rounding.
        """
        element = self.result.dtype
        return 64 if element.widened is element else 1 << (20 - element.fraction_bits)

    @property
    def needs_wide_totals(self) -> bool:
        """Whether more updates than that could meet in one element, and be rounded at each step."""
        result, shape = self.result, self.tensors[0].shape
        if not result.dtype.is_floating_point or self.combine not in ("sum", "prod"):
            return False
        if self.combine == "prod" and result.dtype is float64:  # no order has fewer roundings
            return False
        if result.dtype is float64 and self.tensors[1].dtype is not float64:  # wide already
            return False
        meeting = shape[self.dim] if result.is_distinct else prod(shape)
        return meeting > self.safe_run


@dataclass(frozen=True)
class TopK(Primitive):
    """The largest or smallest values along `dim`, best first, and their int64 indices.

    The results' size along `dim` says how many, up to all of them: that is a stable sort. NaN is
    above infinity, the zeros are equal, and among equals the lower index comes first.
    """

    dim: int
    largest: bool


@dataclass(frozen=True)
class Scan(Primitive):
    """The running sum, product, extreme or `logaddexp` along `dim`, in the result's widened dtype.

    "max" and "min" also give int64 indices: the last of equals, and the last NaN once one is met.
    """

    dim: int
    combine: Literal["sum", "prod", "max", "min", "logaddexp"]


@dataclass(frozen=True)
class Search(Primitive):
    """Where each value would go in a sorted row; NaN sorts last. The result is int32 or int64.

    The operands are the rows and the values: contiguous, of one dtype, and with the same leading
    sizes unless there is only one row. With `right`, a value goes after its equals.
    """

    right: bool


@dataclass(frozen=True)
class Distances(Primitive):
    """Turns products into the Euclidean distances between the rows of two batches of matrices.

    The operands are a (..., n, d), b (..., m, d), and their rows' squared distances from a centre
    c, as (..., n, 1) and (..., 1, m). The result (..., n, m) holds -2 (a - c) . (b - c) already.
    The sum of the three is the squared distance, and is used if it is finite and above
    `least_square` plus `LEAST_SHARE` of the other two. Other distances come from a - b.
    The CPU is given only a and b, and makes the rest a tile at a time.
    """

    LEAST_SHARE = 1 / 8  # so that cancellation costs at most three bits

    @property
    def least_square(self) -> float:
        """Below this, terms that matter may have underflowed."""
        limits = finfo(self.result.dtype)
        return float(limits.tiny / limits.eps**2)


FourierKind = Literal["c2c", "r2c", "c2r"]


@dataclass(frozen=True)
class Fourier(Primitive):
    """The discrete Fourier transform of signals of shape `lengths`, which are the last axes.

    The exponent is negative unless `is_inverse`, and the sums are divided by the signal's size to
    the `power` 0, 0.5 or 1. The result of "r2c" and the operand of "c2r" are one-sided: the last
    axis has length // 2 + 1 terms. "c2r" ignores whatever no real signal could have given. The
    operand has any dtype, but a real one for "r2c", and is padded with zeros where it is short.
    """

    MOST_AXES = 3

    kind: FourierKind
    lengths: Ints
    is_inverse: bool
    power: float


@dataclass(frozen=True)
class Nonzero(Primitive):
    """For GPUs: the int64 positions where a contiguous 1-D mask is True, which just fit."""


@dataclass(frozen=True)
class Random(Primitive):
    """Fills the result from Philox-4x64-10, given the key and the first counter as `int`s.

    In a graph, a third operand holds two int64: one to xor with the key, one to add to the counter.
    """

    distribution: Literal["uniform", "normal", "bits"]


@dataclass(frozen=True)
class Transfer(Primitive):
    """Copies between devices. The operand and the result are dense, and differ only in device."""


class Term(NamedTuple):
    """A primitive inside a `Fused`. Its sources number the group's operands, then its terms."""

    work: Primitive
    sources: Ints


@dataclass(frozen=True)
class Fused(Primitive):
    """Terms that run as one, so that only the last one's results are ever whole in memory.

    A term reads an earlier one's result as it is, or broadcast, and rounded to its dtype. All specs
    in `terms` but a `Matmul`'s operands have one rank, and a `Reduce` keeps its dims. There is one
    of these among any number of `Map`s, none with a guard:
    - nothing else, or one `OnLines`, `Gather` or `Matmul`, whose result is not broadcast;
    - a `Gather` straight from a `Softmax`, along the same dim;
    - `OnLines` of one shape and the same dims, whose results may be broadcast back along those.
    A backend's `can_fuse` says which of these it takes.
    """

    terms: tuple[Term, ...]

    @property
    def is_complex(self) -> bool:
        return any(term.work.is_complex for term in self.terms)


@dataclass(frozen=True)
class FirstRows(Primitive):
    """For GPUs: a group that treats rows alike and apart, on fewer rows than it was planned for.

    The group's result and first operand are contiguous matrices, whose rows it reduces and writes
    back along. Here they are contiguous, in any shape. Its other operands are the same here.
    """

    call: Call  # of the group. It is found in a cache by identity, which a Fused is not.
