"""The store of a chain that shares its state. It saves round trips by what one call has already heard."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from . import shared_store
from .call import Call
from .clock import Clock
from .request import BaseCall
from .shared_table import Job
from .store import Store, Table

T = TypeVar("T")
_FRESH_SECONDS = 0.05
_MOST_WANTED = 16


@dataclass
class _Visit:
    """One call's dealings with one table."""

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

    async def ask(self, call: BaseCall, scope: str, policy: Callable[[Table], T]) -> T:
        visit, usual = self._visit(call, scope)
        since = max(visit.began, time.monotonic() - _FRESH_SECONDS)
        wanted = tuple(usual.touched) if len(usual.touched) <= _MOST_WANTED else ()
        self.asking.add(ticket := object())
        try:
            result: T = await self.shared.ask_job(call, Job(scope, policy, since, wanted=wanted, touched=visit.touched))
            return result
        finally:
            self.asking.discard(ticket)

    def tell(self, call: BaseCall, scope: str, policy: Callable[[Table], object]) -> None:
        visit, usual = self._visit(call, scope)
        usual.touched = visit.touched
        self.shared.tell_job(Job(scope, policy, visit.began, skips_renewals=True, touched=visit.touched))

    def read(self, clock: Clock, scope: str, policy: Callable[[Table], T]) -> T:
        return self.shared.read(clock, scope, policy)

    def peek(self, clock: Clock, scope: str, policy: Callable[[Table], T]) -> T:
        return self.shared.peek(clock, scope, policy)

    def _visit(self, call: BaseCall, scope: str) -> tuple[_Visit, _Visit]:
        """This call's, and one that stands for the usual call to its endpoint."""
        if not isinstance(call, Call):
            return _Visit(), _Visit()
        usual = self.local((_Visit, scope, call.endpoint), _Visit) if scope == call.target.origin else _Visit()
        return call.journal.note((_Visit, scope), _Visit), usual
