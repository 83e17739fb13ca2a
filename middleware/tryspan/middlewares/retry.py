"""`Retry` is the only loop that sends a request again. It follows the advice of the layers below."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import inf

from ..core.call import MAX_WAIT_SECONDS, OUT_OF_TIME, Call, Reply
from ..core.layer import Layer, Next
from ..core.options import check_count, check_number
from ..core.outage import Gate
from ..core.values import BRIEF_WAIT_SECONDS, Advice, Category, StopReason

_JITTER = 0.25
_DOUBLINGS = 32


@dataclass
class _Progress:
    """Where the loop stood when it made way for a fallback, in case the call comes back."""

    spent: int = 0
    resume_at: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Retry(Layer):
    max_attempts: int | None = None
    """None: the client's `max_retries` + 1."""
    deadline: float | None = None
    attempt_timeout: float | None = None
    initial_backoff: float = 0.5
    max_backoff: float = 8.0
    max_wait: float = MAX_WAIT_SECONDS
    budget: int | None = 100
    """How many retries of a client's calls may fail with no success in between, before further ones wait."""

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

    def bounds_silence(self, call: Call) -> bool:
        return self.attempt_timeout is not None

    async def __call__(self, call: Call, next: Next) -> Reply:
        attempts, spent = self.max_attempts or call.max_attempts, 0
        timeout = inf if self.attempt_timeout is None else self.attempt_timeout
        hooks = call.retry_hooks
        if call.journal.attempts:
            earlier = _progress(call)
            wait = earlier.resume_at - call.clock.now()
            if call.has_fallback and wait > min(BRIEF_WAIT_SECONDS, call.time_left()):
                return call.held_back(OUT_OF_TIME, Advice(wait, stop=StopReason.WAIT_TOO_LONG, for_now=True))
            spent, earlier.spent = earlier.spent, 0
            await call.sleep(wait)
        while True:
            current = call.replace(
                attempts_left=attempts - 1 - spent,
                backoff_left=self._backoff_left(spent, attempts) if spent else 0.0,
                attempt_timeout=timeout,
                max_wait=self.max_wait,
            )
            reply = await (self._budget(current, next) if self._budget else next(current))
            advice = reply.advice
            if reply.failure is None or call.journal.over or (advice.stop and not advice.for_now):
                return reply
            backoff = self._backoff(spent) * (1 - _JITTER * call.clock.random()) if advice.spends_attempt else 0.0
            # Like the SDKs, wait only as long as Retry-After says. If that is refused too, back off as usual.
            if self._has_usual_backoff and reply.failure.retry_after and not spent:
                backoff = min(backoff, reply.failure.retry_after)
            if hooks and advice.spends_attempt:
                if hooks.refuses(current, reply):
                    return reply.stopped(StopReason.NOT_RETRYABLE)
                if self._has_usual_backoff and (theirs := hooks.backoff(current, reply, spent)) is not None:
                    backoff = theirs
            wait = max(advice.wait, backoff)
            spent += advice.spends_attempt
            if stop := _reason_to_stop(current, reply, attempts - spent, wait):
                return reply.stopped(stop)
            if call.has_fallback and _is_better_off_elsewhere(call, reply, wait):
                vars(_progress(call)).update(spent=spent, resume_at=call.clock.now() + advice.wait)
                return reply.stopped(advice.stop or StopReason.WAIT_TOO_LONG, for_now=True)
            if hooks:
                await hooks.announce(current, reply, wait)
                if _outlasts_rate_limit_time(call, reply, wait):  # the user's callback used up the time
                    return reply.stopped(StopReason.WAIT_TOO_LONG)
            if reply.attempt:
                reply.attempt.plan_retry(wait)
            await (hooks.wait(current, wait) if hooks else call.sleep(wait))

    @cached_property
    def _budget(self) -> Gate | None:
        return None if self.budget is None else Gate("budget", self.budget, StopReason.BUDGET_EXHAUSTED, is_budget=True)

    @property
    def _has_usual_backoff(self) -> bool:
        return (self.initial_backoff, self.max_backoff) == (Retry.initial_backoff, Retry.max_backoff)

    def _backoff(self, spent: int) -> float:
        return min(self.initial_backoff * float(2 ** min(spent, _DOUBLINGS)), self.max_backoff, self.max_wait)

    def _backoff_left(self, spent: int, attempts: int) -> float:
        return min(sum(map(self._backoff, range(spent, attempts - 1)[:_DOUBLINGS])), self.max_wait)


def _reason_to_stop(call: Call, reply: Reply, attempts_left: int, wait: float) -> StopReason | None:
    time_left = call.deadline - call.clock.now()
    if time_left > 0 and attempts_left <= 0:
        return StopReason.ATTEMPTS_EXHAUSTED
    if wait >= time_left:
        return StopReason.RETRY_DEADLINE_EXHAUSTED
    if _outlasts_rate_limit_time(call, reply, wait):
        return StopReason.WAIT_TOO_LONG
    hooks = call.retry_hooks
    is_lifted = hooks and reply.status == 429 and hooks.lifts_max_wait() and call.max_wait == MAX_WAIT_SECONDS
    return StopReason.WAIT_TOO_LONG if wait > call.max_wait and not is_lifted else None


def _outlasts_rate_limit_time(call: Call, reply: Reply, wait: float) -> bool:
    hooks = call.retry_hooks
    return bool(hooks and reply.status == 429 and wait and wait >= hooks.rate_limit_time_left(call))


def _progress(call: Call) -> _Progress:
    return call.journal.note((_Progress, call.target.index), _Progress)


def _is_better_off_elsewhere(call: Call, reply: Reply, wait: float) -> bool:
    failure = reply.failure
    was_silent = failure is not None and failure.category is Category.TIMEOUT and not failure.status
    return reply.advice.for_now or was_silent or reply.advice.wait > BRIEF_WAIT_SECONDS or wait >= call.time_left()
