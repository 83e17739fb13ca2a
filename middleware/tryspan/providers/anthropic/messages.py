"""Anthropic's Messages API, direct and through the clouds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, ClassVar

from ...core.json_values import (
    as_arguments,
    as_count,
    as_dict,
    as_dicts,
    as_index,
    as_name,
    as_text,
    dig,
    loads,
    nested,
)
from ...core.prompt import Prompt
from ...core.values import Category, Json, State, Usage
from ...streams.events import END_MARK, OUTPUT, PROGRESS, Event, Kind, ToolPiece
from ...streams.sse import Frame, Framing
from ..dialect import Dialect, started, unreadable, usage_events
from .answers import MessagesWriter
from .eventstream import EventStreamFraming
from .requests import MESSAGES, MessagesReader

_TEXT = Kind.TEXT  # looked up once: this is the hottest line of a stream
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_ADD_TOOLS = ("tool_addition", "compaction")


class _NamedFraming(Framing):
    def frame(self, block: bytes) -> Frame:
        """The SDK skips an event that has no name, which would turn a gateway's whole answer into an empty one."""
        raw, name, text = Framing.frame(self, block)
        if raw and text and not name:
            with suppress(ValueError):
                name = as_name(as_dict(loads(text)).get("type")).encode()
                raw = b"event: %b\n%b" % (name, raw)
        return raw, name, text


class Messages(Dialect):
    operation = "chat"
    api, writer = MESSAGES, MessagesWriter
    text_head = b"event: content_block_delta\ndata: "
    guarded = expects_output = True
    framing: type[Framing] = _NamedFraming
    reasons: ClassVar = {
        **dict.fromkeys(
            ("max_tokens", "model_context_window_exceeded", "server_timeout", "pause_turn"), State.TRUNCATED
        ),
        "refusal": State.REFUSED,
        "schema_enforcement_failed": Category.SERVER_ERROR,
    }
    tool_reasons = ("tool_use",)
    requests_left_headers = ("anthropic-ratelimit-requests-remaining", *Dialect.requests_left_headers)
    parameters: ClassVar = {
        "max_tokens": ("gen_ai.request.max_tokens", int),
        "temperature": ("gen_ai.request.temperature", float),
        "top_p": ("gen_ai.request.top_p", float),
        "top_k": ("gen_ai.request.top_k", int),
        "stop_sequences": ("gen_ai.request.stop_sequences", list),
        "output_config.effort": ("gen_ai.request.reasoning.level", str),
        "output_config.format.type": ("gen_ai.output.type", str),
    }

    def has_side_effects(self, body: Json) -> bool:
        """A `thread` is none: the server refuses to continue one twice, and the SDK then replays it as a new one."""
        if body.get("container") or body.get("mcp_servers") or any(map(_acts, as_dicts(body.get("tools")))):
            return True
        contents = (message.get("content") for message in as_dicts(body.get("messages")))
        changes = [block for content in contents for block in as_dicts(content) if block.get("type") in _ADD_TOOLS]
        added = [each for each in nested(changes, "tool_changes") if each.get("type") == "tool_addition"]
        return any(map(_acts, nested(added, "tool", "definition")))

    def continues(self, body: Json) -> bool:
        return "resumption" in body and bool(dig(body, "resumption.token"))

    def stores_reply(self, body: Json) -> bool:
        return bool(body.get("thread"))

    def held_by_account(self, body: Json) -> Iterator[object]:
        for name in ("container", "thread"):
            given = body.get(name)
            yield from (value for field, value in as_dict(given).items() if field.endswith("id"))
            yield given if type(given) is str else None
        for message in as_dicts(body.get("messages")):
            for block in as_dicts(message.get("content")):
                for each in (block, *as_dicts(block.get("content"))):  # a tool's result has blocks of its own
                    yield dig(each, "source.file_id") or each.get("file_id")

    def prompt(self, body: Json) -> Prompt:
        return MessagesReader.prompt_of(body)

    def whole_events(self, data: Json) -> list[Event]:
        if type(data.get("content")) is not list:
            return [unreadable("the server answered 200, but with no content")]
        return self._message_events(data)

    def read_frame(self, name: bytes, text: bytes, opening: bool) -> tuple[Any, list[Event]]:
        if name == b"ping":
            return None, []  # the SDK does not hand these to the caller
        data, events = Dialect.read_frame(self, name, text, opening)
        if events == [PROGRESS] and "type" not in data:
            events = self.frame_events({**data, "type": name.decode(errors="replace")}, opening)
        # Some gateways leave out `message_start`, or send it late.
        return data, [started({}), *events] if opening and events else events

    def plain_text(self, data: Any) -> object:
        is_usual = len(data) == 3 and "index" in data and data["type"] == "content_block_delta"
        return is_usual and data["delta"]["type"] == "text_delta" and data["delta"]["text"]

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        name = data.get("type")
        if name == "content_block_delta":
            return [_delta_event(as_dict(data.get("delta")), data.get("index"))]
        if name == "message_start":
            (_, names, _), *rest = self._message_events(as_dict(data.get("message")))
            return [(Kind.STARTED if opening else Kind.STARTED_LATE, names, 0), *rest, PROGRESS]
        if name == "content_block_start":
            return [_block_event(as_dict(data.get("content_block")), as_index(data.get("index")))]
        if name == "message_delta":
            reason = dig(data, "delta.stop_reason")
            return [*_usage_events(data.get("usage")), self.reason(reason) if reason else PROGRESS]
        if name == "message_stop":
            return [END_MARK]
        return [] if name == "ping" else [PROGRESS]

    def _message_events(self, message: Json) -> list[Event]:
        blocks = [_block_event(block, index) for index, block in enumerate(as_dicts(message.get("content")))]
        reason = [self.reason(message["stop_reason"])] if message.get("stop_reason") else []
        return [started(message), *blocks, *_usage_events(message.get("usage")), *reason]

    def usage_for_pricing(self, raw: Mapping[str, Any]) -> tuple[str, str, Json]:
        return "anthropic", "default", {"usage": raw}

    def usage(self, raw: Json) -> Usage | None:
        if raw.get("input_tokens") is None and raw.get("output_tokens") is None:
            return None
        counts = [as_count(raw.get(name)) for name in _COUNTS]
        for step in as_dicts(raw.get("iterations")):
            if step.get("type") == "compaction":  # billed, but not in the totals
                counts = [count + as_count(step.get(name)) for count, name in zip(counts, _COUNTS, strict=True)]
        fresh, output, read, written = counts
        thinking = as_count(dig(raw, "output_tokens_details.thinking_tokens"))
        return Usage(fresh + read + written, output, read, written, thinking, raw)


