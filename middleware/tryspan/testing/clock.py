"""A clock on which waits take no time."""

from __future__ import annotations

import asyncio
import heapq
import random
import threading
import time
import weakref
from itertools import count
from math import inf
from typing import Any

from ..core.clock import Clock
from .threads import POLL_SECONDS, OtherThreads

_SETTLING_TURNS = 12  # turns of the event loop in which other tasks can reach their own next wait
_STUCK_SECONDS = 0.2  # an event loop that has not turned for this long is blocked, and its tasks hold up no thread


class FakeClock(Clock):
    """Time moves only when something waits. Tasks wait side by side, and so do threads."""

    def __init__(self, seed: int = 0) -> None:
        self.elapsed = 0.0
        self._random = random.Random(seed)
        self._lock = threading.Condition()
        self._blocked: dict[int, tuple[float, threading.Event]] = {}
        """For each thread that waits: until when, and what would end the wait early."""
        self._loops: dict[int, tuple[float, float]] = {}
        """For each thread whose event loop waits for other threads: when its first task is due, and its last poll."""
        self._others, self._last_to_block = OtherThreads(), 0
        self._order = count()
        self._task_was_woken = False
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
            self._lock.notify_all()

    def block(self, seconds: float) -> None:
        self.block_until_set(threading.Event(), seconds)

    def block_until_set(self, event: threading.Event, at_most: float) -> None:
        """Whichever thread is due first moves the clock on, once no other has anything left to do before then."""
        ident = threading.get_ident()
        with self._lock:
            due = self.elapsed + at_most
            self._blocked[ident] = due, event
            if ident != self._last_to_block:
                self._last_to_block = ident
                self._others.expect_moves()
            try:
                while self.elapsed < due and not event.is_set():
                    if due < inf and self._may_move_to(due):
                        self.elapsed = due
                        self._lock.notify_all()
                    else:
                        self._lock.wait(POLL_SECONDS)
            finally:
                del self._blocked[ident]

    def _may_move_to(self, due: float) -> bool:
        """Whether every other thread is waiting, and neither it nor a task of its event loop is due sooner."""
        ident, lately = threading.get_ident(), time.monotonic() - _STUCK_SECONDS
        loops = {thread: first for thread, (first, at) in self._loops.items() if thread != ident and at > lately}
        is_next = all(other >= due and not event.is_set() for other, event in self._blocked.values())
        return is_next and min(loops.values(), default=inf) >= due and self._others.are_idle({*self._blocked, *loops})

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
            self._task_was_woken = True

    def _wake_next(self, loop: asyncio.AbstractEventLoop, turns: int) -> None:
        sleepers, ident = self._sleepers[loop], threading.get_ident()
        if self._task_was_woken and sleepers:
            self._task_was_woken, turns = False, _SETTLING_TURNS
        while sleepers and sleepers[0][2].done():
            heapq.heappop(sleepers)
        if not sleepers:
            del self._sleepers[loop]
            with self._lock:
                self._loops.pop(ident, None)
            return
        if not turns:
            due, _, woken = sleepers[0]
            with self._lock:
                if not self._may_move_to(due):  # a task may be waiting for one of those threads
                    self._loops[ident] = due, time.monotonic()
                    loop.call_later(POLL_SECONDS, self._wake_next, loop, _SETTLING_TURNS)
                    return
                self._loops.pop(ident, None)
                self.elapsed = max(self.elapsed, due)
            heapq.heappop(sleepers)
            woken.set_result(None)
        loop.call_soon(self._wake_next, loop, turns - 1 if turns else _SETTLING_TURNS)
