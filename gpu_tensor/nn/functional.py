"""PyTorch's `nn.functional`, for inference."""

from gpu_tensor.nn.activations import gelu, log_softmax, logsigmoid, relu, silu, softmax, softplus
from gpu_tensor.nn.bilinear import bilinear
from gpu_tensor.nn.classes import cross_entropy, one_hot
from gpu_tensor.nn.convolution import (
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from gpu_tensor.nn.layers import embedding, layer_norm, linear, normalize, rms_norm
from gpu_tensor.nn.sdpa import scaled_dot_product_attention
from gpu_tensor.ops.norms import cosine_similarity
from gpu_tensor.ops.padding import pad
from gpu_tensor.ops.pointwise import sigmoid, tanh

__all__ = [
    "bilinear",
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "cosine_similarity",
    "cross_entropy",
    "embedding",
    "gelu",
    "layer_norm",
    "linear",
    "log_softmax",
    "logsigmoid",
    "normalize",
    "one_hot",
    "pad",
    "relu",
    "rms_norm",
    "scaled_dot_product_attention",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]
