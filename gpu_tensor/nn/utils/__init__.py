"""PyTorch's `nn.utils`, for inference."""

from gpu_tensor.compat.absent import explainer
from gpu_tensor.nn.init import _skip_init as skip_init
from gpu_tensor.nn.utils import fusion, parametrizations, parametrize, rnn
from gpu_tensor.nn.utils.fusion import fuse_conv_bn_eval
from gpu_tensor.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from gpu_tensor.nn.utils.weight_norm import remove_weight_norm, weight_norm

__getattr__ = explainer(__name__)
__all__ = [
    "weight_norm", "remove_weight_norm", "spectral_norm", "remove_spectral_norm", "skip_init",
    "parametrizations", "parametrize", "rnn", "fusion", "fuse_conv_bn_eval",
]  # fmt: skip
