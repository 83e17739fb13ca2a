"""`max_concurrent`: a cap on the requests that this process has under way to one server."""

from __future__ import annotations

import threading
from math import inf

from ...core.call import Call
from ...core.line import Line


class ConcurrencyLimit:
    def __init__(self, size: int) -> None:
        self._free = size
        self._lock = threading.RLock()  # the garbage collector may free a place while this thread is inside
        self._line = Line()

    async def acquire(self, call: Call, until: float) -> bool:
        """Whether a place came free before `until`."""
        if not self._line.length and self._take():
            return True
        await free_own_places(call)

        async def try_turn() -> float:
            return 0.0 if self._take() else inf

        return await self._line.wait(call, try_turn, until)

    def release(self, *_: object) -> None:
        with self._lock:
            self._free += 1
        self._line.wake()

    def _take(self) -> bool:
        with self._lock:
            is_free = self._free > 0
            self._free -= is_free
            return is_free


async def free_own_places(call: Call) -> None:
    """End the streams that a middleware dropped before trying again, or the call would wait for its own place."""
    for attempt in call.journal.attempts:
        if attempt.with_middleware and attempt.ended is None:
            await attempt.abandon()
