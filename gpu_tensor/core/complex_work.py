"""Turns work on complex tensors into work on real views of them, which kernels exist for."""

from dataclasses import replace

from gpu_tensor import dtypes
from gpu_tensor.base import Spec, spec_of
from gpu_tensor.core import primitives
from gpu_tensor.core.errors import unsupported_dtype
from gpu_tensor.core.primitives import Gather, Map, Matmul, Primitive, Reduce, Scan, Scatter
from gpu_tensor.devices import CPU

_REAL_ONLY = (
    *(primitives.Arange, primitives.Softmax, primitives.Attention, primitives.Convolution),
    *(primitives.TopK, primitives.Search, primitives.Distances, primitives.Random),
)


def real_form(work: Primitive) -> Primitive | None:
    """The same work on other views of its tensors; None if backends take it as it is."""
    op, is_on_cpu = work.op, work.result.device is CPU  # where NumPy has faster complex loops
    if isinstance(work, Map):
        read_as = work.types[-1]
        if read_as.is_complex and read_as.category not in work.operator.kinds:
            raise unsupported_dtype(op, read_as)
        return None
    if isinstance(work, Gather) or (isinstance(work, Scatter) and work.combine == "set"):
        return _viewed(work, as_bits=work.result.dtype.itemsize == dtypes.int64.itemsize)
    if isinstance(work, Reduce | Scan | Scatter):
        combine = work.reducer if isinstance(work, Reduce) else work.combine
        if combine == "sum" and isinstance(work, Scan) and is_on_cpu:
            return None
        if combine in ("sum", "mean"):
            return _viewed(work, as_bits=False)
        if combine == "prod" and not isinstance(work, Scatter):
            return None
        op += f": {combine}" * isinstance(work, Scatter)
    elif not isinstance(work, _REAL_ONLY) and (is_on_cpu or not isinstance(work, Matmul)):
        return None
    specs = (*work.tensors, work.result)
    raise unsupported_dtype(op, next(each.dtype for each in specs if each.dtype.is_complex))


def _viewed(work: Primitive, as_bits: bool) -> Primitive:
    """With each number as one integer, or else as a pair of parts along a new last axis."""

    def shown(spec: Spec) -> Spec:
        if not spec.dtype.is_complex:  # an index
            return spec if as_bits else spec.viewed((*spec.shape, 2), (*spec.strides, 0))
        if as_bits:
            return spec_of(spec.shape, spec.strides, dtypes.int64, spec.device)
        return spec.as_real()

    return replace(work, results=(shown(work.result),), operands=tuple(map(shown, work.tensors)))
