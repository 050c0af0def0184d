import operator

import pytest

from tests.ops.differential import (
    ALL,
    EXACT,
    FLOATS,
    INTEGERS,
    NUMBERS,
    WIDE_FLOATS,
    assert_same_as_torch,
    same_as_torch,
)

UNARY = """neg abs sign reciprocal sqrt rsqrt exp expm1 log log2 log10 log1p sin cos tan asin acos
atan tanh erf sigmoid relu floor ceil round trunc nan_to_num isnan isinf isposinf isneginf isfinite
logical_not bitwise_not square"""
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
WITH_NUMBERS = ("add", "mul", "div", *COMPARISONS)
OF_TENSORS = "maximum minimum atan2 xlogy logical_and logical_or logical_xor"
SYMBOLS = {
    "add mul truediv eq ne lt le gt ge": ALL,
    "sub floordiv mod": WIDE_FLOATS + INTEGERS,
    "and_ or_ xor": EXACT,
    "lshift rshift": INTEGERS,
}


@pytest.mark.parametrize("name", UNARY.split())
def test_unary(name, device):
    assert_same_as_torch(lambda t, d: getattr(t, name)(d.tensor()), device)


@pytest.mark.parametrize("name", "neg abs sqrt rsqrt exp log sigmoid relu tanh nan_to_num".split())
def test_unary_in_place(name, device):
    assert_same_as_torch(lambda t, d: getattr(d.target(NUMBERS), name + "_")(), device)


@pytest.mark.parametrize("name", WITH_NUMBERS)
def test_binary_with_a_tensor_or_a_number(name, device):
    def case(t, d):
        other = d.operand(x := d.tensor())
        return getattr(x, name)(d.unwrapped(x, other) if name in COMPARISONS else other)

    assert_same_as_torch(case, device)


@pytest.mark.parametrize("name", OF_TENSORS.split())
def test_binary_of_tensors(name, device):
    def case(t, d):
        other = d.partner(x := d.tensor())
        return getattr(t, name)(x, d.unwrapped(x, other) if name.endswith("imum") else other)

    assert_same_as_torch(case, device)


@pytest.mark.parametrize(
    ("name", "dtypes"), [(name, each) for names, each in SYMBOLS.items() for name in names.split()]
)
def test_symbols_on_either_side(name, dtypes, device):
    def case(t, d):
        x = d.tensor(dtypes)
        other = d.partner(x, dtypes) if d.flag() else d.one(2, 3, 1)
        if name in (*COMPARISONS, "floordiv", "mod", "lshift", "rshift"):
            other = d.unwrapped(x, other)
        return getattr(operator, name)(*d.one(lambda *x: x, lambda *x: x[::-1])(x, other))

    assert_same_as_torch(case, device)


@pytest.mark.parametrize("name", ["iadd", "isub", "imul", "itruediv"])
def test_augmented_assignment(name, device):
    def case(t, d):
        return getattr(operator, name)(x := d.target(NUMBERS), d.partner(x, NUMBERS))

    assert_same_as_torch(case, device)


def choices(d, first, second):
    return (
        d.unwrapped(second, first) if hasattr(second, "ndim") else first,
        d.unwrapped(first, second) if hasattr(first, "ndim") else second,
    )


