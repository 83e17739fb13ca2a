"""OpenAI's Responses API."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ...core.json_values import as_count, as_dict, as_dicts, as_index, as_name, as_text, dig, is_filled
from ...core.prompt import Prompt
from ...core.values import Category, Failure, Json, State, Usage
from ...streams.events import END_MARK, OUTPUT, PROGRESS, Event, Kind, Reason, ToolPiece
from ..dialect import Dialect, failed, started, unreadable, usage_events
from ..failures import failure_of
from .items import call_in, offers_remote_tool, tools_of
from .responses_answers import ResponsesWriter
from .responses_requests import RESPONSES, ResponsesReader

_DELTAS = {
    "response.output_text.delta": Kind.TEXT,
    "response.refusal.delta": Kind.REFUSAL,
    "response.reasoning_text.delta": Kind.REASONING,
    "response.reasoning_summary_text.delta": Kind.REASONING,
}
_ARGUMENT_DELTAS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_ENDS = ("response.completed", "response.incomplete", "response.failed", "response.cancelled", "response.done")
_WRITTEN = ("message", "function_call", "custom_tool_call")
_STOP = Reason("stop", State.COMPLETED, word_with_tools="tool_calls")


class Responses(Dialect):
    operation = "chat"
    api, writer = RESPONSES, ResponsesWriter
    text_head = b"event: response.output_text.delta\ndata: "
    guarded = expects_output = True
    reasons: ClassVar = {"cancelled": Category.UNKNOWN}  # someone meant it to stop, so it is not tried again
    parameters: ClassVar = {
        "max_output_tokens": ("gen_ai.request.max_tokens", int),
        "temperature": ("gen_ai.request.temperature", float),
        "top_p": ("gen_ai.request.top_p", float),
        "reasoning.effort": ("gen_ai.request.reasoning.level", str),
        "previous_response_id": ("gen_ai.request.previous_response.id", str),
        "conversation": ("gen_ai.conversation.id", str),
        "conversation.id": ("gen_ai.conversation.id", str),
        "text.format.type": ("gen_ai.output.type", str),
    }

    def has_side_effects(self, body: Json) -> bool:
        if body.get("background") or body.get("conversation") or offers_remote_tool(body):
            return True
        # An item can add tools. The one that an approval is for may be in a stored prompt.
        return any(
            item.get("type") == "mcp_approval_response" or ("tools" in item and offers_remote_tool(item))
            for item in as_dicts(body.get("input"))
        )

    def may_be_queued(self, body: Json) -> bool:
        return bool(body.get("background"))

    def held_by_account(self, body: Json) -> Iterator[object]:
        yield from (body.get("previous_response_id"), dig(body, "conversation.id") or body.get("conversation"))
        yield dig(body, "prompt.id")
        items = as_dicts(body.get("input"))
        for tool in (tool for holder in (body, *items) if "tools" in holder for tool in tools_of(holder)):
            yield tool.get("container")
            for ids in (tool.get("vector_store_ids"), dig(tool, "container.file_ids")):
                yield from ids if type(ids) is list else ()
        for item in items:
            yield from (part.get("file_id") for part in as_dicts(item.get("content") or item.get("output")))

    def needs_provider_state(self, body: Json) -> bool:
        kinds = (item.get("type") for item in as_dicts(body.get("input")))
        is_stored = any(kind in ("item_reference", "reasoning", "compaction") for kind in kinds)
        return is_stored or super().needs_provider_state(body)

    def stores_reply(self, body: Json) -> bool:
        return body.get("store") is not False

    def prompt(self, body: Json) -> Prompt:
        return ResponsesReader.prompt_of(body)

    def shows_failure(self, data: Any) -> bool:
        return type(data) is dict and data.get("type") in ("error", *_ENDS) and not data.get("error")

    def whole_events(self, data: Json) -> list[Event]:
        status = data.get("status")
        if status in ("queued", "in_progress"):
            return [started(data), (Kind.REASON, Reason("", State.ACCEPTED), 0)]
        if type(data.get("output")) is not list and status not in ("failed", "incomplete", "cancelled"):
            return [unreadable("the server answered 200, but with no output")]
        return [started(data), *self._ending(data, as_text(status))]

    def plain_text(self, data: Any) -> object:
        return data["type"] == "response.output_text.delta" and "error" not in data and data["delta"]

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        name = as_text(data.get("type"))
        if kind := _DELTAS.get(name):
            piece = data.get("delta")
            events = [(kind, piece, 0)] if piece and type(piece) is str else []
        elif name == "response.created":
            return [started(as_dict(data.get("response"))), PROGRESS]
        else:
            events = self._other_events(name, data)
        # Some servers leave out `response.created`.
        return [started(as_dict(data.get("response"))), *events] if opening and events else events

    def _other_events(self, name: str, data: Json) -> list[Event]:
        slot = as_index(data.get("output_index"))
        if name in _ARGUMENT_DELTAS:
            return [(Kind.TOOL, ToolPiece(slot, arguments=as_text(data.get("delta"))), 0)]
        if name == "response.function_call_arguments.done":
            return [(Kind.TOOL, ToolPiece(slot, arguments=as_text(data.get("arguments")), whole=True), 0)]
        if name in ("response.output_item.added", "response.output_item.done"):
            item = as_dict(data.get("item"))
            if item.get("type") in ("message", "reasoning"):
                return [_phase(item) if name.endswith("added") and item["type"] == "message" else PROGRESS]
            if name.endswith("added") and item.get("type") not in _WRITTEN:
                return [OUTPUT]  # who runs a built-in tool, and on what, is known when it is done
            return _item_events(item, slot)
        if name in _ENDS:
            response = as_dict(data.get("response"))
            status = as_text(response.get("status")) if name in ("response.completed", "response.done") else ""
            events = [(Kind.MODEL, as_name(response.get("model")), 0)]
            events += self._ending(response, status or name.removeprefix("response."))
            return events if events[-1][0] is Kind.FAILED else [*events, END_MARK]
        if name in ("keepalive", "ping", "response.keep_alive"):
            return []
        return [OUTPUT if name.endswith((".delta", ".partial_image")) else PROGRESS]

    def _ending(self, response: Json, status: str) -> list[Event]:
        items = as_dicts(response.get("output"))
        recap = [event for slot, item in enumerate(items) for event in _item_events(item, slot)]
        events = [*usage_events(response.get("usage")), (Kind.RECAP, recap, 0)]
        if is_filled(response.get("error")):
            return [*events, failed(failure_of({"error": response["error"]}))]
        meaning = self.reason(status)[1].meaning
        if isinstance(meaning, Category):
            return [*events, failed(Failure(meaning, f"the provider ended the response as {as_name(status)}"))]
        reason, why = _STOP, as_dict(response.get("incomplete_details")).get("reason")
        is_cut = any(item.get("status") == "incomplete" and item.get("type") in _WRITTEN for item in items)
        if why or is_cut or meaning is not State.COMPLETED:
            is_refused = self.reason(why or status)[1].meaning is State.REFUSED
            reason = Reason(as_name(why) or "incomplete", State.REFUSED if is_refused else State.TRUNCATED)
        return [*events, (Kind.REASON, reason, 0)]

    def usage_for_pricing(self, raw: Mapping[str, Any]) -> tuple[str, str, Json]:
        return "openai", "responses", {"usage": raw}

    def usage(self, raw: Json) -> Usage | None:
        if raw.get("input_tokens") is None and raw.get("output_tokens") is None:
            return None
        return Usage(
            as_count(raw.get("input_tokens")),
            as_count(raw.get("output_tokens")),
            as_count(dig(raw, "input_tokens_details.cached_tokens")),
            as_count(dig(raw, "input_tokens_details.cache_write_tokens")),
            as_count(dig(raw, "output_tokens_details.reasoning_tokens")),
            raw,
        )


class ResumedResponse(Responses):
    """The stream of a response that was made earlier. Its end is checked, but it is no new inference."""

    operation = ""
    expects_output = False

    def usage(self, raw: Json) -> Usage | None:
        return None


def _phase(message: Json) -> Event:
    return Kind.PROGRESS, message.get("phase") == "commentary", 0


def _item_events(item: Json, slot: int) -> list[Event]:
    kind = item.get("type")
    if kind != "message":
        if not (call := call_in(item)):
            return [OUTPUT]
        piece = ToolPiece(slot, call.id, call.name, call.arguments, True, kind != "custom_tool_call")
        return [(Kind.TOOL, piece._replace(is_function=call.is_function), 0)]
    return [_phase(item)] + [
        (Kind.TEXT, as_text(part.get("text")), 0)
        if part["type"] == "output_text"
        else (Kind.REFUSAL, as_text(part.get("refusal")), 0)
        for part in as_dicts(item.get("content"))
        if part.get("type") in ("output_text", "refusal")
    ]
