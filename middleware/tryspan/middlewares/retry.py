"""`Retry` is the only loop that sends a request again."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf

from ..core.budget import Budget
from ..core.call import Call, Layer, Next, Reply
from ..core.options import check_count, check_number
from ..core.values import KEY_FAULTS, OUTAGES, TRANSIENT, Failure, StopReason

_JITTER = 0.25
_BUDGET_POLL_SECONDS = 0.2
_BUDGET_GRACE_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True)
class Retry(Layer):
    max_attempts: int | None = None
    """None: the client's `max_retries` + 1."""
    deadline: float | None = None
    attempt_timeout: float | None = None
    initial_backoff: float = 0.5
    max_backoff: float = 8.0
    max_wait: float = 120.0
    budget: int | None = 100
    """How many retries a client's calls may make with no success in between."""

    place = "Retry"

    def __post_init__(self) -> None:
        check_count("max_attempts", self.max_attempts)
        check_count("budget", self.budget)
        for name in ("deadline", "attempt_timeout"):
            check_number(name, getattr(self, name))
        for name in ("initial_backoff", "max_backoff", "max_wait"):
            check_number(name, getattr(self, name), optional=False)

    def time_limit(self) -> float:
        return inf if self.deadline is None else self.deadline

    async def __call__(self, call: Call, next: Next) -> Reply:
        attempts = self.max_attempts or call.max_attempts
        timeout = inf if self.attempt_timeout is None else self.attempt_timeout
        call = call.replace(attempts_left=attempts - 1, attempt_timeout=timeout, under_retry=True)
        budget = call.store.local(f"budget {call.target.index} {call.target.origin}", self._new_budget)
        last_sent: Reply | None = None
        while True:
            ticket = budget.flights.start()
            try:
                reply = await next(call)
            finally:
                budget.flights.end(ticket)
            failure = reply.failure
            if failure is None:
                budget.reward()
                return reply
            if call.journal.over:
                return reply
            if failure.outdated:
                continue
            last_sent = reply if reply.attempt else last_sent
            wait = self._wait(call, failure, spent=attempts - 1 - call.attempts_left)
            resume = call.clock.now() + wait
            stop = self._reason_to_stop(call, failure, wait)
            if not stop and reply.attempt and failure.category in OUTAGES:
                stop = await _pay(call, budget)
            if stop:
                return (last_sent or reply).stopped(stop)  # what the provider said tells more than our own refusal
            if reply.attempt:
                reply.attempt.plan_retry(wait)
            await call.sleep(min(wait, resume - call.clock.now() + 1e-9))
            call = call.replace(
                failures=(*call.failures, failure) if reply.attempt else call.failures,
                attempts_left=call.attempts_left - (not failure.spare_key),
            )

    def _new_budget(self) -> Budget:
        return Budget(inf if self.budget is None else self.budget)

    def _wait(self, call: Call, failure: Failure, spent: int) -> float:
        least = (failure.retry_after if failure.key_wait is None else failure.key_wait) or 0.0
        if failure.spare_key:
            return least
        backoff = min(self.initial_backoff * 2.0 ** min(spent, 32), self.max_backoff, self.max_wait)
        return max(least, backoff * (1 - _JITTER * call.clock.random()))

    def _reason_to_stop(self, call: Call, failure: Failure, wait: float) -> StopReason | None:
        if failure.stop_reason:
            # A call that was already backing off when the breaker opened keeps its schedule, and so outlasts a blip.
            backing_off = failure.stop_reason is StopReason.BREAKER_OPEN and call.failures and not call.has_fallback
            return None if backing_off and call.attempts_left and wait < call.time_left() else failure.stop_reason
        if failure.category in KEY_FAULTS:
            if failure.key_wait is None:
                return StopReason.KEYS_EXHAUSTED
        elif failure.final or failure.category not in TRANSIENT:
            return StopReason.NOT_RETRYABLE
        if not (call.repeatable or failure.harmless):
            return StopReason.UNSAFE_TO_REPEAT
        if call.time_left() <= 0:
            return StopReason.RETRY_DEADLINE_EXHAUSTED
        if call.once or not (call.attempts_left or failure.spare_key):
            return StopReason.ATTEMPTS_EXHAUSTED
        if wait >= call.time_left():
            return StopReason.RETRY_DEADLINE_EXHAUSTED
        return StopReason.WAIT_TOO_LONG if wait > self.max_wait else None


async def _pay(call: Call, budget: Budget) -> StopReason | None:
    """Take a retry from the budget. If it is empty, wait only while there is reason to think that it will fill."""
    give_up = call.clock.now() + _BUDGET_GRACE_SECONDS
    successes = mark = -1
    while not budget.take(call.clock.now()):
        if budget.successes != successes:
            successes, mark = budget.successes, budget.flights.mark()
        verdict_due = budget.flights.older_than(mark) and call.clock.now() < give_up and not call.has_fallback
        if not (call.patient or verdict_due):
            return StopReason.BUDGET_EXHAUSTED
        if call.time_left() <= _BUDGET_POLL_SECONDS:
            return StopReason.RETRY_DEADLINE_EXHAUSTED
        await call.sleep(_BUDGET_POLL_SECONDS)
    return None
