"""On HTTP/2, a call that gives up ends its own stream and no other.

httpcore takes any timeout of the socket for the end of the connection, waits for its locks without limit, and never
tells the server that a stream was left. These patches act on requests whose timeouts are a `Timeouts`. The private
names that they use are listed below, and checked in `_patch`.
"""

from __future__ import annotations

import asyncio
import os
import select
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from functools import partial, wraps
from math import inf
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import wrapt

from .deadlines import Timeouts, active_timeouts
from .sockets import mark_shared
from .tasks import in_background

METHODS = (
    "_send_request_headers",
    "_receive_stream_event",
    "_wait_for_outgoing_flow",
    "_write_outgoing_data",
    "_response_closed",
)
FIELDS = "_events", "_used_all_stream_ids", "_h2_state._data_to_send"
BLOCKING_FIELDS = (
    "_network_stream",
    "_read_lock._lock",
    "_write_lock._lock",
    "_connection_terminated",
    "_read_exception",
)

_POLL_SECONDS = 0.05  # nothing can wake a thread on a shared socket, so it polls this often
_SMALL_WRITE_BYTES = 4096
_CANCEL = 8  # the error code of RST_STREAM
_Method = Callable[..., Any]


class _Stream(NamedTuple):
    request: Any
    timeouts: Timeouts
    window: int
    """The connection's when the request went out. Data for any stream moves it."""


_streams: WeakKeyDictionary[Any, dict[int, _Stream]] = WeakKeyDictionary()
_to_flush: WeakSet[Any] = WeakSet()


def watch_http2() -> None:
    """Patch each connection class once it is imported, which without h2 is never."""
    for package in ("httpcore", "httpcore2"):
        for side in ("_sync", "_async"):
            wrapt.register_post_import_hook(_patch, f"{package}.{side}.http2")


def _patch(module: Any) -> None:
    blocking = hasattr(module, "HTTP2Connection")
    try:
        kind = module.HTTP2Connection if blocking else module.AsyncHTTP2Connection
        attrgetter(*METHODS, *FIELDS, *(BLOCKING_FIELDS if blocking else ()))(kind(origin=None, stream=None))
        if blocking:
            attrgetter("_semaphore")(module.Semaphore(1))
    except (AttributeError, TypeError):
        return  # a private name has moved, so leave it unpatched
    flush = partial(_flush_now if blocking else _flush_soon, kind._write_outgoing_data)
    wait = _blocking_wait if blocking else _async_wait
    _replace(kind, "_send_request_headers", _noting_stream)
    _replace(kind, "_response_closed", partial(_resetting_stream, flush=flush))
    _replace(kind, "_receive_stream_event", partial(wait, has_come=_has_event))
    _replace(kind, "_wait_for_outgoing_flow", partial(wait, has_come=_has_window))
    _replace(kind, "_write_outgoing_data", _blocking_write if blocking else _async_write)
    if blocking:
        _replace(kind, "handle_request", _sharing_socket)
        _replace(module.Semaphore, "acquire", _blocking_place)


def _replace(kind: Any, name: str, around: Callable[[_Method], _Method]) -> None:
    method = getattr(kind, name)
    setattr(kind, name, wraps(method)(around(method)))


def _timeouts_of(request: Any) -> Timeouts | None:
    timeouts = request.extensions.get("timeout")
    return timeouts if isinstance(timeouts, Timeouts) else None


def _httpcore_of(thing: Any) -> Any:
    return sys.modules[type(thing).__module__.partition(".")[0]]


def _has_event(connection: Any, stream_id: int) -> bool:
    return bool(connection._events.get(stream_id))


def _has_window(connection: Any, stream_id: int) -> bool:
    return bool(connection._h2_state.local_flow_control_window(stream_id) > 0)


# The start and the end of a stream


