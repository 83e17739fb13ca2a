"""Images, audio, decisions, compaction and the runs of assistants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ...core.json_values import as_dict, as_text
from ...core.values import Json, State, Usage
from ...streams.events import END_MARK, Event
from ..dialect import started
from ..work import Work
from .chat import Chat
from .responses import Responses

_CHAT, _RESPONSES = Chat(), Responses()
_FLAVORS = {"seconds": "live", "input_token_details": "realtime", "prompt_tokens": "chat"}
_LAST_EVENTS = ("image_generation.completed", "image_edit.completed", "transcript.text.done", "speech.audio.done")


class Metered(Work):
    def count(self, raw: Json) -> Usage | None:
        return _RESPONSES.usage(raw) or _CHAT.usage(raw) or (Usage(raw=raw) if "seconds" in raw else None)

    def usage_for_pricing(self, raw: Mapping[str, Any]) -> tuple[str, str, Json]:
        flavor = next((flavor for field, flavor in _FLAVORS.items() if field in raw), "images")
        is_text = "cached_tokens" in as_dict(raw.get("input_tokens_details"))
        return "openai", "responses" if is_text else flavor, {"usage": raw, "response": {"usage": raw}}

    def is_last(self, event: Json) -> bool:
        return as_text(event.get("type")) in _LAST_EVENTS

    def read_frame(self, name: bytes, text: bytes, opening: bool) -> tuple[Any, list[Event]]:
        """Compatible servers have events of their own, and end them with `[DONE]`."""
        data, events = super().read_frame(name, text, opening)
        if events == [END_MARK]:
            return data, [*([started({})] if opening else []), self.reason(""), END_MARK]
        return data, events


class AssistantRun(Work):
    statuses: ClassVar = {
        **dict.fromkeys(("completed", "requires_action"), State.COMPLETED),
        **dict.fromkeys(("queued", "in_progress", "cancelling"), State.ACCEPTED),
        "incomplete": State.TRUNCATED,
    }

    def work_in(self, event: Json) -> Json:
        """Its steps and messages have a status and a usage too."""
        return event if event.get("object") == "thread.run" else {}

    def error_of(self, work: Json) -> Any:
        return work.get("last_error")

    def count(self, raw: Json) -> Usage | None:
        return _CHAT.usage(raw)
