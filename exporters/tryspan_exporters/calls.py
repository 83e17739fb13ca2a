"""Finished spans, read back as calls with their attempts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan


def _attribute(name: str) -> Any:
    return property(lambda self: self.attributes.get(name))


@dataclass(frozen=True)
class _View:
    span: ReadableSpan = field(repr=False)

    state = _attribute("tryspan.state")
    category = _attribute("tryspan.error.category")
    request_id = _attribute("tryspan.request.id")
    operation_id = _attribute("tryspan.operation.id")
    fallback = _attribute("tryspan.fallback")
    queued = _attribute("tryspan.queue.wait")

    @property
    def name(self) -> str:
        return self.span.name

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.span.attributes or {}

    @property
    def start(self) -> float:
        return (self.span.start_time or 0) / 1e9

    @property
    def duration(self) -> float:
        return ((self.span.end_time or 0) - (self.span.start_time or 0)) / 1e9


@dataclass(frozen=True, repr=False)
class AttemptSpan(_View):
    number = _attribute("tryspan.attempt.number")
    status = _attribute("http.response.status_code")
    key_id = _attribute("tryspan.key.id")
    provider = _attribute("tryspan.provider.name")
    model = _attribute("tryspan.request.model")
    dropped = _attribute("tryspan.request.dropped")
    wait = _attribute("tryspan.retry.wait")
    input_tokens = _attribute("tryspan.usage.input_tokens")
    output_tokens = _attribute("tryspan.usage.output_tokens")

    def __repr__(self) -> str:
        return f"<attempt {self.number}: {self.category or self.state}>"


@dataclass(frozen=True, repr=False)
class CallSpan(_View):
    attempts: list[AttemptSpan]

    provider = _attribute("gen_ai.provider.name")
    model = _attribute("gen_ai.request.model")
    stop_reason = _attribute("tryspan.stop_reason")
    cost = _attribute("gen_ai.usage.cost")
    skipped = _attribute("tryspan.fallback.skipped")
    cost_estimated = _attribute("tryspan.cost_estimated")
    prompt_version = _attribute("tryspan.prompt.version")
    input_tokens = _attribute("gen_ai.usage.input_tokens")
    output_tokens = _attribute("gen_ai.usage.output_tokens")

    @property
    def categories(self) -> list[str | None]:
        return [attempt.category for attempt in self.attempts]

    def __repr__(self) -> str:
        return f"<{self.name}: {self.state}, {self.attempts}>"


@dataclass(frozen=True, repr=False)
class ToolRunSpan:
    span: ReadableSpan

    name = _attribute("gen_ai.tool.name")
    call_id = _attribute("gen_ai.tool.call.id")
    operation_id = _attribute("tryspan.operation.id")
    outcome = _attribute("tryspan.ledger.outcome")
    error = _attribute("error.type")

    @property
    def attributes(self) -> Mapping[str, Any]:
        return self.span.attributes or {}

    def __repr__(self) -> str:
        return f"<tool {self.name}: {self.error or self.outcome or 'ran'}>"


def tools_in(spans: Iterable[ReadableSpan]) -> list[ToolRunSpan]:
    """In the order in which they started."""
    tools = (ToolRunSpan(span) for span in sorted(spans, key=lambda span: span.start_time or 0))
    return [tool for tool in tools if tool.name]


def is_call(span: ReadableSpan) -> bool:
    return "tryspan.attempts" in (span.attributes or {})


def is_attempt(span: ReadableSpan) -> bool:
    return "tryspan.attempt.number" in (span.attributes or {})


def calls_in(spans: Iterable[ReadableSpan]) -> list[CallSpan]:
    """In the order in which they started."""
    spans = sorted(spans, key=lambda span: span.start_time or 0)
    attempts = defaultdict(list)
    for span in spans:
        if span.parent and is_attempt(span):
            attempts[span.parent.span_id].append(AttemptSpan(span))
    return [CallSpan(span, attempts[span.context.span_id]) for span in spans if span.context and is_call(span)]
