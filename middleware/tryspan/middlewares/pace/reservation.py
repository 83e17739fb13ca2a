"""One request's wait for its turn, on whichever of its keys has one first."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import inf

from ...core.call import Call, Reply
from ...core.credentials import Credential
from ...core.journal import Attempt
from ...core.limits import Limits
from ...core.line import Line
from ...core.store import TICK, ExpiringTable
from ...core.values import BRIEF_WAIT_SECONDS, Category
from .learned import MEMORY_SECONDS, Rate, Refusal
from .stated import StatedRates

_UNPACED = Rate()
_TOO_MANY_LEFT_TO_TRACK = 1000
_LONGEST_POLL = 1.0  # a key may come free, or another process may learn something


class RateReservation:
    def __init__(self, call: Call, limits: Limits) -> None:
        self.key = call.credential
        self._call, self._model = call, call.model
        is_stated = limits.requests_per_minute or limits.tokens_per_minute
        self._stated = StatedRates(call, limits) if is_stated else None
        self._heeds_refusals = True
        self._number = 0
        self._gave_up = self._had_room = False
        pool = id(call.target.keys) if call.usable_keys else call.credential and call.credential.id
        self._queue = call.store.local((RateReservation, call.target.origin, self._model, pool), Line)

    async def wait(self) -> bool:
        """Whether the request may go. False if it should move to a fallback, or has run out of time."""
        call, queue = self._call, self._queue
        if not queue.length and await self._try() <= 0:
            return not self._gave_up
        now, started, time_left = call.clock.now(), call.journal.started, call.time_left()
        if self._stated and time_left < inf and await call.ask(self._stated_wait) >= time_left:
            return False
        last_moment = call.traffic.last_moment
        until = last_moment(started, call.deadline - started)
        if call.has_fallback:
            until = min(until, now + BRIEF_WAIT_SECONDS)
        if await queue.wait(call, self._try, until):
            return not self._gave_up
        if call.has_fallback and not self._stated:
            return False
        self._heeds_refusals = False  # time is nearly up, and the learned rate may be wrong, so send anyway
        if not self._stated:
            return await self._try() <= 0
        return await queue.wait(call, self._try, now + time_left) and not self._gave_up

    def learn_from(self, reply: Reply) -> None:
        call, attempt, failure = self._call, reply.attempt, reply.failure
        if attempt and self._stated:
            attempt.on_end(self._settle)
        if attempt and failure and failure.category is Category.RATE_LIMITED:
            seconds = call.clock.now() - attempt.started
            refusal = Refusal(
                self._number, seconds, failure.retry_after, call.traffic.count, self._had_room, failure.none_left
            )
            call.tell(partial(self._note_refusal, refusal))
            self._queue.spare_attempts_first = True
        elif (
            attempt
            and (left := call.dialect.requests_left(reply.headers)) is not None
            and left < _TOO_MANY_LEFT_TO_TRACK
        ):
            call.tell(partial(self._note_count, left, call.clock.now() - attempt.started))
        if attempt and self._queue.length:
            attempt.on_end(self._queue.wake)

    async def _try(self) -> float:
        return min(await self._call.ask(self._take), _LONGEST_POLL)

    def _settle(self, attempt: Attempt) -> None:
        usage, failure = attempt.outcome.usage, attempt.failure
        was_turned_away = failure is not None and (not failure.sent or bool(failure.status))
        if self._stated and (usage or was_turned_away):
            tokens = usage.input_tokens + usage.output_tokens if usage else 0
            self._call.tell(partial(self._stated.settle, _id_of(self.key), tokens))
            self._queue.wake()

    # Policies

    def _take(self, table: ExpiringTable) -> float:
        """Take the turn of the first key that has one, and give 0. Otherwise, the seconds until there is one."""
        call, now, stated = self._call, table.now, self._stated
        is_last = not call.attempts_left
        soonest = told = firm = inf  # the least wait: in all, by what 429s said, and by the stated rates
        for key in call.usable_keys(table) if call.usable_keys else (call.credential,):
            entry = self._rate_entry(key)
            rate = table.state(entry, _UNPACED)
            stated_wait = stated.wait(table, _id_of(key)) if stated else 0.0
            learned_wait = rate.wait(now, is_last=is_last) if self._heeds_refusals else 0.0
            if learned_wait > 0 and call.retry_hooks and learned_wait >= call.retry_hooks.rate_limit_time_left(call):
                learned_wait = 0.0  # the caller would rather hear the provider's answer now
            self._had_room = learned_wait > TICK and rate.has_room(now, call.traffic.count, is_last=is_last)
            wait = max(stated_wait, 0.0 if self._had_room else learned_wait)
            if wait <= TICK:
                rate = rate.after_sending(now, had_room=self._had_room)
                table.put(entry, rate, MEMORY_SECONDS + rate.gap)
                self._queue.spare_attempts_first = rate.is_unsure
                if stated:
                    stated.charge(table, _id_of(key))
                self.key, self._number, self._gave_up = key, rate.sent, False
                return 0.0
            if soonest == inf:
                table.prefetch(self._entries(table))
            soonest, firm = min(soonest, wait), min(firm, stated_wait)
            told = min(told, max(rate.next_at, rate.told_until * rate.is_refusing) - now)
        self._gave_up = firm >= call.time_left() or (call.has_fallback and told > BRIEF_WAIT_SECONDS)
        return 0.0 if self._gave_up else soonest

    def _stated_wait(self, table: ExpiringTable) -> float:
        call, stated = self._call, self._stated
        keys = list(call.usable_keys(table)) if call.usable_keys else [call.credential]
        ahead = self._queue.length // max(len(keys), 1)
        return min((stated.wait(table, _id_of(key), ahead) for key in keys if stated), default=0.0)

    def _note_refusal(self, refusal: Refusal, table: ExpiringTable) -> None:
        entry = self._rate_entry(self.key)
        rate = table.state(entry, _UNPACED).after_refusal(table.now, refusal, self._call.max_wait)
        table.put(entry, rate, MEMORY_SECONDS + rate.next_at - table.now)

    def _note_count(self, left: int, seconds: float, table: ExpiringTable) -> None:
        entry = self._rate_entry(self.key)
        table.put(
            entry, table.state(entry, _UNPACED).after_count(table.now, self._number, left, seconds), MEMORY_SECONDS
        )

    def _rate_entry(self, key: Credential | None) -> str:
        return f"rate {_id_of(key)} {self._model}"

    def _entries(self, table: ExpiringTable) -> Iterator[str]:
        for key in self._call.usable_keys(table) if self._call.usable_keys else ():
            yield self._rate_entry(key)
            yield from self._stated.entries(_id_of(key)) if self._stated else ()


def _id_of(key: Credential | None) -> str:
    return key.id if key else ""
