"""`Fallbacks` takes a call to the next target when one has failed before any output."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import KW_ONLY, InitVar, dataclass, field
from math import inf
from typing import Any

from ..core.call import Call, Layer, Next, Reply
from ..core.credentials import Credential, pool_of, without_keys
from ..core.options import check_type
from ..core.values import KEY_FAULTS, TRANSIENT, Category, Failure
from .pace.stated import Limits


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
    return call.with_body(model=fallback.model).replace(model=fallback.model)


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
        current, told = call, None
        while True:
            # Half of what is left, so that a target which hangs leaves time for the next.
            share = call.clock.now() + call.time_left() / 2 if ahead else inf
            reply = await next(current.replace(has_fallback=bool(ahead), answer_by=min(call.answer_by, share)))
            if reply.failure is None:
                return reply
            told = reply if reply.attempt else told
            ahead = [(index, each) for index, each in ahead if _takes(each, reply.failure)]
            if not ahead or call.time_left() <= 0 or call.journal.over:
                return (told or reply).stopped(reply.failure.stop_reason)
            if reply.attempt and reply.attempt.wait is None:
                reply.attempt.plan_retry(0.0)
            current = await self._moved(call, *ahead.pop(0))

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
            model=fresh.model,
            credential=fresh.credential,
        )


def _takes(fallback: Fallback, failure: Failure) -> bool:
    if failure.category is Category.CONTEXT_LENGTH:
        return fallback.on_context_length
    return failure.category in TRANSIENT or failure.category in KEY_FAULTS
