"""Writing the answer of a chat completion, and OpenAI's errors."""

from __future__ import annotations

from collections.abc import Sequence

from ...core.json_values import as_index, dig
from ...core.values import Category, Json, State, Usage
from ...streams.events import Kind
from ..neutral.writer import Block, Events, Writer

_ERRORS = {
    Category.RATE_LIMITED: (429, "rate_limit_exceeded"),
    Category.OVERLOADED: (503, "server_is_overloaded"),
    Category.SERVER_ERROR: (500, "server_error"),
    Category.TIMEOUT: (504, "timeout"),
    Category.AUTH: (401, "invalid_api_key"),
    Category.PERMISSION: (403, "permission_denied"),
    Category.QUOTA_EXHAUSTED: (429, "insufficient_quota"),
    Category.INVALID_REQUEST: (400, "invalid_request_error"),
    Category.CONTEXT_LENGTH: (400, "context_length_exceeded"),
    Category.CONTENT_FILTER: (400, "content_filter"),
    Category.NOT_FOUND: (404, "model_not_found"),
}
_FIELDS = {Kind.TEXT: "content", Kind.REFUSAL: "refusal", Kind.REASONING: "reasoning_content"}


class OpenAIWriter(Writer):
    def error(self, category: Category, message: str) -> tuple[int, Json]:
        status, code = _ERRORS.get(category, (418, "unknown"))
        return status, {"error": {"message": message, "type": code, "param": None, "code": code}}

    def to_embed(self) -> list[tuple[object, int]]:
        given = self.request.get("input")
        inputs = given if type(given) is list and given and type(given[0]) is not int else [given]
        return [(each, as_index(self.request.get("dimensions"))) for each in inputs]

    def vectors(self, vectors: Sequence[Sequence[float]], usage: Usage) -> Json:
        data = [{"object": "embedding", "index": index, "embedding": each} for index, each in enumerate(vectors)]
        counts = {"prompt_tokens": usage.input_tokens, "total_tokens": usage.input_tokens}
        return {"object": "list", "model": self.model, "data": data, "usage": counts}


class ChatWriter(OpenAIWriter):
    _calls = 0

    def whole(self) -> Json:
        message: Json = {"role": "assistant", "content": None if self.blocks else "", "refusal": None}
        message |= {_FIELDS[block.kind]: block.text for block in self.blocks if block.kind is not Kind.TOOL}
        if calls := self.of_kind(Kind.TOOL):
            message["tool_calls"] = [_call(block, block.text) for block in calls]
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._reason}
        return {**self._chunk({}), "object": "chat.completion", "choices": [choice], "usage": _usage(self.usage)}

    def start(self) -> Events:
        yield self._chunk({"role": "assistant", "content": ""})

    def opened(self, block: Block) -> Events:
        if block.kind is Kind.TOOL:
            self._calls += 1
            yield self._chunk({"tool_calls": [{"index": self._calls - 1, **_call(block, "")}]})

    def delta(self, block: Block, piece: str) -> Json:
        if field := _FIELDS.get(block.kind):
            return self._chunk({field: piece})
        return self._chunk({"tool_calls": [{"index": self._calls - 1, "function": {"arguments": piece}}]})

    def ending(self) -> Events:
        yield self._chunk({}, self._reason)
        if self.usage and dig(self.request, "stream_options.include_usage"):
            yield {**self._chunk({}), "choices": [], "usage": _usage(self.usage)}
        yield None

    @property
    def _reason(self) -> str:
        if self.state is State.REFUSED:
            return "stop" if self.of_kind(Kind.REFUSAL) else "content_filter"
        return "length" if self.state is State.TRUNCATED else "tool_calls" if self.of_kind(Kind.TOOL) else "stop"

    def _chunk(self, delta: Json, reason: str | None = None) -> Json:
        return {
            "id": f"chatcmpl-{self.tag}",
            "object": "chat.completion.chunk",
            "created": self.created,
            "model": self.model,
            "choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}],
        }


class CompletionsWriter(ChatWriter):
    def whole(self) -> Json:
        text = "".join(block.text for block in self.blocks if block.kind in (Kind.TEXT, Kind.REFUSAL))
        return {**self._chunk({"content": text}, self._reason), "usage": _usage(self.usage)}

    def _chunk(self, delta: Json, reason: str | None = None) -> Json:
        text = delta.get("content") or delta.get("refusal") or ""
        choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": reason}
        return {**super()._chunk({}), "object": "text_completion", "choices": [choice]}


def _call(block: Block, arguments: str) -> Json:
    return {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": arguments}}


def _usage(usage: Usage | None) -> Json | None:
    if usage is None:
        return None
    counts: Json = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
    if usage.cache_read_tokens or usage.cache_write_tokens:
        cached = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
        counts["prompt_tokens_details"] = cached
    if usage.reasoning_tokens:
        counts["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning_tokens}
    return counts
