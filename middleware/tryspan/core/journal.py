"""One journal per call. It builds the records, and tells listeners when attempts start, answer and end."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from .body import Body
from .clock import Clock
from .listeners import Callbacks
from .request import BaseCall
from .spend.charges import Charge, charge_for, no_charge, total_of
from .spend.prices import Prices
from .values import FINISHED, RUNNING, AttemptRecord, CallRecord, Category, Failure, Outcome, State

if TYPE_CHECKING:
    from opentelemetry.context import Context

T = TypeVar("T")
_NO_CALLBACKS = Callbacks()


class Listener:
    """Hears what happens to a call, also after `next` has returned a stream. What it raises is logged and ignored."""

    def attempt_started(self, attempt: Attempt) -> None: ...

    def attempt_answered(self, attempt: Attempt) -> None:
        """The status and the headers are in."""

    def attempt_ended(self, attempt: Attempt) -> None: ...

    def retry_planned(self, attempt: Attempt) -> None:
        """`attempt.wait` is now known."""

    def call_ended(self, journal: Journal) -> None: ...


class Attempt:
    """One request, from when it is handed to the transport until its reply is over."""

    status: int | None = None
    headers: Mapping[str, str] = {}
    request_id: str | None = None
    first_output: float | None = None
    outcome = RUNNING
    failure: Failure | None = None
    ended: float | None = None
    wait: float | None = None
    """Seconds between this attempt and the next, once that is known."""

    _charge: Charge | None = None

    body: Body | None = None
    error_content = b""
    context: Context | None = None
    """To make current while the request is sent."""
    with_middleware = False
    """Its reply has reached a middleware of the user's, which may never pass it on."""

    def __init__(self, journal: Journal, call: BaseCall, number: int, queued: float) -> None:
        self.journal = journal
        self.call = call
        self.number = number
        self.started = call.clock.now()
        self.queued = queued
        self.cutoff = min(call.deadline, self.started + call.attempt_timeout)
        self.progress: Callable[[], Outcome] = _nothing_yet
        """What a stream has said so far."""
        self._releases: list[Callable[[Attempt], object]] = []
        self._ending = threading.Lock()

    def answer(self, status: int | None, headers: Mapping[str, str], body: Body | None) -> None:
        self.status, self.headers, self.body = status, headers, body
        if request_id := self.call.dialect.request_id(headers):
            self.request_id = self.call.credential.scrub_text(request_id) if self.call.credential else request_id
        self.journal.callbacks.announce("attempt_answered", self)

    def on_end(self, release: Callable[[Attempt], object]) -> None:
        """Have `release` called once, however this attempt ends; at once if it has ended."""
        self._releases.append(release)
        if self.ended is not None:
            self._release()

    def end(self, outcome: Outcome | None = None, failure: Failure | None = None) -> None:
        """The first end counts. With no arguments it is a cancellation, unless the answer was already whole."""
        if not self._ending.acquire(blocking=False):
            return
        self.outcome, self.failure = _final(outcome or self.progress(), failure), failure
        self.ended = self.call.clock.now()
        if not self.request_id:
            self.request_id = self.call.dialect.request_id_in_body(self.outcome, failure)
        if self.journal.pid == os.getpid():
            self._release()
            self.journal.callbacks.announce("attempt_ended", self)

    async def abandon(self, error: BaseException | None = None) -> None:
        """End it as one whose reply nobody wants, or that `error` interrupted, and free its connection."""
        if isinstance(error, Exception):
            self.end(failure=Failure(Category.UNKNOWN))
        elif self.ended is None:
            self.end(self.progress().replace(state=State.CANCELLED))
        if self.body and isinstance(error, GeneratorExit):
            self.body.abort()  # a coroutine that is being closed may not wait
        elif self.body:
            await self.body.close()

    def plan_retry(self, wait: float) -> None:
        if self.wait is None:
            self.wait = wait
            self.journal.callbacks.announce("retry_planned", self)

    def _release(self) -> None:
        while self._releases:
            try:
                release = self._releases.pop()
            except IndexError:  # another thread took the last
                return
            release(self)

    @property
    def charge(self) -> Charge:
        """While it runs, for what it has said so far."""
        if self._charge:
            return self._charge
        has_ended = self.ended is not None
        outcome = self.outcome if has_ended else self.progress()
        charge = charge_for(self.call, self.status, outcome, self.failure, self.journal.prices)
        self._charge = charge if has_ended else None
        return charge

    @property
    def record(self) -> AttemptRecord:
        call, charge = self.call, self.charge
        return AttemptRecord(
            self.number,
            self.outcome.state,
            self.failure.category if self.failure else None,
            self.status,
            self.request_id,
            call.credential.id if call.credential else None,
            self.outcome.usage,
            (call.clock.now() if self.ended is None else self.ended) - self.started,
            self.wait,
            call.target.index,
            charge.dollars,
            charge.is_estimated,
        )


