"""Before each request, reserve the most that it could cost under every limit. When it ends, charge the real cost."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Sequence
from functools import partial
from math import inf

from ..call import CANCELLED, Call
from ..errors import Fault
from ..estimates import output_limit
from ..journal import Attempt
from ..line import Line
from ..values import Category, Failure, StopReason, Usage
from .account import LEASE_SECONDS, Account, Amount, Reservation
from .deferring import when_safe
from .limit import SpendLimit

_UNSEEN_TOKENS = 32_000  # of an answer with no limit, or of a prompt that the provider holds
_BYTES_TO_A_TOKEN = 2  # few enough for any script, and for a write to the cache
_MOST_PROMPT_TOKENS = 1_000_000
_POLL_SECONDS = 0.05
_LONGEST_WAIT = 600.0


class RequestReservations:
    def __init__(self, call: Call, state: str | None) -> None:
        """`state` is the URL through which the client shares its state."""
        self._call, self._state = call, state
        self._held: list[tuple[Account, Reservation]] = []

    async def take(self, limits: Sequence[SpendLimit]) -> Failure | None:
        """Reserve under each limit. If one refuses, release them all and return the failure."""
        call, by_account = self._call, dict[Account, list[SpendLimit]]()
        for limit in limits:
            by_account.setdefault(limit.account(self._state, call.clock), []).append(limit)
        try:
            bound = _most_for(call, [each for each in limits if each.cost is not None])
            # In one order everywhere, or two requests could each wait for what the other holds.
            for account in sorted(by_account, key=lambda each: (each.scope, id(each))):
                await self._wait_for_room(account, by_account[account], bound)
        except BaseException as error:
            self.release()
            if isinstance(error, Fault):
                return error.failure
            raise
        if call.journal.over:  # it was closed meanwhile
            self.release()
            return CANCELLED
        return None

    def release(self, attempt: Attempt | None = None) -> None:
        charge = attempt and attempt.charge
        charged = Amount(charge.dollars or 0.0, charge.tokens) if charge else Amount()
        while self._held:
            when_safe(partial(self._settle, *self._held.pop(), charged))

    async def _wait_for_room(self, account: Account, limits: list[SpendLimit], bound: Amount) -> None:
        """A request goes while less than the cap is spent and reserved, so that only the last can pass it."""
        call, owner = self._call, _current_owner(self._call)

        async def try_turn() -> float:
            reservation = Reservation(bound.plus(account.surplus), owner)
            ahead, own = account.reserve(reservation)
            self._held.append((account, reservation))
            balance = await account.store.ask(call, account.scope, account.update)
            account.note_period(balance)
            taken = balance.spent.plus(balance.reserved_elsewhere).plus(ahead)
            if not any(limit.is_reached_by(taken) for limit in limits):
                _RENEWER.watch(account, call)
                return 0.0
            self._settle(*self._held.pop(), Amount(), is_withdrawn=True)
            for limit in limits:
                if limit.is_reached_by(balance.spent):
                    raise _refusal(f"{limit!r} is used up", (limit.period and balance.seconds_left) or None)
                if limit.is_reached_by(balance.spent.plus(own)):  # the caller cannot read them while it waits
                    raise _refusal(f"streams that this caller has open have reserved the rest of {limit!r}")
            return _POLL_SECONDS if account.scope else inf  # a shared limit is polled: other processes cannot wake us

        seconds = min(call.time_left(), call.timeout if call.timeout < inf else _LONGEST_WAIT)
        if not await _line_of(account).wait(call, try_turn, call.clock.now() + seconds):
            raise _refusal(f"calls under way had reserved the rest of {limits[0]!r} for as long as this one could wait")

    def _settle(self, account: Account, reservation: Reservation, charged: Amount, is_withdrawn: bool = False) -> None:
        account.settle(reservation, charged)
        account.store.tell(self._call, account.scope, account.update)
        # A reservation that is only withdrawn may have kept another thread's call waiting. It must not wake its own.
        _line_of(account).wake(unless=self._call if is_withdrawn else None)


def _line_of(account: Account) -> Line:
    return account.store.local((Line, account.scope), Line)


def _most_for(call: Call, cost_limits: list[SpendLimit]) -> Amount:
    dialect, body, prices = call.dialect, call.request.body or {}, call.journal.prices
    if cost_limits and call.model and not prices.knows(call):
        raise _refusal(
            f"{cost_limits[0]!r} cannot count {call.model!r} at {call.target.provider}, which has no known price. "
            "Give it one with wrap(prices=...); list prices need tryspan[prices]"
        )
    prompt = min(len(call.request.content) // _BYTES_TO_A_TOKEN + 1, _MOST_PROMPT_TOKENS)
    prompt += _UNSEEN_TOKENS if any(dialect.held_by_account(body)) else 0
    answer = output_limit(call)
    answer = (_UNSEEN_TOKENS if answer is None else max(answer, 0)) * dialect.choices(body)
    dollars = prices.of(call, None, Usage(prompt, answer)) if cost_limits else None
    return Amount(dollars or 0.0, prompt + answer)


def _current_owner(call: Call) -> object:
    return threading.current_thread() if call.blocking else sys.modules["asyncio"].current_task()


def _refusal(message: str, retry_after: float | None = None) -> Fault:
    stop = StopReason.SPEND_LIMIT
    return Fault(Failure(Category.LIMIT, message, retry_after=retry_after, sent=False, stop_reason=stop))


class _Renewer:
    """Renews this process's reservations on a server, for as long as their requests last, or the server is down."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock, self._watched = threading.RLock(), dict[Account, Call]()

    def watch(self, account: Account, call: Call) -> None:
        if account.scope:
            with self._lock:
                is_idle, self._watched[account] = not self._watched, call
                if is_idle:
                    threading.Thread(target=self._renew, name="tryspan-spend", daemon=True).start()

    def _renew(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / 4)
            with self._lock:
                self._watched = {
                    each: call for each, call in self._watched.items() if each.is_busy or each.store.is_behind()
                }
                if not (watched := list(self._watched.items())):
                    return
            for account, call in watched:
                account.store.tell(call, account.scope, account.update)


_RENEWER = _Renewer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RENEWER.reset)
