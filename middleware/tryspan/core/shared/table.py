"""Running policies on a table that is on the server, as if nobody else changed it meanwhile.

They run on the entries that this process last saw. Only the entries that they touched are then sent, to be compared
and changed in one step. If another process was first, its entries come back and the policies run again.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, count
from math import inf
from typing import Any, NamedTuple

from ..clock import SYSTEM_CLOCK
from ..store import ExpiringTable, TableEntry, put_bounded
from .server import CHECK, DROP, REFRESH, Change, Server

RACE_SECONDS = 5.0
_EASY_TRIES = 2
_LATEST_EXPIRY = 1e11
_encode = json.JSONEncoder(separators=(",", ":")).encode


@dataclass
class Job:
    scope: str
    policy: Callable[[ExpiringTable], Any]
    since: float = inf
    """If it only reads, entries fetched since this `time.monotonic` will do, and it needs no round trip."""
    skips_renewals: bool = False
    """It need not write an entry again that has half its life left."""
    wanted: Collection[str] = ()
    """Entries to refresh on the way, for the jobs that will follow."""
    touched: set[str] = field(default_factory=set)
    """Gets the names of the entries that it used."""
    answer: Future[Any] | None = None
    """None if nobody waits for it."""


class JobResult(NamedTuple):
    result: Any = None
    error: Exception | None = None


class _Seen(NamedTuple):
    held: bytes = b""
    at: float = -inf
    """When the server was last asked about it, by `time.monotonic`."""


_UNSEEN = _Seen()


class _Draft(ExpiringTable):
    """Notes what policies read and write."""

    def __init__(self, seen: Callable[[str], _Seen], now: float) -> None:
        super().__init__()
        self.now, self._seen = now, seen
        self.read: set[str] = set()
        self.written: dict[str, bytes] = {}
        self.to_prefetch: list[Iterable[str]] = []

    def run(self, job: Job) -> JobResult:
        self._job = job
        try:
            return JobResult(job.policy(self))
        except Exception as error:  # it concerns neither the server nor the other jobs
            return JobResult(error=error)

    def entry(self, name: str) -> TableEntry | None:
        self.read.add(name)
        self._job.touched.add(name)
        return _decode(self.written[name] if name in self.written else self._seen(name).held)

    def set_entry(self, name: str, entry: TableEntry | None) -> None:
        old = self.entry(name)
        if not entry:
            self.written[name] = b""
        elif not (old and self._job.skips_renewals and self._is_early_renewal(old, entry)):
            self.written[name] = _encode([min(entry[0], _LATEST_EXPIRY), entry[1]]).encode()

    def _is_early_renewal(self, old: TableEntry, new: TableEntry) -> bool:
        return (self.now + new[0]) / 2 < old[0] <= new[0] and _encode(old[1]) == _encode(new[1])

    def prefetch(self, names: Iterable[str]) -> None:
        self.to_prefetch.append(names)


class SharedTable:
    """What this process has seen of one table."""

    def __init__(self, scope: str) -> None:
        self._scope = scope
        self._seen: dict[str, _Seen] = {}

    def transact(
        self, server: Server, jobs: list[Job], on_race: Callable[[], None]
    ) -> tuple[list[JobResult], dict[str, TableEntry | None]]:
        """How each job ended, and the entries as the server now has them."""
        fresh: dict[str, _Seen] = {}
        started, since = time.monotonic(), max(job.since for job in jobs)

        def seen(name: str) -> _Seen:
            return fresh.get(name) or self._seen.get(name, _UNSEEN)

        wanted = {name for job in jobs for name in job.wanted if seen(name).at < job.since}
        for tries in count():
            draft = _Draft(seen, server.now())
            results = [draft.run(job) for job in jobs]
            read, written = set(draft.read), draft.written
            is_known = all(name in fresh or seen(name).at >= since for name in read)
            if is_known and not written and tries <= _EASY_TRIES:  # later, there may be a lease to give back
                break
            if time.monotonic() - started > RACE_SECONDS:
                raise TimeoutError("other processes kept changing the table")
            if tries >= _EASY_TRIES and not read <= fresh.keys():  # or a search takes a round trip for each entry
                wanted.update(chain.from_iterable(draft.to_prefetch))
            actions = dict.fromkeys(wanted | fresh.keys(), REFRESH) | dict.fromkeys(read, CHECK)
            actions |= {name: held or DROP for name, held in written.items()}
            changes = [Change(name, _unexpired(seen(name).held, draft.now), action) for name, action in actions.items()]
            # Without a lease, the quickest process would win every time.
            at, lease = time.monotonic(), bool(written) and tries >= _EASY_TRIES
            is_done, is_held_off, newer = server.swap(self._scope, draft.now, changes, lease=lease)
            fresh = {name: _Seen(newer.get(name, held), at) for name, held, _ in changes}
            if is_done:
                fresh.update((name, _Seen(held, at)) for name, held in written.items())
                break
            if is_known and not written and read.isdisjoint(newer):
                break
            if lease:
                on_race()
            if is_held_off:
                time.sleep(SYSTEM_CLOCK.random() / 1000)
        for name, each in fresh.items():
            put_bounded(self._seen, name, each)
        return results, {name: _decode(each.held) for name, each in fresh.items()}


def _unexpired(held: bytes, now: float) -> bytes:
    entry = _decode(held)
    return b"" if entry and entry[0] <= now else held


def _decode(held: bytes) -> TableEntry | None:
    if held:
        with suppress(ValueError, TypeError):
            expiry, value = json.loads(held)
            return float(expiry), value
    return None
