"""`Tracing` gives a call its span, and each request a child span. It only listens."""

from __future__ import annotations

from opentelemetry import context, trace

from ..core.call import Call, Reply
from ..core.clock import Clock
from ..core.journal import Attempt, Journal, Listener
from ..core.layer import Layer, Next
from ..core.options import check_type
from ..core.spans import SCOPE, end_span, start_span
from . import attributes
from .content import content_of, wanted_by_environment
from .peers import is_counted_elsewhere


class Tracing(Layer):
    place = "Tracing"

    def __init__(
        self, *, tracer_provider: trace.TracerProvider | None = None, capture_content: bool | None = None
    ) -> None:
        """`capture_content` puts prompts and answers on the call span. None: as the environment says."""
        check_type("tracer_provider", tracer_provider, trace.TracerProvider)
        self._tracer = tracer_provider.get_tracer(SCOPE) if tracer_provider else None
        check_type("capture_content", capture_content, bool)
        self._capture = wanted_by_environment() if capture_content is None else capture_content

    async def __call__(self, call: Call, next: Next) -> Reply:
        parent = call.operation.parent_context() if call.operation else None
        name, facts = attributes.span_name(call), attributes.call_start(call)
        span = start_span(self._tracer, name, facts, call.clock.time_ns(), parent, trace.SpanKind.CLIENT)
        if span is trace.INVALID_SPAN:
            return await next(call)
        call.journal.trace_id = f"{span.get_span_context().trace_id:032x}"
        inside = trace.set_span_in_context(span, parent)
        counts_tokens = not is_counted_elsewhere(call, span)
        call.journal.listen(_Spans(self._tracer, span, name, inside, call.clock, self._capture, counts_tokens))
        # Current only until `next` returns. Held across a stream, it would become the reader's current span.
        token = context.attach(inside)
        try:
            return await next(call)
        finally:
            context.detach(token)


class _Spans(Listener):
    def __init__(
        self,
        tracer: trace.Tracer | None,
        span: trace.Span,
        name: str,
        inside: context.Context,
        clock: Clock,
        capture: bool,
        counts_tokens: bool,
    ) -> None:
        self._tracer, self._span, self._inside, self._clock, self._capture = tracer, span, inside, clock, capture
        self._name, self._counts_tokens = name, counts_tokens
        self._open: dict[Attempt, trace.Span] = {}
        self._end_times: dict[Attempt, int] = {}

    def attempt_started(self, attempt: Attempt) -> None:
        if self._span.is_recording():
            span = self._open[attempt] = start_span(self._tracer, "attempt", {}, self._clock.time_ns(), self._inside)
            attempt.context = trace.set_span_in_context(span, self._inside)

    def attempt_ended(self, attempt: Attempt) -> None:
        self._end_times[attempt] = self._clock.time_ns()  # its span stays open until the wait after it is known

    def retry_planned(self, attempt: Attempt) -> None:
        self._close(attempt)

    def call_ended(self, journal: Journal) -> None:
        facts: attributes.Attributes = {}
        try:
            for attempt in list(self._open):
                self._close(attempt)
            if self._span.is_recording():
                name, facts = attributes.request_facts(journal)
                if name != self._name:
                    self._span.update_name(name)
                facts.update(attributes.call_end(journal))
                facts.update(content_of(journal) if self._capture else {})
                if not self._counts_tokens:
                    facts.pop(attributes.PHOENIX_CACHE_WRITES, None)
                    facts = {key.replace("gen_ai.usage.", "tryspan.usage."): value for key, value in facts.items()}
        finally:
            end_span(self._span, facts, attributes.error_type(journal), self._clock.time_ns())

    def _close(self, attempt: Attempt) -> None:
        if span := self._open.pop(attempt, None):
            category = attempt.failure.category.value if attempt.failure else None
            if category:
                span.update_name(f"attempt: {category}")  # readable in a timeline without opening the span
            end_time = self._end_times.get(attempt) or self._clock.time_ns()
            end_span(span, attributes.attempt_facts(attempt), category, end_time)
