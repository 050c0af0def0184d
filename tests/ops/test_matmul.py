import string
from unittest import mock

import gpu_tensor as gt
from gpu_tensor.core.caching import forget_plans
from gpu_tensor.ops import contraction
from tests.ops.differential import INTEGERS, NUMBERS, WIDE_FLOATS, same_as_torch

WIDE = (*WIDE_FLOATS, "int64")
EQUATIONS = """ij,jk->ik bij,bjk->bik ij,ij-> i,i i,j ii ii->i ij->ji ij-> ...ij,...jk->...ik
bhqd,bhkd->bhqk ij,jk,kl->il bi,ijk,bk->bj abc,cd->dab ab,cd->ac Ba,aA iij,jk->ik ...i,i abcd,cbe->aed"""


def pair(d, left, right, dtypes=NUMBERS):
    """Two tensors whose shapes are spelled in letters, each letter a drawn size."""
    sizes = {letter: d.one(3, 2, 1, 5, 17, 4, 0) for letter in dict.fromkeys(left + right)} | {
        "1": 1
    }
    first = d.tensor(dtypes, [sizes[letter] for letter in left])
    return first, d.like(first, [sizes[letter] for letter in right])


def with_bias(d, left, right):
    a, b = pair(d, left, right, WIDE)
    return d.like(a, d.broadcasting(a @ b)), a, b


def einsum(t, d):
    equation, dtype = d.one(*EQUATIONS.split()), d.one(*WIDE)
    terms = equation.partition("->")[0].replace("...", "yz").split(",")
    sizes = {letter: d.one(3, 2, 1, 4) for letter in dict.fromkeys("".join(terms))}
    return t.einsum(equation, *[d.finite((dtype,), [sizes[x] for x in term]) for term in terms]) + 0


def points(d):
    batch, width = d.shape(0, 2, 1), d.int(1, 4)
    x = d.finite(WIDE_FLOATS, (*batch, d.one(3, 30, 0), width))
    return x, d.like(x, (*batch[1:], d.one(1, 4), width), specials=False)


# fmt: off
test_same_as_torch = same_as_torch(
    lambda t, d: t.mm(*pair(d, "mk", "kn")),
    lambda t, d: t.bmm(*pair(d, "bmk", "bkn")),
    lambda t, d: t.mv(*pair(d, "mk", "k")),
    lambda t, d: t.dot(*pair(d, "k", "k")),
    lambda t, d: t.matmul(*pair(d, d.one("k", "mk", "bmk", "a1mk"), d.one("k", "kn", "bkn", "1kn"))),
    lambda t, d: t.mm(d.tensor(WIDE, d.shape(2, 3)), d.tensor(WIDE, d.shape(2, 2))) if d.flag() else 0,
    lambda t, d: t.bmm(x := d.tensor(WIDE, d.shape(2, 3)), d.like(x, d.one((len(x), x.shape[-1], 3), d.shape(3, 3)))),
    lambda t, d: (x := d.tensor(WIDE)) @ d.like(x, d.shape()) if d.flag() else 0,
    lambda t, d: t.mm(*(p := pair(d, "mk", "kn")), out=d.like(p[0] @ p[1], writable=True)),
    lambda t, d: t.addmm(*with_bias(d, "mk", "kn"), beta=d.one(1, 0, 2), alpha=d.one(1, -3)),
    lambda t, d: t.baddbmm(*with_bias(d, "bmk", "bkn"), beta=d.one(1, 0, 2), alpha=d.one(1, -3)),
    lambda t, d: ((p := pair(d, "mk", "kn"))[0] @ p[1]).addmm_(*p, beta=d.one(1, 0, 2), alpha=d.one(1, -3)),
    lambda t, d: ((p := pair(d, "bmk", "bkn"))[0] @ p[1]).baddbmm_(*p),
    lambda t, d: t.outer(d.tensor(shape=d.shape(1, 2)), d.tensor(shape=d.shape(1, 1))),
    lambda t, d: t.cross(x := d.finite(WIDE_FLOATS + INTEGERS, (2, 3, 3)), d.like(x, specials=False), d.one(None, 1, -1, 0)),
    einsum,
    lambda t, d: t.einsum("bij,bjk", x := d.finite(WIDE, (2, 3, d.one(4, 1, 2))), d.like(x, (d.one(1, 2), 4, 2), specials=False)),
    lambda t, d: t.einsum(x := d.finite(WIDE, (2, 3)), [0, 1], d.like(x, (3, 4), specials=False), [1, ...], [..., 0]),
    lambda t, d: t.tensordot(*pair(d, "abc", "bcd", WIDE), dims=d.one(2, ([1], [0]), ([2, 1], [1, 0]), 0)),
    lambda t, d: t.cdist(*points(d), d.one(2, 1, 0, 3, float("inf"))),
)


def test_einsum_sizes_each_pair_of_many_operands_about_twice():
    count, letters = 150, string.ascii_letters
    ring = ",".join(letters[n % 50] + letters[(n + 1) % 50] for n in range(count))
    operands = [gt.eye(2)] * count
    forget_plans()
    with mock.patch.object(contraction, "_volume", wraps=contraction._volume) as sized:
        assert gt.einsum(ring + "->", *operands).item() == 2
        assert count**2 // 2 < sized.call_count < count**2
        sized.reset_mock()
        gt.einsum(ring + "->", *operands)
        assert not sized.called
