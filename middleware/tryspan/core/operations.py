"""An operation gives several calls one ID, one deadline and one parent span."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextvars import ContextVar, Token
from math import inf
from types import TracebackType
from typing import Any, Self, TypeVar

from opentelemetry import context, trace

from . import takeover
from .clock import SYSTEM_CLOCK, Clock
from .journal import Journal
from .options import check_number, check_type
from .spans import end_span, error_type_of, start_span
from .spend.charges import total_of
from .spend.limit import SpendLimit, limits_in
from .values import CallRecord, Usage, total_usage

C = TypeVar("C")
Value = str | bool | int | float
CURRENT: ContextVar[Operation | None] = ContextVar("tryspan.operation", default=None)


def new_id() -> str:
    return os.urandom(16).hex()


class Operation:
    """Use it in a `with` block, or `bind` it to a client. A nested one inherits what it does not set."""

    def __init__(
        self,
        id: str | None = None,
        *,
        prompt_version: str | None = None,
        deadline: float | None = None,
        attributes: Mapping[str, Value] | None = None,
        spend_limit: SpendLimit | Iterable[SpendLimit] | None = None,
        clock: Clock | None = None,
    ) -> None:
        check_type("id", id, str)
        check_type("prompt_version", prompt_version, str)
        check_number("deadline", deadline)
        check_type("attributes", attributes, Mapping)
        if id == "":
            raise ValueError("id is empty; leave it out to get a new one")
        for name, value in (attributes or {}).items():
            if not isinstance(name, str) or not isinstance(value, Value):
                raise TypeError(f"attributes[{name!r}] must have a string as name, and a string, number or bool")
        parent = self._parent = CURRENT.get()
        self.id: str = id or (parent.id if parent else new_id())
        self.prompt_version: str | None = prompt_version or (parent.prompt_version if parent else None)
        self.attributes: dict[str, Value] = {**(parent.attributes if parent else {}), **(attributes or {})}
        self.spend_limits: tuple[SpendLimit, ...] = (*(parent.spend_limits if parent else ()), *limits_in(spend_limit))
        self._clock: Clock = clock or takeover.current.clock or (parent._clock if parent else SYSTEM_CLOCK)
        seconds = min(inf if deadline is None else deadline, parent.time_left() if parent else inf)
        self._expires: float = self._clock.now() + seconds
        self._journals: list[Journal] = []
        self._span: trace.Span = trace.INVALID_SPAN
        self._pid = 0
        self._tokens: tuple[Token[Operation | None], Any] | None = None

    def __repr__(self) -> str:
        return f"<Operation {self.id!r}, {len(self._journals)} call(s)>"

    @property
    def calls(self) -> list[CallRecord]:
        """Its calls and those of nested operations, in the order in which they started."""
        return [journal.record for journal in self._journals]

    @property
    def usage(self) -> Usage:
        """All the tokens that were reported, those of failed attempts included."""
        return total_usage(attempt.usage for call in self.calls for attempt in call.attempts if attempt.usage)

    @property
    def cost(self) -> float | None:
        """US dollars, failed attempts included. None if a model that was used has no known price."""
        return total_of(journal.charge for journal in self._journals).dollars

    def time_left(self) -> float:
        return self._expires - self._clock.now()

    def bind(self, client: C) -> C:
        """A copy of a wrapped client whose calls belong to this operation, in whichever thread or task they run."""
        bind = getattr(client, "__tryspan_bind__", None)
        if bind is None:
            raise TypeError(f"bind takes a client from tryspan.wrap, not a bare {type(client).__name__}")
        bound: C = bind(self)
        return bound

    def close(self) -> None:
        """Cancel the calls that are still running. Whoever goes on reading one of their streams gets an error."""
        for journal in self._journals:
            journal.cancel()

    def enrol(self, journal: Journal) -> None:
        self._journals.append(journal)
        if self._parent:
            self._parent.enrol(journal)

    def span_attributes(self) -> dict[str, Value]:
        version = {"tryspan.prompt.version": self.prompt_version} if self.prompt_version else {}
        return {**self.attributes, **version, "tryspan.operation.id": self.id}

    def parent_context(self) -> context.Context | None:
        """Where the spans of a bound client go when it is used outside this operation's block. None: as usual."""
        if CURRENT.get() is self or self._span is trace.INVALID_SPAN:
            return None
        return trace.set_span_in_context(self._span)

    def __enter__(self) -> Self:
        if self._tokens:
            raise RuntimeError("this operation's block is already open; use `bind` to share it with other threads")
        self._span = start_span(None, "operation", self.span_attributes(), self._clock.time_ns())
        self._pid = os.getpid()
        traced = self._span is not trace.INVALID_SPAN
        self._tokens = CURRENT.set(self), context.attach(trace.set_span_in_context(self._span)) if traced else None
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        tokens, self._tokens = self._tokens, None
        try:
            if tokens:
                CURRENT.reset(tokens[0])
                if tokens[1]:
                    context.detach(tokens[1])
        except ValueError:
            pass  # a generator finished in another context, where there is nothing to undo
        if self._pid == os.getpid():  # a forked child leaves the span to its parent
            end_span(self._span, {}, error_type_of(kind), self._clock.time_ns())

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)


def span_attributes_of(operation: Operation | None) -> dict[str, Value]:
    """Work outside any operation gets an ID of its own."""
    return operation.span_attributes() if operation else {"tryspan.operation.id": new_id()}


operation = Operation
