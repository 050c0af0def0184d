"""Times the bare NumPy calls behind our slowest CPU cases, beside PyTorch's whole op.

python -m benchmarks.numpy_bounds

Both run on one thread and in cache, and NumPy's results are allocated beforehand. So none of the
gap is our Python, our threads or our memory.
"""

import timeit

import ml_dtypes
import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.nn import functional as F

from benchmarks.tables import duration, table, times

ROWS, COLUMNS = 96, 768
_random = np.random.default_rng(0)
x = _random.standard_normal((ROWS, COLUMNS), np.float32)
gappy = np.where(_random.random(x.shape) < 0.1, np.float32("nan"), x)
near_one, row, picks = 1 + x / 100, x[0].copy(), _random.integers(x.size, size=x.size)
image, taps = _random.standard_normal((34, 34, 64), np.float32), x[:9, :64].reshape(3, 3, 64).copy()
out, other, bits = np.empty_like(x), np.empty_like(x), np.empty(x.shape, np.int32)
half, brain = x.astype(np.float16), x.astype(ml_dtypes.bfloat16)


def sigmoid():
    np.divide(1, np.add(np.exp(np.negative(x, out), out), 1, out), out)


def gelu():
    """Any numbers serve for the polynomial's terms."""
    np.multiply(np.square(x, other), 1e-6, out)
    for _ in range(5):
        np.multiply(np.add(out, 1e-6, out), other, out)
    np.tanh(np.multiply(np.add(out, 1, out), x, out), out)
    np.multiply(np.multiply(np.add(out, 1, out), 0.5, out), x, out)


def layer_norm():
    np.subtract(x, (x @ row)[:, None], out)
    np.multiply(out, np.vecdot(out, out)[:, None], out)
    np.add(np.multiply(out, row, out), row, out)


def without_nans():
    return np.multiply(gappy.view(np.int32), gappy == gappy, bits).view(np.float32)


def depthwise():
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (0, 1))
    np.einsum("hwcij,ijc->hwc", windows, taps)


def cases():
    """Each one's name, its NumPy calls, and PyTorch's op."""
    t, gaps, ones, weight = map(torch.from_numpy, (x, gappy, near_one, row))
    planes = torch.from_numpy(image).permute(2, 0, 1)[None]
    filters = torch.from_numpy(taps).permute(2, 0, 1)[:, None].contiguous()
    index = torch.from_numpy(picks % COLUMNS).view(x.shape)
    return [
        ("cast to float16", lambda: np.copyto(half, x), t.half),
        ("cast to bfloat16", lambda: np.copyto(brain, x, "unsafe"), t.bfloat16),
        ("cumprod", lambda: np.cumprod(near_one, 1, out=out), lambda: ones.cumprod(1)),
        ("cummax, values alone", lambda: np.maximum.accumulate(x, 1, out=out), lambda: t.cummax(1)),
        ("nansum", lambda: without_nans() @ row, gaps.nansum),
        ("nan_to_num, NaN alone", without_nans, gaps.nan_to_num),
        ("gelu", gelu, lambda: F.gelu(t)),
        ("sigmoid", sigmoid, t.sigmoid),
        ("layer_norm", layer_norm, lambda: F.layer_norm(t, (COLUMNS,), weight, weight)),
        ("softmax, exp alone", lambda: np.exp(x, out), lambda: t.softmax(1)),
        ("flip of rows", lambda: np.copyto(out, x[:, ::-1]), lambda: t.flip(1)),
        ("gather", lambda: x.take(picks, out=out.ravel(), mode="clip"), lambda: t.gather(1, index)),
        ("depthwise, channels last", depthwise, lambda: F.conv2d(planes, filters, groups=64)),
    ]


def main():
    torch.set_num_threads(1)
    np.setbufsize(1024)  # as our ops do
    rows = []
    with threadpool_limits(1), torch.inference_mode():
        for name, *calls in cases():
            bare, whole = (min(timeit.repeat(each, number=10, repeat=30)) / 10 for each in calls)
            rows.append([name, duration(bare), duration(whole), times(whole / bare)])
    print(table(["Work", "Bare NumPy", "PyTorch", "Ratio"], rows))


if __name__ == "__main__":
    main()
