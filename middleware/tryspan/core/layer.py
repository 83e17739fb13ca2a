"""What a middleware is, and the fixed order of the built-in ones."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from math import inf
from typing import ClassVar, Protocol

from .call import Call, Reply

Next = Callable[[Call], Awaitable[Reply]]
Transport = Callable[[Call], Awaitable[Reply]]


class Middleware(Protocol):
    def __call__(self, call: Call, next: Next, /) -> Awaitable[Reply]: ...


class Layer:
    """Base of the middlewares that have a fixed place in the chain."""

    ORDER: ClassVar = (
        "Tracing", "Metrics", "Logs",
        "Fallbacks", "Retry", "Hedge", "Breaker", "Keys", "Pace", "StreamGuard", "Classify",
    )  # fmt: skip
    place: ClassVar[str]
    judges: ClassVar = False
    """It reads replies, so the chain also gives it those that a middleware has made."""

    def __call__(self, call: Call, next: Next) -> Awaitable[Reply]:
        return next(call)

    def time_limit(self) -> float:
        """Seconds that this layer allows the whole call, from its start."""
        return inf

    def bounds_silence(self, call: Call) -> bool:
        """Whether the user has told this layer how long one request may go without an answer."""
        return False

    def prepare(self, call: Call) -> Call:
        """The changes that this layer will make to the body, for a middleware that must see it as it is sent."""
        return call
