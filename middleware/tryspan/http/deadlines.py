"""Holding httpx to a moment in time. Its own timeouts start afresh with every byte, so a trickle escapes them."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from math import inf
from typing import Any

from ..core.call import Call
from ..core.journal import Journal

_LEAST_SECONDS = 1e-4  # a timeout of 0 would make the socket non-blocking
# Each greenlet has its own, which a `threading.local` made before gevent's patch would not give it.
ACTIVE: ContextVar[Timeouts | None] = ContextVar("tryspan.timeouts", default=None)


class Timeouts(dict[str, float | None]):
    """The `timeout` extension of one request: the client's own values, cut to the time that the attempt has left."""

    reading: Any = None
    runner: int | None = None
    """The thread that is in a blocking step."""
    times_reads = False
    """`run` enforces the client's read timeout, which saves the transport a timer for each chunk."""
    interruptible = False
    shares_socket = False
    """A timeout of the socket would end other calls too."""
    ran_out = fell_silent = False
    """Whether a step has reached its time, and whether that was the client's own timeout."""
    _until = _timer_due = _silent_by = inf
    _timer: asyncio.TimerHandle | None = None
    _task: asyncio.Task[Any] | None = None
    _expired = _timer_is_older = _interrupted = False

    def __init__(self, own: Mapping[str, float | None], call: Call) -> None:
        super().__init__(own)
        self._now, self._blocking, self._cutoff = call.clock.now, call.blocking, call.deadline
        self.pid = os.getpid()
        """A forked child has the same sockets, and must leave them to this process."""

    def get(self, kind: str, default: Any = None) -> Any:
        if self.times_reads and kind == "read":
            return None
        if kind in ("connect", "pool"):
            return self._cut(kind, self._until)
        if self._cutoff == inf or self.shares_socket or not self._blocking:  # `run` cancels a task
            return dict.get(self, kind)
        # A transport may ask once for a whole body, so reads get only the bound that never moves.
        return self._cut(kind, self._cutoff)

    def own(self, kind: str) -> float | None:
        return dict.get(self, kind)

    def left(self, kind: str) -> float | None:
        """Seconds that the step under way may wait."""
        return self._cut(kind, self._until)

    def step_left(self) -> float:
        """Seconds until a blocking step must end, the client's own timeouts aside."""
        if self._interrupted:
            return 0.0
        left = self._until - self._now()
        self.ran_out = left <= 0
        return left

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
            self._silent_by = self._now() + silence
            if self._silent_by < until:
                until = self._until = self._silent_by
        if until == inf and not self.interruptible:
            return step() if self._blocking else await step()
        if until <= self._now() or self._interrupted:
            raise TimeoutError
        if self._blocking:
            token, self.runner = ACTIVE.set(self), threading.get_ident()
            try:
                return step()
            finally:
                self.runner = None
                ACTIVE.reset(token)
        # As `asyncio.timeout`, but one timer serves many steps: a timer for each chunk doubles the cost of reading it.
        task = self._task = asyncio.current_task()
        cancelling = task.cancelling() if task else 0
        self._timer_is_older = True
        if until < self._timer_due:
            self._arm()
        try:
            return await step()
        except BaseException as error:
            self.stop_timer()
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
            if self.pid != os.getpid():
                return
            self._interrupted = True
            with suppress(OSError, RuntimeError):  # the socket or the loop is closed already
                if loop:
                    loop.call_soon_threadsafe(self.cancel_step)
                elif stream := self.reading:
                    stream.get_extra_info("socket").shutdown(socket.SHUT_RDWR)

        journal.interrupts.add(interrupt)
        self.interruptible, self._interrupted = True, journal.over
        try:
            yield
        finally:
            self.interruptible = self._interrupted = False
            journal.interrupts.discard(interrupt)

    def stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = None, inf

    def _arm(self) -> None:
        self.stop_timer()
        self._timer_due, self._timer_is_older = self._until, False
        self._timer = asyncio.get_running_loop().call_later(self._until - self._now(), self._on_timer)

    def _on_timer(self) -> None:
        self.stop_timer()
        if self._task and self._timer_is_older:  # it was set for an earlier step
            self._arm()
        elif self._task:
            self.ran_out, self.fell_silent = True, self._until == self._silent_by
            self.cancel_step()

    def cancel_step(self) -> None:
        """End the async step under way with a TimeoutError."""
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


def active_timeouts() -> Timeouts | None:
    """Those of the blocking step under way here. A hook may have handed a copy of its context to other work."""
    timeouts = ACTIVE.get()
    return timeouts if timeouts is not None and timeouts.runner == threading.get_ident() else None
