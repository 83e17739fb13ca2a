"""`Fallbacks` takes a call to the next target when one has failed before any output."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, InitVar, dataclass, field
from math import inf
from typing import Any

from ..core.call import Call, Reply
from ..core.credentials import Credential, pool_of, without_keys
from ..core.layer import Layer, Next
from ..core.limits import Limits
from ..core.options import check_type
from ..core.values import KEY_FAULTS, TRANSIENT, Category, Failure, StopReason

_SLOW_SECONDS = 600.0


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
        postponed: list[Call] = []
        cut_short: list[_HalfTime] = []
        current = call
        while True:
            reply = await _try(current, next, cut_short) if ahead or postponed else await next(current)
            if reply.failure is None or call.journal.over:
                return reply
            if reply.advice.for_now:
                postponed.append(current)
            if reply.advice.stop is StopReason.UNSAFE_TO_REPEAT:
                return reply
            if current is call or reply.failure.category is Category.CONTEXT_LENGTH or not postponed:
                ahead = [(index, each) for index, each in ahead if _takes(each, reply.failure)]
            if not ahead or call.time_left() <= 0:
                break
            current = await self._moved(call, *ahead.pop(0))
        # Adding a fallback must not fail a call, so the targets that made way for one have the rest of their turn.
        for current in postponed:
            if reply.failure is None or call.time_left() <= 0:
                break
            reply = await next(current)
        for half_time in cut_short if reply.failure else ():
            half_time.slow_until = call.clock.now() + _SLOW_SECONDS
        return reply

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
            headers = without_keys(headers)
        return call.replace(
            request=fresh.request.replace(headers=headers),
            dialect=fresh.dialect,
            target=fresh.target.replace(index=index, keys=keys, limits=limits),
            credential=fresh.credential,
        )


async def _try(call: Call, next: Next, cut_short: list[_HalfTime]) -> Reply:
    """One target's turn, while there is another to go to."""
    if call.deadline == inf:
        return await next(call.replace(has_fallback=True))
    half_time, halfway = _HalfTime.of(call), call.clock.now() + call.time_left() / 2
    answer_by = half_time.answer_by(call)
    reply = await next(call.replace(has_fallback=True, answer_by=answer_by))
    now = call.clock.now()
    if now < halfway - 0.01 or call.silence_is_bounded:
        return reply
    if answer_by < call.answer_by:
        cut_short.append(half_time)
    else:  # it had all the time: slow if it answered, and hung if not
        half_time.slow_until = -inf if reply.failure else now + _SLOW_SECONDS
    return reply


def _takes(fallback: Fallback, failure: Failure) -> bool:
    if failure.category is Category.CONTEXT_LENGTH:
        return fallback.on_context_length
    return failure.category in TRANSIENT or failure.category in KEY_FAULTS or failure.category is Category.NOT_FOUND


class _HalfTime:
    """Gives a target half of the time that is left, so that one which hangs leaves time for the next.

    If that only loses the call, the target is taken for slow and not hung, and has all the time for a while.
    """

    slow_until = -inf

    @staticmethod
    def of(call: Call) -> _HalfTime:
        return call.store.local((_HalfTime, call.target.origin, call.endpoint, call.stream), _HalfTime)

    def answer_by(self, call: Call) -> float:
        now = call.clock.now()
        return call.answer_by if call.silence_is_bounded or now < self.slow_until else now + call.time_left() / 2
