"""`cdist` against differences in float64."""

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor.backends.cpu import distances
from gpu_tensor.core.caching import forget_plans
from gpu_tensor.ops import distances as ops
from tests.numerics.common import FLOATS, assert_close, exact, extreme_units, moderate, on_both


def by_differences(a, b):
    return np.sqrt(((a[..., :, None, :] - b[..., None, :, :]) ** 2).sum(-1))


def by_product(x):
    """So few points would otherwise be subtracted."""
    return gt.cdist(x, x, compute_mode="use_mm_for_euclid_dist")


def clustered(count, depth, clusters, reach, seed=0):
    generator = np.random.default_rng(seed)
    centres = generator.uniform(1, 2, (clusters, depth)) * reach
    return centres[generator.integers(0, clusters, count)] + generator.normal(size=(count, depth))


@pytest.mark.parametrize("clusters", [1, 3, 40])
@pytest.mark.parametrize(
    ("device", "dtype", "count", "depth"),
    on_both(
        (gt.float32, 40, 19),
        cpu_only=[(gt.float32, 700, 2), (gt.float32, 600, 24), *((x, 200, 24) for x in FLOATS[1:])],
    ),
    ids=str,
)
def test_near_points_far_from_the_origin(device, dtype, count, depth, clusters):
    points = clustered(count, depth, clusters, 0.1 / gt.finfo(dtype).eps)
    x = gt.tensor(points, dtype=dtype, device=device)
    got = by_product(x)
    assert_close(got, by_differences(exact(x), exact(x)), 24)
    assert not exact(got).diagonal().any()


@pytest.mark.parametrize(
    ("device", "dtype"), on_both((gt.float32,), cpu_only=[(x,) for x in FLOATS[1:]]), ids=str
)
@pytest.mark.parametrize("count", [5, 40])
def test_huge_and_tiny_points(device, dtype, count):
    values = moderate((count, 19), dtype)
    huge, tiny = extreme_units(dtype)
    for unit in (huge / 16, tiny):
        x = gt.tensor(values * unit, dtype=dtype, device=device)
        got = by_product(x) if count == 40 else gt.cdist(x, x)
        assert_close(got, by_differences(values, values) * unit, 24)


def test_a_point_that_is_not_finite_spoils_only_its_own_distances(device):
    points = moderate((40, 19), gt.float32)
    points[3, 1], points[7, 2] = np.nan, np.inf
    x = gt.tensor(points, dtype=gt.float32, device=device)
    with np.errstate(invalid="ignore"):
        assert_close(by_product(x), by_differences(points, points), 24)


@pytest.mark.parametrize("shapes", [((3, 1, 200), (2, 90)), ((90,), (2, 200)), ((2, 30), (2, 700))])
def test_broadcast_batches_under_compile(shapes):
    a, b = (
        gt.tensor(clustered(np.prod(shape), 16, 2, 1e4), dtype=gt.float32).reshape(*shape, 16)
        for shape in shapes
    )
    got = gt.compile(lambda a, b: -gt.cdist(-a, -b))(a, b)
    assert_close(got, -by_differences(exact(a), exact(b)), 24)


@pytest.mark.parametrize("worth_threads", [0, 1 << 25])
def test_drawn_shapes_in_one_tile_and_in_many(monkeypatch, worth_threads):
    monkeypatch.setattr(distances, "_WORTH_THREADS", worth_threads)
    monkeypatch.setattr(distances, "_WIDE_SIDE", 16)
    monkeypatch.setattr(distances.blocks, "BLOCK", 512)
    forget_plans()
    generator = np.random.default_rng(0)
    for _ in range(30):
        depth, reach = generator.choice([1, 3, 17, 300]), generator.choice([0, 1e4])
        batch = generator.choice([1, 3], generator.integers(3))

        def points(depth=depth, reach=reach, batch=batch):
            shape = [*(generator.choice([1, n]) for n in batch), generator.choice([1, 9, 40])]
            values = clustered(np.prod(shape), depth, 2, reach).reshape(*shape, depth)
            x = gt.tensor(values, dtype=gt.float64 if depth == 3 else gt.float32)
            return x.mT.contiguous().mT if generator.random() < 0.3 else x

        a, b = points(), points()
        got = gt.cdist(a, b, compute_mode="use_mm_for_euclid_dist")
        assert_close(got, by_differences(exact(a), exact(b)), 24)
    forget_plans()


@pytest.mark.simulator
def test_tf32_is_not_used():
    x = gt.tensor(moderate((40, 19), gt.float32), dtype=gt.float32, device="cuda")
    usual = by_product(x)
    gt.set_float32_matmul_precision("high")
    try:
        assert gt.equal(by_product(x), usual)
    finally:
        gt.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(("clusters", "copies"), [(1, 1), (4, 1), (1, 150)])
def test_few_pairs_of_embeddings_are_subtracted(clusters, copies, monkeypatch):
    subtracted, norm = [], distances._NORM

    def counted(differences):
        subtracted.append(len(differences))
        return norm.partial(differences)

    monkeypatch.setattr(distances, "_NORM", norm._replace(partial=counted))
    x = gt.tensor(clustered(600 // copies, 96, clusters, 1e3), dtype=gt.float32).repeat(copies, 1)
    assert (gt.cdist(x, x) == 0).sum() == 600 * copies
    assert sum(subtracted) <= 1200


@pytest.mark.parametrize(
    ("depth", "clusters", "widens"), [(16, 1, True), (17, 1, False), (80, 1, False), (80, 4, True)]
)
def test_the_product_is_in_float64_where_many_pairs_cancel(depth, clusters, widens, monkeypatch):
    dtypes, product = [], distances.products.floats
    monkeypatch.setattr(
        distances.products, "floats", lambda a, *rest: dtypes.append(a.dtype) or product(a, *rest)
    )
    a, b = gt.tensor(clustered(1600, depth, clusters, 1e3), dtype=gt.float32).split([1500, 100])
    assert_close(gt.cdist(a, b), by_differences(exact(a), exact(b)), 24)
    assert (np.float64 in dtypes) == widens


@pytest.mark.parametrize(("shape", "products"), [((30, 8), 0), ((200, 8), 1), ((50, 30, 8), 1)])
def test_small_sets_are_subtracted(shape, products, monkeypatch):
    calls, product = [], ops._by_product
    monkeypatch.setattr(ops, "_by_product", lambda *given: calls.append(1) or product(*given))
    values = moderate(shape, gt.float32)
    x = gt.tensor(values, dtype=gt.float32)
    assert_close(gt.cdist(x, x), by_differences(values, values), 24)
    assert len(calls) == products
