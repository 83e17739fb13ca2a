"""What the runs of one ledger share within a process."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from . import forks
from .places import Places
from .repeats import Repeats
from .workers import Together, Workers

_CLAIMS_AHEAD = 32  # the most keys claimed for coroutines that have not begun: a crash leaves those unknown


class Resources:
    turn: AbstractContextManager[Any] = nullcontext()

    def __init__(self, workers: int, together: Together | None, threads: int) -> None:
        self._workers, self._together, self._threads = workers, together, threads
        self.forked()
        forks.watch(self)

    def forked(self) -> None:
        """A child has none of the threads, and the queued work is its parent's."""
        self.workers, self.repeats = Workers(self._workers, self._together), Repeats()
        self.threads, self.starts = Places(self._threads), Places(_CLAIMS_AHEAD)
