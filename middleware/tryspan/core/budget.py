"""The retry budget: a store of retries that an outage empties and that successes fill."""

from __future__ import annotations

import threading

from .flights import Flights

_PER_SUCCESS = 2.0  # enough for a provider that fails two requests in three
_PER_SECOND = 0.1


class Budget:
    def __init__(self, size: float) -> None:
        self.flights = Flights()
        self.successes = 0
        self._size = self._left = size
        self._counted: float | None = None
        self._lock = threading.Lock()

    def reward(self) -> None:
        with self._lock:
            self.successes += 1
            self._left = min(self._size, self._left + _PER_SUCCESS)

    def take(self, now: float) -> bool:
        with self._lock:
            if self._counted is not None:
                self._left = min(self._size, self._left + max(now - self._counted, 0.0) * _PER_SECOND)
            self._counted = now
            if self._left < 1:
                return False
            self._left -= 1
            return True
