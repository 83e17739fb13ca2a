"""The repeats in this process that wait for a key. Thousands of them must not keep the store busy with asking."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.clock import Clock, Signal

_SECONDS_PER_LOOK = 0.005  # so that together they look at most 200 times a second


class Repeats:
    def __init__(self) -> None:
        self._signals: dict[str, OrderedDict[Signal, None]] = {}
        self._asleep: set[Signal] = set()
        self._lock = threading.RLock()  # the garbage collector may end a run while this thread is inside

    @contextmanager
    def watching(self, key: str, blocking: bool) -> Iterator[Signal]:
        """To be entered before looking at the key, so that a change just after the look is not missed."""
        signal = Signal(blocking)
        with self._lock:
            signals = self._signals.setdefault(key, OrderedDict())
            signals[signal] = None
        try:
            yield signal
        finally:
            with self._lock:
                del signals[signal]
                if not signals:
                    self._signals.pop(key, None)

    async def sleep(self, clock: Clock, signal: Signal, seconds: float, at_most: float) -> None:
        """Longer than `seconds` when many sleep, and never past `at_most`."""
        self._asleep.add(signal)
        try:
            await signal.wait(clock, min(max(seconds, len(self._asleep) * _SECONDS_PER_LOOK), at_most))
        finally:
            self._asleep.discard(signal)

    def wake_one(self, key: str) -> None:
        """Each run calls this as it ends, so the news passes down the line."""
        with self._lock:
            if signals := self._signals.get(key):
                signal = next(iter(signals))
                signals.move_to_end(signal)
                signal.set()
