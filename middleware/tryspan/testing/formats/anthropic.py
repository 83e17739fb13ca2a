"""The Messages API."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.values import Category, Json, State
from .base import Format, halves

_ERRORS = {
    Category.RATE_LIMITED: (429, "rate_limit_error", ""),
    Category.OVERLOADED: (529, "overloaded_error", ""),
    Category.SERVER_ERROR: (500, "api_error", ""),
    Category.TIMEOUT: (504, "timeout_error", ""),
    Category.AUTH: (401, "authentication_error", ""),
    Category.PERMISSION: (403, "permission_error", ""),
    Category.QUOTA_EXHAUSTED: (400, "invalid_request_error", "Your credit balance is too low."),
    Category.INVALID_REQUEST: (400, "invalid_request_error", ""),
    Category.CONTEXT_LENGTH: (400, "invalid_request_error", "The prompt is too long."),
    Category.CONTENT_FILTER: (400, "invalid_request_error", "Blocked by the content filtering policy."),
    Category.NOT_FOUND: (404, "not_found_error", ""),
}
_REASONS = {State.REFUSED: "refusal", State.TRUNCATED: "max_tokens"}


class MessagesFormat(Format):
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'

    def error(self, category: Category) -> tuple[int, Json]:
        status, kind, message = _ERRORS.get(category, (418, "scripted", ""))
        return status, {"type": "error", "error": {"type": kind, "message": message or self.message(category)}}

    def whole(self) -> Json:
        thinking = [{"type": "thinking", "thinking": self.step.reasoning, "signature": "s"}] * bool(self.step.reasoning)
        text = [{"type": "text", "text": self.step.text}] * self.speaks
        tools = [{"type": "tool_use", "id": c.id, "name": c.name, "input": self.parsed(c)} for c in self.tool_calls]
        return {
            "id": f"msg_{self.number}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": thinking + text + tools,
            **self._stop,
            "usage": {"input_tokens": self.input_tokens, "output_tokens": self.output_tokens},
        }

    def opening(self) -> Iterator[Json]:
        usage = {"input_tokens": self.input_tokens, "output_tokens": 0}
        yield {"type": "message_start", "message": {**self.whole(), "content": [], "stop_reason": None, "usage": usage}}
        if self.step.reasoning:
            yield _block("start", 0, content_block={"type": "thinking", "thinking": "", "signature": ""})
            yield _block("delta", 0, delta={"type": "thinking_delta", "thinking": self.step.reasoning})
            yield _block("stop", 0)
        if self.speaks:
            yield _block("start", self._text_index, content_block={"type": "text", "text": ""})

    def word(self, word: str) -> Json:
        return _block("delta", self._text_index, delta={"type": "text_delta", "text": word})

    def closing(self) -> Iterator[Json | bytes]:
        if self.speaks:
            yield _block("stop", self._text_index)
        for index, call in enumerate(self.tool_calls, start=self._text_index + self.speaks):
            yield _block(
                "start", index, content_block={"type": "tool_use", "id": call.id, "name": call.name, "input": {}}
            )
            for half in halves(call.arguments):
                yield _block("delta", index, delta={"type": "input_json_delta", "partial_json": half})
            yield _block("stop", index)
        yield {"type": "message_delta", "delta": self._stop, "usage": {"output_tokens": self.output_tokens}}
        yield {"type": "message_stop"}

    @property
    def _text_index(self) -> int:
        return 1 if self.step.reasoning else 0

    @property
    def _stop(self) -> Json:
        reason = _REASONS.get(self.step.state, "tool_use" if self.tool_calls else "end_turn")
        return {"stop_reason": reason, "stop_sequence": None}


def _block(what: str, index: int, **fields: Json) -> Json:
    return {"type": f"content_block_{what}", "index": index, **fields}
