"""Chat, completions, Responses and embeddings."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import count

from ...core.values import Category, Json, State
from .base import Format, halves


class ChatFormat(Format):
    def whole(self) -> Json:
        message: Json = {"role": "assistant", "content": None, "refusal": None, self._field: self.step.text}
        if self.tool_calls:
            message["content"] = self.step.text or None
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.tool_calls
            ]
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": self._reason}
        return {**self._head("chat.completion"), "choices": [choice], "usage": self._usage}

    def opening(self) -> Iterator[Json]:
        yield self._chunk({"role": "assistant", "content": ""})
        if self.step.reasoning:
            yield self._chunk({"reasoning_content": self.step.reasoning})

    def word(self, word: str) -> Json:
        return self._chunk({self._field: word})

    def closing(self) -> Iterator[Json | bytes]:
        for index, call in enumerate(self.tool_calls):
            first = {
                "index": index,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": ""},
            }
            yield self._chunk({"tool_calls": [first]})
            for half in halves(call.arguments):
                yield self._chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
        yield self._chunk({}, self._reason)
        if ((self.request.body or {}).get("stream_options") or {}).get("include_usage"):
            yield {**self._chunk({}), "choices": [], "usage": self._usage}
        yield b"data: [DONE]\n\n"

    @property
    def _field(self) -> str:
        return "refusal" if self.step.state is State.REFUSED else "content"

    @property
    def _reason(self) -> str:
        return "length" if self.step.state is State.TRUNCATED else "tool_calls" if self.tool_calls else "stop"

    @property
    def _usage(self) -> Json:
        total = self.input_tokens + self.output_tokens
        return {"prompt_tokens": self.input_tokens, "completion_tokens": self.output_tokens, "total_tokens": total}

    def _head(self, kind: str) -> Json:
        return {"id": f"chatcmpl-{self.number}", "object": kind, "created": 1, "model": self.model}

    def _chunk(self, delta: Json, reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return {**self._head("chat.completion.chunk"), "choices": [choice]}


class CompletionsFormat(ChatFormat):
    def whole(self) -> Json:
        return {**self._chunk({self._field: self.step.text}, self._reason), "usage": self._usage}

    def _chunk(self, delta: Json, reason: str | None = None) -> Json:
        choice = {"index": 0, "text": delta.get(self._field) or "", "logprobs": None, "finish_reason": reason}
        return {**self._head("text_completion"), "choices": [choice]}


class ResponsesFormat(Format):
    def whole(self) -> Json:
        truncated = self.step.state is State.TRUNCATED
        usage = {
            "input_tokens": self.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": self.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": self.input_tokens + self.output_tokens,
        }
        return {
            "id": f"resp_{self.number}",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "incomplete" if truncated else "completed",
            "error": None,
            "incomplete_details": {"reason": "max_output_tokens"} if truncated else None,
            "output": [*([self._message] if self.speaks else []), *self._calls],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage,
        }

    def opening(self) -> Iterator[Json]:
        blank: Json = {"status": "in_progress", "output": [], "usage": None, "incomplete_details": None}
        yield self._event("created", response={**self.whole(), **blank})
        if self.speaks:
            yield self._event("output_item.added", output_index=0, item={**self._message, "content": []})
            yield self._event("content_part.added", **self._place, part=self._part(""))
        if self.step.reasoning:
            yield self._event("reasoning_text.delta", **self._place, delta=self.step.reasoning)

    def word(self, word: str) -> Json:
        part = self._part("")["type"]
        return self._event(
            f"{part}.delta", **self._place, delta=word, **({} if part == "refusal" else {"logprobs": []})
        )

    def closing(self) -> Iterator[Json | bytes]:
        if self.speaks:
            part = self._part(self.step.text)
            said = {"refusal": part["refusal"]} if "refusal" in part else {"text": part["text"], "logprobs": []}
            yield self._event(f"{part['type']}.done", **self._place, **said)
            yield self._event("content_part.done", **self._place, part=part)
            yield self._event("output_item.done", output_index=0, item=self._message)
        for index, item in enumerate(self._calls, start=self.speaks):
            place = {"item_id": item["id"], "output_index": index}
            yield self._event("output_item.added", output_index=index, item={**item, "arguments": ""})
            for half in halves(item["arguments"]):
                yield self._event("function_call_arguments.delta", **place, delta=half)
            yield self._event("function_call_arguments.done", **place, name=item["name"], arguments=item["arguments"])
            yield self._event("output_item.done", output_index=index, item=item)
        whole = self.whole()
        yield self._event(whole["status"], response=whole)

    def error_event(self, category: Category) -> Json:
        error = self.error(category)[1]["error"]
        failure = {"status": "failed", "output": [], "error": {"code": error["code"], "message": error["message"]}}
        return self._event("failed", response={**self.whole(), **failure})

    @cached_property
    def _sequence(self) -> Iterator[int]:
        return count()

    @property
    def _place(self) -> Json:
        return {"item_id": f"msg_{self.number}", "output_index": 0, "content_index": 0}

    @property
    def _message(self) -> Json:
        content = [self._part(self.step.text)]
        return {
            "id": f"msg_{self.number}",
            "type": "message",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }

    @property
    def _calls(self) -> list[Json]:
        kind = {"type": "function_call", "status": "completed"}
        return [
            {**kind, "id": f"fc_{call.id}", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in self.tool_calls
        ]

    def _part(self, text: str) -> Json:
        if self.step.state is State.REFUSED:
            return {"type": "refusal", "refusal": text}
        return {"type": "output_text", "text": text, "annotations": []}

    def _event(self, name: str, /, **fields: object) -> Json:
        return {"type": f"response.{name}", "sequence_number": next(self._sequence), **fields}


class EmbeddingsFormat(Format):
    def whole(self) -> Json:
        """Any answering step gives one small vector for each input."""
        given = self.request["input"]
        inputs = len(given) if isinstance(given, list) and given and not isinstance(given[0], int) else 1
        data = [{"object": "embedding", "index": index, "embedding": [0.5, -0.25, 0.0]} for index in range(inputs)]
        usage = {"prompt_tokens": self.input_tokens, "total_tokens": self.input_tokens}
        return {"object": "list", "model": self.model, "data": data, "usage": usage}
