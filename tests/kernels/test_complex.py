"""NVRTC takes complex operators and products. tests/numerics and tests/ops simulate the former."""

import numpy as np
import pytest

import gpu_tensor as gt
from benchmarks.stubbed import stubbed_launches
from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.codegen.source import entry_of
from gpu_tensor.core import complex_operators
from gpu_tensor.core.operators import Operator
from tests.kernels.operators import compiled_together
from tests.kernels.sass import inspect

OPERATORS = [
    *complex_operators.FORMS.values(),
    *(each for each in vars(complex_operators).values() if isinstance(each, Operator)),
]


@pytest.mark.simulator
@pytest.mark.parametrize("dtype", [dtypes.complex64, dtypes.complex128], ids=str)
def test_every_operator_compiles(dtype):
    assert compiled_together(OPERATORS, dtype).spilled_bytes == 0


@pytest.mark.simulator
def test_products_down_long_columns():
    angles = np.random.default_rng(0).normal(size=(600, 4))
    values = np.exp(1j * angles).astype(np.complex64)
    z, expected = gt.tensor(values, device="cuda"), values.astype(np.complex128).cumprod(0)
    tolerance = 2 * len(values) ** 0.5 * gt.finfo(gt.float32).eps
    np.testing.assert_allclose(z.cumprod(0).numpy(), expected, tolerance)
    np.testing.assert_allclose(z.prod(0).numpy(), expected[-1], tolerance)
    with stubbed_launches() as log:
        z.cumprod(0), z.prod(0)
    assert "scan_columns_segments_prod_complex64" in [each.name for each in log.launches]
    for launch in log.launches:
        assert inspect(entry_of(launch).source, "sm_90").spilled_bytes == 0
