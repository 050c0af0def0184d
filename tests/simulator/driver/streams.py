"""Streams and events. Work is done at once; `ordering` records what CUDA would guarantee."""

import itertools
import threading
import time
from ctypes import c_float, c_int, c_uint, c_void_p
from types import SimpleNamespace

from ..cards import CARDS
from ..engine import KernelFault
from . import capture, ordering
from .calls import STATUSES, CudaError, c_call, put
from .devices import runtime_device

_NON_BLOCKING, _DISABLE_TIMING = 1, 2

waits = None  # a test may set this to a list, which gets the name of each call that waits

_handles = itertools.count(0x1000, 16)
_default_queues = [ordering.Queue(0, device) for device in range(len(CARDS))]
_queues, _events = {}, {}
_this_thread = threading.local()
_abandoned = [{} for _ in CARDS]  # the clocks of destroyed streams


def queue_of(stream, find_device=runtime_device):
    """0 and 1 both mean the current device's default stream, and 2 this thread's own there."""
    device = find_device()
    if stream in (0, 1):
        return _default_queues[device]
    if stream == 2:
        own = vars(_this_thread)
        if device not in own:
            own[device] = ordering.Queue(stream, device, _default_queues[device])
        return own[device]
    if stream not in _queues:
        raise KernelFault(f"stream {stream:#x} does not exist, or has been destroyed")
    return _queues[stream]


def _event(handle):
    runtime_device()
    return _events[handle]


def _awaited_queue(stream):
    queue = queue_of(stream)
    capture.check_wait(queue)
    capture.check_unsafe_call("waiting for a stream")
    return queue


def _awaited_event(handle):
    event = _event(handle)
    if event.capture:
        event.capture.refuse("CAPTURED_EVENT", "the event was last recorded in a capture")
    capture.check_unsafe_call("waiting for an event")
    return event


def _note_wait(name):
    if waits is not None:
        waits.append(name)


def _poll(clock):
    """Says "not yet" the first time that it is asked about work which nothing has waited for."""
    is_finished = ordering.is_finished(clock)
    ordering.host_waits_for(clock)
    return 0 if is_finished else STATUSES["NOT_READY"]


@c_call
def cudaStreamCreateWithPriority(stream: c_void_p, flags: c_uint, priority: c_int):
    handle, default = next(_handles), queue_of(0)
    peer = None if flags & _NON_BLOCKING else default
    _queues[handle] = ordering.Queue(handle, default.device, peer)
    put(stream, c_void_p(handle))


@c_call
def cudaStreamDestroy(stream: c_void_p):
    queue = queue_of(stream)
    _abandoned[queue.device][queue] = queue.clock.get(queue, 0)
    del _queues[stream]


@c_call
def cudaStreamSynchronize(stream: c_void_p):
    _note_wait("cudaStreamSynchronize")
    ordering.host_waits_for(_awaited_queue(stream).now())


@c_call
def cudaStreamQuery(stream: c_void_p):
    return _poll(_awaited_queue(stream).now())


@c_call
def cudaStreamWaitEvent(stream: c_void_p, event: c_void_p, flags: c_uint):
    _note_wait("cudaStreamWaitEvent")
    queue, state = queue_of(stream), _event(event)
    capture.check_legacy_use(queue)
    if state.capture in capture.active:
        state.capture.join(queue, state.nodes)
    elif state.capture:
        raise CudaError("INVALID_VALUE", "the event is of a capture that has ended")
    elif queue.capture and state.clock:
        queue.capture.refuse("STREAM_CAPTURE_ISOLATION", "the event is from outside the capture")
    else:
        queue.wait_for(state.clock)


@c_call
def cudaDeviceSynchronize():
    _note_wait("cudaDeviceSynchronize")
    device = runtime_device()
    capture.check_device_wait(device)
    with ordering.lock:
        for queue in (_default_queues[device], *_queues.values()):
            if queue.device == device:
                ordering.host_waits_for(queue.now())
        ordering.host_waits_for(_abandoned[device])


@c_call
def cudaEventCreateWithFlags(event: c_void_p, flags: c_uint):
    handle, is_timed = next(_handles), not flags & _DISABLE_TIMING
    _events[handle] = SimpleNamespace(
        device=runtime_device(), is_timed=is_timed, clock={}, seconds=None, capture=None
    )
    put(event, c_void_p(handle))


@c_call
def cudaEventDestroy(event: c_void_p):
    _event(event)
    del _events[event]


@c_call
def cudaEventRecord(event: c_void_p, stream: c_void_p):
    queue, state = queue_of(stream), _event(event)
    if queue.device != state.device:
        raise CudaError("INVALID_HANDLE", "the event is of another device")
    capture.check_legacy_use(queue)
    state.capture = queue.capture
    if queue.capture:
        state.nodes = queue.capture.follows[queue].copy()
    else:
        state.clock, state.seconds = queue.now(), time.perf_counter()


@c_call
def cudaEventSynchronize(event: c_void_p):
    _note_wait("cudaEventSynchronize")
    ordering.host_waits_for(_awaited_event(event).clock)


@c_call
def cudaEventQuery(event: c_void_p):
    return _poll(_awaited_event(event).clock)


@c_call
def cudaEventElapsedTime(milliseconds: c_void_p, first: c_void_p, second: c_void_p):
    """The time is the host's, and says nothing of a GPU's."""
    start, end = _event(first), _event(second)
    for event in start, end:
        if not event.is_timed or event.seconds is None:
            raise CudaError("INVALID_HANDLE", "not recorded, or not timed")
        if not ordering.is_finished(event.clock):
            raise CudaError("NOT_READY", "nothing has waited for the event")
    put(milliseconds, c_float(1000 * (end.seconds - start.seconds)))
