"""One caller's blocking work in threads, one step after another.

A step is never interrupted; only the wait for it is. So a timeout, Ctrl-C or a cancellation cannot cut a write in two,
and the step that tidies up comes after whatever was under way, even if nobody waits for it any more.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ..core.clock import SYSTEM_CLOCK, Signal, drive
from .errors import StoreError
from .resources import Resources
from .workers import Rank, ThreadStep

T = TypeVar("T")


def _after(step: ThreadStep[Any] | None, action: Callable[[], object]) -> None:
    """When the step is over, which may be now."""
    if step:
        step.over.add_done_callback(lambda _: action())
    else:
        action()


class Steps:
    """With `blocking`, no method suspends, and `drive` can run them."""

    def __init__(self, resources: Resources, blocking: bool, timeout: float) -> None:
        self.resources, self.blocking, self.timeout = resources, blocking, timeout
        self._last: ThreadStep[Any] | None = None
        self._function: ThreadStep[Any] | None = None

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.over.done()

    def then(self, action: Callable[[], object]) -> None:
        _after(self._last, action)

    def after_thread(self, action: Callable[[], object]) -> None:
        _after(self._function, action)

    async def ask(self, work: Callable[[], T], rank: Rank = Rank.USUAL, asked: float | None = None) -> T:
        """Work on the store. The wait ends if that is silent, whatever the driver does, and queued work is dropped."""
        step = self._queue(work, rank, asked)
        try:
            return await self._value(step)
        finally:
            step.over.cancel()

    async def tell(self, work: Callable[[], T], rank: Rank) -> T:
        """Work on the store that is done even if nobody waits, and before the process ends unless the store hangs."""
        step = self._queue(work, rank)
        try:
            return await self._value(step)
        finally:
            self._see_through(step)

    def post(self, work: Callable[[], object], rank: Rank) -> None:
        """`tell`, without the wait."""
        self._see_through(self._queue(work, rank))

    async def in_thread(self, work: Callable[[], T]) -> T:
        """The user's function, for as long as it takes. The process waits for it too."""
        step = ThreadStep(work)

        def do() -> None:
            step.do()
            step.over.set_result(None)

        threading.Thread(target=do, name="tryspan", daemon=False).start()
        self._last = self._function = step
        return await self._value(step)

    def _queue(self, work: Callable[[], T], rank: Rank, asked: float | None = None) -> ThreadStep[T]:
        step = ThreadStep(work, self._last if self.busy else None)
        self.then(lambda: self.resources.workers.submit(step, rank, asked))
        self._last = step
        return step

    def _see_through(self, step: ThreadStep[Any]) -> None:
        if not step.over.done():
            self.resources.workers.before_exit(lambda: drive(self._wait(step, blocking=True)))

    async def _value(self, step: ThreadStep[T]) -> T:
        if not await self._wait(step, self.blocking):
            raise StoreError(f"the ledger's store did not answer within {self.timeout:g} s")
        if step.error is not None:
            raise step.error
        return step.value

    async def _wait(self, step: ThreadStep[Any], blocking: bool) -> bool:
        signal = Signal(blocking)
        step.over.add_done_callback(signal.set)
        while not step.over.done() and (left := self.timeout - self.resources.workers.unanswered(step)) > 0:
            await signal.wait(SYSTEM_CLOCK, left)
        return step.over.done()