class Journal:
    trace_id: str | None = None
    queued = 0.0
    """Seconds spent waiting for a rate limit, a place or the end of an outage."""
    answering: Attempt | None = None
    """The attempt whose reply the caller got."""
    outcome = RUNNING
    failure: Failure | None = None
    exception_type: str | None = None
    dropped = False
    """It was ended by the garbage collector, which may have interrupted any code in any thread."""
    over = cancelled = False
    skipped: Mapping[int, str] = {}
    """Why each of these fallbacks could not honour the call."""
    _queued_before = 0.0
    _record: CallRecord | None = None
    _charge: Charge | None = None

    def __init__(
        self, call: BaseCall, clock: Clock, attributes: Mapping[str, Any], callbacks: Callbacks, prices: Prices
    ) -> None:
        self.attributes = attributes
        """Those of its operation, for spans, logs and metrics."""
        self.operation_id: str = attributes["tryspan.operation.id"]
        self.prices = prices
        self.pid = os.getpid()
        """The call belongs to this process. Ending it in a forked child releases nothing and tells no listener."""
        self.clock = clock
        self.started = clock.now()
        self.opening = call
        """The call as it entered the chain."""
        self.attempts: list[Attempt] = []
        self.callbacks = callbacks
        self.progress: Callable[[], Outcome] = _nothing_yet
        """What the caller's stream has said so far."""
        self.interrupts: set[Callable[[], None]] = set()
        """One for each wait under way, which the end of the call cuts short."""
        self._notes: dict[Hashable, Any] = {}
        self._ending = threading.Lock()

    def listen(self, listener: Listener) -> None:
        self.callbacks = self.callbacks.adding(listener, Listener)

    def note(self, name: Hashable, make: Callable[[], T]) -> T:
        """An object that one layer keeps to itself for as long as this call lasts, made on first use."""
        found: T = self._notes[name] if name in self._notes else self._notes.setdefault(name, make())
        return found

    def begin(self, call: BaseCall) -> Attempt:
        queued, self._queued_before = self.queued - self._queued_before, self.queued
        attempt = Attempt(self, call, len(self.attempts) + 1, queued)
        if self.attempts and (last := self.attempts[-1]).failure and last.ended is not None:
            last.plan_retry(max(attempt.started - last.ended - queued, 0.0))  # if the retry loop did not say
        self.attempts.append(attempt)
        self.callbacks.announce("attempt_started", attempt)
        return attempt

    def end(self, outcome: Outcome | None = None, failure: Failure | None = None) -> None:
        """End the call, and with it the attempts still open and every wait. The first end counts."""
        if not self._ending.acquire(blocking=False):
            return
        self.over = True
        for attempt in self.attempts:
            if attempt.ended is None:
                attempt.end(failure=failure)
        self.outcome, self.failure = _final(outcome or self.progress(), failure), failure
        self.cancelled = self.outcome.state is State.CANCELLED
        self._charge = self.charge
        self._record = self.record
        if self.pid == os.getpid():
            self.callbacks.announce("call_ended", self)
            for interrupt in self.interrupts.copy():
                interrupt()
        # A record can live long, so let go of the requests and the spans.
        self.attempts, self.callbacks, self.answering, self.progress = [], _NO_CALLBACKS, None, _nothing_yet
        self.opening = self.opening.replace(request=None)
        self.failure = failure and failure.replace(cause=None)
        self._notes = {}

    def interrupt(self, error: BaseException) -> None:
        """End the call because of an exception that no layer recognised."""
        if not isinstance(error, Exception):
            return self.end()
        if not self.over:
            self.exception_type = type(error).__qualname__
        return self.end(failure=Failure(Category.UNKNOWN))

    def cancel(self) -> None:
        """End the call from outside, and free its connections without waiting."""
        bodies = self.bodies()
        self.end()
        for body in bodies:
            body.abort()

    def drop(self) -> None:
        self.dropped = True
        self.cancel()

    def bodies(self) -> list[Body]:
        return [attempt.body for attempt in self.attempts if attempt.body]

    @property
    def charge(self) -> Charge:
        return self._charge or total_of(
            [each.charge for each in self.attempts] or [no_charge(self.opening, self.prices)]
        )

    @property
    def record(self) -> CallRecord:
        if self._record:
            return self._record
        answering, failure = self.answering, self.failure
        outcome = self.outcome
        if not self.over:
            outcome = self.progress().replace(state=State.RUNNING)
        last = answering or (self.attempts[-1] if self.attempts else None)
        usage = (last.progress() if last.ended is None else last.outcome).usage if last else None
        call = last.call if last else self.opening
        request_id = last.request_id if last else None
        if not request_id:
            request_id = next((each.request_id for each in reversed(self.attempts) if each.request_id), None)
        finished, charge = outcome.state in FINISHED, self.charge
        return CallRecord(
            self.operation_id,
            self.trace_id,
            outcome.state,
            call.target.provider,
            outcome.model or call.model,
            request_id,
            usage,
            outcome.text if finished else None,
            "" if finished else outcome.text,
            outcome.tool_calls if outcome.state is State.COMPLETED else (),
            failure.category if failure else None,
            failure.stop_reason if failure else None,
            failure.retry_after if failure else None,
            tuple([attempt.record for attempt in self.attempts]),
            call.target.index,
            tuple([f"fallback {index}: {why}" for index, why in sorted(self.skipped.items())]) if self.skipped else (),
            charge.dollars,
            charge.is_estimated,
        )


def _nothing_yet() -> Outcome:
    return RUNNING


def _final(outcome: Outcome, failure: Failure | None) -> Outcome:
    if failure:
        return outcome.replace(state=State.FAILED)
    return outcome.replace(state=State.CANCELLED) if outcome.state is State.RUNNING else outcome
