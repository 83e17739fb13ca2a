"""A line of calls that wait for something which comes one at a time, for threads and tasks alike.

Only the call at the front watches the clock. The others sleep until they are woken as the new front.
"""

from __future__ import annotations

import heapq
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from math import inf

from .call import Call
from .clock import Signal


@dataclass(order=True)
class _Waiter:
    started: float
    number: int
    call: Call = field(compare=False)
    is_too_late: Callable[[float], bool] = field(compare=False)
    signal: Signal | None = field(compare=False, default=None)
    is_waiting: bool = field(compare=False, default=True)


class Line:
    """Calls that can still be answered in time go first. Ties go by attempts left, and then by age."""

    def __init__(self, *, spare_attempts_first: bool = False) -> None:
        self.spare_attempts_first = spare_attempts_first
        """Set while the next request is likely to fail, so that a call that can afford that goes first."""
        self.length = 0
        self._heaps: dict[tuple[bool, int], list[_Waiter]] = {}
        """By whether the calls are late, and by their attempts left."""
        self._front: _Waiter | None = None
        self._numbers = count()
        self._lock = threading.RLock()  # the garbage collector may wake the line while this thread is inside

    async def wait(self, call: Call, try_turn: Callable[[], Awaitable[float]], until: float) -> bool:
        """Whether the call's turn came before `until`.

        At the front it asks `try_turn`, which gives 0 to go, or the seconds after which to ask again.
        """
        if not self.length and await try_turn() <= 0:
            return True
        clock, arrived = call.clock, call.clock.now()
        started, traffic = call.journal.started, call.traffic
        waiter = _Waiter(started, next(self._numbers), call, partial(traffic.is_too_late, started, call.timeout))
        with self._lock:
            self.length += 1
            traffic.waiting.add(token := object())
            heapq.heappush(self._heaps.setdefault((False, call.attempts_left), []), waiter)
        try:
            while True:
                waiter.signal = signal = Signal(call.blocking)
                seconds = await try_turn() if self._choose_front(clock.now(), waiter) else inf
                if seconds <= 0:
                    return True
                if (left := until - clock.now()) <= 0:
                    return False
                if not await call.wait_for(signal, min(seconds, left)) and seconds > left:
                    return False
        finally:
            call.journal.queued += clock.now() - arrived
            with self._lock:
                self.length -= 1
                traffic.waiting.discard(token)
                waiter.is_waiting = False
                self._choose_front(clock.now())

    def wake(self, *_: object, unless: Call | None = None) -> None:
        """Have the call at the front ask again now, `unless` it is that one."""
        with self._lock:
            if self._front and self._front.signal and self._front.call is not unless:
                self._front.signal.set()

    def _choose_front(self, now: float, asking: _Waiter | None = None) -> bool:
        """Whether `asking` is at the front. Another call that has come to the front is woken."""
        with self._lock:
            for (late, attempts), heap in list(self._heaps.items()):
                while heap and not (heap[0].is_waiting and (late or not heap[0].is_too_late(now))):
                    if (waiter := heapq.heappop(heap)).is_waiting:
                        heapq.heappush(self._heaps.setdefault((True, attempts), []), waiter)
            sign = -1 if self.spare_attempts_first else 1
            first = min(((late, sign * left) for (late, left), heap in self._heaps.items() if heap), default=None)
            before, self._front = self._front, self._heaps[first[0], sign * first[1]][0] if first else None
            if self._front is not before and self._front is not asking:
                self.wake()
            return self._front is asking
