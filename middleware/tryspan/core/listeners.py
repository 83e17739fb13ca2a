"""Telling listeners what happens to a call, in a way that cannot fail it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from functools import lru_cache
from inspect import iscoroutinefunction
from typing import Any

log = logging.getLogger("tryspan")
log.addHandler(logging.NullHandler())

EVENTS = "attempt_started", "attempt_answered", "attempt_ended", "retry_planned", "call_ended"


class Callbacks:
    """For each event, the listeners' methods to call."""

    def __init__(self, by_event: dict[str, tuple[Callable[[Any], None], ...]] | None = None) -> None:
        self._by_event = by_event or {}

    def adding(self, listeners: Iterable[object], base: type) -> Callbacks:
        """A copy that also has those methods of `listeners` which they do not inherit from `base`."""
        by_event = dict(self._by_event)
        for listener in listeners:
            if isinstance(listener, type):
                raise TypeError(f"a listener must be an instance: write {listener.__name__}()")
            kind: Any = type(listener)
            for event in _events_of(kind, base):
                by_event[event] = (*by_event.get(event, ()), getattr(listener, event))
        return Callbacks(by_event)

    def announce(self, event: str, subject: object) -> None:
        for callback in self._by_event.get(event, ()):
            try:
                callback(subject)
            except Exception as error:
                log.warning("%s raised %s", getattr(callback, "__qualname__", event), type(error).__name__)


@lru_cache(maxsize=256)
def _events_of(kind: type, base: type) -> tuple[str, ...]:
    events = tuple(name for name in EVENTS if getattr(kind, name, None) not in (None, getattr(base, name)))
    if not (events or issubclass(kind, base)):
        raise TypeError(f"a listener must be an instance of a subclass of tryspan.Listener, not {kind.__name__}")
    for name in events:
        if iscoroutinefunction(getattr(kind, name)):
            raise TypeError(f"{kind.__name__}.{name} must be a plain `def`: listeners are called, never awaited")
    return events
