"""Event streams of endpoints that are not inference. Nothing is read from them but how they ended."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ..core.json_values import as_text, dig, is_filled
from ..core.values import Category, Failure, Json, State
from ..streams.events import END_MARK, OUTPUT, PROGRESS, Event
from .dialect import Dialect, failed, started
from .failures import failure_of

_LAST_EVENTS = (
    "image_generation.completed",
    "image_edit.completed",
    "transcript.text.done",
    "speech.audio.done",
    *(f"interaction.{how}" for how in ("complete", "completed", "requires_action")),
)
_GIVEN_UP = {"failed": Category.SERVER_ERROR, "cancelled": Category.UNKNOWN, "expired": Category.UNKNOWN}


class OtherStream(Dialect):
    guarded = True
    reasons: ClassVar = dict.fromkeys(("incomplete", "budget_exceeded"), State.TRUNCATED)

    def is_event_stream(self, headers: Mapping[str, str]) -> bool:
        return "event-stream" in headers.get("content-type", "")

    def read_frame(self, name: bytes, text: bytes, opening: bool) -> tuple[Any, list[Event]]:
        data, events = super().read_frame(name, text, opening)
        return data, [started({}), self.reason(""), END_MARK][not opening :] if events == [END_MARK] else events

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        events = [started({}), OUTPUT] if opening else [PROGRESS]
        status = _status_of_the_work(data)
        if status in _GIVEN_UP:
            error = data.get("last_error")
            plain = Failure(_GIVEN_UP[status], f"the provider ended the run as {status}", code=status)
            events.append(failed(failure_of({"error": error}) if is_filled(error) else plain))
        elif status in self.reasons:
            events.append(self.reason(status))
        elif _name_of(data) in _LAST_EVENTS:  # a request for several images ends each of them, so this is not the end
            events.append(self.reason(""))
        return events

    def shows_failure(self, data: Any) -> bool:
        return type(data) is dict and not data.get("error") and _status_of_the_work(data) in _GIVEN_UP


def _name_of(event: Json) -> str:
    return as_text(event.get("type") or event.get("event_type"))


def _status_of_the_work(event: Json) -> str:
    """Of an assistant's run or an interaction. Their steps and messages have a status too, which ends nothing."""
    kind, _, how = _name_of(event).partition(".")
    if kind == "interaction":
        return as_text(dig(event, "interaction.status") or event.get("status")) or how
    return as_text(event.get("status")) if event.get("object") == "thread.run" else ""
