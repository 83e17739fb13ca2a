"""Writing an answer of the Messages API, and its errors."""

from __future__ import annotations

from ...core.json_values import JsonPieces
from ...core.values import Category, Json, State, Usage
from ...streams.events import Kind
from ..neutral.writer import Block, Events, Writer

# This API tells some failures apart only by their wording.
_ERRORS = {
    Category.RATE_LIMITED: (429, "rate_limit_error", ""),
    Category.OVERLOADED: (529, "overloaded_error", ""),
    Category.SERVER_ERROR: (500, "api_error", ""),
    Category.TIMEOUT: (504, "timeout_error", ""),
    Category.AUTH: (401, "authentication_error", ""),
    Category.PERMISSION: (403, "permission_error", ""),
    Category.QUOTA_EXHAUSTED: (400, "invalid_request_error", "Your credit balance is too low. "),
    Category.INVALID_REQUEST: (400, "invalid_request_error", ""),
    Category.CONTEXT_LENGTH: (400, "invalid_request_error", "The prompt is too long. "),
    Category.CONTENT_FILTER: (400, "invalid_request_error", "Blocked by the content filtering policy. "),
    Category.NOT_FOUND: (404, "not_found_error", ""),
}
_REASONS = {State.REFUSED: "refusal", State.TRUNCATED: "max_tokens"}
_DELTAS = {Kind.TOOL: ("input_json_delta", "partial_json"), Kind.REASONING: ("thinking_delta", "thinking")}
_TEXT_DELTA = "text_delta", "text"


class MessagesWriter(Writer):
    request_id_header = "request-id"
    keep_alive = b'event: ping\ndata: {"type":"ping"}\n\n'

    def whole(self) -> Json:
        return {
            "id": f"msg_{self.tag}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": list(map(_block, self.blocks)),
            **self._stop,
            "usage": _usage(self.usage or Usage()),
        }

    def start(self) -> Events:
        yield {"type": "message_start", "message": self.whole()}

    def opened(self, block: Block) -> Events:
        self._arguments = JsonPieces()
        yield {"type": "content_block_start", "index": block.index, "content_block": _block(block)}

    def delta(self, block: Block, piece: str) -> Json:
        kind, field = _DELTAS.get(block.kind, _TEXT_DELTA)
        if block.kind is Kind.TOOL:  # the SDK's helper parses these pieces, strictly
            piece = self._arguments.strict(piece)
        return {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, field: piece}}

    def closed(self, block: Block) -> Events:
        yield {"type": "content_block_stop", "index": block.index}

    def ending(self) -> Events:
        yield {"type": "message_delta", "delta": self._stop, "usage": _usage(self.usage or Usage())}
        yield {"type": "message_stop"}

    def error(self, category: Category, message: str) -> tuple[int, Json]:
        status, kind, wording = _ERRORS.get(category, (418, "unknown", ""))
        return status, {"type": "error", "error": {"type": kind, "message": wording + message}}

    @property
    def _stop(self) -> Json:
        reason = _REASONS.get(self.state, "tool_use" if self.of_kind(Kind.TOOL) else "end_turn")
        return {"stop_reason": None if self.state is State.RUNNING else reason, "stop_sequence": None}


def _block(block: Block) -> Json:
    if block.kind is Kind.TOOL:
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments}
    if block.kind is Kind.REASONING:
        return {"type": "thinking", "thinking": block.text, "signature": "s" if block.text else ""}
    return {"type": "text", "text": block.text}


def _usage(usage: Usage) -> Json:
    """Here the input does not include the cached tokens."""
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    counts: Json = {"input_tokens": max(usage.input_tokens - read - written, 0), "output_tokens": usage.output_tokens}
    if read or written:
        counts |= {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    if usage.reasoning_tokens:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    return counts
