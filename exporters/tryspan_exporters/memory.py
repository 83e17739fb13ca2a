"""The in-memory exporter, for tests."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypeVar
from unittest.mock import patch

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from tryspan.core.takeover import take_over

from .calls import CallSpan, ToolRunSpan, calls_in, tools_in
from .waterfall import waterfall

S = TypeVar("S", CallSpan, ToolRunSpan)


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

    @property
    def tools(self) -> list[ToolRunSpan]:
        """The runs of `tryspan.tool` and of ledgers that have ended, in the order in which they started."""
        return tools_in(self.spans)

    def clear(self) -> None:
        self.spans.clear()

    def waterfall(self) -> str:
        return "\n".join(map(waterfall, self.calls)) or "(no call has ended)"

    def assert_call(self, **expected: Any) -> CallSpan:
        """The first call with these values. `attempts` is a count, and `attributes` need only be among the span's."""
        __tracebackhide__ = True
        return _first_with(expected, self.calls, CallSpan, "call", self.waterfall)

    def assert_tool(self, **expected: Any) -> ToolRunSpan:
        """The first run of a tool with these values."""
        __tracebackhide__ = True
        return _first_with(expected, self.tools, ToolRunSpan, "tool", lambda: f"the tools were {self.tools}")

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.enter_context(take_over(tracer=self.provider.get_tracer("tryspan")))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _first_with(expected: dict[str, Any], spans: list[S], kind: type[S], noun: str, shown: Callable[[], str]) -> S:
    __tracebackhide__ = True
    if unknown := [name for name in expected if not (hasattr(kind, name) or name in kind.__annotations__)]:
        raise TypeError(f"a {noun} has no {unknown[0]!r}; see docs/testing.md for what it has")
    differences = [(span, _differences(span, expected)) for span in spans]
    for span, found in differences:
        if not found:
            return span
    nearest: list[str] = min((found for _, found in differences), key=len, default=[])
    raise AssertionError("\n".join([f"no {noun} has {expected}", *nearest, shown()]))


def _differences(span: CallSpan | ToolRunSpan, expected: dict[str, Any]) -> list[str]:
    def actual(name: str) -> Any:
        if name == "attributes":
            return {key: span.attributes.get(key) for key in expected[name]}
        return len(getattr(span, name)) if name == "attempts" else getattr(span, name)

    def differs(found: Any, wanted: Any) -> bool:
        is_sum = type(found) is float and type(wanted) in (int, float)  # such as a cost, which is never exact
        return not math.isclose(found, wanted) if is_sum else bool(found != wanted)

    return [
        f"  {name} is {actual(name)!r}, not {value!r}"
        for name, value in expected.items()
        if differs(actual(name), value)
    ]
