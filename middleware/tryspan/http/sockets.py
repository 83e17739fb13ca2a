"""Below httpx: holding a blocking socket to a deadline. Private names used: httpcore's two streams."""

from __future__ import annotations

from functools import cache, wraps
from importlib import import_module
from typing import Any

from .deadlines import ACTIVE, active_timeouts

_WRITE_BYTES = 64 * 1024


def mark_shared(stream: Any) -> None:
    """HTTP/2 has other requests on the same socket, so `watch_sockets` leaves it alone."""
    if hasattr(stream, "tryspan_is_shared"):
        stream.tryspan_is_shared = True


@cache
def watch_sockets(httpx_name: str) -> None:
    """Make blocking sockets ask for the time left before each read and write, within `Timeouts.run` only.

    It is done on the class, since a connection from the pool is out of reach until its headers have arrived.
    """
    backend = import_module(httpx_name.replace("httpx", "httpcore") + "._backends.sync")
    _watch(backend.SyncStream)
    _watch(backend.TLSinTLSStream)  # behind an HTTPS proxy


def _watch(stream: Any) -> None:
    read, write = stream.read, stream.write

    @wraps(read)
    def read_in_time(self: Any, max_bytes: int, timeout: float | None = None) -> Any:
        if ACTIVE.get() is None or self.tryspan_is_shared or (timeouts := active_timeouts()) is None:
            return read(self, max_bytes, timeout)
        timeouts.reading = self
        try:
            return read(self, max_bytes, timeouts.socket_timeout("read"))
        finally:
            timeouts.reading = None

    @wraps(write)
    def write_in_time(self: Any, buffer: bytes, timeout: float | None = None) -> None:
        if ACTIVE.get() is None or self.tryspan_is_shared or (timeouts := active_timeouts()) is None:
            write(self, buffer, timeout)
            return
        for start in range(0, len(buffer), _WRITE_BYTES):
            write(self, buffer[start : start + _WRITE_BYTES], timeouts.socket_timeout("write"))

    stream.tryspan_is_shared = False
    stream.read, stream.write = read_in_time, write_in_time
