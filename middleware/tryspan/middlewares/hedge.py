"""`Hedge` sends a second request when the first output is late, and keeps whichever answers first."""

from __future__ import annotations

import threading
from bisect import bisect_left, insort
from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..core.call import Call, Reply
from ..core.layer import Layer, Next
from ..core.options import check_number

if TYPE_CHECKING:
    from asyncio import Future

_SAMPLES, _LEAST_SAMPLES = 200, 10
_SAVED_HEDGES = 10.0
_POLL_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class Hedge(Layer):
    after: float | None = None
    """Seconds. None: twice the 90th percentile of recent latencies."""
    share: float = 0.1
    """The most hedges for each call, on average."""

    place = "Hedge"

    def __post_init__(self) -> None:
        check_number("after", self.after)
        check_number("share", self.share, optional=False, unit="a share of the calls")
        if self.share > 1:
            raise ValueError(f"share must be between 0 and 1, not {self.share}")

    async def __call__(self, call: Call, next: Next) -> Reply:
        import asyncio

        hedges: list[Call] = call.journal.note(Hedge, list)
        if call.blocking or call.once or hedges or not (call.repeatable and call.dialect.operation):
            return await next(call)
        recent = call.store.local((_Recent, call.target.origin, call.model, call.stream), _Recent)
        recent.allowance = min(recent.allowance + self.share * (not call.last_failure), _SAVED_HEDGES)
        earlier = len(call.journal.attempts)
        tasks: list[Future[Any]] = [asyncio.ensure_future(next(call))]
        try:
            if await self._is_late(call, recent, tasks[0], earlier) and self.share and recent.allowance >= 1:
                recent.allowance -= 1
                hedges.append(call.replace(hedged=True))
                tasks.append(asyncio.ensure_future(next(hedges[0])))
            for finished in asyncio.as_completed(tasks) if len(tasks) > 1 else tasks:
                reply: Reply = await finished
                if reply.failure is None:
                    if reply.attempt:
                        recent.add((reply.attempt.first_output or call.clock.now()) - reply.attempt.started)
                    return reply
            replies: list[Reply] = [task.result() for task in tasks]
            return replies[0] if replies[0].attempt else replies[-1]
        finally:
            if losers := [task for task in tasks if task.cancel()]:  # the chain ends their attempts
                await asyncio.gather(*losers, return_exceptions=True)

    async def _is_late(self, call: Call, recent: _Recent, first: Future[Any], earlier: int) -> bool:
        """Counted from when the request went out. Hedging one that is still queued would only lengthen the queue."""
        while not first.done():
            delay, sent = recent.late() if self.after is None else self.after, call.journal.attempts[earlier:]
            left = _POLL_SECONDS if delay is None else delay + (sent[0].started - call.clock.now() if sent else 1e-3)
            if left < 1e-6:
                return not sent or sent[0].first_output is None  # a stream that is held to its end may have begun
            await call.clock.pause_until_done(first, left)
        return False


class _Recent:
    def __init__(self) -> None:
        self._by_age: deque[float] = deque()
        self._in_order: list[float] = []
        self._lock = threading.Lock()  # each thread may have an event loop
        self.allowance = 1.0
        """Hedges that may be sent. Each call adds `share`."""

    def add(self, latency: float) -> None:
        with self._lock:
            self._by_age.append(latency)
            insort(self._in_order, latency)
            if len(self._by_age) > _SAMPLES:
                del self._in_order[bisect_left(self._in_order, self._by_age.popleft())]

    def late(self) -> float | None:
        count = len(self._in_order)
        return max(2 * self._in_order[count * 9 // 10 - 1], 0.01) if count >= _LEAST_SAMPLES else None
