import math

import pytest

import gpu_tensor as gt
from tests.ops.differential import (
    FLOATS,
    INTEGERS,
    WIDE_FLOATS,
    same_as_torch_on_the_cpu,
)
from tests.ops.test_functional import F, optional


def images(d, dtypes=FLOATS, low=0):
    return d.finite(dtypes, (d.int(2, 3), 4, *d.shape(low, 2, 2)))


def affine(d, x):
    return optional(d, x, (4,)), optional(d, x, (4,))


def running(d, x):
    """Contiguous, since PyTorch does not update other statistics rightly."""
    return [d.like(x, (4,), within=ends).contiguous().clone() for ends in ((-3, 3), (1, 5))]


def reduction(d):
    return d.one("mean", "sum", "none")


def pair(d):
    x = d.finite(WIDE_FLOATS, d.shape(0, 3))
    return x, d.like(x, specials=False)


def weights(d, x):
    return d.like(x, within=(1, 4)) if d.flag() else None


def shares(d, x):
    return d.like(x, within=(0, 5)) / 4


# fmt: off
test_same_as_torch = same_as_torch_on_the_cpu(
    lambda t, d: F(t).leaky_relu(d.target(FLOATS), d.one(0.01, 0, -2, 3), d.flag()),
    lambda t, d: (x := images(d)).prelu(d.like(x, d.one((4,), (1,), (), (3,)), specials=False)),
    lambda t, d: (F(t).elu(x := d.target(FLOATS), d.one(1, -0.5)), t.celu(x, d.one(1, 2, -2)), t.selu_(x)),
    lambda t, d: (F(t).relu6(x := d.target(FLOATS + INTEGERS) * 3), F(t).hardtanh(x, d.one(0, 1.5), d.one(1, 4), d.flag())),
    lambda t, d: F(t).mish(d.target(FLOATS) * d.one(1, 40), d.flag()),
    lambda t, d: (F(t).hardsigmoid(x := d.floats() * 2), F(t).hardswish(x, d.flag())),
    lambda t, d: (F(t).softsign(x := d.tensor(FLOATS + INTEGERS)), F(t).tanhshrink(x)),
    lambda t, d: ((x := d.floats()).hardshrink(d.one(0.5, 2)), F(t).softshrink(x, d.one(0.5, 0, 2, -1))),
    lambda t, d: F(t).threshold(d.target(FLOATS + INTEGERS), d.one(0.5, 2), d.one(3, 1.5), d.flag()),
    lambda t, d: F(t).glu(d.floats((2, *d.shape(0, 2), 4)), d.int(-2, 1)),
    lambda t, d: F(t).softmin(x := d.finite(), d.dim(x)),
    lambda t, d: (F(t).dropout(x := d.target(FLOATS), d.one(0.3, 0.3, 2), False), F(t).dropout(x, d.one(0, 1), inplace=d.flag())),
    lambda t, d: F(t).batch_norm(x := images(d), *running(d, x), *affine(d, x), eps=d.one(0, 0.5)),
    lambda t, d: (stats := running(d, x := images(d, WIDE_FLOATS)), F(t).batch_norm(x, *stats, *affine(d, x), True, 0.3, 0.01)),
    lambda t, d: (stats := running(d, x := images(d, WIDE_FLOATS, 1)), F(t).instance_norm(x, *stats, *affine(d, x), d.flag(), 0.3, 0.01)),
    lambda t, d: F(t).group_norm(x := images(d, low=1), d.one(1, 2, 4, 3), *affine(d, x), 0.01),
    lambda t, d: F(t).local_response_norm(images(d, WIDE_FLOATS).contiguous(), d.int(1, 5), 0.5),
    lambda t, d: F(t).pairwise_distance(x := d.finite(WIDE_FLOATS, d.shape(1, 3, 1)), d.partner(x, WIDE_FLOATS, specials=False).to(x.dtype), d.one(2, 1, 3), 0.125, d.flag()),
    lambda t, d: F(t).nll_loss(x := images(d, WIDE_FLOATS), d.index(d.one(4, 4, 5), (len(x), *x.shape[2:])), weights(d, x[0].flatten()[:4]), ignore_index=d.one(-100, 1), reduction=reduction(d)),
    lambda t, d: F(t).mse_loss(*(x := pair(d)), reduction=reduction(d), weight=weights(d, x[0])),
    lambda t, d: F(t).l1_loss(*pair(d), size_average=d.one(None, False), reduce=d.one(None, True, False)),
    lambda t, d: F(t).huber_loss(*(x := pair(d)), reduction(d), d.one(1, 2.5, 0), weights(d, x[0])),
    lambda t, d: F(t).smooth_l1_loss(*pair(d), reduction=reduction(d), beta=d.one(1.0, 2.5)),
    lambda t, d: F(t).binary_cross_entropy(shares(d, x := pair(d)[0]) * d.one(1, 1, 2), shares(d, x), weights(d, x), reduction=reduction(d)),
    lambda t, d: F(t).binary_cross_entropy_with_logits(x := pair(d)[0] * d.one(1, 4), shares(d, x), weights(d, x), reduction=reduction(d), pos_weight=optional(d, x, x.shape[-1:])),
    lambda t, d: F(t).kl_div(x := pair(d)[0], shares(d, x), reduction=d.one("batchmean", "mean", "none"), log_target=d.flag()),
)
# fmt: on


@pytest.mark.parametrize("dtype", [gt.float32, gt.float16])
def test_the_weight_of_an_absent_class_does_not_reach_the_loss(device, dtype):
    scores = gt.tensor([[-1, -2], [-3, -4]], dtype=dtype, device=device)
    weight = gt.tensor([math.inf, 2], dtype=dtype, device=device)  # 1 / frequency
    classes = gt.tensor([1, -100], device=device)
    assert gt.nn.functional.nll_loss(scores, classes, weight).item() == 2
