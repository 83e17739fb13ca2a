"""One journal per call. It builds the records, and tells listeners when attempts start, answer and end."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast

from .call import Body, Call, Reply
from .clock import Clock
from .values import FINISHED, AttemptRecord, CallRecord, Category, Failure, Outcome, State

if TYPE_CHECKING:
    from opentelemetry.context import Context

log = logging.getLogger("tryspan")
log.addHandler(logging.NullHandler())

RUNNING = Outcome(State.RUNNING)


class Listener:
    """Hears what happens to a call, also after `next` has returned a stream. What it raises is logged and ignored."""

    def attempt_started(self, attempt: Attempt) -> None: ...

    def attempt_answered(self, attempt: Attempt) -> None:
        """The status and the headers are in."""

    def attempt_ended(self, attempt: Attempt) -> None: ...

    def retry_planned(self, attempt: Attempt) -> None:
        """`attempt.wait` is now known."""

    def call_ended(self, journal: Journal) -> None: ...


Hearers = dict[str, tuple[Callable[[Any], None], ...]]
"""For each event, the methods to call."""


def hearers_of(listeners: Iterable[Listener], earlier: Hearers | None = None) -> Hearers:
    hearers = dict(earlier or {})
    for listener in listeners:
        for event in _events_of(cast(Any, type(listener))):
            hearers[event] = (*hearers.get(event, ()), getattr(listener, event))
    return hearers


@lru_cache(maxsize=256)
def _events_of(kind: Any) -> tuple[str, ...]:
    events = (name for name in vars(Listener) if not name.startswith("_"))
    return tuple(name for name in events if getattr(kind, name, None) not in (None, getattr(Listener, name)))


class Attempt:
    """One request, from when it is handed to the transport until its reply is over."""

    def __init__(self, journal: Journal, call: Call, number: int) -> None:
        self.journal = journal
        self.call = call
        self.number = number
        self.started = call.clock.now()
        self.queued: float = journal.queued and journal.queued - sum(earlier.queued for earlier in journal.attempts)
        self.cutoff = min(call.deadline, self.started + call.attempt_timeout)
        self.status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.request_id: str | None = None
        self.body: Body | None = None
        self.context: Context | None = None
        """To make current while the request is sent."""
        self.progress: Callable[[], Outcome] = lambda: RUNNING
        """What a stream has said so far."""
        self.first_output: float | None = None
        self.outcome = RUNNING
        self.failure: Failure | None = None
        self.ended: float | None = None
        self.wait: float | None = None
        self._ending = threading.Lock()

    def answer(self, reply: Reply) -> None:
        self.status, self.headers, self.body = reply.status, reply.headers, reply.body
        if request_id := self.call.dialect.request_id(reply.headers):
            self.request_id = self.call.credential.scrub_text(request_id) if self.call.credential else request_id
        self.journal.announce("attempt_answered", self)

    def end(self, outcome: Outcome | None = None, failure: Failure | None = None) -> None:
        """The first end counts. With no arguments it is a cancellation, unless the answer was already whole."""
        if not self._ending.acquire(blocking=False):
            return
        outcome = outcome or self.progress()
        if failure:
            outcome = outcome.replace(state=State.FAILED)
        elif outcome.state is State.RUNNING:
            outcome = outcome.replace(state=State.CANCELLED)
        self.outcome, self.failure, self.ended = outcome, failure, self.call.clock.now()
        if not self.request_id:
            self.request_id = self.call.dialect.request_id_in_body(outcome, failure)
        self.journal.attempt_ended(self)

    def plan_retry(self, wait: float) -> None:
        self.wait = wait
        self.journal.announce("retry_planned", self)

    @property
    def record(self) -> AttemptRecord:
        call = self.call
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
        )


class Journal:
    def __init__(self, call: Call, clock: Clock, operation_id: str, hearers: Hearers) -> None:
        self.operation_id = operation_id
        self.trace_id: str | None = None
        self.started = clock.now()
        self.attempts: list[Attempt] = []
        self.queued = 0.0
        self.answering: Attempt | None = None
        """The attempt whose reply the caller got."""
        self.outcome = RUNNING
        self.failure: Failure | None = None
        self.exception_type: str | None = None
        self.dropped = False
        """It was ended by the garbage collector, which may have interrupted any code in any thread."""
        self.over = self.cancelled = False
        self.clock = clock
        self.opening = call
        """The call as it entered the chain."""
        self._hearers = hearers
        self._record: CallRecord | None = None
        self._ending = threading.Lock()

    def listen(self, listener: Listener) -> None:
        self._hearers = hearers_of([listener], self._hearers)

    def announce(self, event: str, subject: Attempt | Journal) -> None:
        for hear in self._hearers.get(event, ()):
            try:
                hear(subject)
            except Exception as error:
                log.warning("%s raised %s", getattr(hear, "__qualname__", event), type(error).__name__)

    def begin(self, call: Call) -> Attempt:
        attempt = Attempt(self, call, len(self.attempts) + 1)
        self.attempts.append(attempt)
        self.announce("attempt_started", attempt)
        return attempt

    def attempt_ended(self, attempt: Attempt) -> None:
        self.announce("attempt_ended", attempt)
        if attempt is self.answering:
            self.end(attempt.outcome, attempt.failure)

    def end(self, outcome: Outcome | None = None, failure: Failure | None = None) -> None:
        """End the call, and with it the attempts still open. The first end counts."""
        if not self._ending.acquire(blocking=False):
            return
        self.over = True
        for attempt in self.attempts:
            if attempt.ended is None:
                attempt.end(failure=failure)
        outcome = outcome or (self.answering.outcome if self.answering else Outcome(State.CANCELLED))
        self.outcome = outcome.replace(state=State.FAILED) if failure else outcome
        self.failure = failure
        self.cancelled = self.outcome.state is State.CANCELLED
        self._record = self.record
        self.announce("call_ended", self)
        # A record can live long, so let go of the requests and the spans.
        self.attempts, self._hearers, self.answering = [], {}, None
        self.opening = self.opening.replace(request=None, operation=None)
        self.failure = failure and failure.replace(cause=None)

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
    def record(self) -> CallRecord:
        if self._record:
            return self._record
        answering, failure = self.answering, self.failure
        outcome = self.outcome
        if answering and not self.over:
            outcome = answering.progress().replace(state=State.RUNNING)
        last = answering or (self.attempts[-1] if self.attempts else None)
        call = last.call if last else self.opening
        request_id = last.request_id if last else None
        if not request_id:
            request_id = next((each.request_id for each in reversed(self.attempts) if each.request_id), None)
        finished = outcome.state in FINISHED
        return CallRecord(
            self.operation_id,
            self.trace_id,
            outcome.state,
            call.target.provider,
            outcome.model or call.model,
            request_id,
            outcome.usage if last else None,
            outcome.text if finished else None,
            "" if finished else outcome.text,
            outcome.tool_calls if outcome.state is State.COMPLETED else (),
            failure.category if failure else None,
            failure.stop_reason if failure else None,
            failure.retry_after if failure else None,
            tuple([attempt.record for attempt in self.attempts]),
            call.target.index,
        )
