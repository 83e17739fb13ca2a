"""`Pace` queues a request until its rate limits have room: those that the user states, and those that 429s show."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

from ...core.call import Call, Reply
from ...core.layer import Layer, Next
from ...core.limits import Limits
from ...core.values import Advice, Category, Failure, StopReason
from .concurrency import ConcurrencyLimit, free_own_places
from .reservation import RateReservation

_QUEUE_TOO_LONG = "the queue for the rate limit is longer than the call can wait"


@dataclass(frozen=True, kw_only=True)
class Pace(Limits, Layer):
    place = "Pace"

    async def __call__(self, call: Call, next: Next) -> Reply:
        if not call.dialect.operation:
            return await next(call)
        limits = call.target.limits or self
        if not (size := limits.max_concurrent):
            return await _in_turn(call, next, limits)
        places = call.store.local((ConcurrencyLimit, call.target.origin, size), partial(ConcurrencyLimit, size))
        if not await places.acquire(call, call.clock.now() + call.time_left()):
            return _not_in_time(call, "no place under max_concurrent came free in time")
        reply = None
        try:
            reply = await _in_turn(call, next, limits)
            return reply
        finally:
            reply.attempt.on_end(places.release) if reply and reply.attempt else places.release()


async def _in_turn(call: Call, next: Next, limits: Limits) -> Reply:
    reservation = RateReservation(call, limits)
    if not await reservation.wait():
        return _not_in_time(call, _QUEUE_TOO_LONG)
    if limits.max_concurrent or limits.requests_per_minute or limits.tokens_per_minute:
        call = call.replace(last_checks=(*call.last_checks, partial(_pace_extra_requests, count(), limits)))
    reply = await next(call if reservation.key is call.credential else call.replace(credential=reservation.key))
    reservation.learn_from(reply)
    return reply


async def _pace_extra_requests(requests: Iterator[int], limits: Limits, call: Call) -> Reply | None:
    """An attempt middleware may send more than the one request that had a reservation."""
    if not next(requests):
        return None
    if limits.max_concurrent:
        await free_own_places(call)
    return (
        None
        if await RateReservation(call.replace(usable_keys=None), limits).wait()
        else _not_in_time(call, _QUEUE_TOO_LONG)
    )


def _not_in_time(call: Call, message: str) -> Reply:
    advice = Advice(spends_attempt=False, stop=StopReason.RETRY_DEADLINE_EXHAUSTED, for_now=call.has_fallback)
    return call.held_back(Failure(Category.TIMEOUT, message, sent=False), advice)
