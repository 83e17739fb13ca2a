"""One `arun`'s place. It comes before the claim, so a run that is cancelled or killed in the queue leaves no trace."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ..core.clock import SYSTEM_CLOCK, Signal
from ..core.options import is_async
from .errors import StoreError
from .steps import Steps
from .tool import Tool

_DEPTH = ContextVar("tryspan_ledger_depth", default=0)


@contextmanager
def inside_a_tool() -> Iterator[None]:
    token = _DEPTH.set(_DEPTH.get() + 1)
    try:
        yield
    finally:
        with suppress(ValueError):  # the garbage collector closes an abandoned task in another context
            _DEPTH.reset(token)


class Ticket:
    def __init__(self, steps: Steps, tool: Tool, deadline: float) -> None:
        self._steps, self._key = steps, tool.key
        self._end = max(deadline, SYSTEM_CLOCK.now() + steps.timeout)
        self.for_thread = not all(is_async(each) for each in (tool.function, tool.reconcile) if each is not None)
        self._places = steps.resources.threads if self.for_thread else steps.resources.starts
        # A tool may wait for a run that it has started, here or on a loop of its own. They must not share a lane.
        self._lane = None if steps.blocking else _DEPTH.get() or asyncio.get_running_loop()
        self.waited_since: float | None = None
        """Its timeout counts from then, so that on a hung store the queued runs do not each wait it out in turn."""

    def take(self) -> bool:
        """Whether it has a place now. `run` needs none, since it brings its own thread."""
        return self._lane is None or self._places.take(self._lane, self)

    async def wait(self) -> None:
        signal, self.waited_since = Signal(blocking=False), SYSTEM_CLOCK.now()
        if self._places.take(self._lane, self, signal):
            return
        if not await signal.wait(SYSTEM_CLOCK, self._end - self.waited_since):
            raise StoreError(f"the operation's deadline passed while {self._key!r} waited for its turn", self._key)

    def give_back(self) -> None:
        """Not before its function has left its thread."""
        self.waited_since = None
        if self._lane is not None:
            self._steps.after_thread(lambda: self._places.leave(self._lane, self))
