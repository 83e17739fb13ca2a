"""Below httpx: holding it to a moment in time, and seeing what it has already received.

Its own timeouts start afresh with every byte, so a trickle escapes them. Private names used: httpcore's `SyncStream`,
and the way from a response to h11's buffer.
"""

from __future__ import annotations

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from functools import cache, wraps
from importlib import import_module
from math import inf
from typing import Any

from ..core.call import Call
from ..core.journal import Journal

_WRITE_BYTES = 64 * 1024
_LEAST_SECONDS = 1e-4  # a timeout of 0 would make the socket non-blocking


class _Active(threading.local):
    timeouts: Timeouts | None = None


_active = _Active()


class Timeouts(dict[str, float | None]):
    """The `timeout` extension of one request: the client's own values, cut to the time that the attempt has left."""

    def __init__(self, own: Mapping[str, float | None], call: Call) -> None:
        super().__init__(own)
        self._now, self._blocking, self._cutoff = call.clock.now, call.blocking, call.deadline
        self._until = self._timer_due = inf
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[Any] | None = None
        self._expired = self._timer_is_older = False
        self._interruptible = self._interrupted = False
        self.reading: Any = None
        self.times_reads = False
        """`run` keeps the client's read timeout, and spares the transport a timer of its own for each chunk."""

    def get(self, kind: str, default: Any = None) -> Any:
        if self.times_reads and kind == "read":
            return None
        # A transport may ask once for a whole body, so reads get only the bound that never moves.
        return self._cut(kind, self._until if kind in ("connect", "pool") else self._cutoff)

    def left(self, kind: str) -> float | None:
        """Seconds that the step under way may wait."""
        return self._cut(kind, self._until)

    def _cut(self, kind: str, until: float) -> float | None:
        own = dict.get(self, kind)
        if until == inf:
            return own
        left = max(until - self._now(), _LEAST_SECONDS)
        return left if own is None else min(own, left)

    async def run(self, until: float, step: Callable[[], Any]) -> Any:
        """The result of one step of I/O, sync or async. Raises TimeoutError, or httpx's own, at `until`."""
        until = self._until = until if until < self._cutoff else self._cutoff
        if self.times_reads and (silence := dict.get(self, "read")) is not None:
            until = self._until = min(until, self._now() + silence)
        if until == inf and not self._interruptible:
            return step() if self._blocking else await step()
        if until <= self._now() or self._interrupted:
            raise TimeoutError
        if self._blocking:
            outer, _active.timeouts = _active.timeouts, self
            try:
                return step()
            finally:
                _active.timeouts = outer
        # As `asyncio.timeout`, but one timer serves many steps: a timer for each chunk doubles the cost of reading it.
        task = self._task = asyncio.current_task()
        cancelling = task.cancelling() if task else 0
        self._timer_is_older = True
        if until < self._timer_due:
            self._arm()
        try:
            return await step()
        except BaseException as error:
            self.rest()
            expired, self._expired = self._expired, False
            if expired and task and task.uncancel() <= cancelling and isinstance(error, asyncio.CancelledError):
                raise TimeoutError from None
            raise
        finally:
            self._task = None
            if self._expired and task:  # the step caught the cancellation and returned
                self._expired = False
                task.uncancel()

    @contextmanager
    def ended_with(self, journal: Journal) -> Iterator[None]:
        """Within this, the end of the call cuts the step under way short, from any thread."""
        loop = None if self._blocking else asyncio.get_running_loop()

        def interrupt() -> None:
            self._interrupted = True
            with suppress(OSError, RuntimeError):  # the socket or the loop is closed already
                if loop:
                    loop.call_soon_threadsafe(self._expire)
                elif (stream := self.reading) and not _is_shared(stream):
                    stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

        journal.interrupts.add(interrupt)
        self._interruptible, self._interrupted = True, journal.over
        try:
            yield
        finally:
            self._interruptible = self._interrupted = False
            journal.interrupts.discard(interrupt)

    def rest(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = None, inf

    def _arm(self) -> None:
        self.rest()
        self._timer_due, self._timer_is_older = self._until, False
        self._timer = asyncio.get_running_loop().call_later(self._until - self._now(), self._ring)

    def _ring(self) -> None:
        self.rest()
        if self._task and self._timer_is_older:  # it was set for an earlier step
            self._arm()
        else:
            self._expire()

    def _expire(self) -> None:
        if self._task and not self._expired:
            self._expired = True
            self._task.cancel()

    def socket_timeout(self, kind: str) -> float | None:
        left, own = self._until - self._now(), dict.get(self, kind)
        if left <= 0 or self._interrupted:
            raise TimeoutError
        if left == inf:
            return own
        return own if own is not None and own < left else max(left, _LEAST_SECONDS)


@cache
def watch_sockets(httpx_name: str) -> None:
    """Make blocking sockets ask for the time left before each read and write, within `Timeouts.run` only.

    It is done on the class, since a connection from the pool is out of reach until its headers have arrived.
    """
    stream = import_module(httpx_name.replace("httpx", "httpcore") + "._backends.sync").SyncStream
    read, write = stream.read, stream.write

    @wraps(read)
    def read_in_time(self: Any, max_bytes: int, timeout: float | None = None) -> Any:
        timeouts = _active.timeouts
        if timeouts is None:
            return read(self, max_bytes, timeout)
        timeouts.reading = self
        try:
            return read(self, max_bytes, timeouts.socket_timeout("read"))
        finally:
            timeouts.reading = None

    @wraps(write)
    def write_in_time(self: Any, buffer: bytes, timeout: float | None = None) -> None:
        timeouts = _active.timeouts
        if timeouts is None:
            write(self, buffer, timeout)
            return
        for start in range(0, len(buffer), _WRITE_BYTES):
            write(self, buffer[start : start + _WRITE_BYTES], timeouts.socket_timeout("write"))

    stream.read, stream.write = read_in_time, write_in_time


def _is_shared(stream: Any) -> bool:
    """HTTP/2 has other requests on the same socket."""
    tls = stream.get_extra_info("ssl_object")
    return tls is not None and tls.selected_alpn_protocol() == "h2"


def receive_buffer(response: Any) -> Sized | None:
    """What has come off the socket and is not parsed yet. None on a transport that is not as expected."""
    stream = response.stream
    for _ in range(6):
        stream = getattr(stream, "_stream", None) or getattr(stream, "_httpcore_stream", stream)
    parser = getattr(getattr(stream, "_connection", None), "_h11_state", None)
    buffer = getattr(parser, "_receive_buffer", None)
    return buffer if isinstance(buffer, Sized) else None
