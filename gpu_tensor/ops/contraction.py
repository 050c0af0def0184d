"""Sums of products over any dims, lowered to matmul."""

from __future__ import annotations

import heapq
import math
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, combinations
from typing import Any, NamedTuple

from gpu_tensor.base import Spec, Tensor, view_of
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.interop.foreign import adopted
from gpu_tensor.layout import Ints, reshaped_strides
from gpu_tensor.ops import matmul, pointwise, reduction, views
from gpu_tensor.ops.arguments import ints_of, public, require_one_dtype, wrap_dims
from gpu_tensor.ops.casting import cast
from gpu_tensor.ops.writing import deliver

Label = str | int  # a letter, or a place in the ellipsis counted from its end
Labels = tuple[Label, ...]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase

# For each dim of a view, the labels that it merges; for each of those, the dims that have it.
_Arrangement = tuple[tuple[Ints, ...], ...]
# The dims that have each label. Those of size 1 are left out, which is how they broadcast.
_Term = dict[Label, Ints]


@planned_untyped
def _plan_view(spec: Spec, arrangement: _Arrangement) -> tuple[Spec, Ints | None]:
    """With the shape that the view is to be copied into, if its dims cannot be merged in place.

    A repeated label is a diagonal: one dim whose stride is the sum of theirs.
    """
    labelled = list(chain(*arrangement))
    sizes = tuple(spec.shape[dims[0]] for dims in labelled)
    strides = tuple(sum(spec.strides[dim] for dim in dims) for dims in labelled)
    shape = tuple(math.prod(spec.shape[dims[0]] for dims in group) for group in arrangement)
    merged = reshaped_strides(sizes, strides, shape)
    if merged is None:
        return spec.viewed(sizes, strides), shape
    return spec.viewed(shape, merged), None


def _arranged(tensor: Tensor, arrangement: _Arrangement) -> Tensor:
    spec, shape = _plan_view(tensor._spec, arrangement)
    view = view_of(tensor, spec)
    return view if shape is None else views.reshaped(view, shape)


def _arrangement(term: _Term, groups: Iterable[Sequence[Label]]) -> _Arrangement:
    """One dim for each group of labels, of size 1 if the term has none of them."""
    return tuple(tuple(term[label] for label in group if label in term) for group in groups)


def _term_of(groups: Iterable[Sequence[Label]]) -> _Term:
    """Of a result with a dim for each group, which has one label or none."""
    return {label: (dim,) for dim, group in enumerate(groups) for label in group}


class _Factor(NamedTuple):
    """How a term is made ready: summed over the labels that nothing else has, and arranged."""

    for_sum: _Arrangement
    summed: Ints
    arrangement: _Arrangement

    def of(self, tensor: Tensor) -> Tensor:
        if self.summed:
            unsummed = _arranged(tensor, self.for_sum)
            tensor = reduction.sum(unsummed, self.summed, dtype=tensor._spec.dtype)
        return _arranged(tensor, self.arrangement)


def _factor(term: _Term, groups: Sequence[Sequence[Label]]) -> _Factor:
    needed = set(chain(*groups))
    summed = tuple(dim for dim, label in enumerate(term) if label not in needed)
    rest = _term_of([label] for label in term if label in needed) if summed else term
    for_sum = _arrangement(term, ([label] for label in term))
    return _Factor(for_sum, summed, _arrangement(rest, groups))


class _Product(NamedTuple):
    left: _Factor
    right: _Factor
    multiply: Callable[[Tensor, Tensor], Tensor]


def _labels_of(equation: str, subscripts: str, ellipsis_rank: int) -> Labels:
    before, dots, after = subscripts.partition("...")
    if set(before + after) - set(_LETTERS):
        raise RuntimeError(f"einsum: {subscripts!r} in {equation!r} is not letters and one '...'")
    return (*before, *(range(-ellipsis_rank, 0) if dots else ()), *after)