def _noting_stream(send_headers: _Method) -> _Method:
    def note(self: Any, request: Any, stream_id: int) -> Any:
        if self._used_all_stream_ids and self in _streams:  # retired while this request waited for a place
            raise _httpcore_of(request).ConnectionNotAvailable
        if (timeouts := _timeouts_of(request)) is not None:
            stream = _Stream(request, timeouts, self._h2_state.inbound_flow_control_window)
            _streams.setdefault(self, {})[stream_id] = stream
        return send_headers(self, request, stream_id)

    return note


def _resetting_stream(closed: _Method, flush: _Method) -> _Method:
    def reset(self: Any, stream_id: int) -> Any:
        stream, h2 = _streams.get(self, {}).pop(stream_id, None), self._h2_state
        if stream and stream_id in h2.streams and h2.streams[stream_id].open and stream.timeouts.pid == os.getpid():
            timeouts = stream.timeouts
            if timeouts.fell_silent or (timeouts.ran_out and stream.window == h2.inbound_flow_control_window):
                self._used_all_stream_ids = True  # it may be dead: take no new request, and close after the last
            # Or the server would go on writing, and count the stream against its limit.
            with suppress(Exception):  # the connection has ended, and the stream with it
                h2.reset_stream(stream_id, _CANCEL)
                unread = sum(getattr(each, "flow_controlled_length", 0) for each in self._events[stream_id])
                h2.acknowledge_received_data(unread, stream_id)
                flush(self, stream.request)
        return closed(self, stream_id)

    return reset


def _flush_soon(write: _Method, connection: Any, request: Any) -> None:
    """One task writes all that has gathered by the time it starts."""

    async def flush() -> None:
        _to_flush.discard(connection)
        await write(connection, request)

    if connection not in _to_flush:
        in_background(flush).add_done_callback(lambda _: _to_flush.discard(connection))  # also if it never starts
        _to_flush.add(connection)


def _flush_now(write: _Method, connection: Any, request: Any) -> None:
    if _can_write(connection, _POLL_SECONDS):  # another thread may be writing. Or else it goes with the next write
        write(connection, request)


# Tasks, which a cancellation takes out of any wait


def _async_wait(wait: _Method, has_come: Callable[[Any, int], bool]) -> _Method:
    async def timed(connection: Any, request: Any, stream_id: int, timeouts: Timeouts) -> Any:
        timeouts.times_reads = True
        try:
            async with asyncio.timeout(timeouts.own("read")):
                return await wait(connection, request, stream_id)
        except TimeoutError:
            timeouts.fell_silent = True
            raise _httpcore_of(request).ReadTimeout from None
        finally:
            timeouts.times_reads = False

    def wait_alone(self: Any, request: Any, stream_id: int) -> Any:
        timeouts = _timeouts_of(request)
        if timeouts is None or timeouts.times_reads or has_come(self, stream_id):
            return wait(self, request, stream_id)
        return timed(self, request, stream_id, timeouts)

    return wait_alone


def _async_write(write: Callable[[Any, Any], Coroutine[Any, Any, None]]) -> _Method:
    """A write that is cancelled breaks the connection, so none runs in the call's own task."""

    async def write_whole(self: Any, request: Any) -> None:
        if _timeouts_of(request) is None:
            await write(self, request)
        elif (size := len(self._h2_state._data_to_send)) > _SMALL_WRITE_BYTES:
            await asyncio.shield(in_background(partial(write, self, request)))
        elif size:
            _flush_soon(write, self, request)

    return write_whole


# Threads, which wait before they touch the socket, and so can leave at any time


class _HasCome(Exception):
    """Another thread has read what this one was waiting for."""


class _ReadLock:
    """Stands in for a connection's. Within `_blocking_wait`, it is taken only when there is something to read."""

    taking: ContextVar[Callable[[], None] | None] = ContextVar("tryspan.taking_read_lock", default=None)

    def __init__(self, lock: Any) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        (self.taking.get() or self._lock.acquire)()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _sharing_socket(handle: _Method) -> _Method:
    def share(self: Any, request: Any) -> Any:
        if (timeouts := _timeouts_of(request)) is not None:
            timeouts.shares_socket = True
            if not isinstance(self._read_lock, _ReadLock):
                self._read_lock = _ReadLock(self._read_lock._lock)
        mark_shared(self._network_stream)
        return handle(self, request)

    return share