# fmt: off
test_same_as_torch = same_as_torch(
    lambda t, d: t.add(d.tensor(), d.tensor()),
    lambda t, d: t.add(x := d.tensor(NUMBERS), d.partner(x), alpha=d.one(2, 0.5, 0)),
    lambda t, d: t.sub(x := d.tensor(NUMBERS), d.partner(x, NUMBERS), alpha=d.one(1, 3)),
    lambda t, d: t.sub(x := d.tensor(), d.operand(x)),
    lambda t, d: t.mul(d.number(), d.tensor()),
    lambda t, d: t.mul(x := d.tensor(), d.partner(x), out=d.target(shape=x.shape)),
    lambda t, d: t.mul(x := d.tensor(), d.partner(x), out=d.target(shape=(0,))).clone(),
    lambda t, d: t.exp(x := d.floats(), out=d.like(x, writable=True)),
    lambda t, d: t.div(x := d.tensor(NUMBERS), d.unwrapped(x, d.partner(x, NUMBERS)), rounding_mode="floor"),
    lambda t, d: t.div(x := d.tensor(WIDE_FLOATS + INTEGERS), d.like(x), rounding_mode="trunc"),
    lambda t, d: t.floor_divide(x := d.tensor(NUMBERS), d.unwrapped(x, d.one(2, -3, 0.5, 0, -1))),
    lambda t, d: t.remainder(x := d.tensor(NUMBERS), d.unwrapped(x, d.operand(x, NUMBERS))),
    lambda t, d: t.fmod(x := d.tensor(NUMBERS), d.unwrapped(x, d.operand(x, NUMBERS))),
    lambda t, d: t.pow(d.finite(NUMBERS), d.one(2, 3, 0.5, -0.5, -1, 0, 1, 2.0, 4, 1.5, -2)),
    lambda t, d: t.pow(x := d.tensor(NUMBERS), d.unwrapped(x, d.partner(x, NUMBERS))),
    lambda t, d: d.one(2, 0.5) ** d.tensor(NUMBERS),
    lambda t, d: d.target(FLOATS).pow_(2),
    lambda t, d: getattr(d.target(WIDE_FLOATS + INTEGERS, specials=False), d.one("cumsum_", "cumprod_"))(-1),
    lambda t, d: t.logaddexp(x := d.floats(), d.partner(x, FLOATS)),
    lambda t, d: t.round(d.tensor(WIDE_FLOATS) * 7, decimals=d.int(-1, 2)),
    lambda t, d: t.clamp(d.tensor(NUMBERS), d.one(None, 0, 0.5), d.one(None, 2, 1.5, 0)),
    lambda t, d: t.clip(x := d.tensor(NUMBERS), *(d.unwrapped(x, d.partner(x, NUMBERS)) for _ in range(2))),
    lambda t, d: d.target(NUMBERS).clamp_(min=d.one(1, 0.5)),
    lambda t, d: d.target(FLOATS).clamp_min_(0.5).clamp_max(2),
    lambda t, d: t.lerp(x := d.finite(), d.like(x, specials=False), d.one(0, 0.25, 1, 1.5)),
    lambda t, d: (x := d.target(WIDE_FLOATS, specials=False)).lerp_(x * 2, x / 4),
    lambda t, d: t.nan_to_num(d.floats(), 1.0, posinf=d.one(None, 7.0), neginf=-2.0),
    lambda t, d: t.where(m := d.mask(d.shape()), *choices(d, d.operand(m), d.operand(m))),
    lambda t, d: (x := d.tensor()).where(d.mask(d.broadcasting(x)), d.unwrapped(x, d.partner(x))),
    lambda t, d: (x := d.tensor()).masked_fill(d.mask(d.broadcasting(x)), d.number()),
    lambda t, d: (x := d.target()).masked_fill_(d.mask(d.broadcasting(x)), d.one(1, 300, 0.5)),
    lambda t, d: (x := d.target()).masked_fill_(d.tensor(shape=x.shape), d.like(x, ())),
    lambda t, d: t.bitwise_and(x := d.tensor(), d.partner(x, EXACT)),
    lambda t, d: t.bitwise_or(x := d.tensor(EXACT), d.partner(x, EXACT)),
    lambda t, d: t.bitwise_xor(d.tensor(EXACT), d.one(1, 6, True)),
    lambda t, d: (-(x := d.tensor(NUMBERS)), +x, abs(x)),
    lambda t, d: ~d.tensor(),
    lambda t, d: t.isclose(x := d.tensor(), d.like(x), 0.3, d.one(0, 1.1), d.flag()),
    lambda t, d: t.allclose(x := d.tensor(), x.clone() if d.flag() else d.like(x), equal_nan=d.flag()),
    lambda t, d: t.equal(x := d.tensor(), x.clone() if d.flag() else d.partner(x)),
    lambda t, d: d.finite(ALL).abs().to(d.dtype()),
    lambda t, d: (x := d.target()).copy_(d.partner(x, within=(0, 5))),
    lambda t, d: d.tensor().fill_(d.one(2, 0.5, -1, 1000, True)),
    lambda t, d: d.tensor().zero_(),
    lambda t, d: d.tensor().add_(1),
)
