"""`Keys` picks the key for one attempt, benches a key that fails, and says whether another is free."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from math import inf

from ...core.call import Call, Layer, Next, Reply
from ...core.credentials import Credential, pool_of
from ...core.journal import Attempt, Listener
from ...core.store import Table
from ...core.values import KEY_FAULTS, Category, Failure
from .pool import Bench

_BRIEF_WAIT_SECONDS = 5.0  # what a call with no deadline waits for a benched key, before it just tries
_HESITATION_SECONDS, _POLL_SECONDS = 0.5, 0.025
_OWNER_SECONDS = 24 * 3600.0


class Keys(Layer, Listener):
    place = "Keys"

    def __init__(self, keys: Iterable[str] | None = None) -> None:
        """With no keys, each request keeps the one that it came with."""
        self._pool = () if keys is None else pool_of(keys)

    def __repr__(self) -> str:
        return f"Keys({list(self._pool)})"

    async def __call__(self, call: Call, next: Next) -> Reply:
        pool = self._pool_for(call)
        if not pool:
            return _with_renewal(call, await next(call))
        bench = Bench(pool, call, await _owner(call) if len(pool) > 1 else None)
        choice = await call.ask(partial(bench.choose, hesitant=True))
        key, wait = choice or await _after_trials(call, bench)
        if wait and wait < _patience(call):
            await call.queue(wait)
            again = await call.ask(partial(bench.choose, hesitant=False))  # others have woken up too
            key = again[0] if again else key
        reply = await next(call if key is call.credential else call.replace(credential=key))
        failure = reply.failure
        if reply.attempt is None:
            return reply
        if failure and (failure.category in KEY_FAULTS or failure.category is Category.RATE_LIMITED):
            failure = failure.replace(key_id=key.id, retry_at=call.clock.now() + (failure.retry_after or 0.0))
            return reply.replace(failure=await call.ask(lambda table: bench.blame(table, key, failure)))
        if len(pool) > 1:
            call.tell(lambda table: bench.credit(table, key))
        return reply.replace(failure=failure.replace(key_id=key.id)) if failure else reply

    def attempt_ended(self, attempt: Attempt) -> None:
        """Note which key made a response, since only that key's account can go on from it."""
        call, made = attempt.call, attempt.outcome.response_id
        if made and call.credential and len(self._pool_for(call)) > 1 and _previous(call) is not None:
            key_id = call.credential.id
            call.store.tell(call, f"response {made}", lambda table: table.put("key", key_id, _OWNER_SECONDS))

    def _pool_for(self, call: Call) -> tuple[Credential, ...]:
        pool = self._pool if call.target.keys is None else call.target.keys
        return pool or ((call.credential,) if call.credential else ())


async def _after_trials(call: Call, bench: Bench) -> tuple[Credential, float]:
    """Give the first few requests on each key a moment to show which keys work."""
    until, choice = call.clock.now() + min(_HESITATION_SECONDS, call.time_left() / 4), None
    while not choice:
        await call.queue(max(min(_POLL_SECONDS, until - call.clock.now()), 0.0))
        choice = await call.ask(partial(bench.choose, hesitant=call.clock.now() < until - 1e-6))
    return choice


def _patience(call: Call) -> float:
    used_to_waiting = call.patient or (call.journal.queued and not call.has_fallback)
    return min(call.time_left(), inf if used_to_waiting else _BRIEF_WAIT_SECONDS)


def _previous(call: Call) -> str | None:
    return call.dialect.continues(call.request.body or {})


async def _owner(call: Call) -> str | None:
    def read(table: Table) -> str | None:
        key_id: str | None = table.get("key")
        return key_id

    previous = _previous(call)
    return await call.store.ask(call, f"response {previous}", read) if previous else None


def _with_renewal(call: Call, reply: Reply) -> Reply:
    """A token that the client renews after a 401 is as good as a second key, once."""
    failure: Failure | None = reply.failure
    renewed = any(earlier.category is Category.AUTH for earlier in call.failures)
    if failure and failure.category is Category.AUTH and call.target.renews_token and not renewed:
        return reply.replace(failure=failure.replace(key_wait=0.0, spare_key=True))
    return reply
