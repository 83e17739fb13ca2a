"""The in-memory exporter, for tests."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self
from unittest.mock import patch

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from tryspan.core.takeover import take_over

from .calls import CallSpan, calls_in
from .waterfall import waterfall


class InMemoryExporter(SpanExporter):
    """Pass its `provider` to `wrap`; or in a `with` block, it gets the spans of every wrapped client."""

    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []
        with patch.dict(os.environ, OTEL_SDK_DISABLED="false"):  # often set in CI, for the application's own spans
            self.provider = TracerProvider(ALWAYS_ON, Resource.get_empty(), shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self))

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.spans += spans
        return SpanExportResult.SUCCESS

    @property
    def calls(self) -> list[CallSpan]:
        """The calls that have ended, in the order in which they started."""
        return calls_in(self.spans)

    def clear(self) -> None:
        self.spans.clear()

    def waterfall(self) -> str:
        return "\n".join(map(waterfall, self.calls)) or "(no call has ended)"

    def assert_call(self, **expected: Any) -> CallSpan:
        """The first call with these values. `attempts` is a count, and `attributes` need only be among the span's."""
        __tracebackhide__ = True
        if unknown := [name for name in expected if name != "attempts" and not hasattr(CallSpan, name)]:
            raise TypeError(f"a call has no {unknown[0]!r}; see docs/testing.md for what it has")
        differences = [(call, _differences(call, expected)) for call in self.calls]
        for call, found in differences:
            if not found:
                return call
        nearest = min((found for _, found in differences), key=len, default=[])
        raise AssertionError("\n".join([f"no call has {expected}", *nearest, self.waterfall()]))

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.enter_context(take_over(tracer=self.provider.get_tracer("tryspan")))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _differences(call: CallSpan, expected: dict[str, Any]) -> list[str]:
    def actual(name: str) -> Any:
        if name == "attributes":
            return {key: call.attributes.get(key) for key in expected[name]}
        return len(call.attempts) if name == "attempts" else getattr(call, name)

    return [f"  {name} is {actual(name)!r}, not {value!r}" for name, value in expected.items() if actual(name) != value]
