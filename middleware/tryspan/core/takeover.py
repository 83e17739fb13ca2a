"""How the test kit replaces the clock, tracer, HTTP client and state of every wrapped client, wherever it was made."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from opentelemetry import trace

from .clock import Clock
from .store import Store
from .values import Frozen


@dataclass(frozen=True)
class Surroundings(Frozen):
    clock: Clock | None = None
    tracer: trace.Tracer | None = None
    http_client: Callable[[Any, bool], Any] | None = None
    """Gives the client that sends an HTTP request, from that request and whether the call blocks."""
    check_sender: Callable[[Any, str], None] | None = None
    """Is given the HTTP client and a name of each SDK client that is about to send, and may raise."""
    stores: dict[Store, Store] | None = field(default=None, repr=False)
    """A fresh store in place of each real one."""


# A global and not a context variable: the code under test may start threads of its own.
current = Surroundings()


@contextmanager
def take_over(**changes: Any) -> Iterator[None]:
    global current
    before = {name: getattr(current, name) for name in (*changes, "stores")}
    current = current.replace(stores={}, **changes)
    try:
        yield
    finally:
        current = current.replace(**before)
