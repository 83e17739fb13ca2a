"""A limit on the runs that go ahead at once. Unlike `asyncio.Semaphore`, it serves any loop, and threads give back."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from ..core.clock import Signal


@dataclass
class _Lane:
    inside: set[object] = field(default_factory=set)
    waiting: OrderedDict[object, Signal] = field(default_factory=OrderedDict)


class Places:
    """Each lane has `size` places, which go to those who have waited longest."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lanes: dict[Hashable, _Lane] = {}
        self._lock = threading.RLock()  # the garbage collector may end a run while this thread is inside

    def take(self, name: Hashable, who: object, signal: Signal | None = None) -> bool:
        """Whether `who` has a place now. If not, and with a `signal`, that is set when it gets one."""
        with self._lock:
            lane = self._lanes.setdefault(name, _Lane())
            if len(lane.inside) < self._size:
                lane.inside.add(who)
            if signal and who not in lane.inside:
                lane.waiting[who] = signal
            return who in lane.inside

    def leave(self, name: Hashable, who: object) -> None:
        with self._lock:
            if not (lane := self._lanes.get(name)):
                return
            lane.waiting.pop(who, None)
            lane.inside.discard(who)
            if lane.waiting and len(lane.inside) < self._size:
                next_in, signal = lane.waiting.popitem(last=False)
                lane.inside.add(next_in)
                signal.set()
            if not lane.inside:
                self._lanes.pop(name, None)
