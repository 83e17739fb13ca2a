"""Gemini's generateContent and embeddings, on the Gemini API and on Vertex AI."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from ...core.json_values import as_arguments, as_count, as_dict, as_dicts, as_index, as_name, as_text, dig, nested
from ...core.prompt import Prompt
from ...core.values import Category, Failure, Json, Outcome, State, Usage
from ...streams.events import Event, Kind, Reason, ToolPiece
from ...streams.sse import Frame, Framing
from ..dialect import Dialect, started, unreadable, usage_events
from ..neutral.api import SIGNATURE, Api
from ..vectors import flaws_of
from .answers import GenerateContentWriter
from .requests import GENERATE_CONTENT, GenerateContentReader

_REMOTE_TOOLS = ("mcpServers", "mcp_servers", "codeExecution", "code_execution")
_NOT_OUTPUT = {"text", "thought", "thoughtSignature"}


class _PlainFraming(Framing):
    def frame(self, block: bytes) -> Frame:
        """The SDK fails on any line but `data: ` with JSON, comments included."""
        raw, name, text = super().frame(block)
        return b"data: %b\n\n" % text.replace(b"\n", b" ") if raw and text.lstrip()[:1] == b"{" else b"", name, text


class GenerateContent(Dialect):
    operation = "generate_content"
    guarded = expects_output = True
    framing = _PlainFraming
    api: ClassVar[Api | None] = GENERATE_CONTENT
    writer: ClassVar[type[GenerateContentWriter] | None] = GenerateContentWriter
    reasons: ClassVar = {
        **dict.fromkeys(("max_tokens", "continuation", "unexpected_tool_call"), State.TRUNCATED),
        **dict.fromkeys(("language", "model_armor", "escalation", "pup_limited_disabled"), State.REFUSED),
        "too_many_tool_calls": Category.SERVER_ERROR,
        **dict.fromkeys(("other", "image_other", "no_image"), Category.UNKNOWN),
        "missing_thought_signature": Category.INVALID_REQUEST,
    }
    tool_reasons = ("unexpected_tool_call",)  # with the call in hand, an agent can tell the model and go on
    parameters: ClassVar = {
        "generationConfig.maxOutputTokens": ("gen_ai.request.max_tokens", int),
        "generationConfig.temperature": ("gen_ai.request.temperature", float),
        "generationConfig.topP": ("gen_ai.request.top_p", float),
        "generationConfig.topK": ("gen_ai.request.top_k", int),
        "generationConfig.frequencyPenalty": ("gen_ai.request.frequency_penalty", float),
        "generationConfig.presencePenalty": ("gen_ai.request.presence_penalty", float),
        "generationConfig.seed": ("gen_ai.request.seed", int),
        "generationConfig.stopSequences": ("gen_ai.request.stop_sequences", list),
        "generationConfig.candidateCount": ("gen_ai.request.choice.count", int),
        "generationConfig.responseMimeType": ("gen_ai.output.type", str),
    }

    def has_side_effects(self, body: Json) -> bool:
        return any(name in tool for tool in nested(body.get("tools")) for name in _REMOTE_TOOLS)

    def held_by_account(self, body: Json) -> Iterator[object]:
        yield body.get("cachedContent")
        for tool in as_dicts(body.get("tools")):
            for stores in as_dict(tool.get("fileSearch")).values():
                yield from stores if type(stores) is list else ()
        for content in as_dicts(body.get("contents")):
            for part in as_dicts(content.get("parts")):
                yield dig(part, "fileData.fileUri") or dig(part, "fileData.file_uri")

    def choices(self, body: Json) -> int:
        return max(as_index(dig(body, "generationConfig.candidateCount")), 1)

    def prompt(self, body: Json) -> Prompt:
        return GenerateContentReader.prompt_of(body)

    def request_id_in_body(self, outcome: Outcome, failure: Failure | None) -> str | None:
        return outcome.response_id

    def whole_events(self, data: Json) -> list[Event]:
        candidates = as_dicts(data.get("candidates"))
        said = any(dig(each, "content.parts") or each.get("finishReason") for each in candidates)
        if not (said or dig(data, "promptFeedback.blockReason")):
            return [unreadable("the server answered 200, but with no answer")]
        for index, candidate in enumerate(candidates):
            candidate["index"] = index  # the caller reads them by position
            if candidate.get("continuationToken") and not candidate.get("finishReason"):
                candidate["finishReason"] = "CONTINUATION"
        return self.frame_events(data, True)

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        events = [started(data, "responseId", "modelVersion")] if opening else []
        events += usage_events(data.get("usageMetadata"))
        for candidate in as_dicts(data.get("candidates")):
            index = as_index(candidate.get("index"))
            for part in as_dicts(as_dict(candidate.get("content")).get("parts")):
                if text := as_text(part.get("text")):
                    events.append((Kind.REASONING if part.get("thought") else Kind.TEXT, text, index))
                elif call := as_dict(part.get("functionCall")):
                    events.append((Kind.TOOL, _tool_piece(call, as_text(part.get("thoughtSignature"))), index))
                elif any(part[name] for name in part.keys() - _NOT_OUTPUT):
                    events.append((Kind.OUTPUT, "inlineData" in part or "fileData" in part, index))
            if candidate.get("finishReason") not in (None, "", "FINISH_REASON_UNSPECIFIED"):
                events.append(self.reason(candidate["finishReason"], index))
        if blocked := dig(data, "promptFeedback.blockReason"):
            events += [(Kind.REASON, Reason(as_name(blocked), State.REFUSED), 0), (Kind.FINISHED, True, 0)]
        return events

    def usage_for_pricing(self, raw: Mapping[str, Any]) -> tuple[str, str, Json]:
        return "google", "default", {"usageMetadata": raw}

    def usage(self, raw: Json) -> Usage | None:
        if raw.get("promptTokenCount") is None and raw.get("candidatesTokenCount") is None:
            return None
        thoughts = as_count(raw.get("thoughtsTokenCount"))
        return Usage(
            as_count(raw.get("promptTokenCount")) + as_count(raw.get("toolUsePromptTokenCount")),
            as_count(raw.get("candidatesTokenCount")) + thoughts,
            as_count(raw.get("cachedContentTokenCount")),
            0,
            thoughts,
            raw,
        )


class EmbedContent(GenerateContent):
    operation = "embeddings"
    api = None
    guarded = expects_output = False

    def whole_events(self, data: Json) -> list[Event]:
        return [started(data), *usage_events(data.get("usageMetadata"))]

    def flaws(self, data: Json, body: Json) -> list[Event]:
        given = data.get("embeddings") or data.get("embedding") or []
        vectors = [as_dict(each).get("values") for each in (given if type(given) is list else [given])]
        return flaws_of(vectors, len(as_dicts(body.get("requests"))))


def _tool_piece(call: Json, signature: str) -> ToolPiece:
    """A call comes whole, unless Vertex was asked to stream arguments: those are kept as its lines of `partialArgs`."""
    call_id, name = as_text(call.get("id")), as_text(call.get("name"))
    if (name or call.get("args")) and not (call.get("willContinue") or call.get("partialArgs")):
        extra = {SIGNATURE: signature} if signature else None
        return ToolPiece(object(), call_id, name, as_arguments(call.get("args")), extra=extra)
    lines = "".join(json.dumps(each) + "\n" for each in as_dicts(call.get("partialArgs")))
    return ToolPiece(object() if name else None, call_id, name, lines, is_json=False)
