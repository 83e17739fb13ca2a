"""How a step of a script looks on the wire. The dialects' own writers do the writing."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from itertools import starmap

from ..core.json_values import as_dict, dumps
from ..core.values import Category, Outcome, State, Usage
from ..providers.dialect import Dialect
from ..providers.neutral.writer import Events, Writer
from ..providers.openai.chat_answers import OpenAIWriter
from ..streams.events import Kind
from ..streams.sse import Framing
from .step import Received, Step

_DIMENSIONS = 1536


class Wire:
    def __init__(self, step: Step, request: Received, dialect: Dialect, number: int) -> None:
        self.step, self.request, self.number, self._dialect = step, request, number, dialect
        self._usage = Usage(*step.tokens)
        self._calls = tuple(
            call.replace(id=call.id or f"call_{number}_{index}") for index, call in enumerate(step.tool_calls)
        )
        kind = dialect.writer or OpenAIWriter  # for the errors of an endpoint that is not inference
        self._writer = kind(as_dict(request.body), str(number), request.model or "scripted", 1)
        self.keep_alive = kind.keep_alive

    def error(self, category: Category) -> tuple[int, bytes]:
        status, error = self._writer.error(category, self._message(category))
        return status, dumps(error)

    def whole(self) -> bytes:
        step, writer = self.step, self._require_inference()
        if self._dialect.operation == "embeddings":
            return dumps(writer.vectors(step.vectors or list(starmap(_vector, writer.to_embed())), self._usage))
        text, refusal = ("", step.text) if step.state is State.REFUSED else (step.text, "")
        said = Outcome(step.state, text, self._calls, self._usage, reasoning=step.reasoning, refusal=refusal)
        return dumps(writer.write(said, keeps_empty_text=True))

    def opening(self) -> Iterator[bytes]:
        """The events up to the break, or to the last word."""
        step, writer = self.step, self._require_inference()
        writer.usage = Usage(self._usage.input_tokens)
        yield from _frames(writer.start())
        if step.reasoning:
            yield from _frames([*writer.open(Kind.REASONING), *writer.add(step.reasoning)])
        if step.text or not self._calls:
            yield from _frames(writer.open(Kind.REFUSAL if step.state is State.REFUSED else Kind.TEXT))
        for word in step.words[: step.after]:
            yield from _frames(writer.add(word))

    def closing(self) -> Iterator[bytes]:
        writer = self._writer
        for call in self._calls:
            half = len(call.arguments) // 2
            yield from _frames(writer.open(Kind.TOOL, call.id, call.name))
            yield from _frames([*writer.add(call.arguments[:half]), *writer.add(call.arguments[half:])])
        yield from _frames(writer.finish(self.step.state, self._usage))

    def error_event(self, category: Category) -> bytes:
        self._writer.usage = self._usage
        return Framing.encode(self._writer.error_event(category, self._message(category)))

    def _message(self, category: Category) -> str:
        return f"The key {self.request.key} was revoked." if category is Category.AUTH else f"Scripted {category}."

    def _require_inference(self) -> Writer:
        if self._dialect.writer is None:
            raise AssertionError(f"{self.request.url} is not inference; script its reply with replies.http(...)")
        return self._writer


def _vector(given: object, dimensions: int) -> list[float]:
    """Of length 1, and the same whenever the input is."""
    chance = random.Random(dumps(given))
    values = [chance.gauss() for _ in range(dimensions or _DIMENSIONS)]
    length = math.hypot(*values)
    return [value / length for value in values]


def _frames(events: Events) -> Iterator[bytes]:
    return map(Framing.encode, events)
