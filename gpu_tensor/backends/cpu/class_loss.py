"""The loss of picked classes: a gather, and a sum in float64."""

from typing import Any

import numpy as np

from gpu_tensor.backends.cpu import gather
from gpu_tensor.backends.cpu.threads import quiet
from gpu_tensor.base import Tensor, allocated, contiguous_spec
from gpu_tensor.core.cpu_primitives import ClassLoss
from gpu_tensor.core.primitives import Gather, Kernel


def prepare(work: ClassLoss) -> Kernel:
    scores, target, *_ = work.tensors
    shape = (target.shape[0], 1, *target.shape[1:])
    picked = contiguous_spec(target.shape, scores.dtype, scores.device)
    views = [contiguous_spec(shape, each.dtype, each.device) for each in (scores, target)]
    pick = gather.prepare(Gather(work.op, (views[0],), (scores, views[1]), 1))
    is_reduced, ignored = work.reduction != "none", np.array(work.ignore_index, np.int64)

    def kernel(result: Tensor, input: Tensor, classes: Tensor, weight: Any = None) -> None:
        is_ignored = classes._array == ignored
        if skipped := np.count_nonzero(is_ignored):
            given, classes = classes, allocated(target)
            np.multiply(given._array, ~is_ignored, classes._array)
        losses = allocated(picked) if is_reduced else result
        pick(losses, input, classes)
        values, counted = losses._array, target.numel - skipped
        if weight is not None:
            weights = weight._array.take(classes._array, mode="wrap")
            values *= weights
            if skipped:
                weights[is_ignored] = 0
            counted = np.add.reduce(weights, None, np.float64)
        if skipped:
            values[is_ignored] = -0.0
        if is_reduced:
            total = 0.0 - np.add.reduce(values, None, np.float64)
            result._array[()] = total / counted if work.reduction == "mean" else total
        else:
            np.negative(values, values)

    return lambda *tensors: quiet().run(kernel, *tensors)
