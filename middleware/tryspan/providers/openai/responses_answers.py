"""Writing an answer of the Responses API."""

from __future__ import annotations

from ...core.values import Category, Json, State, Usage
from ...streams.events import Kind
from ..neutral.writer import Block, Events
from .chat_answers import OpenAIWriter

_STREAMS = {
    Kind.TEXT: "output_text",
    Kind.REFUSAL: "refusal",
    Kind.REASONING: "reasoning_text",
    Kind.TOOL: "function_call_arguments",
}
_ID_PREFIXES = {Kind.TOOL: "fc", Kind.REASONING: "rs"}
_ECHOED = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "instructions": None}


class ResponsesWriter(OpenAIWriter):
    _sequence = -1
    _place: Json
    """Where the latest block is, as its events say it."""

    def whole(self) -> Json:
        why = "max_output_tokens" if self.state is State.TRUNCATED else None
        if self.state is State.REFUSED and not self.of_kind(Kind.REFUSAL):
            why = "content_filter"
        return {
            "id": f"resp_{self.tag}",
            "object": "response",
            "created_at": self.created,
            "model": self.model,
            "status": "in_progress" if self.state is State.RUNNING else "incomplete" if why else "completed",
            "error": None,
            "incomplete_details": why and {"reason": why},
            "output": list(map(self._item, self.blocks)),
            **{name: self.request.get(name, usual) for name, usual in _ECHOED.items()},
            "usage": _usage(self.usage),
        }

    def start(self) -> Events:
        yield self._event("created", {"response": self.whole()})
        yield self._event("in_progress", {"response": self.whole()})

    def opened(self, block: Block) -> Events:
        item = {**self._item(block), "status": "in_progress"}
        self._place = {"item_id": item["id"], "output_index": block.index}
        if block.kind is Kind.TOOL:
            yield self._event("output_item.added", {"output_index": block.index, "item": item})
            return
        self._place["content_index"] = 0
        yield self._event("output_item.added", {"output_index": block.index, "item": {**item, "content": []}})
        yield self._event("content_part.added", {**self._place, "part": _part(block)})

    def delta(self, block: Block, piece: str) -> Json:
        event = self._event(f"{_STREAMS[block.kind]}.delta", self._place)
        event["delta"] = piece
        if block.kind is Kind.TEXT:
            event["logprobs"] = []
        return event

    def closed(self, block: Block) -> Events:
        done = f"{_STREAMS[block.kind]}.done"
        if block.kind is Kind.TOOL:
            yield self._event(done, {**self._place, "name": block.name, "arguments": block.text})
        else:
            said = {"refusal": block.text} if block.kind is Kind.REFUSAL else {"text": block.text, "logprobs": []}
            yield self._event(done, {**self._place, **said})
            yield self._event("content_part.done", {**self._place, "part": _part(block)})
        yield self._event("output_item.done", {"output_index": block.index, "item": self._item(block)})

    def ending(self) -> Events:
        whole = self.whole()
        yield self._event(whole["status"], {"response": whole})

    def error_event(self, category: Category, message: str) -> Json:
        error = {"code": self.error(category, message)[1]["error"]["code"], "message": message}
        return self._event("failed", {"response": {**self.whole(), "status": "failed", "output": [], "error": error}})

    def _item(self, block: Block) -> Json:
        is_cut = self.state is State.TRUNCATED and block is self.blocks[-1]
        item = {
            "id": f"{_ID_PREFIXES.get(block.kind, 'msg')}_{self.tag}" + (f"_{block.index}" if block.index else ""),
            "status": "incomplete" if is_cut else "completed",
        }
        if block.kind is Kind.TOOL:
            return {**item, "type": "function_call", "call_id": block.id, "name": block.name, "arguments": block.text}
        if block.kind is Kind.REASONING:
            return {**item, "type": "reasoning", "summary": [], "content": [_part(block)]}
        return {**item, "type": "message", "role": "assistant", "content": [_part(block)]}

    def _event(self, name: str, fields: Json) -> Json:
        self._sequence += 1
        return {"type": f"response.{name}", "sequence_number": self._sequence, **fields}


def _part(block: Block) -> Json:
    if block.kind is Kind.REFUSAL:
        return {"type": "refusal", "refusal": block.text}
    part = {"type": _STREAMS[block.kind], "text": block.text}
    return {**part, "annotations": []} if block.kind is Kind.TEXT else part


def _usage(usage: Usage | None) -> Json | None:
    if usage is None:
        return None
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.input_tokens + usage.output_tokens,
    }
