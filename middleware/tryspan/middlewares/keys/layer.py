"""`Keys` picks the key for one attempt, benches a key that fails, and says whether another is free."""

from __future__ import annotations

from collections.abc import Awaitable, Iterable
from functools import partial

from ...core.call import Call, Reply
from ...core.credentials import Credential, pool_of
from ...core.layer import Layer, Next
from ...core.values import Advice, Category, Failure, StopReason
from . import owners
from .pool import KeyPool, Tried, is_about_the_key
from .source import KeyFunction, KeySource

_ALL_REFUSED = Failure(Category.AUTH, "every key has been refused", sent=False, stop_reason=StopReason.KEYS_EXHAUSTED)


class Keys(Layer):
    place = "Keys"

    def __init__(self, keys: Iterable[str] | KeyFunction | Keys | None = None, *, is_paced: bool = False) -> None:
        """A list, a function that gives one, or another layer whose keys to share. With none, a request keeps its own.

        `is_paced`: a `Pace` below picks the key again, so the first pick need not wait for a shared store.
        """
        self._is_paced = is_paced
        self._source: KeySource | None
        self._fixed: tuple[Credential, ...]
        if isinstance(keys, Keys):
            self._source, self._fixed = keys._source, keys._fixed
        elif callable(keys):
            self._source, self._fixed = KeySource(keys), ()
        else:
            self._source, self._fixed = None, () if keys is None else pool_of(keys)

    def __repr__(self) -> str:
        return f"Keys({list(self.pool)})"

    @property
    def pool(self) -> tuple[Credential, ...]:
        return self._source.keys if self._source else self._fixed

    @property
    def has_source(self) -> bool:
        return self._source is not None

    def __call__(self, call: Call, next: Next) -> Awaitable[Reply]:
        if self._source and call.target.keys is None:
            return _with_source(call, next, self._source, self._is_paced)
        keys = self._fixed if call.target.keys is None else call.target.keys
        if len(keys) > 1:
            return _with_pool(call, next, keys, self._is_paced)
        if keys:
            return next(call.replace(credential=keys[0]))
        return _with_renewal(call, next) if call.target.renews_token else next(call)


async def _with_source(call: Call, next: Next, source: KeySource, is_paced: bool) -> Reply:
    keys = await source.current(call)
    if not keys:
        why = f"failed with {type(source.error).__name__}" if source.error else "has not returned"
        return call.held_back(_ALL_REFUSED.replace(message=f"the keys function {why}", cause=source.error))
    reply = await _with_pool(call, next, keys, is_paced)
    if reply.failure is None:
        source.note_success()
    elif reply.advice.stop is StopReason.KEYS_EXHAUSTED and not call.once:
        asked: list[bool] = call.journal.note(KeySource, list)  # only once for each call, or it could go on for ever
        if not asked:
            asked.append(True)
            if {key.id for key in await source.after_failure(call, keys)} - {key.id for key in keys}:
                return reply.advised(Advice(spends_attempt=False, stop=call.reason_not_to_resend(reply.failure)))
    return reply


async def _with_pool(call: Call, next: Next, keys: tuple[Credential, ...], is_paced: bool) -> Reply:
    names = owners.names_in(call)
    tried = call.journal.note((Tried, call.target.index, call.model), Tried)
    is_pinned = bool(names) or not call.dialect.operation
    pool = KeyPool(keys, call, tried, is_pinned=is_pinned, owner=await owners.owner_of(call, names) if names else None)
    is_a_guess = is_paced and not is_pinned
    key = call.store.peek(call.clock, call.target.origin, pool.choose) if is_a_guess else await call.ask(pool.choose)
    if key is None:
        return call.held_back(_ALL_REFUSED)
    # A request that is pinned queues for its own key, so that it holds up none that another key could serve.
    reply = await next(call.replace(credential=key, usable_keys=None if is_pinned else pool.usable))
    attempt, failure = reply.attempt, reply.failure
    if attempt is None or (used := attempt.call.credential) is None or not pool.note(used, failure):
        return reply
    if failure is None:
        call.tell(partial(pool.note_success, used, call.clock.now() - attempt.started))
        owners.note_owner(call, reply, attempt, names)
    elif is_about_the_key(failure):
        advice = await call.ask(partial(pool.bench, used, failure))
        if advice and reply.advice.stop in (None, StopReason.KEYS_EXHAUSTED):
            tried.free_moves += not advice.spends_attempt
            return reply.advised(advice.replace(stop=attempt.call.reason_not_to_resend(failure)))
    return reply


async def _with_renewal(call: Call, next: Next) -> Reply:
    """A token that the client renews after a 401 is as good as a second key, once."""
    renewed = any(each.failure and each.failure.category is Category.AUTH for each in call.journal.attempts)
    reply = await next(call)
    if reply.attempt and reply.failure and reply.failure.category is Category.AUTH and not renewed:
        return reply.advised(Advice(spends_attempt=False, stop=call.reason_not_to_resend(reply.failure)))
    return reply
