"""`tryspan.tool` gives a tool's run a span. It never has arguments, results or an exception's message."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, Self, TypeVar, cast, overload

from opentelemetry import context, trace

from ..core import takeover
from ..core.clock import SYSTEM_CLOCK
from ..core.dialect import MAX_CHARS
from ..core.operations import CURRENT, Operation, span_attributes_of
from ..core.options import check_type, is_async
from ..core.spans import SCOPE, end_span, error_type_of, start_span

F = TypeVar("F", bound=Callable[..., Any])


class ToolSpan:
    """One `with` block, in which the span is current. As a decorator, it gives each call a span of its own."""

    def __init__(
        self,
        name: str | None,
        call_id: str | None = None,
        tracer: trace.Tracer | None = None,
        operation: Operation | None = None,
    ) -> None:
        self._name, self._call_id, self._tracer, self._operation = name, call_id, tracer, operation
        self.attributes: dict[str, Any] = {}
        """Set on the span when the block ends."""
        self._open: tuple[trace.Span, Any] | None = None

    def __enter__(self) -> Self:
        if not self._name:
            raise TypeError('a block needs the tool\'s name, as in `with tryspan.tool("lookup")`')
        if self._open:
            raise RuntimeError("this tool's block is already open; call tryspan.tool for each run")
        operation, name = self._operation or CURRENT.get(), self._name[:MAX_CHARS]  # a model may have made the name up
        attributes = {
            **span_attributes_of(operation),
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            **({"gen_ai.tool.call.id": self._call_id[:MAX_CHARS]} if self._call_id else {}),
            **self.attributes,
        }
        parent = operation.parent_context() if operation else None
        span = start_span(self._tracer, f"execute_tool {name}", attributes, _now(), parent)
        self._open = span, None if span is trace.INVALID_SPAN else context.attach(trace.set_span_in_context(span))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        (span, token), self._open = self._open or (trace.INVALID_SPAN, None), None
        if token:
            context.detach(token)
        end_span(span, self.attributes, error_type_of(kind), _now())

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)

    def __call__(self, function: F) -> F:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator runs after its call returns; put `with tryspan.tool(name)` around its use")
        name = self._name or getattr(function, "__name__", type(function).__name__)

        def run(*args: Any, **kwargs: Any) -> Any:
            with ToolSpan(name, self._call_id, self._tracer, self._operation):
                return function(*args, **kwargs)

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            with ToolSpan(name, self._call_id, self._tracer, self._operation):
                return await function(*args, **kwargs)

        return cast(F, wraps(function)(run_async if is_async(function) else run))


@overload
def tool(name: F, /) -> F: ...
@overload
def tool(
    name: str | None = None,
    *,
    call_id: str | None = None,
    operation: Operation | None = None,
    tracer_provider: trace.TracerProvider | None = None,
) -> ToolSpan: ...
def tool(
    name: Any = None,
    *,
    call_id: str | None = None,
    operation: Operation | None = None,
    tracer_provider: trace.TracerProvider | None = None,
) -> Any:
    """`with tool("lookup")`, `@tool("lookup")` or `@tool`.

    `call_id` is that of the model's call of the tool. `operation` is for code that runs outside its block.
    """
    if callable(name):
        return tool(call_id=call_id, operation=operation, tracer_provider=tracer_provider)(name)
    check_type("name", name, str)
    check_type("call_id", call_id, str)
    check_type("operation", operation, Operation)
    check_type("tracer_provider", tracer_provider, trace.TracerProvider)
    return ToolSpan(name, call_id, tracer_provider.get_tracer(SCOPE) if tracer_provider else None, operation)


def _now() -> int:
    return (takeover.current.clock or SYSTEM_CLOCK).time_ns()
