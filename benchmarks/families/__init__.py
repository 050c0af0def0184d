"""Every family of cases. To add one, write a module that has `FAMILIES` and list it here."""

from argparse import ArgumentTypeError
from collections.abc import Iterator
from random import Random

from benchmarks.case import Case, Family
from benchmarks.families import (
    attention,
    convolution,
    decoding,
    decompositions,
    everyday,
    fourier,
    fusion,
    indexing,
    matmul,
    models,
    programs,
    reductions,
    resampling,
    small,
    small_matrices,
)

_MODULES = (
    matmul,
    reductions,
    indexing,
    small,
    small_matrices,
    models,
    fusion,
    attention,
    decoding,
    fourier,
)
_MODULES += (resampling, convolution, decompositions, everyday, programs)
_LISTED = [family for module in _MODULES for family in module.FAMILIES]
FAMILIES = {each.key: each for each in sorted(_LISTED, key=lambda each: (len(each.key), each.key))}


def chosen_from(known):
    """The type of an option that lists some of these names, with commas between."""

    def names(text):
        chosen = list(dict.fromkeys(filter(None, text.split(","))))
        if unknown := [name for name in chosen if name not in known]:
            raise ArgumentTypeError(f"there is no {unknown[0]!r}; choose from {', '.join(known)}")
        return chosen

    return names


def draws(family: Family, count: int, seed: int) -> Iterator[Case]:
    """Other shapes from a family, so that no plan can be fitted to its listed cases."""
    random = Random(f"{family.key} {seed}")
    for number in range(1, count + 1 if family.is_drawn else 0):
        case = random.choice(family.cases)
        yield case.drawn(f"{family.key}{number}-like-{case.name}", random)
