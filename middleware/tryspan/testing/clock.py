"""A clock on which waits take no time."""

from __future__ import annotations

import asyncio
import heapq
import random
import threading
import time
import weakref
from itertools import count
from typing import Any

from ..core.clock import Clock

_SETTLING_TURNS = 12  # turns of the event loop in which other tasks can reach their own next wait


class FakeClock(Clock):
    """Time moves only when something waits. Tasks wait side by side; the waits of threads add up."""

    def __init__(self, seed: int = 0) -> None:
        self.elapsed = 0.0
        self._random = random.Random(seed)
        self._lock = threading.Lock()
        self._order = count()
        self._stirred = False
        """One task has woken another, which may in turn wake a third. Time stands still for that."""
        self._sleepers: weakref.WeakKeyDictionary[
            asyncio.AbstractEventLoop, list[tuple[float, int, asyncio.Future[None]]]
        ] = weakref.WeakKeyDictionary()

    def now(self) -> float:
        return self.elapsed

    def time_ns(self) -> int:
        return time.time_ns() + round(self.elapsed * 1e9)

    def random(self) -> float:
        return self._random.random()

    def advance(self, seconds: float) -> None:
        with self._lock:
            self.elapsed += seconds

    def block(self, seconds: float) -> None:
        self.advance(seconds)

    async def pause(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if loop not in self._sleepers:
            self._sleepers[loop] = []
            loop.call_soon(self._wake_next, loop, _SETTLING_TURNS)
        woken = loop.create_future()
        heapq.heappush(self._sleepers[loop], (self.elapsed + seconds, next(self._order), woken))
        await woken

    async def pause_until_done(self, task: asyncio.Future[Any], at_most: float) -> None:
        try:
            await super().pause_until_done(task, at_most)
        finally:
            self._stirred = True

    def _wake_next(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        sleepers = self._sleepers[loop]
        if not sleepers:
            del self._sleepers[loop]
            return
        if self._stirred:
            self._stirred, turns = False, _SETTLING_TURNS
        while sleepers and sleepers[0][2].done():
            heapq.heappop(sleepers)
        if sleepers and not turns:
            due, _, woken = heapq.heappop(sleepers)
            with self._lock:
                self.elapsed = max(self.elapsed, due)
            woken.set_result(None)
        loop.call_soon(self._wake_next, loop, turns - 1 if turns else _SETTLING_TURNS)
