"""The store of a chain with `state=`. It saves round trips by reusing what the same call has just read."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from ..call import Call
from ..clock import Clock
from ..request import BaseCall
from ..store import ExpiringTable, Store
from . import store as shared_store
from .table import Job

T = TypeVar("T")
_FRESH_SECONDS = 0.05
_MOST_WANTED = 16


@dataclass
class _TableUse:
    """When one call first used a table, and which entries it has used."""

    began: float = field(default_factory=time.monotonic)
    touched: set[str] = field(default_factory=set)


class ChainStore(Store):
    """One chain's own budget, slots and latencies, with the tables of a connection that all chains share.

    A call's first round trip also refreshes the entries that the call before it used. Its later policies then need
    the server only if they change something, and the notes of a healthy answer change nothing.
    """

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url, self.shared = url, shared_store.shared_store(url)

    async def ask(self, call: BaseCall, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        use, usual = self._uses(call, scope)
        since = max(use.began, time.monotonic() - _FRESH_SECONDS)
        wanted = tuple(usual.touched) if len(usual.touched) <= _MOST_WANTED else ()
        self.asking.add(ticket := object())
        try:
            result: T = await self.shared.ask_job(call, Job(scope, policy, since, wanted=wanted, touched=use.touched))
            return result
        finally:
            self.asking.discard(ticket)

    def tell(self, call: BaseCall, scope: str, policy: Callable[[ExpiringTable], object]) -> None:
        use, usual = self._uses(call, scope)
        usual.touched = use.touched
        self.shared.tell_job(Job(scope, policy, use.began, skips_renewals=True, touched=use.touched))

    def read(self, clock: Clock, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        return self.shared.read(clock, scope, policy)

    def peek(self, clock: Clock, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        return self.shared.peek(clock, scope, policy)

    def _uses(self, call: BaseCall, scope: str) -> tuple[_TableUse, _TableUse]:
        """This call's use of the table, and that of the last call to its endpoint, which predicts the next."""
        if not isinstance(call, Call):
            return _TableUse(), _TableUse()
        usual = self.local((_TableUse, scope, call.endpoint), _TableUse) if scope == call.target.origin else _TableUse()
        return call.journal.note((_TableUse, scope), _TableUse), usual
