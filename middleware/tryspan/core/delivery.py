"""Handing the chain's reply to the caller, so that the call ends exactly once however that goes."""

from __future__ import annotations

import atexit
import os
import weakref
from functools import cache
from math import inf

from .body import Body, JudgedBody
from .call import CANCELLED, Reply
from .errors import Error, Fault, annotate, error_for
from .journal import Journal
from .values import COMPLETED, Category, Failure, Outcome, StopReason


async def deliver(reply: Reply, journal: Journal) -> Reply:
    """Make `reply` the caller's, and end the call unless its body is still to come."""
    if journal.over:
        return Reply(failure=CANCELLED)
    attempt, journal.answering = reply.attempt, reply.attempt or reply.earlier
    if not reply.failure and (reply.status or 0) >= 300:
        reply = reply.replace(failure=Failure(Category.UNKNOWN, f"HTTP {reply.status}", reply.status))
    if attempt or not reply.body:  # a middleware's own stream may be reading from any of them
        for other in journal.attempts:
            if other is not attempt and other.ended is None:
                await other.abandon()
    if reply.body and not reply.failure:
        return reply.replace(body=LiveBody(reply.body, journal))
    outcome = reply.outcome or (None if reply.failure else COMPLETED)
    if attempt and attempt.ended is None:
        await _end(journal, outcome, reply.failure)
    else:
        journal.end(outcome, reply.failure)
    return reply


async def give_up(journal: Journal, error: BaseException) -> None:
    """End the call because `error` is on its way to the caller."""
    attempts = journal.attempts
    journal.interrupt(error)
    annotate(error, journal.record)
    for attempt in attempts:
        await attempt.abandon(error)


def error_of_unfinished(journal: Journal) -> Error | None:
    """For whoever asks a call that failed, or was cancelled, for its answer."""
    failure = CANCELLED if journal.cancelled else journal.failure
    return error_for(failure, journal.record) if failure else None


async def _end(journal: Journal, outcome: Outcome | None, failure: Failure | None) -> None:
    bodies = journal.bodies()
    if journal.answering:
        journal.answering.end(outcome, failure)
    journal.end(outcome, failure)
    for body in bodies:
        await body.close()


@cache
def _open_bodies() -> weakref.WeakSet[LiveBody]:
    """Ended at exit. The hook is set at the first stream, so that it runs before that of the tracer provider."""
    bodies: weakref.WeakSet[LiveBody] = weakref.WeakSet()

    def abort_all() -> None:
        for body in bodies.copy():
            body.abort()

    def leave_to_parent() -> None:
        for body in bodies:
            body.finalizer.detach()
        bodies.clear()

    atexit.register(abort_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=leave_to_parent)
    return bodies


class LiveBody(Body):
    """A body in the caller's hands. However that goes, also if it is dropped, the call ends."""

    def __init__(self, inner: Body, journal: Journal) -> None:
        self.inner = inner
        self._journal = journal
        self._attempts = journal.attempts  # which the journal lets go of when it ends
        self.finalizer = weakref.finalize(self, journal.drop)
        _open_bodies().add(self)
        if isinstance(inner, JudgedBody):
            journal.progress, inner.on_end = inner.outcome, journal.end
            if inner.ended:
                journal.end(failure=inner.failure)

    async def read(self, until: float = inf) -> bytes:
        """The next bytes, or `b""` at the end. Raises a `tryspan.Error` if the call fails."""
        journal = self._journal
        try:
            data = b"" if journal.cancelled else await self.inner.read(until)
        except Fault as fault:
            failure = fault.failure
        except BaseException as other:
            await give_up(journal, other)
            raise
        else:
            if data:
                return data
            if not journal.cancelled:
                await self._end(COMPLETED)
                return data
        raise await self._fail(CANCELLED if journal.cancelled else failure)

    async def close(self) -> None:
        await self._end(failure=self.inner.failure if isinstance(self.inner, JudgedBody) else None)

    def abort(self) -> None:
        self._journal.cancel()

    async def _fail(self, failure: Failure) -> Error:
        failure = failure.replace(stop_reason=failure.stop_reason or StopReason.OUTPUT_STARTED)
        await self._end(failure=failure)
        return error_for(failure, self._journal.record)

    async def _end(self, outcome: Outcome | None = None, failure: Failure | None = None) -> None:
        self.finalizer.detach()
        await _end(self._journal, outcome, failure)
        await self.inner.close()
        for attempt in self._attempts:
            if attempt.body:
                await attempt.body.close()