class BedrockMessages(Messages):
    framing = EventStreamFraming


def _acts(tool: Json) -> bool:
    return as_text(tool.get("type")).startswith(("code_execution", "mcp_"))


def _usage_events(raw: Any) -> list[Event]:
    """The usage also tells if the server fell back to another model."""
    events = usage_events(raw)
    for step in as_dicts(as_dict(raw).get("iterations")):
        if step.get("type") == "fallback_message":
            events.append((Kind.MODEL, as_name(step.get("model")), 0))
    return events


def _block_event(block: Json, index: int) -> Event:
    kind = as_text(block.get("type"))
    if kind.endswith("tool_use"):
        arguments = as_arguments(block.get("input") or None)
        piece = ToolPiece(index, as_text(block.get("id")), as_text(block.get("name")), arguments)
        return Kind.TOOL, piece._replace(for_caller=kind == "tool_use"), 0
    if kind in ("text", "thinking"):
        text = as_text(block.get(kind))
        return (Kind.TEXT if kind == "text" else Kind.REASONING, text, 0) if text else PROGRESS
    return (Kind.MODEL, as_name(dig(block, "to.model")), 0) if kind == "fallback" else OUTPUT


def _delta_event(delta: Json, index: Any) -> Event:
    kind = delta.get("type")
    if kind == "text_delta":
        return (_TEXT, text, 0) if (text := as_text(delta.get("text"))) else PROGRESS
    if kind == "thinking_delta":
        return Kind.REASONING, as_text(delta.get("thinking")), 0
    if kind == "input_json_delta":
        return Kind.TOOL, ToolPiece(as_index(index), arguments=as_text(delta.get("partial_json"))), 0
    return OUTPUT
