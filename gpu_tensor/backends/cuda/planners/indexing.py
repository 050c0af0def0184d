"""What the gather and scatter planners share."""

from gpu_tensor import dtypes
from gpu_tensor.backends.cuda.codegen import functors
from gpu_tensor.backends.cuda.codegen.functors import Index
from gpu_tensor.backends.cuda.codegen.plan import Code, Gpu, Parameter, construct, template
from gpu_tensor.backends.cuda.planners.map import STEPS_BY_WIDTH, THREADS
from gpu_tensor.base import Spec
from gpu_tensor.core import errors
from gpu_tensor.core.caching import planned_untyped
from gpu_tensor.core.primitives import Gather, Scatter
from gpu_tensor.layout import Ints

# Elements that are only moved share one kernel for each size.
MOVED_AS = {1: dtypes.uint8, 2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}


@planned_untyped
def split_strides(spec: Spec, dim: int) -> tuple[int, Ints]:
    """The stride that an index multiplies, and the strides that are left."""
    strides = [s if size > 1 else 0 for size, s in zip(spec.shape, spec.strides, strict=True)]
    return strides[dim], (*strides[:dim], 0, *strides[dim + 1 :])


def index_type(indexed: Spec, dim: int, *others: Spec) -> Index:
    # The indexed tensor is never walked, and its axes may overlap, so its numel does not count.
    return functors.index_type(others, max(indexed.span, indexed.shape[dim]))


def bounds(work: Gather | Scatter, index: Index, size: int) -> Code:
    return _bounds(work.op, index, size, size if work.wrap else 0)


@planned_untyped
def _bounds(op: str, index: Index, size: int, wrap: int) -> Code:
    fields = Parameter(index, size), Parameter(index, wrap), functors.reporter(errors.bad_index(op))
    return construct(template("Bounds", index), *fields)


def resident_blocks(index: Index, rank: int) -> int:
    """Left to itself, the compiler saves registers by putting loads off, or spills."""
    return 4 if index == "i32" and rank <= 3 else 2


def steps_for(elements: int, width: int, gpu: Gpu) -> int:
    """Vectors for each thread: several, once that leaves no multiprocessor idle."""
    steps = STEPS_BY_WIDTH[width]
    return steps if elements >= gpu.multiprocessors * THREADS * width * steps else 1
