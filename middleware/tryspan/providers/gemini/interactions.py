"""Gemini's interactions, and its decisions, which count their tokens in the same way."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ...core.dialect import Watcher
from ...core.json_values import as_count, as_dict, as_dicts, as_text
from ...core.values import COMPLETED, RUNNING, Json, Outcome, State, Usage
from ..failures import failure_of
from ..work import Work

_ACTS_ON_ITS_OWN = ("agent", "background", "environment", "webhook_config")
_TOOLS_THAT_ACT = ("mcp_server", "code_execution")


def leaves_nothing(body: Json) -> bool:
    tools_act = any(tool.get("type") in _TOOLS_THAT_ACT for tool in as_dicts(body.get("tools")))
    return body.get("store") is False and not (tools_act or any(map(body.get, _ACTS_ON_ITS_OWN)))


_MODALITIES = {"input": "promptTokensDetails", "output": "candidatesTokensDetails", "cached": "cacheTokensDetails"}


class Interaction(Work):
    statuses: ClassVar = {
        **dict.fromkeys(("completed", "requires_action", "idle"), State.COMPLETED),
        **dict.fromkeys(("queued", "in_progress"), State.ACCEPTED),
        **dict.fromkeys(("incomplete", "budget_exceeded", "requires_continuation"), State.TRUNCATED),
    }

    def work_in(self, event: Json) -> Json:
        """Its steps have a status too, which ends nothing."""
        kind, _, how = _name_of(event).partition(".")
        return {"status": how, **event, **as_dict(event.get("interaction"))} if kind == "interaction" else {}

    def error_of(self, work: Json) -> Any:
        return next(iter(as_dicts(work.get("errors"))), work.get("error"))

    def is_last(self, event: Json) -> bool:
        return _name_of(event) in ("interaction.complete", "interaction.completed")

    def is_preamble(self, event: Json) -> bool:
        return _name_of(event).startswith("interaction.")

    def shows_failure(self, data: Any) -> bool:
        return type(data) is dict and bool(_name_of(data))  # the SDK gives an `error` event to the caller too

    def usage_for_pricing(self, raw: Mapping[str, Any]) -> tuple[str, str, Json]:
        details = {
            field: [
                {"modality": as_text(each.get("modality")).upper(), "tokenCount": each.get("tokens")}
                for each in as_dicts(raw.get(f"{name}_tokens_by_modality"))
            ]
            for name, field in _MODALITIES.items()
        }
        return "google", "default", {"usageMetadata": details}

    def count(self, raw: Json) -> Usage | None:
        if raw.get("total_input_tokens") is None and raw.get("total_output_tokens") is None:
            return None
        given, tools, answer, thoughts, cached = (
            as_count(raw.get(f"total_{name}_tokens")) for name in ("input", "tool_use", "output", "thought", "cached")
        )
        return Usage(given + tools, answer + thoughts, cached, 0, thoughts, raw)


class ResumedInteraction(Interaction):
    """The stream of an interaction that was made earlier. It uses nothing more, and may have nothing left to say."""

    guarded = reads_replies = False

    def watcher(self, headers: Mapping[str, str]) -> Watcher | None:
        return _Ending(self) if self.is_event_stream(headers) else None


class _Ending(Watcher):
    def __init__(self, dialect: Interaction) -> None:
        self._dialect, self._has_ended = dialect, False
        self.outcome = COMPLETED

    def see(self, event: Json) -> None:
        dialect, work = self._dialect, self._dialect.work_in(event)
        state = dialect.statuses.get(as_text(work.get("status")))
        self.failure = self.failure or (failure_of(event) if _name_of(event) == "error" else dialect.failure_in(work))
        if dialect.is_last(event) or state not in (None, State.ACCEPTED):
            self.outcome, self._has_ended = Outcome(state or State.COMPLETED), True
        elif not self._has_ended:
            self.outcome = RUNNING


def _name_of(event: Json) -> str:
    return as_text(event.get("event_type") or event.get("type"))
