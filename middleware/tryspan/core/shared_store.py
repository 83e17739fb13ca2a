"""The same tables, kept in Valkey or Redis. A table is one JSON value, changed by compare-and-set.

One thread talks to the server, so no event loop blocks on it, and all the policies that are waiting for a table
share one round trip. While the server is down or slow, they run on the last copy that this process saw.
"""

from __future__ import annotations

import json
import re
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from .clock import SYSTEM_CLOCK, Clock, Signal
from .listeners import log
from .options import needs_extra
from .request import BaseCall
from .store import Store, Table, put_bounded

with needs_extra("redis"):
    import redis

T = TypeVar("T")
Job = tuple[str, Callable[[Table], Any], Future[Any]]

PREFIX = "tryspan:1:"  # 1 is the version of the format
_REPLY_SECONDS = 0.1
_PATIENCE_SECONDS = 0.5
_DOWN_SECONDS = 5.0
_MAX_RACES = 50
_SWAP = """
local held, time = redis.call('GET', KEYS[1]) or '', redis.call('TIME')
if held ~= ARGV[1] then return {time[1], time[2], held} end
if held ~= ARGV[2] then redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return time
"""


class ChainStore(Store):
    """One chain's own budget, slots and latencies, with the tables of a connection that all chains share."""

    def __init__(self, url: str) -> None:
        super().__init__()
        self.url, self.shared = url, shared_store(url)

    async def ask(self, call: BaseCall, scope: str, policy: Callable[[Table], T]) -> T:
        return await self.shared.ask(call, scope, policy)

    def tell(self, call: BaseCall, scope: str, policy: Callable[[Table], object]) -> None:
        self.shared.tell(call, scope, policy)

    def peek(self, clock: Clock, scope: str, policy: Callable[[Table], T]) -> T:
        return self.shared.peek(clock, scope, policy)


@cache
def shared_store(url: str, prefix: str = PREFIX) -> SharedStore:
    return SharedStore(url)


class SharedStore(Store):
    def __init__(self, url: str) -> None:
        try:
            server = redis.from_url(
                re.sub("^valkey", "redis", url.strip()),
                socket_timeout=_REPLY_SECONDS,
                socket_connect_timeout=_PATIENCE_SECONDS,
            )
        except ValueError:
            raise ValueError("state must be a URL such as redis://host:6379/0, rediss://... or unix://...") from None
        self._swap = server.register_script(_SWAP)
        self._seen: dict[str, bytes] = {}
        self._skew = 0.0
        self._down_until: float | None = None
        super().__init__()

    def reset_after_fork(self) -> None:
        super().reset_after_fork()
        self._jobs: deque[Job] = deque()
        self._worker = ThreadPoolExecutor(1, "tryspan-state")

    async def ask(self, call: BaseCall, scope: str, policy: Callable[[Table], T]) -> T:
        if done := self._submit(scope, policy):
            patience = min(_PATIENCE_SECONDS, call.time_left() / 4)
            answered = Signal(call.blocking)
            done.add_done_callback(answered.set)
            await answered.wait(SYSTEM_CLOCK, max(patience, 0.0))
            if done.done() and not done.exception():
                result: T = done.result()
                return result
            if not done.done() and patience == _PATIENCE_SECONDS:
                self._went_down("slow")
        return self.apply_here(call, scope, policy)

    def tell(self, call: BaseCall, scope: str, policy: Callable[[Table], object]) -> None:
        if not self._submit(scope, policy):
            self.apply_here(call, scope, policy)

    def _now(self, clock: Clock | None = None) -> float:
        """The server's time, which is the only one that all machines agree on."""
        return time.time() + self._skew

    def _submit(self, scope: str, policy: Callable[[Table], Any]) -> Future[Any] | None:
        down_until = self._down_until
        if down_until is not None:
            if time.monotonic() < down_until:
                return None
            self._down_until, policy = time.monotonic() + _DOWN_SECONDS, bool  # a probe, which no call waits for
        done: Future[Any] = Future()
        self._jobs.append((scope, policy, done))
        try:
            self._worker.submit(self._work)
        except RuntimeError:  # the interpreter is shutting down
            return None
        return done if down_until is None else None

    def _work(self) -> None:
        batches: dict[str, list[Job]] = {}
        while self._jobs:
            job = self._jobs.popleft()
            batches.setdefault(job[0], []).append(job)
        trouble: Exception | None = None
        for scope, jobs in batches.items():
            try:
                results = [] if trouble else self._transact(scope, [policy for _, policy, _ in jobs])
            except Exception as error:
                trouble, results = error, []
                self._went_down(type(error).__name__)  # not its message, which may quote the URL
            for index, (_, _, done) in enumerate(jobs):
                if results:
                    done.set_result(results[index])
                else:
                    done.set_exception(LookupError("the shared table could not be changed"))

    def _transact(self, scope: str, policies: list[Callable[[Table], Any]]) -> list[Any]:
        """The results of the policies. Empty if other processes kept winning the race."""
        # The very first try is meant to lose, so that nothing is written before the server's time is known.
        held, started = self._seen.get(scope, b"" if self._seen else b"?"), time.monotonic()
        for race in range(_MAX_RACES):
            if race > 2:
                time.sleep(SYSTEM_CLOCK.random() * race / 2000)  # or the quickest process wins every time
            table = _decode(held)
            table.now = self._now()
            results = [policy(table) for policy in policies]
            live = {name: entry for name, entry in table.entries.items() if entry[0] > table.now}
            new = json.dumps(live, separators=(",", ":")).encode() if live or held else b""
            lifetime = max((entry[0] - table.now for entry in live.values()), default=0.0)
            seconds, microseconds, *newer = self._swap([PREFIX + scope], [held, new, int(lifetime * 1000) + 1000])
            skew = int(seconds) + int(microseconds) / 1e6 - time.time()
            if abs(skew - self._skew) > _PATIENCE_SECONDS:  # a smaller difference may be just the time in transit
                self._skew = skew
            if not newer:
                put_bounded(self._seen, scope, new)
                with self.lock:
                    put_bounded(self._tables, scope, table)
                if time.monotonic() - started < _PATIENCE_SECONDS:
                    self._down_until = None
                return results
            held = newer[0]
        return []

    def _went_down(self, why: str) -> None:
        if self._down_until is None:
            log.warning("the server for shared state is unavailable (%s); going on with this process's own", why)
        self._down_until = time.monotonic() + _DOWN_SECONDS


def _decode(held: bytes) -> Table:
    with suppress(ValueError, TypeError, AttributeError):
        return Table({name: (float(expires), value) for name, (expires, value) in json.loads(held).items()})
    return Table()
