"""Blocking work in threads, one step after another.

A step is never interrupted; only the wait for it is. So a timeout, Ctrl-C or a cancellation cannot cut a write in two,
and the step that tidies up comes after whatever was under way, even if nobody waits for it any more.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import Generic, TypeVar

from ..core.clock import SYSTEM_CLOCK
from .errors import StoreError

T = TypeVar("T")


class Step(Generic[T]):
    def __init__(self, work: Callable[[], T], after: Future[None] | None, daemon: bool) -> None:
        # The future carries nothing: asyncio would replace some exceptions, and complain of those that nobody reads.
        self.over: Future[None] = Future()
        self.error: BaseException | None = None
        threading.Thread(target=copy_context().run, args=(self._do, work, after), name="tryspan", daemon=daemon).start()

    def _do(self, work: Callable[[], T], after: Future[None] | None) -> None:
        try:
            if after:
                after.result()
            self.value = work()
        except BaseException as error:
            self.error = error
        self.over.set_result(None)


class Steps:
    """With `blocking`, no method suspends, and `drive` can run them."""

    def __init__(self, blocking: bool, timeout: float) -> None:
        self.blocking, self._timeout = blocking, timeout
        self._last: Future[None] | None = None

    @property
    def busy(self) -> bool:
        return self._last is not None and not self._last.done()

    def start(self, work: Callable[[], T], daemon: bool = True) -> Step[T]:
        """`daemon`, so that a store that hangs does not keep the process from ending."""
        step = Step(work, self._last, daemon)
        self._last = step.over
        return step

    async def ask(self, work: Callable[[], T]) -> T:
        """Work on the store, in bounded time whatever the driver does."""
        return await self.finish(self.start(work), self._timeout)

    async def finish(self, step: Step[T], timeout: float | None = None) -> T:
        if self.blocking:
            wait([step.over], timeout)
        else:
            await asyncio.wait([asyncio.wrap_future(step.over)], timeout=timeout)
        if not step.over.done():
            raise StoreError(f"the ledger's store did not answer within {timeout:g} s")
        if step.error is not None:
            raise step.error
        return step.value

    async def sleep(self, seconds: float) -> None:
        """On the real clock also in tests, since what is waited for takes real time."""
        if self.blocking:
            SYSTEM_CLOCK.block(seconds)
        else:
            await SYSTEM_CLOCK.pause(seconds)
