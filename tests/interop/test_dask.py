"""The Dask example, on a cluster on loopback."""

import os
from unittest import mock

import numpy as np
import pytest
from distributed import Client, LocalCluster

import gpu_tensor as gt
from examples import dask_search

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    # Dask sets variables for malloc and BLAS, which other tests' children would inherit.
    with mock.patch.dict(os.environ), LocalCluster(n_workers=2, **options) as started:
        yield started


@pytest.fixture
def table(tmp_path):
    np.save(tmp_path / "table.npy", np.random.default_rng(0).normal(size=(1002, 16)))
    return str(tmp_path / "table.npy")


def test_the_search_is_exact(cluster, table, device):
    rows = np.load(table)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    similarities = rows[[5, 1001]] @ rows.T
    queries = gt.tensor(rows[[5, 1001]], dtype=gt.float32, device=device)
    with Client(cluster) as client:
        index = dask_search.Index(client, table, chunk_rows=250)  # the last has fewer than k rows
        scores, found = index.search(queries, k=4)
        assert all(client.has_what().values())
    np.testing.assert_array_equal(found, np.argsort(-similarities)[:, :4])
    np.testing.assert_allclose(scores, -np.sort(-similarities)[:, :4], atol=1e-6)


def test_the_command_takes_a_schedulers_address(cluster, table, capsys):
    dask_search.main([cluster.scheduler_address, "--table", table, "--chunk-rows", "400"])
    assert "nearest to row 2: 2 (1.000), " in capsys.readouterr().out
