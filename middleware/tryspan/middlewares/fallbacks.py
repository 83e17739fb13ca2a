"""`Fallbacks` takes a call to the next target when one has failed before any output."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, InitVar, dataclass, field
from functools import partial
from math import inf
from typing import Any

from ..core.call import Call, Reply
from ..core.clock import Clock
from ..core.credentials import Credential, pool_of, without_keys
from ..core.layer import Layer, Next
from ..core.limits import Limits
from ..core.options import check_type
from ..core.values import KEY_FAULTS, TRANSIENT, Category, StopReason

_SLOW_SECONDS = 600.0
_ROUND_SECONDS = 0.5
_EARLY_SECONDS = 0.01  # a timer may fire this much too soon


@dataclass(frozen=True)
class Fallback:
    """Another model of the same client, or another client of the same API."""

    client: Any = field(default=None, repr=False)
    _: KW_ONLY
    model: str | None = None
    keys: InitVar[Iterable[str] | None] = None
    on_context_length: bool = False
    """Also take a request that was too long for the targets before."""
    pace: Limits | None = None
    """A `Pace` with this target's stated limits."""
    pool: tuple[Credential, ...] = field(init=False, default=())

    def __post_init__(self, keys: Iterable[str] | None) -> None:
        check_type("model", self.model, str)
        check_type("on_context_length", self.on_context_length, bool, optional=False)
        check_type("pace", self.pace, Limits)
        if isinstance(self.client, str):
            raise TypeError("a Fallback takes a client first; for a model, write Fallback(model=...)")
        if self.client is None and not self.model:
            raise ValueError("a Fallback needs a client, a model or both")
        object.__setattr__(self, "pool", () if keys is None else pool_of(keys))


Reroute = Callable[[Call, Fallback], Awaitable[Call]]
"""Makes the call's request again, as the fallback's client would."""


async def _change_model(call: Call, fallback: Fallback) -> Call:
    if fallback.client is not None:
        raise TypeError("a Chain of your own falls back to other models only, unless Fallbacks is given `reroute`")
    return call.with_body(model=fallback.model)


class Fallbacks(Layer):
    place = "Fallbacks"

    def __init__(self, fallbacks: Iterable[Fallback], reroute: Reroute = _change_model) -> None:
        if not isinstance(fallbacks, Iterable) or isinstance(fallbacks, str):
            raise TypeError(f"fallbacks must be a list of tryspan.Fallback, not {type(fallbacks).__name__}")
        self.fallbacks, self._reroute = tuple(fallbacks), reroute
        for index, each in enumerate(self.fallbacks):
            check_type(f"fallbacks[{index}]", each, Fallback, optional=False)

    async def __call__(self, call: Call, next: Next) -> Reply:
        ahead = self._open_to(call)
        if not ahead:
            return await next(call)
        turns = _Turns(next)
        reply = await turns.give(call, is_last=False)
        # The first target's failure alone decides who may take the call: one fallback must not keep it from another.
        ahead = [(index, each) for index, each in ahead if _takes(each, reply)]
        while ahead and _may_go_on(call, reply):
            moved = await self._moved(call, *ahead.pop(0))
            reply = await turns.give(moved, is_last=not ahead)
        return await turns.finish(call, reply)

    def _open_to(self, call: Call) -> list[tuple[int, Fallback]]:
        dialect, body = call.dialect, call.request.body
        if body is None or call.once or not call.repeatable or dialect.needs_provider_state(body):
            return []
        # Vectors of another model would pass for these, and not be comparable.
        same_model_only = dialect.operation == "embeddings"
        numbered = enumerate(self.fallbacks, start=1)
        return [(index, each) for index, each in numbered if not same_model_only or each.model in (None, call.model)]

    async def _moved(self, call: Call, index: int, fallback: Fallback) -> Call:
        fresh, elsewhere = await self._reroute(call, fallback), fallback.client is not None
        keys = fresh.target.keys
        if keys is None:  # the request has its client's own key and origin, so a pool may serve it
            keys = fallback.pool or (() if elsewhere else None)
        limits = fallback.pace or (Limits() if elsewhere else None)
        headers = call.request.headers
        if elsewhere:
            headers = without_keys(headers, same_origin=fresh.target.origin == call.target.origin)
        return call.replace(
            request=fresh.request.replace(headers=headers),
            dialect=fresh.dialect,
            target=fresh.target.replace(index=index, keys=keys, limits=limits),
            credential=fresh.credential,
        )


