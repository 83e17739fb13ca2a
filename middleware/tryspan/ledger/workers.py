"""The few threads that work on a store, and the order in which they take their steps.

No `ThreadPoolExecutor`: it has one order only, takes no work during exit, and lets a hung store prevent the exit.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from contextvars import copy_context
from copy import copy
from enum import Enum, auto
from math import inf
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Together = Callable[[], AbstractContextManager[None]]
_GROUP_SECONDS = 0.05  # for which steps may join one commit; other processes wait that long
_LINGER = 0.1  # seconds for which an idle thread stays, so that a run's steps share one


class Rank(Enum):
    """Results go first. The other two take turns, so that neither starves."""

    RESULT = auto()
    USUAL = auto()
    BACKLOG = auto()


class ThreadStep(Generic[T]):
    def __init__(self, work: Callable[[], T], after: ThreadStep[Any] | None = None) -> None:
        self._work, self._context, self.after = work, copy_context(), after
        self.over: Future[None] = Future()
        """Cancelling it drops a step that has not begun."""
        self.error: BaseException | None = None
        self.asked = inf
        """When it was given to the workers, which a user's function never is."""
        self.silent_since: float | None = None
        """That of the workers when it began. Once it runs, answers to other steps no longer extend its timeout."""

    def do(self) -> None:
        try:
            self.value = self._context.run(self._work)
        except BaseException as error:
            self.error = error


class Workers:
    def __init__(self, most: int, together: Together | None = None) -> None:
        self._most, self._together = most, together
        self._changed = threading.Condition()  # re-entrant, for the garbage collector may end a run at any point
        self._queues: dict[Rank, deque[ThreadStep[Any]]] = {rank: deque() for rank in Rank}
        self._turns = deque([Rank.USUAL, Rank.BACKLOG])
        self._busy: dict[ThreadStep[Any], Rank] = {}
        self._threads = 0
        self._silent_since = 0.0
        """Since when there has been work and no answer."""
        self._owed: deque[Callable[[], object]] = deque()

    def submit(self, step: ThreadStep[Any], rank: Rank, asked: float | None = None) -> None:
        now = time.monotonic()
        with self._changed:
            if not (load := len(self._busy) + sum(map(len, self._queues.values()))):
                self._silent_since = now
            step.asked = asked or now
            self._queues[rank].append(step)
            self._changed.notify()
            if self._threads > load or self._threads == self._most:
                return
            self._threads += 1
        _start(self._work, daemon=True)

    def unanswered(self, step: ThreadStep[Any]) -> float:
        """The seconds that count against a step. A queue that moves is no failure, however long it is."""
        if step.after and not step.after.over.done():
            return self.unanswered(step.after)
        return max(0, time.monotonic() - max(step.asked, step.silent_since or self._silent_since))

    def before_exit(self, wait: Callable[[], object]) -> None:
        """The process does not end until `wait` has returned. One thread serves them all."""
        with self._changed:
            self._owed.append(wait)
            if len(self._owed) > 1:
                return
        _start(self._keep_process, daemon=False)

    def _keep_process(self) -> None:
        while True:
            self._owed[0]()
            with self._changed:
                self._owed.popleft()
                if not self._owed:
                    return

    def _work(self) -> None:
        while True:
            with self._changed:
                if not (step := self._changed.wait_for(self._take, _LINGER)):
                    self._threads -= 1
                    return
            steps = self._do(step)
            with self._changed:
                for step in steps:
                    del self._busy[step]
                    if step.error is None:
                        self._silent_since = time.monotonic()
            for step in steps:
                step.over.set_result(None)

    def _do(self, step: ThreadStep[Any]) -> list[ThreadStep[Any]]:
        """Steps that are queued may share its commit. None of them is over before that."""
        steps, end = [step], time.monotonic() + _GROUP_SECONDS
        if not (self._together and any(self._queues.values())):
            step.do()
            return steps
        try:
            with self._together():
                step.do()
                while steps[-1].error is None and time.monotonic() < end and (further := self._take()):
                    steps.append(further)
                    further.do()
        except Exception as error:
            for each in steps:
                each.error = each.error or copy(error)
        return steps

    def _take(self) -> ThreadStep[Any] | None:
        with self._changed:
            while rank := self._next_rank():
                step = self._queues[rank].popleft()
                if step.over.set_running_or_notify_cancel():
                    step.silent_since, self._busy[step] = self._silent_since, rank
                    return step
            return None

    def _next_rank(self) -> Rank | None:
        if self._queues[Rank.RESULT]:
            return Rank.RESULT
        if self._most > 1 and sum(rank is not Rank.RESULT for rank in self._busy.values()) >= self._most - 1:
            return None  # claims that hang must leave a thread for results
        self._turns.rotate()
        return next((rank for rank in self._turns if self._queues[rank]), None)


def _start(work: Callable[[], None], daemon: bool) -> None:
    try:
        threading.Thread(target=work, name="tryspan", daemon=daemon).start()
    except RuntimeError:  # no thread is to be had, as during exit on Python 3.12, and a result may depend on this
        work()
