"""Starting and ending spans in a way that cannot fail the work they describe."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context

from . import takeover
from .listeners import log

SCOPE = "tryspan"
_GLOBAL_TRACER = trace.get_tracer(SCOPE)  # a proxy, until the application sets a provider


def start_span(
    tracer: trace.Tracer | None,
    name: str,
    attributes: Mapping[str, Any],
    time_ns: int,
    parent: Context | None = None,
    kind: trace.SpanKind = trace.SpanKind.INTERNAL,
) -> trace.Span:
    """`INVALID_SPAN` where tracing is off or broken."""
    try:
        tracer = takeover.current.tracer or tracer or _GLOBAL_TRACER
        span = tracer.start_span(name, parent, kind, attributes, start_time=time_ns)
        # With no provider, the API hands back a blank copy of the current span, which must not take its place.
        if span.is_recording() or span.get_span_context() != trace.get_current_span(parent).get_span_context():
            return span
    except Exception as error:
        log.warning("starting a span raised %s", type(error).__name__)
    return trace.INVALID_SPAN


def error_type_of(kind: type[BaseException] | None) -> str | None:
    """For a block that `kind` ended. A cancellation or an exit is no error."""
    return kind.__qualname__ if kind and issubclass(kind, Exception) else None


def end_span(span: trace.Span, attributes: Mapping[str, Any], error_type: str | None, time_ns: int) -> None:
    """The error's message stays out: it may quote a prompt or a key."""
    try:
        if error_type:
            attributes = {**attributes, "error.type": error_type}
            span.set_status(trace.StatusCode.ERROR, error_type)
        span.set_attributes(attributes)
        span.end(time_ns)
    except Exception as error:
        log.warning("ending a span raised %s", type(error).__name__)
