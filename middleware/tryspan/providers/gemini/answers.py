"""Writing an answer of generateContent, and its errors."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.json_values import as_dicts, as_index, dig
from ...core.values import Category, Json, State, Usage
from ...streams.events import Kind
from ..neutral.writer import Block, Events, Writer

_ERRORS: dict[Category, tuple[int, str, Json]] = {
    Category.RATE_LIMITED: (429, "RESOURCE_EXHAUSTED", {"violations": [{"quotaId": "RequestsPerMinutePerModel"}]}),
    Category.OVERLOADED: (503, "UNAVAILABLE", {}),
    Category.SERVER_ERROR: (500, "INTERNAL", {}),
    Category.TIMEOUT: (504, "DEADLINE_EXCEEDED", {}),
    Category.AUTH: (400, "INVALID_ARGUMENT", {"reason": "API_KEY_INVALID"}),
    Category.PERMISSION: (403, "PERMISSION_DENIED", {}),
    Category.QUOTA_EXHAUSTED: (429, "RESOURCE_EXHAUSTED", {"violations": [{"quotaId": "RequestsPerDayPerModel"}]}),
    Category.INVALID_REQUEST: (400, "INVALID_ARGUMENT", {}),
    Category.CONTEXT_LENGTH: (400, "INVALID_ARGUMENT", {}),
    # Gemini filters by refusing, and has no such error; this one keeps a script the same for every API.
    Category.CONTENT_FILTER: (400, "INVALID_ARGUMENT", {"reason": "CONTENT_FILTER"}),
    Category.NOT_FOUND: (404, "NOT_FOUND", {}),
}
_REASONS = {State.REFUSED: "SAFETY", State.TRUNCATED: "MAX_TOKENS"}


class GenerateContentWriter(Writer):
    def whole(self) -> Json:
        return self._last(self.blocks)

    def delta(self, block: Block, piece: str) -> Json | None:
        return None if block.kind is Kind.TOOL else self._chunk([_part(block, piece)])

    def ending(self) -> Events:
        yield self._last(self.of_kind(Kind.TOOL))  # calls come whole

    def to_embed(self) -> list[tuple[object, int]]:
        return [
            (
                [part.get("text", part) for part in as_dicts(dig(each, "content.parts"))],
                as_index(each.get("outputDimensionality") or dig(each, "embedContentConfig.outputDimensionality")),
            )
            for each in as_dicts(self.request.get("requests")) or [self.request]
        ]

    def vectors(self, vectors: Sequence[Sequence[float]], usage: Usage) -> Json:
        embeddings = [{"values": each} for each in vectors]
        return {"embeddings": embeddings} if "requests" in self.request else {"embedding": embeddings[0]}

    def error(self, category: Category, message: str) -> tuple[int, Json]:
        code, status, detail = _ERRORS.get(category, (418, "SCRIPTED", {}))
        if category is Category.CONTEXT_LENGTH:
            message = "The input exceeds the maximum number of tokens."
        return code, {"error": {"code": code, "message": message, "status": status, "details": [detail]}}

    def _last(self, blocks: list[Block]) -> Json:
        parts = [_part(block, block.text) for block in blocks] or [{"text": ""}]
        chunk = self._chunk(parts, finishReason=_REASONS.get(self.state, "STOP"))
        return {**chunk, "usageMetadata": _usage(self.usage)} if self.usage else chunk

    def _chunk(self, parts: list[Json], **ending: str) -> Json:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        return {"candidates": [candidate], "modelVersion": self.model, "responseId": f"resp_{self.tag}"}


def _part(block: Block, text: str) -> Json:
    if block.kind is Kind.TOOL:
        return {"functionCall": {"id": block.id, "name": block.name, "args": block.arguments}}
    return {"text": text, "thought": True} if block.kind is Kind.REASONING else {"text": text}


def _usage(usage: Usage) -> Json:
    """Here the output does not include the thoughts."""
    parts = {"thoughtsTokenCount": usage.reasoning_tokens, "cachedContentTokenCount": usage.cache_read_tokens}
    return {
        "promptTokenCount": usage.input_tokens,
        "candidatesTokenCount": usage.output_tokens - usage.reasoning_tokens,
        "totalTokenCount": usage.input_tokens + usage.output_tokens,
        **{name: count for name, count in parts.items() if count},
    }
