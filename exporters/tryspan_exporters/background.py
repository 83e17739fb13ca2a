"""Flushes and shutdowns with a time limit. The SDK's own wait for as long as the collector makes them."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue

GRACE = 2.0
_LEAST_GRACE = 0.2  # enough for a healthy collector, after a dead one has used up the rest


class Worker:
    """Runs one signal's flushes and its shutdown on a daemon thread, which can be left behind."""

    def __init__(self, flush: Callable[[], object], shutdown: Callable[[], object], late: Callable[[], None]) -> None:
        self.flush, self.shutdown, self.late = flush, shutdown, late
        self.start()  # now, because Python 3.12 starts no thread at exit
        _workers.append(self)
        atexit.register(lambda: stop(*_workers))  # runs before a joined provider's hook, and stops all at once

    def start(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], object], threading.Event] | None] = SimpleQueue()
        threading.Thread(target=self._run, name="tryspan-export", daemon=True).start()

    def submit(self, job: Callable[[], object]) -> threading.Event:
        self._jobs.put((job, done := threading.Event()))
        return done

    def flush_within(self, seconds: float) -> bool:
        return self in _workers and self.submit(self.flush).wait(min(seconds, threading.TIMEOUT_MAX))

    def end(self) -> None:
        self._jobs.put(None)

    def _run(self) -> None:
        for job, done in iter(self._jobs.get, None):
            try:
                job()
            finally:
                done.set()


class _Grace:
    """The time that shutdowns may take. Those that follow one another share it, and it grows back in between."""

    def __init__(self) -> None:
        self._used, self._since = 0.0, time.monotonic()

    def wait(self, jobs: dict[Worker, threading.Event]) -> None:
        start = time.monotonic()
        used = max(self._used - (start - self._since), 0)
        deadline = start + max(GRACE - used, _LEAST_GRACE)
        for worker, done in jobs.items():
            if not done.wait(deadline - time.monotonic()):
                worker.late()
        self._since = time.monotonic()
        self._used = used + self._since - start


_workers: list[Worker] = []
_stopping: list[Worker] = []
_grace = _Grace()


def stop(*workers: Worker) -> None:
    jobs = {worker: worker.submit(worker.shutdown) for worker in workers if worker in _workers}
    if jobs:
        _stopping.extend(jobs)
        _workers[:] = [worker for worker in _workers if worker not in jobs]
        for other in _workers:  # exit is probably near, and may find the grace used up
            other.submit(other.flush)
        _grace.wait(jobs)
        for worker in jobs:
            _stopping.remove(worker)
            worker.end()


def flush_all() -> None:
    """Also waits for shutdowns under way. Safe in a signal handler: the SDK's locks are taken on other threads."""
    jobs = {worker: worker.submit(worker.flush) for worker in _workers}
    _grace.wait(jobs | {worker: worker.submit(lambda: None) for worker in _stopping})


def _restart() -> None:
    _stopping.clear()
    for worker in _workers:
        worker.start()


# urllib3 closes sockets with finalizers, which stop working at weakref's exit hook. This puts that hook after ours.
weakref.finalize(_grace, lambda: None)
if hasattr(os, "register_at_fork"):  # not on Windows
    os.register_at_fork(after_in_child=_restart)
