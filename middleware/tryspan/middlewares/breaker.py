"""`Breaker` stops sending to a target that is down, probes it, and takes it back at its first answer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ..core.call import Call, Layer, Next, Reply, unsent
from ..core.flights import Flights
from ..core.options import check_count
from ..core.store import Table
from ..core.values import OUTAGES, Category, StopReason

_STREAK_SECONDS = 60.0
_OPEN_SECONDS = 600.0
_POLL_SECONDS = 0.1
_LONG_SILENCE_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class Breaker(Layer):
    failures: int = 20
    """How many in a row open it."""

    place = "Breaker"

    def __post_init__(self) -> None:
        check_count("failures", self.failures, optional=False)

    async def __call__(self, call: Call, next: Next) -> Reply:
        # With the path, since a gateway serves several targets from one origin.
        entry = f"breaker {call.model} {call.request.path if call.dialect.operation else ''}"
        # Probing costs a call an attempt, so one that has only its last leaves it to others for a while.
        admit = partial(_admit, entry, reluctant=bool(call.failures) and call.patient and not call.attempts_left)
        while wait := await call.ask(admit):
            if not call.patient or call.time_left() <= _POLL_SECONDS or call.journal.over:
                reason = StopReason.RETRY_DEADLINE_EXHAUSTED if call.patient else StopReason.BREAKER_OPEN
                return unsent(Category.CONNECTION, f"{call.target.host} is down, and the breaker is open", reason)
            wait = min(max(wait / 8, _POLL_SECONDS), wait, call.time_left() / 2)
            await call.queue(wait)
        flights = call.store.local(f"flights {call.target.origin} {entry}", Flights)
        ticket = flights.start()
        try:
            reply = await next(call)
        finally:
            flights.end(ticket)
        failure = reply.failure
        if reply.attempt is None or call.journal.over:
            return reply
        if failure is None or failure.category not in OUTAGES:
            flights.latest_answered = max(flights.latest_answered, ticket)
            call.tell(lambda table: table.drop(entry))
        elif ticket < flights.latest_answered:
            pass  # "in a row" is by the order of sending: a wave's slow failures come in together, after its answers
        elif not _was_the_callers_hurry(call, reply.attempt.started, failure.category):
            flights.latest_failed = max(flights.latest_failed, ticket)
            await call.ask(partial(self._count, entry, call.model, flights))
        return reply

    def _count(self, entry: str, model: str | None, flights: Flights, table: Table) -> None:
        health = table.get(entry) or {"failures": 0}
        health["failures"] += 1
        # Errors come back sooner than answers. While many earlier requests are still out, a streak proves nothing.
        down = health["failures"] >= self.failures and health["failures"] > 2 * flights.older_than(
            flights.latest_failed
        )
        if down and "opened" not in health:
            health["opened"] = health["probed"] = table.now
            table.sound_alarm(model, _OPEN_SECONDS)
        table.put(entry, health, _OPEN_SECONDS if "opened" in health else _STREAK_SECONDS)


def _was_the_callers_hurry(call: Call, started: float, category: Category) -> bool:
    """A timeout at the caller's deadline says nothing of the target. A long silence that a fallback ended does."""
    long_silence = call.has_fallback and call.clock.now() - started >= _LONG_SILENCE_SECONDS
    return category is Category.TIMEOUT and call.time_left() < _POLL_SECONDS / 10 and not long_silence


def _admit(entry: str, table: Table, *, reluctant: bool) -> float:
    """0 if the request may go, as usual or as a probe. Otherwise the seconds until the next probe."""
    health = table.get(entry)
    if not health or "opened" not in health:
        return 0.0
    lasted = health["probed"] - health["opened"]
    # In step with the outage, so that a blip is over for us about when it is over.
    interval = min(max(lasted / 4, 0.25), 2 + lasted / 30, 30.0)
    wait: float = health["probed"] + interval * (4 if reluctant else 1) - table.now
    if wait > 1e-6:
        return wait
    table.put(entry, {**health, "probed": table.now}, _OPEN_SECONDS)
    return 0.0
