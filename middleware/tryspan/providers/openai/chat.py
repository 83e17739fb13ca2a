"""OpenAI's chat completions, as OpenAI and the many compatible servers speak it; and its two small relatives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ...core.json_values import as_arguments, as_count, as_dict, as_dicts, as_index, as_text, dig, is_filled
from ...core.prompt import Prompt
from ...core.values import Category, Json, State, ToolCall, Usage
from ...streams.events import Event, Kind, Reason, ToolPiece
from ..dialect import Dialect, failed, started, unreadable, usage_events
from ..failures import failure_of
from ..neutral.api import Api
from ..vectors import flaws_of
from .chat_answers import ChatWriter, CompletionsWriter
from .chat_requests import CHAT, ChatReader
from .items import offers_remote_tool

_TEXT, _TOOL = Kind.TEXT, Kind.TOOL  # looked up once: these are the hottest lines of a stream
_OTHER_OUTPUT = {"audio", "images", "reasoning_details", "executed_tools"}
_END_OF_AUDIO = Reason("", State.COMPLETED)
_USUAL_FIELDS = frozenset(
    {"id", "object", "created", "model", "choices", "usage", "service_tier", "system_fingerprint", "obfuscation"}
    | {"index", "delta", "finish_reason", "logprobs"}
)


class Chat(Dialect):
    operation = "chat"
    guarded = True
    api: ClassVar[Api | None] = CHAT
    writer: ClassVar[type[ChatWriter]] = ChatWriter
    expects_output = ends_with_usage = True
    # Routers pass on the words of the APIs behind them.
    reasons: ClassVar = dict.fromkeys(("server_timeout", "unexpected_tool_call"), State.TRUNCATED) | {
        "function_call_filter": Category.SERVER_ERROR
    }
    tool_reasons = ("tool_calls", "tool_call", "tool_use", "function_call", "unexpected_tool_call")
    requests_left_headers = (*Dialect.requests_left_headers, "x-ratelimit-remaining-req-minute")
    parameters: ClassVar = {
        "max_tokens": ("gen_ai.request.max_tokens", int),
        "max_completion_tokens": ("gen_ai.request.max_tokens", int),
        "temperature": ("gen_ai.request.temperature", float),
        "top_p": ("gen_ai.request.top_p", float),
        "top_k": ("gen_ai.request.top_k", int),
        "frequency_penalty": ("gen_ai.request.frequency_penalty", float),
        "presence_penalty": ("gen_ai.request.presence_penalty", float),
        "seed": ("gen_ai.request.seed", int),
        "stop": ("gen_ai.request.stop_sequences", list),
        "n": ("gen_ai.request.choice.count", int),
        "reasoning_effort": ("gen_ai.request.reasoning.level", str),
        "response_format.type": ("gen_ai.output.type", str),
    }

    def has_side_effects(self, body: Json) -> bool:
        if body.get("mcp_servers") or ("tools" in body and offers_remote_tool(body)):
            return True
        return any("tools" in each and offers_remote_tool(each) for each in as_dicts(body.get("messages")))

    def held_by_account(self, body: Json) -> Iterator[object]:
        parts = (part for message in as_dicts(body.get("messages")) for part in as_dicts(message.get("content")))
        return (dig(part, "file.file_id") for part in parts)

    def choices(self, body: Json) -> int:
        return max(as_index(body.get("n")), 1)

    def asking_for_usage(self, body: Json) -> Json | None:
        options = as_dict(body.get("stream_options"))
        return None if "include_usage" in options else {"stream_options": {**options, "include_usage": True}}

    def prompt(self, body: Json) -> Prompt:
        return ChatReader.prompt_of(body)

    def wants_reasoning_back(self, provider: str) -> bool:
        return provider == "deepseek"  # others refuse the field

    def as_message(self, text: str, tool_calls: tuple[ToolCall, ...], reasoning: str) -> Json:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | ({"extra_content": call.extra} if call.extra else {})
            for call in tool_calls
        ]
        if not calls:
            return {"role": "assistant", "content": text}
        message = {"role": "assistant", "content": text or None, "tool_calls": calls}
        return {**message, "reasoning_content": reasoning} if reasoning else message

    def is_usage_only(self, data: Any) -> bool:
        return type(data) is dict and not data.get("choices") and bool(data.get("usage"))

    def whole_events(self, data: Json) -> list[Event]:
        choices = as_dicts(data.get("choices"))
        if not choices or not all(map(self._says_something, choices)):
            return [started(data), unreadable("the server answered 200, but with no choices")]
        events = [started(data), *usage_events(data.get("usage"))]
        for index, choice in enumerate(choices):
            self._add_choice(events, choice, as_dict(choice.get("message")), index, whole=True)
        return events

    def _says_something(self, choice: Json) -> bool:
        if type(choice.get("message")) is dict or "text" in choice or choice.get("error"):
            return True
        return self.reason(choice.get("finish_reason"))[1].meaning is not State.COMPLETED

    def plain_text(self, data: Any) -> object:
        (choice,) = data["choices"]
        delta = choice["delta"]
        says_more = len(delta) > 1 or choice.get("index") or choice.get("finish_reason") or data.get("usage")
        is_usual = _USUAL_FIELDS.issuperset(data) and _USUAL_FIELDS.issuperset(choice) and data.get("object") != "error"
        return is_usual and not says_more and delta["content"]

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        events = [started(data)] if opening else []
        if usage := data.get("usage"):
            events += usage_events(usage)
        if type(choices := data.get("choices")) is list:
            for choice in choices:
                if type(choice) is dict:
                    index, delta = choice.get("index"), choice.get("delta")
                    self._add_choice(
                        events, choice, delta if type(delta) is dict else {}, as_index(index) if index else 0
                    )
        if "x_groq" in data:
            extra = as_dict(data["x_groq"])
            events += [failed(failure_of(extra))] if extra.get("error") else usage_events(extra.get("usage"))
        return events

    def _add_choice(self, events: list[Event], choice: Json, delta: Json, index: int, whole: bool = False) -> None:
        content = delta.get("content")
        if content and type(content) is str:
            events.append((_TEXT, content, index))
        calls = delta.get("tool_calls")
        if len(delta) != 1 or (type(content) is not str and (not calls or "text" in choice)):
            self._add_rest(events, delta, content or choice.get("text"), index)
        if calls or "function_call" in delta:
            _add_tool_calls(events, calls, delta.get("function_call"), index, whole)
        if "error" in choice and is_filled(choice.get("error")):
            events.append(failed(failure_of(choice)))
        elif (reason := choice.get("finish_reason")) and reason != "null":
            events.append(self._finish(reason, choice.get("native_finish_reason"), index))

    def _finish(self, word: Any, native: Any, index: int) -> Event:
        """A router says "stop" for an ending that it does not know, and gives the real one beside it."""
        event = self.reason(word, index)
        if native and event[1].meaning is State.COMPLETED:
            behind = self.reason(native, index)
            return event if behind[1].meaning is State.COMPLETED else behind
        return event

    def _add_rest(self, events: list[Event], delta: Json, content: Any, index: int) -> None:
        """All that is neither plain text nor a tool call."""
        if content and type(content) is not str:
            for part in as_dicts(content):
                if text := as_text(part.get("text")):
                    events.append((_TEXT, text, index))
                elif any(value for name, value in part.items() if name != "type"):
                    events.append((Kind.OUTPUT, None, index))
        elif content and not delta.get("content"):
            events.append((_TEXT, content, index))
        if refusal := as_text(delta.get("refusal")):
            events.append((Kind.REFUSAL, refusal, index))
        if reasoning := as_text(delta.get("reasoning_content") or delta.get("reasoning")):
            events.append((Kind.REASONING, reasoning, index))
        elif (others := _OTHER_OUTPUT & delta.keys()) and any(is_filled(delta[name]) for name in others):
            # An audio stream has no finish reason: it ends by saying when the audio expires.
            is_last = [name for name, value in as_dict(delta.get("audio")).items() if value] == ["expires_at"]
            is_media = is_filled(delta.get("audio")) or is_filled(delta.get("images"))
            events.append((Kind.REASON, _END_OF_AUDIO, index) if is_last else (Kind.OUTPUT, is_media, index))

    def usage_for_pricing(self, raw: Mapping[str, Any]) -> tuple[str, str, Json]:
        return "openai", "chat", {"usage": raw}

    def usage(self, raw: Json) -> Usage | None:
        if raw.get("prompt_tokens") is None and raw.get("completion_tokens") is None:
            return None
        prompt, completion = as_count(raw.get("prompt_tokens")), as_count(raw.get("completion_tokens"))
        details = as_dict(raw.get("prompt_tokens_details"))
        # Some servers count thinking only in the total.
        hidden = max(as_count(raw.get("total_tokens")) - prompt - completion, 0) if completion else 0
        return Usage(
            prompt,
            completion + hidden,
            as_count(details.get("cached_tokens") or raw.get("prompt_cache_hit_tokens")),
            as_count(details.get("cache_write_tokens")),
            as_count(as_dict(raw.get("completion_tokens_details")).get("reasoning_tokens")) or hidden,
            raw,
        )


def _add_tool_calls(events: list[Event], calls: Any, legacy: Any, index: int, whole: bool) -> None:
    calls = as_dicts(calls)
    if legacy:
        calls.append({"function": legacy})
    for position, call in enumerate(calls):
        custom = "custom" in call and is_filled(call["custom"]) and as_dict(call["custom"])
        function = custom or as_dict(call.get("function"))
        call_id, name = as_text(call.get("id")), as_text(function.get("name"))
        arguments = as_arguments(function.get("input" if custom else "arguments"))
        if call_id or name or arguments:
            slot = position if whole else call["index"] if type(call.get("index")) is int else None
            piece = ToolPiece(slot, call_id, name, arguments)
            if custom or "extra_content" in call:
                piece = piece._replace(is_json=not custom, extra=as_dict(call.get("extra_content")) or None)
            events.append((_TOOL, piece, index))


class Completions(Chat):
    operation = "text_completion"
    api, writer = None, CompletionsWriter

    def choices(self, body: Json) -> int:
        return super().choices(body) * (_count_of(body.get("prompt")) or 1)


class Embeddings(Chat):
    operation = "embeddings"
    api = None
    guarded = expects_output = False
    parameters: ClassVar = {
        "dimensions": ("gen_ai.embeddings.dimension.count", int),
        "encoding_format": ("gen_ai.request.encoding_formats", list),
    }

    def whole_events(self, data: Json) -> list[Event]:
        return [started(data), *usage_events(data.get("usage"))]

    def flaws(self, data: Json, body: Json) -> list[Event]:
        items = data["data"] if type(data.get("data")) is list else []
        return flaws_of([as_dict(each).get("embedding") for each in items], _count_of(body.get("input")))


def _count_of(texts: Any) -> int:
    """How many texts a batch has, each a string or a list of tokens. 0 for what is no such batch."""
    return len(texts) if texts and type(texts) is list and type(texts[0]) in (str, list) else 0
