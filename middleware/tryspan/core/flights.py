"""Requests whose result is not in yet. Failures return before successes, so these keep a bad start in proportion."""

from __future__ import annotations

from bisect import bisect
from itertools import count


class Flights:
    def __init__(self) -> None:
        self._tickets = count()
        self.latest_failed = self.latest_answered = -1
        self._open: set[int] = set()

    def start(self) -> int:
        ticket = next(self._tickets)
        self._open.add(ticket)
        return ticket

    def end(self, ticket: int) -> None:
        self._open.discard(ticket)

    def mark(self) -> int:
        """A ticket later than all so far."""
        return next(self._tickets)

    def older_than(self, ticket: int) -> int:
        return bisect(sorted(self._open), ticket)