def _blocking_wait(wait: _Method, has_come: Callable[[Any, int], bool]) -> _Method:
    def take_lock(connection: Any, request: Any, stream_id: int, timeouts: Timeouts, silent_by: float) -> None:
        lock = connection._read_lock._lock
        while not has_come(connection, stream_id):
            if stream_id not in connection._events:
                raise _httpcore_of(request).ReadError("the stream was closed")
            seconds = _poll_seconds(timeouts, silent_by, request, "ReadTimeout")
            if lock.acquire(timeout=seconds):
                keep = False
                try:
                    keep = not has_come(connection, stream_id) and _can_read(connection, seconds)
                finally:
                    if not keep:
                        lock.release()
                if keep:
                    return
        raise _HasCome

    def wait_alone(self: Any, request: Any, stream_id: int) -> Any:
        timeouts = _timeouts_of(request)
        if timeouts is None:
            return wait(self, request, stream_id)
        token = _ReadLock.taking.set(partial(take_lock, self, request, stream_id, timeouts, _due(timeouts, "read")))
        try:
            while True:
                try:
                    return wait(self, request, stream_id)
                except _HasCome:
                    continue
        finally:
            _ReadLock.taking.reset(token)

    return wait_alone


def _blocking_write(write: _Method) -> _Method:
    def write_whole(self: Any, request: Any) -> None:
        if (timeouts := _timeouts_of(request)) is not None:
            if not (size := len(self._h2_state._data_to_send)):
                return
            due = _due(timeouts, "write")
            # A small write that can go does so also after the deadline: it may be the one that opens the connection.
            ready = size <= _SMALL_WRITE_BYTES and _can_write(self, 0)
            while not ready:
                ready = _can_write(self, _poll_seconds(timeouts, due, request, "WriteTimeout"))
        write(self, request)

    return write_whole


def _blocking_place(acquire: _Method) -> _Method:
    """The wait for one of the streams that the server allows."""

    def acquire_in_time(self: Any) -> None:
        if (timeouts := active_timeouts()) is None:
            acquire(self)
        elif not self._semaphore.acquire(blocking=False):
            while not self._semaphore.acquire(timeout=_poll_seconds(timeouts, inf, self, "PoolTimeout")):
                pass

    return acquire_in_time


def _due(timeouts: Timeouts, kind: str) -> float:
    own = timeouts.own(kind)
    return inf if own is None else time.monotonic() + own


def _poll_seconds(timeouts: Timeouts, due: float, of_httpcore: Any, error: str) -> float:
    """Seconds to wait before looking again. Raises httpcore's `error` once the step is over, or `due` has come."""
    left, own = timeouts.step_left(), due - time.monotonic()
    if left > 0 and own > 0:
        return min(left, own, _POLL_SECONDS)
    timeouts.fell_silent = own <= 0
    raise getattr(_httpcore_of(of_httpcore), error)("timed out")


def _can_read(connection: Any, seconds: float) -> bool:
    if connection._connection_terminated or connection._read_exception:  # a read then fails at once
        return True
    return _is_ready(connection._network_stream, seconds, writing=False)


def _can_write(connection: Any, seconds: float) -> bool:
    lock = connection._write_lock._lock
    if not lock.acquire(timeout=seconds):
        return False
    lock.release()
    return _is_ready(connection._network_stream, seconds, writing=True)


def _is_ready(network: Any, seconds: float, *, writing: bool) -> bool:
    if type(network).__name__ != "SyncStream":  # any other may hold bytes that its socket does not show
        return True
    sock = network.get_extra_info("socket")
    if (number := sock.fileno()) < 0 or (not writing and hasattr(sock, "pending") and sock.pending()):
        return True
    if not hasattr(select, "poll"):  # Windows
        return any(select.select([] if writing else [number], [number] if writing else [], [], seconds))
    poll = select.poll()
    poll.register(number, select.POLLOUT if writing else select.POLLIN)
    return bool(poll.poll(seconds * 1000))
