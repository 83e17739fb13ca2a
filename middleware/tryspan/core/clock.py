"""Time and chance, in one replaceable object; and the driver that lets a sync client run the same coroutines."""

from __future__ import annotations

import threading
import time
from collections.abc import Coroutine
from contextlib import suppress
from math import inf
from random import SystemRandom
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import Future

T = TypeVar("T")


class Clock:
    """The real clock. `tryspan.testing.FakeClock` is the other one."""

    _chance = SystemRandom()  # differs between forked workers, and leaves a seeded `random` alone

    def now(self) -> float:
        """Seconds since some fixed moment. Never goes back."""
        return time.monotonic()

    def time_ns(self) -> int:
        """The wall clock, for spans and for dates in headers."""
        return time.time_ns()

    def random(self) -> float:
        return self._chance.random()

    def block(self, seconds: float) -> None:
        time.sleep(seconds)

    async def pause(self, seconds: float) -> None:
        import asyncio  # here, because it is a third of the time that `import tryspan` takes

        await asyncio.sleep(seconds)

    def block_until_set(self, event: threading.Event, at_most: float) -> None:
        if at_most == inf or type(self).block is Clock.block:
            event.wait(None if at_most >= threading.TIMEOUT_MAX else at_most)
        elif not event.is_set():  # a clock that keeps its own time
            self.block(at_most)

    async def pause_until_done(self, task: Future[Any], at_most: float) -> None:
        import asyncio

        if at_most == inf or type(self).pause is Clock.pause:
            await asyncio.wait([task], timeout=None if at_most == inf else at_most)
            return
        timer = asyncio.ensure_future(self.pause(at_most))
        try:
            await asyncio.wait([task, timer], return_when=asyncio.FIRST_COMPLETED)
        finally:
            timer.cancel()


SYSTEM_CLOCK = Clock()


class Signal:
    """One wait of one thread or task, which any thread can end early."""

    def __init__(self, blocking: bool) -> None:
        self._event = threading.Event()
        self._future: Future[None] | None = None
        if not blocking:
            import asyncio

            self._future = asyncio.get_running_loop().create_future()

    def set(self, *_: object) -> None:
        if not self._event.is_set():
            self._event.set()
            if self._future:
                with suppress(RuntimeError):  # the loop is closed, so nobody waits
                    self._future.get_loop().call_soon_threadsafe(self._future.cancel)

    async def wait(self, clock: Clock, seconds: float) -> bool:
        """Whether it was set before the time was up."""
        if self._future:
            await clock.pause_until_done(self._future, seconds)
        else:
            clock.block_until_set(self._event, seconds)
        return self._event.is_set()


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose waits all block, with no event loop."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        result: T = done.value
        return result
    error = RuntimeError("a middleware awaited the event loop under a sync client; wait with `await call.sleep(s)`")
    try:
        coroutine.throw(error)  # lets the chain end its spans and free its connection
    finally:
        coroutine.close()
    raise error
