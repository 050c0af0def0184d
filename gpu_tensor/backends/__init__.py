"""Backends carry out primitives on a device; ops have already decided what they mean."""

from gpu_tensor.backends import cpu as cpu
from gpu_tensor.backends import cuda as cuda
from gpu_tensor.backends import cudnn as cudnn
from gpu_tensor.backends import mkldnn as mkldnn
from gpu_tensor.backends import mps as mps
