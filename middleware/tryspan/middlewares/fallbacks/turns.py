"""One call's turns at its targets, and how its time is shared between them."""

from __future__ import annotations

from functools import partial
from math import inf

from ...core.call import Call, Reply
from ...core.clock import Clock
from ...core.layer import Next
from ...core.values import Category, StopReason

_SLOW_SECONDS = 600.0
_ROUND_SECONDS = 0.5
_EARLY_SECONDS = 0.01  # a timer may fire this much too soon


def may_go_on(call: Call, reply: Reply) -> bool:
    if reply.failure is None or call.journal.over:
        return False
    return reply.advice.stop is not StopReason.UNSAFE_TO_REPEAT and call.time_left() > 0


def shares_time(call: Call) -> bool:
    """Whether a target that hangs could use up the deadline, since no timeout of the user's would end it sooner."""
    return call.deadline < inf and not call.silence_is_bounded


class Turns:
    """A target that only made way for a fallback is tried again if the fallbacks fail.

    Otherwise, adding a fallback could fail a call that would have succeeded by waiting.
    """

    first_targets_reply: Reply

    def __init__(self, next: Next) -> None:
        self._below = next
        self._made_way: list[Call] = []
        self._cut_short: list[_TimeShare] = []
        self._is_limited = False
        """One of them made way because of a rate limit or a queue, and not an outage."""
        self._must_leave_time = False
        """A target made way before its share of the time was up, so the last must leave some for it."""

    async def give(self, call: Call, *, is_last: bool) -> Reply:
        """Give one target its turn."""
        if is_last and not self._must_leave_time:
            return await self._next(call)
        if not shares_time(call):
            reply, was_cut_short = await self._next(call.replace(has_fallback=True)), False
        else:
            share = _TimeShare.of(call)
            reply, was_cut_short = await share.run(call.replace(has_fallback=True), self._next)
            if was_cut_short:
                self._cut_short.append(share)
        if reply.advice.for_now:
            self._made_way.append(call)
            self._is_limited |= reply.advice.stop not in (StopReason.BREAKER_OPEN, StopReason.BUDGET_EXHAUSTED)
            self._must_leave_time |= not was_cut_short
        return reply

    async def finish(self, call: Call, reply: Reply) -> Reply:
        """Once every target has had a turn, go back to those that made way."""
        # Poll the targets that made way in turn: waiting at one that is down could miss another's rate limit ending.
        until = call.traffic.last_moment(call.journal.started, min(call.timeout, call.deadline - call.journal.started))
        until = min(until, call.clock.now() + call.max_wait)
        while self._is_limited and len(self._made_way) > 1 and may_go_on(call, reply) and call.clock.now() < until:
            await call.sleep(min(_ROUND_SECONDS, call.time_left()))
            waiting, self._made_way, self._is_limited = self._made_way, [], False
            for each in waiting:
                reply = await self.give(each, is_last=False) if may_go_on(call, reply) else reply
        for each in self._made_way:
            reply = await self._next(each) if may_go_on(call, reply) else reply
        if reply.failure:
            for share in self._cut_short:
                share.mark_slow()
        return reply

    async def _next(self, call: Call) -> Reply:
        reply = await self._below(call)
        if call.for_caller and not reply.failure:
            reply = call.for_caller(reply)
        if not call.target.index:
            self.first_targets_reply = reply
        return reply


class _TimeShare:
    """Gives a target half of the time that is left, so that one which hangs leaves time for the next.

    If the call then fails anyway, the target may just be slow, so calls give it all their time for a while.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock, self._slow_until = clock, -inf

    @staticmethod
    def of(call: Call) -> _TimeShare:
        name = (_TimeShare, call.target.origin, call.endpoint, call.stream)
        return call.store.local(name, partial(_TimeShare, call.clock))

    def mark_slow(self) -> None:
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
                self.mark_slow()
        elif is_slow and reply.failure.category is Category.TIMEOUT:
            self._slow_until = -inf  # it had all the time, so it is hung after all
        return reply, reply.failure is not None and not is_slow
