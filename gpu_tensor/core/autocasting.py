"""Which ops `autocast` casts the operands of, and to what. An op looks only if `autocasts`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from enum import Enum
from types import FrameType
from typing import Any
from weakref import ref

from gpu_tensor import dtypes
from gpu_tensor.base import Tensor
from gpu_tensor.core.dispatch import plan_copy, run_kernel
from gpu_tensor.core.recording import is_shared, kept_casts, this_thread

autocasts: set[int] = set()  # the threads in which it is on


class _State(threading.local):
    def __init__(self) -> None:
        self.dtypes = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}
        self.enabled = {"cpu": False, "cuda": False}
        self.keeps_casts = True
        self.outer_settings: list[tuple[dtypes.dtype, bool, bool]] = []  # one for each context


state = _State()


class Policy(Enum):
    NARROW = "to the 16-bit dtype"
    FLOAT32 = "to float32"
    ALIKE = "to float32 if the operands' dtypes differ"


def _by_op(narrow: str, float32: str, alike: str) -> dict[str, Policy]:
    groups = zip(Policy, (narrow, float32, alike), strict=True)
    return {op: policy for policy, ops in groups for op in ops.split()}


_PRODUCTS = """
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d linear matmul mm bmm
    addmm baddbmm einsum vecdot multi_dot prelu scaled_dot_product_attention
"""
_ALWAYS_FLOAT32 = """
    cdist prod cross_entropy nll_loss kl_div l1_loss mse_loss smooth_l1_loss huber_loss
    binary_cross_entropy binary_cross_entropy_with_logits local_response_norm
"""
# PyTorch's lists, and the ops that it composes of those.
POLICIES = {
    "cuda": _by_op(
        narrow=_PRODUCTS + "mv",
        float32=_ALWAYS_FLOAT32
        + """
        acos asin cosh sinh tan erfinv exp expm1 log log2 log10 log1p reciprocal rsqrt pow square
        softplus softmax softmin log_softmax logsumexp sum cumsum cumprod norm vector_norm
        matrix_norm dist normalize cosine_similarity layer_norm rms_norm group_norm interpolate
        pairwise_distance gumbel_softmax trapezoid
        """,
        alike="cross dot vdot tensordot grid_sample index_put scatter_add",
    ),
    "cpu": _by_op(
        narrow=_PRODUCTS + "tensordot",
        float32=_ALWAYS_FLOAT32
        + """
        avg_pool3d max_pool3d adaptive_avg_pool3d adaptive_max_pool3d grid_sample polar trace
        quantile nanquantile view_as_complex stft fft ifft fft2 ifft2 fftn ifftn rfft irfft rfft2
        irfft2 rfftn irfftn hfft ihfft cholesky cholesky_ex cholesky_inverse cholesky_solve cond
        eig eigvals eigh eigvalsh inv inv_ex inverse lstsq matrix_rank pinverse qr solve svd svdvals
        """,
        alike="index_copy",
    ),
}
_LISTED = POLICIES["cuda"].keys() | POLICIES["cpu"].keys()

# The parts of the library that call ops on a model's behalf. The rest choose dtypes themselves.
_MODEL_CODE = (
    *("gpu_tensor.nn.modules", "gpu_tensor.nn.multihead", "gpu_tensor.distributions"),
    *("gpu_tensor.compat", "gpu_tensor.utils", "gpu_tensor.amp", "gpu_tensor.fusion"),
)


def set_enabled(device_type: str, is_enabled: bool) -> None:
    state.enabled[device_type] = is_enabled
    (autocasts.add if any(state.enabled.values()) else autocasts.discard)(threading.get_ident())


def _is_model_code(frame: FrameType | None) -> bool:
    while frame and frame.f_globals.get("__name__") == "gpu_tensor._tensor":  # such as __pow__
        frame = frame.f_back
    module = frame.f_globals.get("__name__", "") if frame else ""
    return not module.startswith("gpu_tensor.") or module.startswith(_MODEL_CODE)


def _flattened(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from value if type(value) in (list, tuple) else (value,)


def _is_eligible(value: object) -> bool:
    if not isinstance(value, Tensor):
        return False
    return value._spec.dtype.is_floating_point and value._spec.dtype is not dtypes.float64


def _cast(value: Any, dtype: dtypes.dtype) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_cast(each, dtype) for each in value)
    if not _is_eligible(value) or value._spec.dtype is dtype:
        return value
    call = plan_copy(value._spec.densified(dtype), value._spec, "autocast")
    # A graph casts on each replay, as the weights may have changed by then.
    is_kept = value._is_parameter and state.keeps_casts and not this_thread.capture
    if not is_kept or is_shared(storage := value._storage):
        return call.run(value)
    address, view = id(storage), (value._spec, value._offset, dtype)
    if (entry := kept_casts.get(address)) is None:
        entry = kept_casts[address] = ref(storage, lambda _: kept_casts.pop(address, None)), {}
    casts = entry[1]
    if view not in casts:
        casts[view] = run_kernel(call.run, value)  # at once: it outlives a compiled function
    return casts[view]


def autocast_arguments(op: str, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, Any]:
    """What the op is to take in their place. The op must call this itself, to show its caller."""
    if op not in _LISTED or not _is_model_code(sys._getframe(1).f_back):
        return arguments, keywords
    values = list(_flattened((*arguments, *keywords.values())))
    if keywords.get("out") is not None or any(isinstance(x, dtypes.SPELLINGS) for x in values):
        return arguments, keywords
    specs = [each._spec for each in values if isinstance(each, Tensor)]
    device_type = next((x.device.type for x in specs if x.device.type != "cpu"), "cpu")
    policy = POLICIES[device_type].get(op) if state.enabled.get(device_type) else None
    given = {each._spec.dtype for each in values if _is_eligible(each)}
    if policy is None or (policy is Policy.ALIKE and len(given) < 2):
        return arguments, keywords
    dtype = state.dtypes[device_type] if policy is Policy.NARROW else dtypes.float32
    return (
        tuple([_cast(each, dtype) for each in arguments]),
        {name: _cast(each, dtype) for name, each in keywords.items()},
    )