def _parse(equation: str, shapes: Sequence[Ints]) -> tuple[list[Labels], Labels, dict[Label, int]]:
    """Each operand's labels, the result's, and the size of each label."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    parts = given.split(",")
    if len(parts) != len(shapes):
        raise RuntimeError(f"einsum: {equation!r} is for {len(parts)} operands, not {len(shapes)}")
    operands, sizes = [], dict[Label, int]()
    for part, shape in zip(parts, shapes, strict=True):
        labels = _labels_of(equation, part, len(shape) - len(part) + len("..."))
        if len(labels) != len(shape):
            raise RuntimeError(f"einsum: {part!r} does not fit shape {shape}")
        own: dict[Label, int] = {}
        for label, size in zip(labels, shape, strict=True):
            known = sizes.get(label, 1)
            if own.setdefault(label, size) != size or (size != known and 1 not in (size, known)):
                raise RuntimeError(
                    f"einsum: the sizes of {label!r} in {equation!r} differ: {shapes}"
                )
            sizes[label] = known if size == 1 else size
        operands.append(labels)

    if not arrow:
        counts = Counter(given.replace("...", "").replace(",", ""))
        wanted = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    result = _labels_of(equation, wanted, sum(isinstance(label, int) for label in sizes))
    if len(set(result)) < len(result) or not set(result) <= set(sizes):
        raise RuntimeError(f"einsum: the result of {equation!r} has a repeated or unknown letter")
    return operands, result, sizes


def _term(labels: Labels, shape: Ints) -> _Term:
    term: _Term = {}
    for dim, label in enumerate(labels):
        if shape[dim] != 1:
            term[label] = (*term.get(label, ()), dim)
    return term


def _product(left: _Term, right: _Term, needed: set[Label]) -> tuple[_Product, _Term]:
    shared = [label for label in left if label in right]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in left if label in needed and label not in shared]
    columns = [label for label in right if label in needed and label not in shared]
    labels = (*(label for label in shared if label in needed), *rows, *columns)
    if not inner:
        each = [[label] for label in labels]
        return _Product(_factor(left, each), _factor(right, each), pointwise.mul), _term_of(each)
    # Only the last row and the last column label are matrix dims. As batch dims the others are
    # read in place whatever their strides, and folded back in where they can be.
    row, column = rows[-1:], columns[-1:]
    batch = [[label] for label in labels if label not in row + column]
    factors = _factor(left, [*batch, row, inner]), _factor(right, [*batch, inner, column])
    return _Product(*factors, partial(matmul.multiply, "einsum")), _term_of([*batch, row, column])


def _volume(labels: Iterable[Label], sizes: dict[Label, int]) -> int:
    return math.prod(sizes[label] for label in labels)


def _order(
    result: Labels, sizes: dict[Label, int], operands: Sequence[_Term]
) -> list[tuple[int, int, set[Label]]]:
    """Which terms to multiply, and the labels that each product keeps. It takes the first's place.

    The pair with the smallest product goes first. A product keeps every label that other terms
    have, so only its own pairs need sizing again.
    """
    terms = dict(enumerate(map(set, operands)))
    uses = Counter(chain(result, *operands))
    versions = Counter[int]()  # how often each term has been replaced or removed

    def kept(first: int, second: int) -> set[Label]:
        left, right = terms[first], terms[second]
        return {x for x in left | right if uses[x] > (x in left) + (x in right)}

    def candidate(first: int, second: int) -> tuple[int, ...]:
        return _volume(kept(first, second), sizes), first, second, versions[first], versions[second]

    queue, steps = sorted(candidate(*pair) for pair in combinations(terms, 2)), []
    while len(terms) > 1:
        _, first, second, *known = heapq.heappop(queue)
        if known != [versions[first], versions[second]]:
            continue
        labels = kept(first, second)
        steps.append((first, second, labels))
        uses.subtract(chain(terms[first], terms.pop(second)))
        uses.update(labels)
        terms[first] = labels
        versions.update((first, second))
        for other in terms.keys() - {first}:
            heapq.heappush(queue, candidate(min(first, other), max(first, other)))
    return steps


@planned_untyped
def _plan(equation: str, *shapes: Ints) -> tuple[list[tuple[int, int, _Product]], _Factor]:
    """The products, with the numbers of their terms, and what makes the result of the last."""
    operands, result, sizes = _parse(equation, shapes)
    terms, products = list(map(_term, operands, shapes)), []
    for first, second, needed in _order(result, sizes, terms):
        product, terms[first] = _product(terms[first], terms[second], needed)
        products.append((first, second, product))
    return products, _factor(terms[0], [[label] for label in result])


def _from_sublists(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def spelled(numbers: Sequence[Any]) -> str:
        if any(each is not Ellipsis and each not in range(len(_LETTERS)) for each in numbers):
            raise ValueError(f"einsum: subscripts {numbers} are not all from 0 to 51")
        return "".join("..." if each is Ellipsis else _LETTERS[each] for each in numbers)

    equation = ",".join(map(spelled, arguments[1::2]))
    if len(arguments) % 2:
        return f"{equation}->{spelled(arguments[-1])}", arguments[:-1:2]
    return equation, arguments[::2]


@public
def einsum(*arguments: Any) -> Tensor:
    """einsum(equation, *operands): a sum of products in Einstein's notation."""
    if len(arguments) < 2:
        raise ValueError("einsum: expected an equation and at least one operand")
    equation: Any = arguments[0]
    operands: Sequence[Any] = arguments[1:]
    if isinstance(equation, Tensor):
        equation, operands = _from_sublists(arguments)
    elif len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = adopted(operands[0])
    products, last = _plan(equation, *[each._spec.shape for each in operands])
    terms = dict(enumerate(operands))
    for first, second, (left, right, multiply) in products:
        terms[first] = multiply(left.of(terms[first]), right.of(terms.pop(second)))
    return last.of(terms[0])


@public
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: Tensor | None = None) -> Tensor:
    """Sums over the last `dims` dims of a and the first of b, or over two lists of dims."""
    left, right = a._spec.shape, b._spec.shape
    require_one_dtype("tensordot", a._spec, b._spec)
    dims = dims.tolist() if isinstance(dims, Tensor) else dims
    if not isinstance(dims, tuple | list):
        if not 0 <= dims <= min(len(left), len(right)):
            raise RuntimeError(f"tensordot: {left} and {right} do not both have {dims} dims")
        dims = list(range(-dims, 0)), list(range(dims))
    left_dims, right_dims = (
        wrap_dims("tensordot", ints_of("tensordot", (each,)), shape)
        for each, shape in zip(dims, (left, right), strict=True)
    )
    if len(left_dims) != len(right_dims):
        raise RuntimeError(f"tensordot: the lists {dims} differ in length")
    partners = dict(zip(right_dims, left_dims, strict=True))
    left_labels = list(range(len(left)))
    right_labels = [partners.get(dim, len(left) + dim) for dim in range(len(right))]
    result = [label for label in left_labels + right_labels if label not in left_dims]
    return deliver("tensordot", cast(einsum(a, left_labels, b, right_labels, result), a.dtype), out)
