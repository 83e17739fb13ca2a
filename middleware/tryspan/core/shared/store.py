"""The same tables, kept in Valkey or Redis.

One thread talks to the server, so no event loop blocks on it, and all the policies that are waiting for a table
share one round trip. While the server is down or slow, they run on the last copy that this process saw.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from math import inf
from typing import Any, TypeVar

from ..clock import SYSTEM_CLOCK, Clock, Signal, drive
from ..listeners import log
from ..request import BaseCall
from ..store import ExpiringTable, Store, TableEntry, put_bounded
from .server import Server
from .table import RACE_SECONDS, Job, JobResult, SharedTable

T = TypeVar("T")

PREFIX = "tryspan:2:"  # 2 is the version of the format
_PATIENCE_SECONDS = 0.5
_DOWN_SECONDS = 5.0
_MOST_UNSENT = 10_000


def shared_store(url: str, prefix: str = PREFIX) -> SharedStore:
    return _one_store(url, prefix)


class SharedStore(Store):
    """Tables under `PREFIX` are a cache. Under any other prefix, a `tell` that failed is sent again later.

    Such a `tell` must be safe to run twice, since it may be only the reply that was lost.
    """

    def __init__(self, url: str, prefix: str = PREFIX) -> None:
        self._connect = partial(Server, url, prefix)
        self._server = self._connect()
        self._shared: dict[str, SharedTable] = {}
        self._is_durable = prefix != PREFIX
        self._down_until: float | None = None
        self._raced_at = -inf
        super().__init__()
        if self._is_durable:
            atexit.register(self._work)

    def reset_after_fork(self) -> None:
        super().reset_after_fork()
        self._server = self._connect(self._server.skew)
        self._jobs: deque[Job] = deque()
        self._unsent: deque[Job] = deque(maxlen=_MOST_UNSENT if self._is_durable else 0)
        self._worker, self._is_woken = ThreadPoolExecutor(1, "tryspan-state"), False
        self._working = threading.RLock()

    async def ask(self, call: BaseCall, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        result: T = await self.ask_job(call, Job(scope, policy))
        return result

    def tell(self, call: BaseCall, scope: str, policy: Callable[[ExpiringTable], object]) -> None:
        self.tell_job(Job(scope, policy))

    def read(self, clock: Clock, scope: str, policy: Callable[[ExpiringTable], T]) -> T:
        result: T = drive(self._answer(Job(scope, policy), True, inf))
        return result

    async def ask_job(self, call: BaseCall, job: Job) -> Any:
        return await self._answer(job, call.blocking, call.time_left() / 4)

    def tell_job(self, job: Job) -> None:
        if not self._submit(job):
            self._miss(job)

    def is_behind(self) -> bool:
        return self._down_until is not None or bool(self._unsent)

    def close(self) -> None:
        """Write what is pending, and disconnect."""
        atexit.unregister(self._work)
        self._worker.shutdown()
        self._work()
        self._server.close()

    def _now(self, clock: Clock) -> float:
        return self._server.now()

    async def _answer(self, job: Job, blocking: bool, at_most: float) -> Any:
        answer = job.answer = Future()
        answered, started = Signal(blocking), time.monotonic()
        answer.add_done_callback(answered.set)
        if self._submit(job):
            while not answer.done():
                # A server that is busy with other processes is not down, and going on alone would pass a limit.
                patience = min(max(self._raced_at - started, 0.0), RACE_SECONDS) + _PATIENCE_SECONDS
                if (left := started + min(patience, at_most) - time.monotonic()) > 0:
                    await answered.wait(SYSTEM_CLOCK, left)
                    continue
                if patience <= at_most:
                    self._went_down("slow")
                answer.cancel()
                break
            if answer.done() and not answer.cancelled() and (ended := answer.result()):
                if ended.error:
                    raise ended.error
                return ended.result
        return self._apply(SYSTEM_CLOCK, job.scope, job.policy)

    def _submit(self, job: Job) -> bool:
        down_until = self._down_until
        if down_until is not None:
            if time.monotonic() < down_until:
                return False
            self._down_until = time.monotonic() + _DOWN_SECONDS
            job = Job(job.scope, lambda table: table.get(""), answer=Future())  # a probe, which no call waits for
        self._jobs.append(job)
        if not self._is_woken:
            self._is_woken = True
            try:
                self._worker.submit(self._work)
            except RuntimeError:  # the interpreter is shutting down, and the worker is gone
                self._work()
        return down_until is None

    def _work(self) -> None:
        with self._working:
            self._is_woken = False
            batches: dict[str, list[Job]] = {}
            missed = [self._unsent.popleft() for _ in range(len(self._unsent))]
            for job in (*missed, *(self._jobs.popleft() for _ in range(len(self._jobs)))):
                if not job.answer or job.answer.set_running_or_notify_cancel():
                    batches.setdefault(job.scope, []).append(job)
            is_up, run_here = True, set(map(id, missed))
            for scope, jobs in batches.items():
                results = self._transact(scope, jobs) if is_up else []
                is_up = bool(results)
                for index, job in enumerate(jobs):
                    if job.answer:
                        job.answer.set_result(results[index] if is_up else None)
                    elif not is_up:
                        self._unsent.append(job) if id(job) in run_here else self._miss(job)
                    elif error := results[index].error:
                        log.error("a note for the shared state failed", exc_info=error)

    def _transact(self, scope: str, jobs: list[Job]) -> list[JobResult]:
        """Empty if the server failed."""
        table, started = self._shared.get(scope) or SharedTable(scope), time.monotonic()
        put_bounded(self._shared, scope, table)
        try:
            results, entries = table.transact(self._server, jobs, self._note_race)
        except Exception as error:
            self._went_down(type(error).__name__)  # not its message, which may quote the URL
            return []
        if entries:
            self._apply(SYSTEM_CLOCK, scope, partial(_copy_in, entries))
            if time.monotonic() - max(started, self._raced_at) < _PATIENCE_SECONDS:
                self._down_until = None
        return results

    def _miss(self, job: Job) -> None:
        self._unsent.append(job)
        try:
            self._apply(SYSTEM_CLOCK, job.scope, job.policy)
        except Exception:
            log.exception("a note for the shared state failed")

    def _note_race(self) -> None:
        self._raced_at = time.monotonic()

    def _went_down(self, why: str) -> None:
        if self._down_until is None:
            log.warning("the server for shared state is unavailable (%s); going on with this process's own", why)
        self._down_until = time.monotonic() + _DOWN_SECONDS


_one_store = cache(SharedStore)


def _copy_in(entries: dict[str, TableEntry | None], table: ExpiringTable) -> None:
    for name, entry in entries.items():
        table.set_entry(name, entry)
