"""`Fallbacks` takes a call to the next target when one has failed before any output."""

from __future__ import annotations

from collections.abc import Iterable

from ...core.call import Call, Reply
from ...core.credentials import without_keys
from ...core.errors import Skipped
from ...core.layer import Layer, Next
from ...core.limits import Limits
from ...core.options import check_type
from ...core.values import KEY_FAULTS, TRANSIENT, Category, Failure, StopReason
from .fallback import Fallback
from .router import Router
from .turns import Turns, may_go_on, shares_time

_Ahead = dict[int, Fallback]
"""The fallbacks still to try, by their number from 1."""


class Fallbacks(Layer):
    place = "Fallbacks"

    def __init__(self, fallbacks: Iterable[Fallback], router: Router | None = None) -> None:
        if not isinstance(fallbacks, Iterable) or isinstance(fallbacks, str):
            raise TypeError(f"fallbacks must be a list of tryspan.Fallback, not {type(fallbacks).__name__}")
        self.fallbacks, self._router = tuple(fallbacks), router or Router()
        for index, each in enumerate(self.fallbacks):
            check_type(f"fallbacks[{index}]", each, Fallback, optional=False)

    async def __call__(self, call: Call, next: Next) -> Reply:
        try:
            first = self._router.first(call)
        except Skipped as reason:
            why = Failure(Category.INVALID_REQUEST, str(reason), sent=False, stop_reason=StopReason.NOT_RETRYABLE)
            return call.held_back(why)
        if call.request.body is None:
            return await next(first)
        turns, skipped = Turns(next), dict[int, str]()
        ahead = {} if call.once else dict(enumerate(self.fallbacks, start=1))
        ahead = self._open_to(call, ahead, skipped)
        reply = await turns.give(first, is_last=not ahead)
        if reply.failure is None:
            return reply
        # The first target's failure alone decides who may take the call: one fallback must not keep it from another.
        ahead = {index: each for index, each in ahead.items() if _takes(each, reply)}
        call.journal.skipped = skipped = {
            index: why for index, why in skipped.items() if _takes(self.fallbacks[index - 1], reply)
        }
        while ahead and may_go_on(call, reply):
            index = min(ahead)
            try:
                moved = await self._moved(call, index, ahead.pop(index))
            except Skipped as reason:
                skipped[index] = str(reason)
                continue
            ahead = self._open_to(call, ahead, skipped)
            reply = await turns.give(moved, is_last=not ahead)
        reply = await turns.finish(call, reply)
        # The caller's SDK could not read another API's error, so it gets the first target's.
        is_mixed = reply.failure and any(self._router.translates(call, each) for each in self.fallbacks)
        return turns.first_targets_reply if is_mixed and reply.advice.stop is not StopReason.SPEND_LIMIT else reply

    def _open_to(self, call: Call, ahead: _Ahead, skipped: dict[int, str]) -> _Ahead:
        """Those that can take the call. The reasons of the others go into `skipped`."""
        has_effects = bool(ahead) and not call.repeatable
        thoroughly = shares_time(call)  # a target must not give up half its time for one that will be skipped
        for index, fallback in ahead.items():
            try:
                if has_effects:
                    raise Skipped("the request may act outside its answer")
                self._router.check(call, fallback, thoroughly=thoroughly)
                thoroughly = False  # one is enough to tell
            except Skipped as reason:
                skipped[index] = str(reason)
        return {index: each for index, each in ahead.items() if index not in skipped}

    async def _moved(self, call: Call, index: int, fallback: Fallback) -> Call:
        fresh, elsewhere = await self._router.move(call, fallback), fallback.client is not None
        if fresh.stream != call.stream:
            raise Skipped("edit changed whether the request streams")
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
            for_caller=fresh.for_caller,
        )


def _takes(fallback: Fallback, reply: Reply) -> bool:
    category = reply.failure and reply.failure.category
    if category is Category.CONTEXT_LENGTH:
        return fallback.on_context_length
    may_pass = category in TRANSIENT or bool(reply.failure and reply.failure.may_pass)
    return may_pass or category in KEY_FAULTS or category is Category.NOT_FOUND
