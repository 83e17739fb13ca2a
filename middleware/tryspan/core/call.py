"""What travels through the chain: a frozen `Call` on the way down, a frozen `Reply` on the way up."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from .clock import SYSTEM_CLOCK, Clock
from .credentials import Credential
from .values import Category, Failure, Frozen, Json, Outcome, StopReason, made_often

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ..middlewares.pace.stated import Limits
    from ..providers.dialect import Dialect
    from .journal import Attempt, Journal
    from .operations import Operation
    from .store import Store, Table

T = TypeVar("T")
_SET_BY_CHAIN: Any = None


@made_often
@dataclass(frozen=True)
class Request(Frozen):
    method: str
    path: str
    body: Json | None = field(default=None, repr=False)
    """The JSON of an inference request. Other bodies stay in `native`, unread."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Headers to add to those of the client."""
    content: bytes = field(default=b"", repr=False)
    """The body as it was first encoded, to judge its size by."""
    native: Any = field(default=None, repr=False)
    """Whatever the transport needs besides."""


@dataclass(frozen=True)
class Target(Frozen):
    """Where a request goes."""

    provider: str
    origin: str
    """The scheme, the host and the port."""
    host: str
    port: int
    index: int = 0
    """0 is the wrapped client, 1 the first fallback."""
    keys: tuple[Credential, ...] | None = None
    """None: the chain's pool. Empty: the request keeps the credential that it came with."""
    limits: Limits | None = None
    """None: those of the chain's `Pace`."""
    usage_on_request: bool = False
    """The server is known to accept a request for a stream's usage."""
    renews_token: bool = False
    """After a 401, the next request gets a fresh token."""


@made_often
@dataclass(frozen=True)
class Call(Frozen):
    request: Request
    dialect: Dialect
    target: Target
    model: str | None = None
    stream: bool = False
    """The caller reads the body as it arrives."""
    repeatable: bool = True
    """Sending it twice does no harm."""
    once: bool = False
    """It must not be sent twice, for any reason."""
    max_attempts: int = 3
    """The client's own setting, for a `Retry` that has none."""
    credential: Credential | None = None
    operation: Operation | None = None

    deadline: float = inf
    """When the whole call must be over, by `clock`."""
    answer_by: float = inf
    """When the first output, or a whole reply, must be in."""
    attempt_timeout: float = inf
    failures: tuple[Failure, ...] = ()
    """Those of the earlier attempts at this target."""
    attempts_left: int = 0
    """After this one."""
    has_fallback: bool = False
    hedged: bool = False
    under_retry: bool = False
    """A layer above will take the call back if a queue has outdated its key or its admission."""
    notes: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """For a layer that listens to the journal, to recognise its own attempts by."""

    blocking: bool = False
    clock: Clock = field(default=SYSTEM_CLOCK, repr=False)
    store: Store = field(default=_SET_BY_CHAIN, repr=False)
    journal: Journal = field(default=_SET_BY_CHAIN, repr=False)

    def with_body(self, **changes: Any) -> Call:
        return self.replace(request=self.request.replace(body={**(self.request.body or {}), **changes}))

    def with_headers(self, headers: Mapping[str, str]) -> Call:
        return self.replace(request=self.request.replace(headers={**self.request.headers, **headers}))

    def time_left(self) -> float:
        """Seconds in which an answer can still start."""
        return min(self.deadline, self.answer_by) - self.clock.now()

    @property
    def patient(self) -> bool:
        """Whether to sit out an outage: the caller has said how long, and there is nowhere else to go."""
        return self.deadline < inf and not self.has_fallback

    async def sleep(self, seconds: float) -> None:
        """Wait, in the way that suits this call's client and clock."""
        if seconds <= 0:
            return
        if self.blocking:
            self.clock.block(seconds)
        else:
            await self.clock.pause(seconds)

    async def queue(self, seconds: float) -> None:
        """Sleep, as time that the spans show as spent in a queue."""
        self.journal.queued += seconds
        await self.sleep(seconds)

    async def wait_for(self, future: Future[Any], seconds: float) -> bool:
        """Wait for another thread or task, in real time, and say whether it is done."""
        timeout = None if seconds == inf else max(seconds, 0.0)
        if not future.done() and self.blocking:
            with suppress(TimeoutError):
                future.exception(timeout)
        elif not future.done():
            import asyncio

            waiter = asyncio.wrap_future(future)
            waiter.add_done_callback(lambda done: done.cancelled() or done.exception())  # `future` has the outcome
            await asyncio.wait([waiter], timeout=timeout)
        return future.done()

    def advise(self, failure: Failure, reply: Reply) -> Failure:
        """`failure`, with what the headers of `reply` say about trying again."""
        advised = self.dialect.advise(failure, reply.headers, self.clock.time_ns() / 1e9)
        is_providers_error = failure.status or failure.detail is not None
        return advised if is_providers_error else advised.replace(retry_after=None)  # healthy replies have it too

    def ask(self, policy: Callable[[Table], T]) -> Awaitable[T]:
        """Run `policy` on what is known about this call's server."""
        return self.store.ask(self, self.target.origin, policy)

    def tell(self, policy: Callable[[Table], object]) -> None:
        self.store.tell(self, self.target.origin, policy)


class Body:
    """The bytes of a reply, still arriving."""

    linger = 0.0
    """How long the end of the body is worth waiting for, to keep its connection."""

    async def read(self, until: float = inf) -> bytes:
        """The next bytes, or `b""` at a clean end. Raises `Fault` on a break, or when `until` comes first."""
        raise NotImplementedError

    async def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        """Close without waiting, from any thread."""


@made_often
@dataclass(frozen=True)
class Reply(Frozen):
    """A whole reply has `content`, one that is still arriving has `body`, and a failed one has `failure`."""

    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """With names in lower case."""
    content: bytes = field(default=b"", repr=False)
    body: Body | None = None
    outcome: Outcome | None = None
    failure: Failure | None = None
    attempt: Attempt | None = field(default=None, repr=False)
    """None if no request was sent."""
    credential: Credential | None = None
    """The one that was really sent, where the HTTP client put in its own."""
    native: Any = field(default=None, repr=False)

    def stopped(self, reason: StopReason | None) -> Reply:
        """This failed reply, with the reason why it is the last."""
        return self.replace(failure=self.failure and self.failure.replace(stop_reason=reason))


def unsent(category: Category, message: str, reason: StopReason) -> Reply:
    """The reply of a layer that holds a request back."""
    return Reply(failure=Failure(category, message, sent=False, stop_reason=reason))


def out_of_time() -> Reply:
    message = "the deadline left no time to send the request"
    return unsent(Category.TIMEOUT, message, StopReason.RETRY_DEADLINE_EXHAUSTED)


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
    """It can be the first to know how an attempt went."""

    async def __call__(self, call: Call, next: Next) -> Reply:
        return await next(call)

    def time_limit(self) -> float:
        """Seconds that this layer allows the whole call, from its start."""
        return inf
