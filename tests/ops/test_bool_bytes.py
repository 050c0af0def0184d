"""A bool is true for any byte but 0, as in Pillow's masks, whose bytes are 255."""

import numpy as np
import pytest

import gpu_tensor as gt


def ramp(like, dtype=gt.float32):
    return gt.tensor(
        np.arange(like.numel()).reshape(like.shape) % 3, dtype=dtype, device=like.device
    )


# One for each way in which a kernel loads bools.
ON_BOTH_DEVICES = {
    "sum": lambda a, b: a.sum(),
    "not": lambda a, b: ~a,
    "xor of strided": lambda a, b: a[:, ::2] ^ b[:, 1::2],
    "broadcast product": lambda a, b: ramp(a) * a[:, :1],
    "pairs": lambda a, b: a.double(),
    "bfloat16": lambda a, b: a.bfloat16(),
    "max": lambda a, b: a.max(1),
    "cumsum": lambda a, b: a.cumsum(1),
    "sort": lambda a, b: a.sort(descending=True),
    "searchsorted": lambda a, b: gt.searchsorted(a[0, :1].expand(3), b[0]),
    "masked": lambda a, b: ramp(a)[a],
    "one update each": lambda a, b: a.scatter_reduce(0, ramp(a, gt.long)[:1], b[:1], "amin"),
    "compiled gather": gt.compile(lambda a, b: a.gather(0, ramp(a, gt.long)).float() + b),
}
ON_THE_CPU = {
    "equal": lambda a, b: gt.tensor([gt.equal(a, a.int().bool())]),
    "comparisons": lambda a, b: (a == b, a < b, a >= b, a & b, a + b, a * b, gt.maximum(a, b)),
    "comparisons with one": lambda a, b: tuple(
        compare(*pair)
        for compare in (gt.eq, gt.ne, gt.lt, gt.le, gt.gt, gt.ge, gt.logical_xor, gt.bitwise_xor)
        for pair in ((a, b[0, 0]), (b[:, :1], a), (a[0, 0], b[0, 0]))
    ),
    "extremes": lambda a, b: (*a.max(0), *a.min(1), a.all(0), a.any(1)),
    "running extremes": lambda a, b: (*a.cummax(0), *a.cummin(1)),
    "orders": lambda a, b: (*a.sort(0), *a.topk(2), *a.mode(), *a.median(1), *a.kthvalue(2)),
    "unique": lambda a, b: (*a.unique(return_counts=True), a.unique_consecutive()),
    "isin": lambda a, b: gt.isin(a, b[0, :1]),
    "where": lambda a, b: (gt.where(a, ramp(a), -1), gt.where(a, b, ramp(a, gt.bfloat16))),
    "casts": lambda a, b: (a.byte(), a.char(), a.half(), a.long(), a[0, 0].bfloat16()),
    "beside bfloat16": lambda a, b: (ramp(a, gt.bfloat16) == a, gt.cat([a, ramp(a, gt.bfloat16)])),
    "into bfloat16": lambda a, b: gt.maximum(a, b, out=ramp(a, gt.bfloat16)),
    "as bfloat16": lambda a, b: (a.sum(0, dtype=gt.bfloat16), a.cumsum(0, dtype=gt.bfloat16)),
    "colliding updates": lambda a, b: a.scatter_reduce(0, ramp(a, gt.long), b, "prod"),
    "compiled chain": gt.compile(lambda a, b: (a.bfloat16() + b).float().sum(1)),
}


def compare(function, shape, device):
    generator = np.random.default_rng(0)
    clean = generator.random((2, *shape)) < 0.5
    clean[:, 0, 0] = True
    dirty = clean * generator.choice(np.uint8([2, 77, 128, 254, 255]), clean.shape)

    def results(operands):
        values = function(*(gt.tensor(each, device=device) for each in operands))
        return [each.numpy() for each in (values if isinstance(values, tuple) else (values,))]

    for got, wanted in zip(results(dirty.view(bool)), results(clean), strict=True):
        np.testing.assert_array_equal(got.astype(float), wanted.astype(float))


@pytest.mark.parametrize("function", ON_BOTH_DEVICES.values(), ids=ON_BOTH_DEVICES)
def test_results_are_those_of_clean_bools(device, function):
    compare(function, (48, 64), device)


@pytest.mark.parametrize("shape", [(3, 6), (90, 100), (400, 700)], ids=str)
@pytest.mark.parametrize("name", ON_BOTH_DEVICES | ON_THE_CPU)
def test_at_each_size_that_the_cpu_treats_in_its_own_way(name, shape):
    compare((ON_BOTH_DEVICES | ON_THE_CPU)[name], shape, "cpu")


def test_bytes_that_are_written_after_the_tensor_was_made(device):
    mask = gt.zeros(48, 64, dtype=gt.bool, device=device)
    mask.view(gt.uint8).fill_(255)
    assert (mask.sum().item(), (~mask).sum().item()) == (48 * 64, 0)
