"""Guesses from a prompt's work what a language model does next, so that it can be compiled ahead.

Generation repeats a prompt's ops on one token. Which axis counts tokens is not known, so each that
could is tried. A wrong guess costs a compile on another thread, once, and changes no result.
"""

from collections.abc import Container, Iterator
from dataclasses import replace

from gpu_tensor.backends.cuda.planners.matmul.linear import layer_of
from gpu_tensor.backends.cuda.planners.matmul.skinny_tiles import MOST_NARROW_LINES
from gpu_tensor.base import Spec
from gpu_tensor.core.primitives import Attention, Gather, Map, Matmul, Primitive, Reduce, Softmax

LONG_PROMPT = 512  # tokens; with more, a layer often takes tiles that no usual prompt needs


def _shortened(spec: Spec, axis: int) -> Spec:
    """With one element along an axis, which is counted from the end."""
    if spec.rank < -axis:
        return spec
    shape = list(spec.shape)
    shape[axis] = 1
    shortened = spec.viewed(shape, spec.strides)
    return shortened.densified() if spec.is_dense else shortened


def _token_axes(work: Primitive) -> tuple[list[int], Container[int]]:
    """The result's axes that may count tokens, and the places of the operands that have none."""
    rank = work.result.rank
    leading = list(range(-rank, -1))
    match work:
        case Map():
            return leading, ()
        case Gather():
            return leading, (0,)
        case Matmul() if min(spec.rank for spec in work.tensors[:2]) > 1:
            return [-2], (1,)
        case Attention():
            return [-2], (1, 2)
        case Softmax():
            return [axis for axis in leading if axis + rank != work.dim], ()
        case Reduce() if rank == work.tensors[0].rank:
            return leading, ()
    return [], ()


def on_one_token(work: Primitive) -> Iterator[Primitive]:
    axes, kept = _token_axes(work)
    for axis in axes:
        if work.result.shape[axis] > 1:
            operands = tuple(
                _shortened(each, axis) if isinstance(each, Spec) and place not in kept else each
                for place, each in enumerate(work.operands)
            )
            results = tuple(_shortened(each, axis) for each in work.results)
            step = replace(work, results=results, operands=operands)
            yield replace(step, is_causal=False) if isinstance(step, Attention) else step


def on_a_longer_prompt(work: Primitive) -> Iterator[Primitive]:
    """For a linear layer: the same on the most rows that a skinny kernel takes, or on many."""
    if not isinstance(work, Matmul):
        return
    layer, rows = layer_of(work)
    if layer and 1 < rows < MOST_NARROW_LINES:
        yield layer.on(MOST_NARROW_LINES)
    elif layer and MOST_NARROW_LINES < rows < LONG_PROMPT:
        yield replace(layer.on(LONG_PROMPT), library="gpu_tensor")  # a guess must not load cuBLAS
