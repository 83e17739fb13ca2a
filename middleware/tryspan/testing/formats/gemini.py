"""generateContent and its embeddings."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.values import Category, Json, State
from .base import Format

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


class GeminiFormat(Format):
    def error(self, category: Category) -> tuple[int, Json]:
        code, status, detail = _ERRORS.get(category, (418, "SCRIPTED", {}))
        too_long = category is Category.CONTEXT_LENGTH
        message = "The input exceeds the maximum number of tokens." if too_long else self.message(category)
        return code, {"error": {"code": code, "message": message, "status": status, "details": [detail]}}

    def whole(self) -> Json:
        return self._last([*self._thoughts, *[{"text": self.step.text}] * self.speaks])

    def opening(self) -> Iterator[Json]:
        return (self._chunk([thought]) for thought in self._thoughts)

    def word(self, word: str) -> Json:
        return self._chunk([{"text": word}])

    def closing(self) -> Iterator[Json | bytes]:
        yield self._last([] if self.tool_calls else [{"text": ""}])

    @property
    def _thoughts(self) -> list[Json]:
        return [{"text": self.step.reasoning, "thought": True}] * bool(self.step.reasoning)

    def _last(self, parts: list[Json]) -> Json:
        calls = [{"functionCall": {"id": c.id, "name": c.name, "args": self.parsed(c)}} for c in self.tool_calls]
        chunk = self._chunk(parts + calls, finishReason=_REASONS.get(self.step.state, "STOP"))
        usage = {"promptTokenCount": self.input_tokens, "candidatesTokenCount": self.output_tokens}
        return {**chunk, "usageMetadata": {**usage, "totalTokenCount": sum(usage.values())}}

    def _chunk(self, parts: list[Json], **ending: str) -> Json:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        return {"candidates": [candidate], "modelVersion": self.model, "responseId": f"resp_{self.number}"}


class GeminiEmbeddingsFormat(GeminiFormat):
    def whole(self) -> Json:
        vector = {"values": [0.5, -0.25, 0.0]}
        requests = (self.request.body or {}).get("requests")
        return {"embeddings": [vector] * len(requests)} if requests else {"embedding": vector}