def _may_go_on(call: Call, reply: Reply) -> bool:
    if reply.failure is None or call.journal.over:
        return False
    return reply.advice.stop is not StopReason.UNSAFE_TO_REPEAT and call.time_left() > 0


def _takes(fallback: Fallback, reply: Reply) -> bool:
    category = reply.failure and reply.failure.category
    if category is Category.CONTEXT_LENGTH:
        return fallback.on_context_length
    may_pass = category in TRANSIENT or bool(reply.failure and reply.failure.may_pass)
    return may_pass or category in KEY_FAULTS or category is Category.NOT_FOUND


class _Turns:
    """One call's turns at its targets. Adding a fallback must not fail it, so a target that made way is returned to."""

    def __init__(self, next: Next) -> None:
        self._next = next
        self._made_way: list[Call] = []
        self._cut_short: list[_HalfTime] = []
        self._is_limited = False
        """One of them made way for something other than an outage."""
        self._is_awaited = False
        """A target made way before its share of the time was up, so the last must leave some for it."""

    async def give(self, call: Call, *, is_last: bool) -> Reply:
        if is_last and not self._is_awaited:
            return await self._next(call)
        if call.deadline == inf or call.silence_is_bounded:
            reply, was_cut_short = await self._next(call.replace(has_fallback=True)), False
        else:
            half_time = _HalfTime.of(call)
            reply, was_cut_short = await half_time.run(call.replace(has_fallback=True), self._next)
            if was_cut_short:
                self._cut_short.append(half_time)
        if reply.advice.for_now:
            self._made_way.append(call)
            self._is_limited |= reply.advice.stop not in (StopReason.BREAKER_OPEN, StopReason.BUDGET_EXHAUSTED)
            self._is_awaited |= not was_cut_short
        return reply

    async def finish(self, call: Call, reply: Reply) -> Reply:
        # A target that is only rate-limited must not wait behind one that is down, nor the other way round.
        until = call.traffic.last_moment(call.journal.started, min(call.timeout, call.deadline - call.journal.started))
        until = min(until, call.clock.now() + call.max_wait)
        while self._is_limited and len(self._made_way) > 1 and _may_go_on(call, reply) and call.clock.now() < until:
            await call.sleep(min(_ROUND_SECONDS, call.time_left()))
            waiting, self._made_way, self._is_limited = self._made_way, [], False
            for each in waiting:
                reply = await self.give(each, is_last=False) if _may_go_on(call, reply) else reply
        for each in self._made_way:
            reply = await self._next(each) if _may_go_on(call, reply) else reply
        if reply.failure:
            for half_time in self._cut_short:
                half_time.take_for_slow()
        return reply


class _HalfTime:
    """Gives a target half of the time that is left, so that one which hangs leaves time for the next.

    If that only loses the call, the target is taken for slow and not hung, and has all the time for a while.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock, self._slow_until = clock, -inf

    @staticmethod
    def of(call: Call) -> _HalfTime:
        name = (_HalfTime, call.target.origin, call.endpoint, call.stream)
        return call.store.local(name, partial(_HalfTime, call.clock))

    def take_for_slow(self) -> None:
        self._slow_until = self._clock.now() + _SLOW_SECONDS

    async def run(self, call: Call, next: Next) -> tuple[Reply, bool]:
        """The reply, and whether the rule cut the target short."""
        now = self._clock.now()
        halfway, is_slow = now + call.time_left() / 2, now < self._slow_until
        reply = await next(call if is_slow else call.replace(answer_by=halfway))
        if self._clock.now() < halfway - _EARLY_SECONDS:
            return reply, False
        if reply.failure is None:
            if is_slow:
                self.take_for_slow()
        elif is_slow and reply.failure.category is Category.TIMEOUT:
            self._slow_until = -inf  # it had all the time, so it is hung after all
        return reply, reply.failure is not None and not is_slow
