"""What a format provides. The base has OpenAI's errors, which are also those of endpoints that are not inference."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress

from ...core.values import Category, Json, ToolCall
from ..step import Received, Step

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


class Format:
    keep_alive = b": keep-alive\n\n"

    def __init__(self, step: Step, request: Received, number: int) -> None:
        self.step, self.request, self.number = step, request, number
        self.model = request.model or "scripted"
        self.input_tokens, self.output_tokens = step.tokens
        self.tool_calls = [
            ToolCall(call.id or f"call_{number}_{index}", call.name, call.arguments)
            for index, call in enumerate(step.tool_calls)
        ]

    @property
    def speaks(self) -> bool:
        return bool(self.step.text) or not self.tool_calls

    def parsed(self, call: ToolCall) -> Json:
        """For an API that sends arguments as an object, and so cannot send broken ones."""
        with suppress(ValueError):
            return dict(json.loads(call.arguments))
        return {}

    def error(self, category: Category) -> tuple[int, Json]:
        status, code = _ERRORS.get(category, (418, "scripted"))
        return status, {"error": {"message": self.message(category), "type": code, "param": None, "code": code}}

    def message(self, category: Category) -> str:
        return f"The key {self.request.key} was revoked." if category is Category.AUTH else f"Scripted {category}."

    def error_event(self, category: Category) -> Json:
        return self.error(category)[1]

    def whole(self) -> Json:
        raise AssertionError(f"{self.request.url} is not inference; script its reply with replies.http(...)")

    def opening(self) -> Iterator[Json]:
        """The events before the first word."""
        return iter(())

    def word(self, word: str) -> Json:
        return self.whole()

    def closing(self) -> Iterator[Json | bytes]:
        """The events after the last word."""
        yield self.whole()

    def frame(self, event: Json | bytes) -> bytes:
        if isinstance(event, bytes):
            return event
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]
