"""Telling listeners what happens to a call, in a way that cannot fail it."""

from __future__ import annotations

import logging
from functools import lru_cache
from inspect import iscoroutinefunction
from typing import Any

log = logging.getLogger("tryspan")
log.addHandler(logging.NullHandler())

EVENTS = "attempt_started", "attempt_answered", "attempt_ended", "retry_planned", "call_ended"


class Callbacks(tuple[tuple[object, tuple[str, ...]], ...]):
    """Listeners, each with the events that it has methods for."""

    def adding(self, listener: object, base: type) -> Callbacks:
        """A copy that also has those methods of `listener` which it does not inherit from `base`."""
        if isinstance(listener, type):
            raise TypeError(f"a listener must be an instance: write {listener.__name__}()")
        kind: Any = type(listener)
        return Callbacks((*self, (listener, _events_of(kind, base))))

    def announce(self, event: str, subject: object) -> None:
        for listener, events in self:
            if event in events:
                try:
                    getattr(listener, event)(subject)
                except Exception as error:
                    log.warning("%s.%s raised %s", type(listener).__qualname__, event, type(error).__name__)


@lru_cache(maxsize=256)
def _events_of(kind: type, base: type) -> tuple[str, ...]:
    events = tuple(name for name in EVENTS if getattr(kind, name, None) not in (None, getattr(base, name)))
    if not (events or issubclass(kind, base)):
        raise TypeError(f"a listener must be an instance of a subclass of tryspan.Listener, not {kind.__name__}")
    for name in events:
        if iscoroutinefunction(getattr(kind, name)):
            raise TypeError(f"{kind.__name__}.{name} must be a plain `def`: listeners are called, never awaited")
    return events
