"""Gemini's generateContent and embeddings, on the Gemini API and on Vertex AI."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, ClassVar

from ...core.json_values import as_arguments, as_count, as_dict, as_dicts, as_index, as_name, as_text, dig
from ...core.values import Category, Failure, Json, Outcome, State, Usage
from ...streams.events import Event, Kind, Reason, ToolPiece
from ...streams.sse import Frame, Framing
from ..dialect import Dialect, started, unreadable, usage_events

_FILTERS = ("SAFETY", "RECITATION", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII", "MODEL_ARMOR", "LANGUAGE")
_NOT_OUTPUT = {"text", "thought", "thoughtSignature"}


class _PlainFraming(Framing):
    def frame(self, block: bytes) -> Frame:
        """The SDK fails on any line but `data: ` with JSON, comments included."""
        raw, name, text = super().frame(block)
        return b"data: %b\n\n" % text.replace(b"\n", b" ") if raw and text.lstrip()[:1] == b"{" else b"", name, text


class GenerateContent(Dialect):
    operation = "generate_content"
    guarded = True
    framing = _PlainFraming
    reasons: ClassVar = {
        **dict.fromkeys(("max_tokens", "continuation"), State.TRUNCATED),
        **dict.fromkeys(("unexpected_tool_call", "too_many_tool_calls"), Category.SERVER_ERROR),
        **dict.fromkeys(("other", "image_other", "no_image"), Category.UNKNOWN),
        "missing_thought_signature": Category.INVALID_REQUEST,
    }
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
        return any("mcpServers" in tool or "codeExecution" in tool for tool in as_dicts(body.get("tools")))

    def held_by_account(self, body: Json) -> Iterator[object]:
        yield body.get("cachedContent")
        for tool in as_dicts(body.get("tools")):
            for stores in as_dict(tool.get("fileSearch")).values():
                yield from stores if type(stores) is list else ()
        for content in as_dicts(body.get("contents")):
            for part in as_dicts(content.get("parts")):
                yield dig(part, "fileData.fileUri") or dig(part, "fileData.file_uri")

    def choices(self, body: Json) -> int:
        return as_index(dig(body, "generationConfig.candidateCount")) or 1

    def prompt(self, body: Json) -> tuple[Any, Any, Any]:
        return body.get("systemInstruction"), body.get("contents"), body.get("tools")

    def request_id_in_body(self, outcome: Outcome, failure: Failure | None) -> str | None:
        return outcome.response_id

    def whole_events(self, data: Json) -> list[Event]:
        said = any(dig(each, "content.parts") or each.get("finishReason") for each in as_dicts(data.get("candidates")))
        if not (said or dig(data, "promptFeedback.blockReason")):
            return [unreadable("the server answered 200, but with no answer")]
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
                    events.append((Kind.TOOL, _tool_piece(call), index))
                elif any(part[name] for name in part.keys() - _NOT_OUTPUT):
                    events.append((Kind.OUTPUT, None, index))
            if candidate.get("finishReason") not in (None, "", "FINISH_REASON_UNSPECIFIED"):
                events.append(self.reason(candidate["finishReason"], index))
        if blocked := dig(data, "promptFeedback.blockReason"):
            events += [(Kind.REASON, Reason(as_name(blocked), State.REFUSED), 0), (Kind.FINISHED, True, 0)]
        return events

    def reason(self, word: Any, choice: int = 0) -> Event:
        word = as_name(word)
        if word.endswith(_FILTERS):
            return Kind.REASON, Reason(word, State.REFUSED), choice
        if word.startswith("MALFORMED_"):
            return Kind.REASON, Reason(word, Category.SERVER_ERROR), choice
        return super().reason(word, choice)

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
    guarded = False

    def whole_events(self, data: Json) -> list[Event]:
        if not (data.get("embeddings") or data.get("embedding")):
            return [unreadable("the server answered 200, but with no embeddings")]
        return [started(data), *usage_events(data.get("usageMetadata"))]


def _tool_piece(call: Json) -> ToolPiece:
    """A call comes whole, unless Vertex was asked to stream arguments: those are kept as its lines of `partialArgs`."""
    call_id, name = as_text(call.get("id")), as_text(call.get("name"))
    if name and not (call.get("willContinue") or call.get("partialArgs")):
        return ToolPiece(object(), call_id, name, as_arguments(call.get("args")))
    lines = "".join(json.dumps(each) + "\n" for each in as_dicts(call.get("partialArgs")))
    return ToolPiece(object() if name else None, call_id, name, lines, is_json=False)
