"""Pools, resizes, grid sampling, patches and pads. tests/kernels/test_resample.py has more on a GPU."""

from tests.ops.differential import FLOATS, WIDE_FLOATS, same_as_torch_on_the_cpu


def F(t):
    return t.nn.functional


def images(d, dims, dtypes=FLOATS, is_batched=None, specials=True):
    batch = (d.one(2, 1),) if is_batched or d.flag() else ()
    lengths = [d.one(7, 4, 9, 5, 12) for _ in range(dims)]
    channels = d.one(3, 1, 8)
    if d.flag():
        return d.tensor(dtypes, (*batch, channels, *lengths), specials)
    return d.tensor(dtypes, (*batch, *lengths, channels), specials).movedim(-1, len(batch))


def sizes(d, dims, *choices):
    return d.one(*choices) if d.flag() else [d.one(*choices) for _ in range(dims)]


def pooled(t, d, name, *names):
    dims = d.one(2, 1, 3)
    choices = {
        "dilation": lambda: sizes(d, dims, 1, 1, 2),
        "divisor_override": lambda: d.one(None, None, 5),
    }
    options = {each: choices.get(each, d.flag)() for each in names}
    if dims == 1:
        options.pop("divisor_override", None)
    x = images(d, dims, WIDE_FLOATS if dims == 3 else FLOATS)
    stride = sizes(d, dims, 2, 1, 3) if d.flag() else []
    kernel, padding = sizes(d, dims, 3, 2, 4, 1), sizes(d, dims, 0, 1, 0, 1, 2)
    return getattr(F(t), f"{name}{dims}d")(x, kernel, stride, padding, **options)


def adapted(t, d, name, **options):
    dims = d.one(2, 1, 3)
    wanted = [d.one(3, 1, 2, 5, 13, *[None] * (dims > 1)) for _ in range(dims)]
    return getattr(F(t), f"{name}{dims}d")(images(d, dims), d.one(wanted, wanted, 1, 4), **options)


def resized(t, d, dims, mode, specials=False, **options):
    x = images(d, dims, WIDE_FLOATS, True, specials)
    # With antialias and one column, PyTorch gives every row the values of the first.
    least_size, least_factor = (2, 0.6) if "antialias" in options else (1, 0.35)
    if d.flag():
        return F(t).interpolate(x, sizes(d, dims, 3, least_size, 8, 14, 17), mode=mode, **options)
    factors, recomputes = sizes(d, dims, 2, 0.5, 1.7, least_factor, 3), d.one(None, False, True)
    return F(t).interpolate(x, None, factors, mode, recompute_scale_factor=recomputes, **options)


def sampled(t, d, dims, mode, specials=False):
    x = images(d, dims, WIDE_FLOATS, True, specials)
    grid = d.like(x, (len(x), *d.shape(dims, dims, 1), dims), specials=False) * d.one(0.37, 0.9)
    return F(t).grid_sample(x, grid, mode, d.one("zeros", "border", "reflection"), d.flag())


def patching(d):
    choices = {
        "kernel_size": (2, 3, 1),
        "dilation": (1, 1, 2),
        "padding": (0, 1, 2),
        "stride": (1, 2, 3),
    }
    return {name: sizes(d, 2, *each) for name, each in choices.items()}


def refolded(t, d):
    x, options = images(d, 2, WIDE_FLOATS), patching(d)
    columns = F(t).unfold(x, **options)
    return columns, F(t).fold(d.like(x, columns.shape), x.shape[-2:], **options)


def padded(t, d, mode):
    dims = d.one(2, 1, 3)
    return F(t).pad(images(d, dims), [d.one(1, 0, 2, 3, 4, -1) for _ in range(2 * dims)], mode)


# fmt: off
test_same_as_torch = same_as_torch_on_the_cpu(
    lambda t, d: pooled(t, d, "max_pool", "dilation", "ceil_mode", "return_indices"),
    lambda t, d: F(t).max_pool2d(images(d, 2, ("int64", "uint8", "int8")), 3, 2, 1, return_indices=d.flag()),
    lambda t, d: pooled(t, d, "avg_pool", "ceil_mode", "count_include_pad", "divisor_override"),
    lambda t, d: adapted(t, d, "adaptive_max_pool", return_indices=d.flag()),
    lambda t, d: adapted(t, d, "adaptive_avg_pool"),
    lambda t, d: resized(t, d, d.one(2, 1, 3), d.one("nearest", "nearest-exact", "area"), specials=True),
    lambda t, d: resized(t, d, *d.one((2, "bilinear"), (1, "linear"), (3, "trilinear"), (2, "linear")), align_corners=d.flag()),
    lambda t, d: resized(t, d, 2, "bicubic", align_corners=d.flag()),
    lambda t, d: resized(t, d, 2, d.one("bilinear", "bicubic", "lanczos"), align_corners=d.flag(), antialias=True),
    lambda t, d: F(t).upsample(images(d, 2, ("uint8",), True), (d.int(1, 20), 6), mode=d.one("nearest", "nearest-exact")),
    lambda t, d: sampled(t, d, d.one(2, 3), d.one("bilinear", "nearest"), specials=True),
    lambda t, d: sampled(t, d, 2, "bicubic"),
    lambda t, d: F(t).affine_grid(d.finite(WIDE_FLOATS, (2, n := d.one(2, 3), n + 1)), (2, 1, *d.shape(n, n, 1)), d.flag()),
    lambda t, d: refolded(t, d),
    lambda t, d: t.pixel_shuffle(d.tensor(shape=(*d.shape(0, 2), d.one(8, 36, 4), 3, 2)), d.one(2, 3, 1)),
    lambda t, d: F(t).pixel_unshuffle(d.tensor(shape=(*d.shape(1, 3, 1), 6, d.one(4, 12))), d.one(2, 3)),
    lambda t, d: padded(t, d, d.one("reflect", "replicate", "circular", "constant")),
)
# fmt: on
