"""One step being played: its status, headers and bytes, with the waits passing on a clock."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import repeat
from math import inf

from ..core.clock import Clock
from ..core.values import Category
from .wire import Wire

_KEEP_ALIVE_SECONDS = 5.0
_FOR_EVER_SECONDS = 24 * 3600.0


class Playback:
    """Raises TimeoutError when a wait passes its limit, ConnectionError for a reset and EOFError for half a body."""

    def __init__(self, wire: Wire, clock: Clock, blocking: bool) -> None:
        self._wire, self._clock, self._blocking = wire, clock, blocking
        step = self._step = wire.step
        self._streams = wire.request.stream
        self._started = clock.now()
        self.status, self.closed = 200, False
        if step.raw:
            self.status, self._pieces = step.raw[0], iter(step.raw[1])
        elif step.error and not step.breaks:
            self.status, error = wire.error(step.error)
            self._pieces = iter([error])
        else:
            self._pieces = self._stream() if self._streams else self._whole()
        self.headers = {
            "content-type": "text/event-stream" if self._streams and self.status == 200 else "application/json",
            **dict.fromkeys(("x-request-id", "request-id"), f"req_{wire.number}"),
            **({} if step.retry_after is None else {"retry-after": str(step.retry_after)}),
            **{name.lower(): value for name, value in step.headers.items()},
        }

    async def head(self, limit: float) -> None:
        step = self._step
        if step.error is Category.CONNECTION:
            raise ConnectionResetError if step.breaks else ConnectionRefusedError
        await self._wait(inf if step.error is Category.TIMEOUT and step.breaks == "stall" else step.latency, limit)

    async def read(self, limit: float) -> bytes:
        breaks = self._step.breaks
        if piece := next(self._pieces, b""):
            await self._wait(self._step.interval, limit)
            return piece
        if breaks in ("stall", "keep_alive"):
            await self._wait(inf if breaks == "stall" else _KEEP_ALIVE_SECONDS, limit)
            return self._wire.keep_alive if self._streams else b"\n"
        if breaks == "reset":
            raise ConnectionResetError
        if breaks == "cut" and not self._streams:
            raise EOFError
        return b""

    def _whole(self) -> Iterator[bytes]:
        step = self._step
        if step.breaks == "flood":
            return repeat(b" " * 2**20)
        if step.breaks == "error" and step.error:
            return iter([self._wire.error(step.error)[1]])
        body = self._wire.whole()
        return iter([body[: len(body) // 2] if step.breaks else body])

    def _stream(self) -> Iterator[bytes]:
        step, wire = self._step, self._wire
        yield from wire.opening()
        if step.breaks == "flood":
            yield from repeat(b"x" * 2**20)
        elif step.breaks == "error" and step.error:
            yield wire.error_event(step.error)
        elif not step.breaks:
            yield from wire.closing()

    async def _wait(self, seconds: float, limit: float) -> None:
        wait = max(min(seconds, limit), 0.0)
        if seconds and self._clock.now() + wait > self._started + _FOR_EVER_SECONDS:
            raise AssertionError("this call would wait for ever: it has no timeout or deadline that ends the stall")
        if wait and self._blocking:
            self._clock.block(wait)
        elif wait:
            await self._clock.pause(wait)
        if seconds > limit:
            raise TimeoutError
