"""The in-process store. Policies are functions of a `Table`, so that they run unchanged on a shared store."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from .call import Call

T = TypeVar("T")
MAX_ENTRIES = 4096


def put_bounded(entries: dict[str, T], name: str, value: T) -> None:
    """Add or renew an entry, and forget the one that was written longest ago if there are too many."""
    entries.pop(name, None)
    entries[name] = value
    if len(entries) > MAX_ENTRIES:
        del entries[next(iter(entries))]


class Table:
    """Named JSON values that expire. A policy may be run again, so it changes nothing but its table."""

    def __init__(self, entries: dict[str, tuple[float, Any]] | None = None) -> None:
        self.entries = entries or {}
        self.now = 0.0

    def get(self, name: str, default: Any = None) -> Any:
        entry = self.entries.get(name)
        return entry[1] if entry and entry[0] > self.now else default

    def seconds_left(self, name: str) -> float:
        entry = self.entries.get(name)
        return max(entry[0] - self.now, 0.0) if entry else 0.0

    def put(self, name: str, value: Any, seconds: float) -> None:
        put_bounded(self.entries, name, (self.now + seconds, value))

    def sound_alarm(self, about: str | None, seconds: float) -> None:
        """Tell the requests that are queued for this key or model that their way was chosen on old news."""
        self.put(f"alarm {about}", self.now, seconds)

    def alarm_within(self, about: str | None, seconds: float) -> bool:
        return bool(self.get(f"alarm {about}", -inf) > self.now - seconds)

    def drop(self, name: str) -> None:
        self.entries.pop(name, None)


class Store:
    def __init__(self) -> None:
        self._tables: dict[str, Table] = {}
        self.reset_after_fork()
        _STORES.add(self)

    def reset_after_fork(self) -> None:
        # Reentrant, because the garbage collector can end a dropped stream while this thread holds it.
        self.lock = threading.RLock()
        self._locals: dict[str, Any] = {}

    async def ask(self, call: Call, scope: str, policy: Callable[[Table], T]) -> T:
        """Run `policy` on the table of `scope`, with nobody else changing it meanwhile."""
        return self._apply(call, scope, policy)

    def tell(self, call: Call, scope: str, policy: Callable[[Table], object]) -> None:
        """As `ask`, for a caller that needs no answer and cannot wait."""
        self._apply(call, scope, policy)

    def local(self, name: str, make: Callable[[], T]) -> T:
        """An object that this process keeps to itself, made on first use."""
        with self.lock:
            found: T = self._locals.get(name) or make()
            put_bounded(self._locals, name, found)
            return found

    def _now(self, call: Call) -> float:
        return call.clock.now()

    def _apply(self, call: Call, scope: str, policy: Callable[[Table], T]) -> T:
        with self.lock:
            table = self._tables.get(scope) or Table()
            put_bounded(self._tables, scope, table)
            table.now = self._now(call)
            return policy(table)


_STORES: weakref.WeakSet[Store] = weakref.WeakSet()


def _reset_stores() -> None:
    for store in _STORES:
        store.reset_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_stores)
