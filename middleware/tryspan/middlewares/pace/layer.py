"""`Pace` queues a request until its rate limits have room, so that it does not meet a 429."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from ...core.call import Call, Layer, Next, Reply, unsent
from ...core.journal import Attempt, Listener
from ...core.values import Category, Failure, StopReason
from .concurrency import Slots
from .stated import Limits, Meter

_OUTDATED = Reply(failure=Failure(Category.RATE_LIMITED, sent=False, outdated=True))


@dataclass(frozen=True, kw_only=True)
class Pace(Limits, Layer, Listener):
    """Learns limits from the headers, and keeps to those that are stated."""

    place = "Pace"

    async def __call__(self, call: Call, next: Next) -> Reply:
        if not call.dialect.operation:
            return await next(call)
        limits, slot = call.target.limits or self, None
        if size := limits.max_concurrent:
            slot = call.store.local(f"slots {call.target.origin} {size}", partial(Slots, size)).queue()
        meter = Meter(call, limits, slot)
        try:
            return await _wait_for_turn(call, meter) or await next(call.replace(notes={**call.notes, "pace": meter}))
        finally:
            if not meter.sent:  # it was cancelled or held back, so its turn is someone else's
                call.tell(meter.refund)
                if slot:
                    slot.release()

    def attempt_started(self, attempt: Attempt) -> None:
        if meter := attempt.call.notes.get("pace"):
            meter.sent = True

    def attempt_answered(self, attempt: Attempt) -> None:
        call = attempt.call
        if (meter := call.notes.get("pace")) and (readings := call.dialect.rate_limits(attempt.headers, call.clock)):
            call.tell(partial(meter.learn, readings, call.clock.now() - attempt.started, attempt.status == 429))

    def attempt_ended(self, attempt: Attempt) -> None:
        if meter := attempt.call.notes.get("pace"):
            if meter.slot:
                meter.slot.release()
            if meter.limits.tokens_per_minute and (usage := attempt.outcome.usage):
                attempt.call.tell(partial(meter.settle, usage.input_tokens + usage.output_tokens))


async def _wait_for_turn(call: Call, meter: Meter) -> Reply | None:
    """None when the request may go."""
    arrived = call.clock.now()

    async def is_outdated() -> bool:
        return call.under_retry and await call.ask(partial(meter.is_outdated, call.clock.now() - arrived))

    if meter.slot and not meter.slot.granted.done():
        granted = await call.wait_for(meter.slot.granted, call.time_left())
        call.journal.queued += call.clock.now() - arrived
        if not granted:
            return _no_time("no place under max_concurrent came free in time")
        if await is_outdated():
            return _OUTDATED
    wait = await call.ask(partial(meter.reserve, call.time_left()))
    if wait is None:
        return _no_time("the queue for the rate limit is longer than the deadline allows")
    if not wait:
        return None
    await call.queue(wait)
    return _OUTDATED if await is_outdated() else None


def _no_time(message: str) -> Reply:
    return unsent(Category.TIMEOUT, message, StopReason.RETRY_DEADLINE_EXHAUSTED)
