"""The outcome of a whole reply that is one text with an ordinary end, as most are. The machine would give the same."""

from __future__ import annotations

from collections.abc import Callable

from ..core.errors import Fault
from ..core.values import Json, Outcome, State, Usage
from .events import Event, Kind

_USAGE_FIRST = Kind.STARTED, Kind.USAGE, Kind.TEXT, Kind.REASON, Kind.FINISHED
_TEXT_FIRST = Kind.STARTED, Kind.TEXT, Kind.USAGE, Kind.REASON, Kind.FINISHED
_COMPLETED = State.COMPLETED


def plain_outcome(events: list[Event], count_usage: Callable[[Json], Usage | None]) -> Outcome | None:
    """None for any other reply."""
    kinds, values, choices = zip(*events, strict=True)
    if kinds not in (_USAGE_FIRST, _TEXT_FIRST) or any(choices):
        return None
    (response_id, model), fields, text, reason, _ = values
    if kinds == _TEXT_FIRST:
        fields, text = text, fields
    if reason.meaning is not _COMPLETED or reason.promises_tool or not (reason.word and text):
        return None
    try:
        usage = count_usage({name: value for name, value in fields.items() if value is not None})
    except Fault:
        return None
    return Outcome(_COMPLETED, text, (), usage, model or None, response_id or None, (reason.word,), 1)
