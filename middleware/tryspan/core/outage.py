"""Holding back the retries to an endpoint that is down, while a few requests probe it.

A run of failures marks the endpoint as down. A retry then gets a `_Verdict`: now and then it goes as a probe, at gaps
that grow with the outage, and otherwise it waits or moves to a fallback. An answer ends the outage.

The breaker and the retry budget are each a `Gate`. They differ in what they count, and in who shares the count.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from math import inf, sqrt
from typing import NamedTuple, TypeVar

from .call import Call, Reply
from .journal import Attempt
from .layer import Next
from .line import Line
from .store import TICK, ExpiringTable
from .values import OUTAGES, Advice, Category, Failure, StopReason

T = TypeVar("T")
BREAKER = "health"
_USUAL_FAILURES = 5
_FAILURES_BEFORE_SAVING = 60  # before retries to a long-dead endpoint are held back, so small programs keep all theirs
_LEAST_PROBE_GAP, _MOST_PROBE_GAP = 0.25, 30.0
_LEAST_GAP_FOR_A_LAST_ATTEMPT = 2.0
_PROBE_GAP_SHARE = 0.25  # of the outage so far, so that its end is noticed soon in proportion
_MANY_WAITING = 30
_VERDICT_SECONDS = 0.5  # for a probe to show that it has not failed
_LONG_SILENCE_SECONDS = 10.0
_FORGET_SECONDS = 60.0
_MEMORY_SECONDS = 12 * 3600.0


class OutageState(NamedTuple):
    """One endpoint's run of failures. The times are the table's."""

    has_answered: bool = False
    usual_run: float = 0.0
    """The mean number of failures between two answers, lately."""
    failures: int = 0
    is_down: bool = False
    began: float = 0.0
    proof_from: float = 0.0
    """An answer ends the run only if its request was sent after this time."""
    failed_at: float = -1e9
    probed_at: float = 0.0
    slowest_failure: float = 0.0


_UNKNOWN, _HEALTHY = OutageState(), OutageState(has_answered=True)


class _Verdict(Enum):
    SEND = auto()
    PROBE = auto()
    SIT_OUT = auto()
    """The endpoint has answered before, so it is worth waiting for."""
    LONG_DOWN = auto()
    """It has never answered, or has been down for longer than the call may wait."""


@dataclass(frozen=True)
class Gate:
    name: str
    failures: int | None
    """How many in a row show an outage. None: a few times as many as there usually are between two answers."""
    reason: StopReason
    is_budget: bool = False
    """It counts retries as they are sent, and not failures; and in this process alone."""

    async def __call__(self, call: Call, next: Next) -> Reply:
        failure = call.last_failure
        is_retry = failure is not None and failure.category in OUTAGES
        if not call.is_probe and (is_retry or (call.has_fallback and not self.is_budget)):
            verdict = await (
                self._ask(call, partial(self._verdict, call, 1)) if call.has_fallback else self._wait(call)
            )
            if verdict not in (_Verdict.SEND, _Verdict.PROBE):
                return self._refusal(call)
            call = call.replace(is_probe=verdict is _Verdict.PROBE)
            if self.is_budget:
                call = call.replace(on_attempt=(*call.on_attempt, partial(self._spend, call)))
            elif call.has_fallback and not call.is_probe:
                call = call.replace(last_checks=(*call.last_checks, self._look_again))
        reply = await next(call)
        attempt = reply.attempt
        if attempt and not reply.failure:
            policy = partial(self._note_answer, call, call.clock.now() - attempt.started)
            (call.store.apply_here if self.is_budget else call.store.tell)(call, call.target.origin, policy)
        elif attempt and _shows_an_outage(call, attempt):
            policy_of_failure = partial(
                self._note_failure, call, call.clock.now() - attempt.started, not self.is_budget
            )
            if await self._ask(call, policy_of_failure) and call.has_fallback and not reply.advice.stop:
                return reply.stopped(self.reason, for_now=True)
        return reply

    async def _wait(self, call: Call) -> _Verdict:
        make_line = partial(Line, spare_attempts_first=True)
        line = call.store.local((self.name, call.target.origin, call.endpoint), make_line)
        first = latest = await self._ask(call, partial(self._verdict, call, 0 if line.length else 1))

        async def try_turn() -> float:
            nonlocal latest
            latest = await self._ask(call, partial(self._verdict, call, line.length or 1))
            return _LEAST_PROBE_GAP if latest is first else 0.0

        if first is _Verdict.SIT_OUT:  # for as long as an answer could still come in time; and then it is sent
            started = call.journal.started
            patience = min(call.timeout, call.max_wait, call.deadline - started)
            await line.wait(call, try_turn, call.traffic.last_moment(started, patience))
        elif first is _Verdict.LONG_DOWN:  # for as long as its retries would have taken
            last, now = call.journal.attempts[-1], call.clock.now()
            retries = call.backoff_left + (call.attempts_left + 1) * ((last.ended or now) - last.started)
            until = call.journal.note((Gate, call.target.index), lambda: now + retries + _VERDICT_SECONDS)
            if until - now < call.time_left() and not await line.wait(call, try_turn, until):
                return first
        return latest if latest is _Verdict.SEND else _Verdict.PROBE

    async def _look_again(self, call: Call) -> Reply | None:
        """The outage may have begun while the call queued."""
        verdict = await self._ask(call, partial(self._verdict, call, 1)) if call.journal.queued else _Verdict.SEND
        return None if verdict in (_Verdict.SEND, _Verdict.PROBE) else self._refusal(call)

    def _refusal(self, call: Call) -> Reply:
        why = Failure(Category.CONNECTION, f"{call.target.host} is down", sent=False)
        return call.held_back(why, Advice(spends_attempt=False, stop=self.reason, for_now=call.has_fallback))

    def _spend(self, call: Call, attempt: Attempt) -> None:
        if not attempt.call.is_probe:
            call.store.apply_here(call, call.target.origin, partial(self._note_failure, call, 0.0, True))

    async def _ask(self, call: Call, policy: Callable[[ExpiringTable], T]) -> T:
        return call.store.apply_here(call, call.target.origin, policy) if self.is_budget else await call.ask(policy)

    # Policies

    def _verdict(self, call: Call, waiting: int, table: ExpiringTable) -> _Verdict:
        """`waiting` is how many calls wait for the outage to end. With 0, this call only looks, and never probes."""
        entry, now = f"{self.name} {call.endpoint}", table.now
        health = table.state(entry, _UNKNOWN)
        if not health.is_down:
            return _Verdict.SEND
        # Errors come back quickly. If a request has been out for twice as long as the slowest, it is being answered.
        since = health.proof_from if health.has_answered else -inf
        if _under_way(call, table, since, now - 2 * health.slowest_failure - _LEAST_PROBE_GAP):
            table.put(entry, self._recovered(health), _MEMORY_SECONDS)
            return _Verdict.SEND
        sits_out = health.has_answered and now - health.began <= call.max_wait
        if not (sits_out or call.has_fallback or self.failures) and health.failures < _FAILURES_BEFORE_SAVING:
            return _Verdict.SEND
        gap = (health.probed_at - health.began) * _PROBE_GAP_SHARE
        if sits_out or call.has_fallback:  # otherwise every call's first request is a probe too
            gap = min(gap, _MOST_PROBE_GAP)
        most = max(gap, _LEAST_GAP_FOR_A_LAST_ATTEMPT)
        if sits_out and not call.attempts_left and call.last_failure:  # if this probe fails, the call is lost
            due = max(health.probed_at, health.failed_at) + most
        else:
            # Each probe costs a call one attempt, so probe more often when many calls wait.
            crowd = (waiting or 1) / (_MANY_WAITING if sits_out and not call.has_fallback else 1)
            due = health.probed_at + max(min(gap / sqrt(crowd), most), _LEAST_PROBE_GAP)
        if waiting and now >= due - TICK:
            table.put(entry, health._replace(probed_at=now), _MEMORY_SECONDS)
            return _Verdict.PROBE
        return _Verdict.SIT_OUT if sits_out else _Verdict.LONG_DOWN

    def _note_answer(self, call: Call, seconds: float, table: ExpiringTable) -> None:
        entry = f"{self.name} {call.endpoint}"
        health = table.state(entry, _UNKNOWN)
        if health.failures and table.now - seconds < health.proof_from - TICK:  # sent before the trouble began
            health = health._replace(has_answered=True)
        else:
            health = (
                self._recovered(health)._replace(has_answered=True) if health.failures or health.usual_run else _HEALTHY
            )
        table.put(entry, health, _MEMORY_SECONDS)

    def _note_failure(self, call: Call, seconds: float, counts: bool, table: ExpiringTable) -> bool:
        """Record a failure that took `seconds`, and return whether the endpoint is down."""
        entry, now = f"{self.name} {call.endpoint}", table.now
        health, sent = table.state(entry, _UNKNOWN), now - seconds
        if sent - health.failed_at > _FORGET_SECONDS:
            health = OutageState(health.has_answered, health.usual_run, began=now, proof_from=sent)
        failures = health.failures + counts
        health = health._replace(failures=failures, failed_at=now, slowest_failure=max(health.slowest_failure, seconds))
        is_long = not health.is_down and failures >= self._threshold(health)
        # Failures come back before answers, so it is not down yet while many requests sent with them are still out.
        if is_long and (self.is_budget or failures > 2 * _under_way(call, table, health.proof_from, sent)):
            health = health._replace(
                is_down=True, proof_from=health.proof_from if self.is_budget else sent, probed_at=now
            )
        table.put(entry, health, _MEMORY_SECONDS)
        return health.is_down

    def _threshold(self, health: OutageState) -> float:
        return self.failures or int(_USUAL_FAILURES * (1 + health.usual_run))

    def _recovered(self, health: OutageState) -> OutageState:
        usual = 0.8 * health.usual_run + 0.2 * min(health.failures, self._threshold(health))
        return OutageState(health.has_answered, usual if usual > 0.01 else 0.0)


def _shows_an_outage(call: Call, attempt: Attempt) -> bool:
    if not attempt.failure or attempt.failure.category not in OUTAGES or call.journal.over:
        return False
    # A timeout at the caller's own deadline says nothing of the target. A long silence does.
    cut_short = attempt.failure.category is Category.TIMEOUT and call.time_left() < 0.01
    return not cut_short or call.clock.now() - attempt.started >= _LONG_SILENCE_SECONDS


def _under_way(call: Call, table: ExpiringTable, since: float, until: float) -> int:
    """How many of this process's requests that were sent between the two times have not ended."""
    times, shift = call.traffic.under_way(), call.clock.now() - table.now
    return max(bisect_right(times, until + shift + TICK) - bisect_left(times, since + shift - TICK), 0)


def is_down(endpoint: str, table: ExpiringTable) -> bool:
    """For `status`. An outage that no call has probed for a minute is not reported: it may be over."""
    health = table.state(f"{BREAKER} {endpoint}", _UNKNOWN)
    return bool(health.is_down) and table.now - max(health.failed_at, health.probed_at) <= _FORGET_SECONDS
