"""What one process has spent and reserved under one limit, which others may share. Format: docs/architecture.md.

The table is only ever changed by `update`, which writes this process's totals and not an increment. So running it twice
does no harm, and what a server missed while it was down reaches it with the next update.
"""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..store import ExpiringTable, Store
from .deferring import uninterrupted

LEASE_SECONDS = 10.0
"""How long a reservation outlives its process."""
_FOR_EVER = 100 * 365 * 86400.0


class Amount(NamedTuple):
    dollars: float = 0.0
    tokens: float = 0.0

    def plus(self, other: Amount, times: int = 1) -> Amount:
        return Amount(max(self.dollars + times * other.dollars, 0.0), max(self.tokens + times * other.tokens, 0.0))


NOTHING = Amount()


class Balance(NamedTuple):
    spent: Amount
    reserved_elsewhere: Amount
    seconds_left: float
    """Of the period."""
    now: float


@dataclass(eq=False)
class Reservation:
    amount: Amount
    owner: object
    """The thread or task that made the request."""


class Account:
    def __init__(self, store: Store, scope: str, period: float | None) -> None:
        self.store, self.scope, self._period = store, scope, period or _FOR_EVER
        self.surplus = NOTHING
        """The most that a request has been charged beyond what was reserved for it."""
        self._begin()

    def _begin(self) -> None:
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._holder, self._reserved = os.urandom(6).hex(), NOTHING
        self._open: set[Reservation] = set()
        self._by_owner: dict[object, Amount] = {}
        self._tally = os.urandom(6).hex(), NOTHING  # an ID, and what this process has spent in the period
        self._ends = _FOR_EVER * 2  # the end of the tally's period, by the table's clock

    @property
    def is_busy(self) -> bool:
        return bool(self._open) and self._pid == os.getpid()

    @uninterrupted
    def reserve(self, reservation: Reservation) -> tuple[Amount, Amount]:
        """Gives what this process had reserved before, and the part of that which has the same owner."""
        if self._pid != os.getpid():  # a forked child must not report what its parent spent
            self._begin()
        with self._lock:
            before = self._reserved, self._by_owner.get(reservation.owner, NOTHING)
            self._open.add(reservation)
            self._reserved, self._by_owner[reservation.owner] = (each.plus(reservation.amount) for each in before)
            return before

    @uninterrupted
    def settle(self, reservation: Reservation, charged: Amount = NOTHING) -> None:
        with self._lock:
            if reservation not in self._open or self._pid != os.getpid():
                return
            self._tally = self._tally[0], self._tally[1].plus(charged)  # first: `update` takes no lock
            self._open.remove(reservation)
            self._reserved = self._reserved.plus(reservation.amount, -1) if self._open else NOTHING
            left = self._by_owner.pop(reservation.owner, NOTHING).plus(reservation.amount, -1)
            if left.tokens >= 1:
                self._by_owner[reservation.owner] = left
            self.surplus = Amount(*map(max, self.surplus, self.surplus.plus(charged).plus(reservation.amount, -1)))

    @uninterrupted
    def note_period(self, balance: Balance) -> None:
        """Remember when the period ends, and start a new tally if the last one is over."""
        with self._lock:
            if self._ends <= balance.now:
                self._tally, self.surplus = (os.urandom(6).hex(), NOTHING), NOTHING
            self._ends = balance.now + balance.seconds_left

    @uninterrupted
    def carry_over(self, spent: Amount) -> None:
        """Add what was spent in this period before the limit had a server."""
        with self._lock:
            self._tally = self._tally[0], self._tally[1].plus(spent)

    # Policies

    @uninterrupted
    def update(self, table: ExpiringTable) -> Balance:
        """Add the part of the tally that the table has not counted, and renew this process's reservation."""
        reserved, (name, own) = self._reserved, self._tally
        spent, seconds = spent_in(table), table.seconds_left("spent")
        if not seconds and (reserved != NOTHING or self._ends > table.now):  # a period begins with its first request
            table.put("spent", list(spent), seconds := self._period)
        counted = _amount(table.get(f"counted {name}"))
        if self._ends > table.now and (unwritten := own.plus(counted, -1)) != NOTHING:
            spent = spent.plus(unwritten)
            table.put("spent", list(spent), seconds)
            table.put(f"counted {name}", list(own), seconds)
        leases = {holder: each for holder, each in table.get("reserved", {}).items() if each[0] > table.now}
        leases.pop(self._holder, None)
        elsewhere = Amount(*(sum(each[part] for each in leases.values()) for part in (1, 2)))
        if reserved != NOTHING:
            leases[self._holder] = [table.now + LEASE_SECONDS, *reserved]
        table.put("reserved", leases, LEASE_SECONDS)
        return Balance(spent, elsewhere, seconds, table.now)

    @uninterrupted
    def spent(self, table: ExpiringTable) -> Amount:
        """Including what this process has not yet written. It changes nothing."""
        name, own = self._tally
        unwritten = own.plus(_amount(table.get(f"counted {name}")), -1) if self._ends > table.now else NOTHING
        return spent_in(table).plus(unwritten)


def spent_in(table: ExpiringTable) -> Amount:
    return _amount(table.get("spent"))


def _amount(stored: Any) -> Amount:
    return Amount(*stored) if stored else NOTHING
