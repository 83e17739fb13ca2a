"""Calls drawn as text: one bar for each attempt, with retry waits as gaps and time in a queue as dots."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from typing import TextIO

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from .calls import AttemptSpan, CallSpan, calls_in, is_attempt, is_call

_WIDTH = 30


def waterfall(call: CallSpan) -> str:
    tokens = call.input_tokens is not None and f"{call.input_tokens} in, {call.output_tokens} out"
    fallback = call.fallback and f"by fallback {call.fallback}, {call.provider}"
    facts = [call.name, call.state, call.category, call.stop_reason, fallback, f"{call.duration:.2f}s"]
    facts += [call.queued and f"of which {call.queued:.2f}s queued", tokens, call.cost and f"${call.cost:.6f}"]
    lines = [_line(*facts, f"operation {call.operation_id}"), *(_row(call, attempt) for attempt in call.attempts)]
    return "\n".join([*lines, *(_line("  skipped", each) for each in call.skipped or ())])


def _row(call: CallSpan, attempt: AttemptSpan) -> str:
    scale = _WIDTH / max(call.duration, 1e-6)
    left = min(max(round((attempt.start - call.start) * scale), 0), _WIDTH - 1)
    bar = ("x" if attempt.category else "=") * min(max(round(attempt.duration * scale), 1), _WIDTH - left)
    queue = "." * min(round((attempt.queued or 0) * scale), left)
    ending = attempt.category or attempt.state
    head = f"  #{attempt.number} |{queue.rjust(left) + bar:{_WIDTH}}| {attempt.status or '---'} {ending:18}"
    fallback = attempt.fallback and f"fallback {attempt.fallback}: {attempt.provider} {attempt.model}"
    wait = attempt.wait and f"then waits {attempt.wait:.2f}s"
    queued = attempt.queued and f"after {attempt.queued:.2f}s queued"
    return _line(head, fallback, queued, attempt.request_id, attempt.key_id, wait)


def _line(*facts: object) -> str:
    text = "  ".join(str(fact) for fact in facts if fact).rstrip()
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)  # IDs may hold escape codes


class WaterfallExporter(SpanExporter):
    """Prints each call when it ends."""

    def __init__(self, out: TextIO | None = None) -> None:
        self._out = out
        self._attempts: dict[int, list[ReadableSpan]] = {}
        self._lock = threading.RLock()

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        with self._lock:
            for span in spans:
                if span.parent and is_attempt(span):
                    self._attempts.setdefault(span.parent.span_id, []).append(span)
                elif span.context and is_call(span):
                    (call,) = calls_in([span, *self._attempts.pop(span.context.span_id, ())])
                    print(waterfall(call), file=self._out or sys.stdout, flush=True)
        return SpanExportResult.SUCCESS
