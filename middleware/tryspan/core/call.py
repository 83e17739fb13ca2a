"""What travels through the chain: a frozen `Call` on the way down, a frozen `Reply` on the way up."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .body import Body
from .clock import Clock, Signal
from .credentials import Credential
from .errors import Fault
from .journal import Attempt, Journal
from .operations import Operation
from .request import BaseCall
from .retry_hooks import RetryHooks
from .store import ExpiringTable, Store
from .traffic import Traffic, traffic_of
from .values import TRANSIENT, Advice, Category, Failure, Frozen, Outcome, StopReason

T = TypeVar("T")
MAX_WAIT_SECONDS = 120.0
CANCELLED = Failure(
    Category.STREAM_INTERRUPTED, "the call was cancelled", in_stream=True, stop_reason=StopReason.NOT_RETRYABLE
)
OUT_OF_TIME = Failure(
    Category.TIMEOUT,
    "the deadline left no time to send the request",
    sent=False,
    stop_reason=StopReason.RETRY_DEADLINE_EXHAUSTED,
)
_SET_BY_CHAIN: Any = None
_NO_ADVICE = Advice()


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
    advice: Advice = _NO_ADVICE
    """What to do about `failure`."""
    attempt: Attempt | None = field(default=None, repr=False)
    """None if no request was sent."""
    credential: Credential | None = None
    """The one that was really sent, where the HTTP client put in its own."""
    native: Any = field(default=None, repr=False)
    earlier: Attempt | None = field(default=None, repr=False)
    """The attempt whose error this repeats, if no request was sent."""

    def advised(self, advice: Advice) -> Reply:
        return self.replace(advice=advice, failure=self.failure and self.failure.replace(stop_reason=advice.stop))

    def stopped(self, reason: StopReason, *, for_now: bool = False) -> Reply:
        """This failed reply, with the reason why it is the last."""
        return self.advised(self.advice.replace(stop=reason, for_now=for_now))


@dataclass(frozen=True)
class Call(BaseCall):
    operation: Operation | None = None
    max_attempts: int = 3
    """The client's own setting, for a `Retry` that has none."""
    attempts_left: int = 0
    """After this one. The retry loop sets it; if yours does not, each attempt counts as the last."""
    backoff_left: float = 0.0
    """The seconds that the loop would wait between those attempts."""
    max_wait: float = MAX_WAIT_SECONDS
    has_fallback: bool = False
    silence_is_bounded: bool = False
    """The user has said how long one request may go without an answer."""

    usable_keys: Callable[[ExpiringTable], Iterable[Credential]] | None = field(default=None, repr=False)
    """The keys that may serve it, the best first. A layer that waits asks again afterwards."""
    last_checks: tuple[Callable[[Call], Awaitable[Reply | None]], ...] = field(default=(), repr=False)
    """Awaited just before each request is sent. A reply takes the request's place."""
    on_attempt: tuple[Callable[[Attempt], None], ...] = field(default=(), repr=False)
    """Told of each attempt that is made for this copy of the call."""
    for_caller: Callable[[Reply], Reply] | None = field(default=None, repr=False)
    """Puts this target's answer in the caller's format, where that is another."""
    retry_hooks: RetryHooks | None = field(default=None, repr=False)
    tokens_traced_elsewhere: bool = False
    """Another tool will make a span with this call's usage, once the call is over."""

    classify: Callable[[Reply], Category | None] | None = field(default=None, repr=False)
    store: Store = field(default=_SET_BY_CHAIN, repr=False)
    journal: Journal = field(default=_SET_BY_CHAIN, repr=False)

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """This call's requests so far, to any target and whoever resent them."""
        return tuple(self.journal.attempts)

    @property
    def last_failure(self) -> Failure | None:
        """Of the latest request to this target, if this is a retry of it."""
        for attempt in reversed(self.journal.attempts):
            if attempt.call.target.index == self.target.index:
                return attempt.failure
        return None

    @property
    def traffic(self) -> Traffic:
        return traffic_of(self, self.store)

    # Waiting

    async def sleep(self, seconds: float) -> None:
        """Wait, in the way that suits this call's client. Raises `Fault` at the deadline, or if the call is closed."""
        left = self.time_left()
        if min(seconds, left) > 0:
            await self.wait_for(Signal(self.blocking), min(seconds, left))
        if self.journal.over or seconds > left:
            raise Fault(CANCELLED if self.journal.over else OUT_OF_TIME)

    async def wait_for(self, signal: Signal, seconds: float, clock: Clock | None = None) -> bool:
        """Whether `signal` was set in time. Raises `Fault` as soon as the call is closed."""
        journal = self.journal
        journal.interrupts.add(signal.set)
        try:
            is_set = journal.over or await signal.wait(clock or self.clock, seconds)
        finally:
            journal.interrupts.discard(signal.set)
        if journal.over:
            raise Fault(CANCELLED)
        return is_set

    # What is known about the server

    def ask(self, policy: Callable[[ExpiringTable], T]) -> Awaitable[T]:
        """Run `policy` on the table of this call's server."""
        return self.store.ask(self, self.target.origin, policy)

    def tell(self, policy: Callable[[ExpiringTable], object]) -> None:
        self.store.tell(self, self.target.origin, policy)

    # Failures

    def with_retry_hints(self, failure: Failure, reply: Reply) -> Failure:
        """`failure`, with what the headers of `reply` say about trying again."""
        hinted = self.dialect.with_retry_hints(failure, reply.headers, self.clock.time_ns() / 1e9)
        is_providers_error = failure.status or failure.detail is not None
        return hinted if is_providers_error else hinted.replace(retry_after=None)  # healthy replies have it too

    def failed(self, reply: Reply, failure: Failure) -> Reply:
        """`reply` with a failure that has just been found: after the user's `classify`, and with advice."""
        reply = reply.replace(failure=failure, body=None)
        if self.classify and failure is not CANCELLED and (category := self.classify(reply)) is not None:
            if category not in tuple(Category):
                raise TypeError(f"classify must return a tryspan.Category or None, not {category!r}")
            failure = failure.replace(category=Category(category), from_intermediary=False, may_pass=False)
        if failure.is_key_fault:
            stop: StopReason | None = StopReason.KEYS_EXHAUSTED  # unless a layer above has another key
        elif failure.final or not (failure.category in TRANSIENT or failure.may_pass):
            stop = StopReason.NOT_RETRYABLE
        else:
            stop = self.reason_not_to_resend(failure)
        advice = Advice(failure.retry_after or 0.0, stop=failure.stop_reason or stop)
        return reply.replace(failure=failure).advised(advice)

    def held_back(self, why: Failure, advice: Advice | None = None) -> Reply:
        """The reply of a layer that does not send the request. An earlier error of the call replaces `why`."""
        reply, attempts = Reply(failure=why), [each for each in self.journal.attempts if self._may_lend_error(each)]
        if attempts and (last := attempts[-1]).failure:
            reply = Reply(last.status, last.headers, last.error_content, failure=last.failure, earlier=last)
        return reply.advised(advice or Advice(stop=why.stop_reason))

    def _may_lend_error(self, attempt: Attempt) -> bool:
        """Whether its error may stand for this target's: it is this target's, or a fallback has the same dialect."""
        other = attempt.call
        return other.target.index == self.target.index or (self.target.index > 0 and other.dialect is self.dialect)
