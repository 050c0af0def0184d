"""Capturing a loop's body once and replaying it. docs/graphs.md says what can be captured."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, NoReturn
from weakref import WeakValueDictionary

from gpu_tensor import dtypes
from gpu_tensor.base import Tensor, allocated, contiguous_spec
from gpu_tensor.core import dispatch
from gpu_tensor.core.caching import planned
from gpu_tensor.core.capture import Capture
from gpu_tensor.core.recording import (
    Uncapturable,
    kept_casts,
    recordings,
    refuse_in_capture,
    settle_where,
    this_thread,
)
from gpu_tensor.devices import device
from gpu_tensor.random import Generator

if TYPE_CHECKING:
    from gpu_tensor.cuda import Stream

_ERROR_MODES = "global", "thread_local", "relaxed"
_NAN_BYTE = 0xFF  # a float of any type is NaN if all its bytes are this

_call_of = planned(dispatch.call_of)


class GraphPool:
    """Memory that holds nothing from one replay to the next, so that graphs can share it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # held by a replay
        self._blocks: WeakValueDictionary[tuple[device, str], Tensor] = WeakValueDictionary()

    def reserve(self, place: device, purpose: str, nbytes: int) -> Tensor:
        """A block of at least this size, which lasts while some graph keeps it."""
        block = self._blocks.get((place, purpose))
        if block is None or block._spec.numel < nbytes:
            block = allocated(contiguous_spec((nbytes,), dtypes.uint8, place))
            self._blocks[place, purpose] = block
        return block


def graph_pool_handle() -> GraphPool:
    """A `pool=` through which graphs share the memory of their intermediate results."""
    return GraphPool()


def is_current_stream_capturing() -> bool:
    """Whether this thread is capturing a graph."""
    return this_thread.capture is not None


class _Replay:
    """A finished capture, with all the memory that it uses."""

    def __init__(self, capture: Capture, place: device, pool: GraphPool) -> None:
        self._lock, self._draws = pool.lock, list(capture.draws.values())
        self._calls, self._arena = capture.calls(partial(pool.reserve, place, "intermediates"))
        reserve_scratch = partial(pool.reserve, place, "scratch")
        self._run = self._arena._spec.backend.graph_of(self._calls, self._arena, reserve_scratch)

    def __call__(self) -> None:
        with self._lock:
            for draws in self._draws:
                draws.advance()
            if dispatch.is_observed():  # a profile times each call
                for work, arguments in self._calls:
                    _call_of(work).bare_kernel(*arguments)
            else:
                self._run()


class CUDAGraph:
    """Ops that are captured once and then replayed, at almost no cost to the host."""

    def __init__(self) -> None:
        self._capture: Capture | None = None
        self._pool: GraphPool | None = None  # from the start of a capture until a reset
        self._replay: _Replay | None = None  # stays None if nothing was captured

    def __del__(self) -> None:
        if self._capture is not None and self._capture is this_thread.capture:
            self.reset()  # as nothing else could end it

    def __reduce__(self) -> NoReturn:
        raise TypeError("a graph is tied to its tensors' memory, so it cannot be copied or pickled")

    def capture_begin(
        self, pool: GraphPool | None = None, capture_error_mode: str = "global"
    ) -> None:
        """From now until `capture_end`, this thread's ops are written down and do not run."""
        refuse_in_capture(Uncapturable.NESTING)
        if self._pool is not None:
            raise RuntimeError("this graph holds a capture already; call reset() first")
        if not isinstance(pool, GraphPool | None):
            raise TypeError(f"pool must come from graph_pool_handle() or pool(), not {pool!r}")
        if capture_error_mode not in _ERROR_MODES:
            raise ValueError(f"capture_error_mode {capture_error_mode!r} is not in {_ERROR_MODES}")
        capture, pool = Capture(), pool or GraphPool()
        capture.begin()
        self._capture, self._pool = capture, pool

    def capture_end(self) -> None:
        """Makes the graph ready to replay. If that fails, it is left empty."""
        capture, pool = self._capture, self._pool
        if capture is None or pool is None:
            raise RuntimeError("capture_end: this graph is not being captured")
        self.reset()
        if capture.refusal:
            raise RuntimeError(f"the graph is empty, as its capture failed: {capture.refusal}")
        if capture.device:
            self._replay = _Replay(capture, capture.device, pool)
        self._pool = pool

    def replay(self) -> None:
        """Runs the captured ops on the current stream, with the values now in their tensors."""
        refuse_in_capture(Uncapturable.NESTING)
        self._captured("replay")
        if kept_casts:
            kept_casts.clear()
        replay = self._replay
        if replay and recordings:
            settle_where(lambda tape: True)
            dispatch.run_kernel(replay)
        elif replay:
            replay()

    def reset(self) -> None:
        """Empties the graph and frees its memory, or gives up a capture. Outputs stay valid."""
        capture = self._capture
        if capture is not None and capture is not this_thread.capture:
            raise RuntimeError("a capture must end in the thread that began it")
        self._capture = self._pool = self._replay = None
        if capture is not None:
            capture.end()
            for output in capture.outputs():  # which might else hold an earlier, plausible result
                dispatch.plan_copy(output._spec, int, "fill_").kernel(output, _NAN_BYTE)

    def pool(self) -> GraphPool:
        """A `pool=` through which another graph shares this one's memory."""
        return self._captured("pool")

    def register_generator_state(self, generator: Generator) -> None:
        """Not needed: a graph follows every generator that it draws from."""
        if not isinstance(generator, Generator):
            raise TypeError(f"expected a gpu_tensor.Generator, not {generator!r}")

    def _captured(self, op: str) -> GraphPool:
        if self._pool is None or self._capture is not None:
            raise RuntimeError(f"{op}: the graph is empty; it needs a capture that has succeeded")
        return self._pool


@contextmanager
def graph(
    cuda_graph: CUDAGraph,
    pool: GraphPool | None = None,
    stream: Stream | None = None,
    capture_error_mode: str = "global",
) -> Iterator[None]:
    """A context whose ops are captured in `cuda_graph`. After an error, that is left empty."""
    if not isinstance(cuda_graph, CUDAGraph):
        raise TypeError(f"graph: expected a CUDAGraph, not {type(cuda_graph).__name__}")
    with stream or nullcontext():
        cuda_graph.capture_begin(pool, capture_error_mode)
        try:
            yield
            cuda_graph.capture_end()
        except BaseException:
            cuda_graph.reset()
            raise
