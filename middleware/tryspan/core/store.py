"""The in-process store. Policies are functions of an `ExpiringTable`, so they run unchanged on a shared store."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeVar

from .clock import Clock
from .request import BaseCall

K = TypeVar("K")
T = TypeVar("T")
S = TypeVar("S", bound=NamedTuple)
TableEntry = tuple[float, Any]
"""When it expires, and its value."""
MAX_ENTRIES = 4096
TICK = 1e-6
"""Times closer than this are the same: they may have been worked out from two clocks."""


def put_bounded(entries: dict[K, T], name: K, value: T) -> None:
    """Add or renew an entry, and forget the one that was written longest ago if there are too many."""
    entries.pop(name, None)
    entries[name] = value
    if len(entries) > MAX_ENTRIES:
        del entries[next(iter(entries))]


class ExpiringTable:
    """Named JSON values that expire. A policy may be run again, so it changes nothing but its table."""

    def __init__(self, entries: dict[str, TableEntry] | None = None) -> None:
        self.entries = entries or {}
        self.now = 0.0

    def entry(self, name: str) -> TableEntry | None:
        return self.entries.get(name)

    def set_entry(self, name: str, entry: TableEntry | None) -> None:
        """Every other method goes through this and `entry`, so a shared table replaces only these two."""
        put_bounded(self.entries, name, entry) if entry else self.entries.pop(name, None)

    def get(self, name: str, default: Any = None) -> Any:
        entry = self.entry(name)
        return entry[1] if entry and entry[0] > self.now else default

    def state(self, name: str, blank: S) -> S:
        """The entry as a tuple of the type of `blank`, which stands in for one that is missing or damaged."""
        value = self.get(name)
        if type(value) is type(blank):
            return value
        is_from_json = type(value) is list and len(value) == len(blank)
        return blank._make(value) if is_from_json and all(isinstance(each, int | float) for each in value) else blank

    def seconds_left(self, name: str) -> float:
        entry = self.entry(name)
        return max(entry[0] - self.now, 0.0) if entry else 0.0

    def put(self, name: str, value: Any, seconds: float) -> None:
        self.set_entry(name, (self.now + seconds, value))

    def drop(self, name: str) -> None:
        self.set_entry(name, None)

    def prefetch(self, names: Iterable[str]) -> None:
        """Name the entries that a search may come to. If it proves long, a shared table fetches them all at once."""


class Store:
    url: str | None = None
    """Of the server that shares its tables."""

    def __init__(self) -> None:
        self._tables: dict[str, ExpiringTable] = {}
        self.reset_after_fork()
        _STORES.add(self)

    def reset_after_fork(self) -> None:
        # Reentrant, because the garbage collector can end a dropped stream while this thread holds it.
        self.lock = threading.RLock()
        self._locals: dict[Hashable, Any] = {}
        self.asking: set[object] = set()
        """Has a member for each call that is waiting for the answer to an `ask`."""

    async def ask(self, call: BaseCall, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        """Run `policy` on the table of `scope`, with nobody else changing it meanwhile."""
        return self.apply_here(call, scope, policy)

    def tell(self, call: BaseCall, scope: str, policy: Callable[[ExpiringTable], object]) -> None:
        """As `ask`, for a caller that needs no answer and cannot wait."""
        self.apply_here(call, scope, policy)

    def apply_here(self, call: BaseCall, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        """Run `policy` on a table that no other process sees."""
        return self._apply(call.clock, scope, policy)

    def read(self, clock: Clock, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        """As `peek`, but it blocks briefly for the current values. For use outside a call."""
        return self.peek(clock, scope, policy)

    def peek(self, clock: Clock, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        """Run a `policy` that only reads, on what this process last knew of `scope`. It waits for no server."""
        with self.lock:
            table = self._tables.get(scope) or ExpiringTable()
            table.now = self._now(clock)
            return policy(table)

    def local(self, name: Hashable, make: Callable[[], T]) -> T:
        """An object that this process keeps to itself, made on first use."""
        with self.lock:
            found: T = self._locals[name] if name in self._locals else make()
            put_bounded(self._locals, name, found)
            return found

    def is_behind(self) -> bool:
        """Whether its server may have missed something."""
        return False

    def locals_of(self, kind: type[T]) -> list[T]:
        with self.lock:
            return [each for each in self._locals.values() if type(each) is kind]

    def _apply(self, clock: Clock, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        with self.lock:
            table = self._tables.get(scope) or ExpiringTable()
            put_bounded(self._tables, scope, table)
            table.now = self._now(clock)
            return policy(table)

    def _now(self, clock: Clock) -> float:
        return clock.now()


_STORES: weakref.WeakSet[Store] = weakref.WeakSet()


def _reset_stores() -> None:
    for store in _STORES:
        store.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_stores)
