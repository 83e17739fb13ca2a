"""Time and chance, in one replaceable object; and the driver that lets a sync client run the same coroutines."""

from __future__ import annotations

import time
from collections.abc import Coroutine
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

    async def pause_until_done(self, task: Future[Any], at_most: float) -> None:
        import asyncio

        await asyncio.wait([task], timeout=at_most)


SYSTEM_CLOCK = Clock()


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
