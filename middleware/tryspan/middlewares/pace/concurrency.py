"""A cap on concurrent requests, first come first served, for threads and tasks alike."""

from __future__ import annotations

import threading
from concurrent.futures import Future


class Slots:
    def __init__(self, size: int) -> None:
        self._size = size
        self._holding: set[Slot] = set()
        self._waiting: dict[Slot, None] = {}
        self._lock = threading.RLock()  # the garbage collector may release one while this thread is inside

    def queue(self) -> Slot:
        slot = Slot(self)
        with self._lock:
            self._waiting[slot] = None
            self._grant()
        return slot

    def release(self, slot: Slot) -> None:
        with self._lock:
            self._waiting.pop(slot, None)
            self._holding.discard(slot)
            self._grant()

    def _grant(self) -> None:
        while self._waiting and len(self._holding) < self._size:
            slot = next(iter(self._waiting))
            del self._waiting[slot]
            self._holding.add(slot)
            slot.granted.set_result(None)


class Slot:
    def __init__(self, slots: Slots) -> None:
        self.granted: Future[None] = Future()
        self._slots = slots

    def release(self) -> None:
        """Give up the place, or the wait for it. Harmless if done again."""
        self._slots.release(self)
