"""Anthropic's Messages API, direct and through the clouds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar

from ...core.json_values import as_arguments, as_count, as_dict, as_dicts, as_index, as_name, as_text, dig, loads
from ...core.values import Category, Json, State, Usage
from ...streams.events import END_MARK, OUTPUT, PROGRESS, Event, Kind, ToolPiece
from ...streams.sse import Frame, Framing
from ..dialect import Dialect, started, unreadable, usage_events
from .eventstream import EventStreamFraming

_TEXT = Kind.TEXT  # looked up once: this is the hottest line of a stream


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
    guarded = True
    framing: type[Framing] = _NamedFraming
    reasons: ClassVar = {
        **dict.fromkeys(("max_tokens", "model_context_window_exceeded", "server_timeout"), State.TRUNCATED),
        "refusal": State.REFUSED,
        "schema_enforcement_failed": Category.SERVER_ERROR,
    }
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
        kinds = (as_text(tool.get("type")) for tool in as_dicts(body.get("tools")))
        runs_code = any(kind.startswith(("code_execution", "mcp_")) for kind in kinds)
        return runs_code or any(map(body.get, ("container", "mcp_servers", "thread")))

    def held_by_account(self, body: Json) -> Iterator[object]:
        for name in ("container", "thread"):
            given = body.get(name)
            yield from (value for field, value in as_dict(given).items() if field.endswith("id"))
            yield given if type(given) is str else None
        for message in as_dicts(body.get("messages")):
            for block in as_dicts(message.get("content")):
                for each in (block, *as_dicts(block.get("content"))):  # a tool's result has blocks of its own
                    yield dig(each, "source.file_id") or each.get("file_id")

    def prompt(self, body: Json) -> tuple[Any, Any, Any]:
        return body.get("system"), body.get("messages"), body.get("tools")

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
        return data, events

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        name = data.get("type")
        if name == "content_block_delta":
            return [_delta_event(as_dict(data.get("delta")), data.get("index"))]
        if name == "message_start":
            return [*self._message_events(as_dict(data.get("message"))), PROGRESS]
        if name == "content_block_start":
            return [_block_event(as_dict(data.get("content_block")), as_index(data.get("index")))]
        if name == "message_delta":
            reason = dig(data, "delta.stop_reason")
            return [*usage_events(data.get("usage")), self.reason(reason) if reason else PROGRESS]
        if name == "message_stop":
            return [END_MARK]
        return [] if name == "ping" else [PROGRESS]

    def _message_events(self, message: Json) -> list[Event]:
        blocks = [_block_event(block, index) for index, block in enumerate(as_dicts(message.get("content")))]
        reason = [self.reason(message["stop_reason"])] if message.get("stop_reason") else []
        return [started(message), *usage_events(message.get("usage")), *blocks, *reason]

    def usage(self, raw: Json) -> Usage | None:
        if raw.get("input_tokens") is None and raw.get("output_tokens") is None:
            return None
        read, written = as_count(raw.get("cache_read_input_tokens")), as_count(raw.get("cache_creation_input_tokens"))
        thinking = as_count(dig(raw, "output_tokens_details.thinking_tokens"))
        total = as_count(raw.get("input_tokens")) + read + written
        return Usage(total, as_count(raw.get("output_tokens")), read, written, thinking, raw)


class BedrockMessages(Messages):
    framing = EventStreamFraming


def _block_event(block: Json, index: int) -> Event:
    kind = as_text(block.get("type"))
    if kind.endswith("tool_use"):
        arguments = as_arguments(block.get("input") or None)
        piece = ToolPiece(index, as_text(block.get("id")), as_text(block.get("name")), arguments)
        return Kind.TOOL, piece._replace(for_caller=kind == "tool_use"), 0
    if kind in ("text", "thinking"):
        text = as_text(block.get(kind))
        return (Kind.TEXT if kind == "text" else Kind.REASONING, text, 0) if text else PROGRESS
    return OUTPUT


def _delta_event(delta: Json, index: Any) -> Event:
    kind = delta.get("type")
    if kind == "text_delta":
        return (_TEXT, text, 0) if (text := as_text(delta.get("text"))) else PROGRESS
    if kind == "thinking_delta":
        return Kind.REASONING, as_text(delta.get("thinking")), 0
    if kind == "input_json_delta":
        return Kind.TOOL, ToolPiece(as_index(index), arguments=as_text(delta.get("partial_json"))), 0
    return OUTPUT
