"""Other instrumentation of the same call. A trace must count its tokens once, and theirs cannot be changed."""

from __future__ import annotations

from opentelemetry import trace

from ..core.call import Call
from ..core.spans import SCOPE

_MODEL_CALLS = "chat", "generate_content", "text_completion", "embeddings"


def is_counted_elsewhere(call: Call, ours: trace.Span) -> bool:
    if call.tokens_traced_elsewhere and _resource_of(trace.get_tracer_provider()) is _resource_of(ours):
        return True
    return _is_counted_by(trace.get_current_span(), ours)


def _resource_of(thing: object) -> object:
    """One object for a provider and all its spans."""
    return getattr(thing, "resource", None)


def _is_counted_by(outer: trace.Span, ours: trace.Span) -> bool:
    """Whether `outer`, the current span, is another tool's span for this call, and goes where ours goes."""
    if not outer.is_recording() or _resource_of(outer) is not _resource_of(ours):
        return False
    scope = getattr(getattr(outer, "instrumentation_scope", None), "name", SCOPE)
    facts = getattr(outer, "attributes", None) or {}
    if scope == SCOPE:
        return False
    if facts.get("gen_ai.operation.name") in _MODEL_CALLS:
        return "gen_ai.provider.name" in facts or "gen_ai.request.model" in facts
    if facts.get("openinference.span.kind") in ("LLM", "EMBEDDING"):
        return True
    return "llm.request.type" in facts or (scope.startswith("openinference.") and "llm.provider" in facts)
