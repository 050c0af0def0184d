"""The module classes. What a file lists in its `__all__` is also a name of `nn`."""
# ruff: noqa: F403

from gpu_tensor.nn.modules.activation import *
from gpu_tensor.nn.modules.attention import *
from gpu_tensor.nn.modules.batchnorm import *
from gpu_tensor.nn.modules.container import *
from gpu_tensor.nn.modules.conv import *
from gpu_tensor.nn.modules.distance import *
from gpu_tensor.nn.modules.dropout import *
from gpu_tensor.nn.modules.flatten import *
from gpu_tensor.nn.modules.fold import *
from gpu_tensor.nn.modules.instancenorm import *
from gpu_tensor.nn.modules.linear import *
from gpu_tensor.nn.modules.loss import *
from gpu_tensor.nn.modules.module import *
from gpu_tensor.nn.modules.normalization import *
from gpu_tensor.nn.modules.padding import *
from gpu_tensor.nn.modules.pixelshuffle import *
from gpu_tensor.nn.modules.pooling import *
from gpu_tensor.nn.modules.sparse import *
from gpu_tensor.nn.modules.transformer import *
from gpu_tensor.nn.modules.upsampling import *
from gpu_tensor.nn.parameter import *
