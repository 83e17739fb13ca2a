"""`Chain` runs a list of middlewares over a transport, and sees to it that every call ends exactly once."""

from __future__ import annotations

import atexit
import os
import weakref
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from math import inf

from opentelemetry import context

from . import takeover
from .call import Body, Call, Layer, Middleware, Next, Reply, Transport, out_of_time
from .clock import SYSTEM_CLOCK, Clock, drive
from .errors import Error, Fault, annotate, error_for
from .journal import Attempt, Journal, Listener, hearers_of
from .operations import CURRENT, new_id
from .records import remember
from .store import Store
from .values import Category, Failure, Outcome, State, StopReason

_CANCELLED = Failure(Category.STREAM_INTERRUPTED, "the call was cancelled", final=True, in_stream=True)


class Chain:
    def __init__(
        self,
        middlewares: Iterable[Middleware],
        transport: Transport,
        *,
        clock: Clock | None = None,
        store: Store | None = None,
    ) -> None:
        self.middlewares = tuple(middlewares)
        layers = [each for each in self.middlewares if isinstance(each, Layer)]
        _check(self.middlewares, layers)
        self._transport = transport
        self._clock = clock or SYSTEM_CLOCK
        self._store = store or Store()
        self._hearers = hearers_of(each for each in self.middlewares if isinstance(each, Listener))
        self._time_limit = min((layer.time_limit() for layer in layers), default=inf)
        self._first: Next = self._send
        for middleware in reversed(self.middlewares):
            if type(middleware).__call__ is not Layer.__call__:  # one that only listens needs no link
                self._first = _link(middleware, self._first)

    async def run(self, call: Call) -> Reply:
        """Make a call, and raise a `tryspan.Error` if it fails. Read a stream with `await reply.body.read()`."""
        reply, journal = await self.start(call)
        if reply.failure:
            raise error_for(reply.failure, journal.record)
        return remember(reply, journal)

    def run_sync(self, call: Call) -> Reply:
        """As `run`, with no event loop. Read a stream with `tryspan.drive(reply.body.read())`."""
        return drive(self.run(call.replace(blocking=True)))

    async def start(self, call: Call) -> tuple[Reply, Journal]:
        """As `run`, but a failure is returned."""
        call = self._open(call)
        journal = call.journal
        try:
            reply = await self._first(call)
            return await _deliver(reply, journal), journal
        except BaseException as error:
            await _give_up(journal, error)
            raise

    def _open(self, call: Call) -> Call:
        test = takeover.current
        clock = test.clock or self._clock
        store = self._store if test.stores is None else test.stores.get(self) or test.stores.setdefault(self, Store())
        operation = call.operation or CURRENT.get()
        seconds = min(self._time_limit, operation.time_left()) if operation else self._time_limit
        journal = Journal(call, clock, operation.id if operation else new_id(), self._hearers)
        if operation:
            operation.enrol(journal)
        deadline = min(call.deadline, journal.started + seconds)
        return call.replace(clock=clock, store=store, operation=operation, deadline=deadline, journal=journal)

    async def _send(self, call: Call) -> Reply:
        if call.journal.over:
            return Reply(failure=_CANCELLED)
        if call.time_left() <= 0:
            return out_of_time()
        attempt = call.journal.begin(call)
        token = attempt.context and context.attach(attempt.context)
        try:
            reply = await self._transport(
                call if attempt.cutoff == call.deadline else call.replace(deadline=attempt.cutoff)
            )
        except Fault as fault:
            reply = Reply(failure=fault.failure)
        finally:
            if token:
                context.detach(token)
        if reply.failure:
            attempt.end(failure=reply.failure)
        else:
            attempt.answer(reply)
        if call.journal.over and reply.body:
            await reply.body.close()
            return Reply(failure=_CANCELLED)
        return reply.replace(attempt=attempt)


def _check(middlewares: tuple[Middleware, ...], layers: Iterable[Layer]) -> None:
    for each in middlewares:
        if isinstance(each, type) or not callable(each):
            raise TypeError(f"middleware must be an object or function that takes (call, next), not {each!r}")
    for outer, inner in pairwise(layers):
        if Layer.ORDER.index(outer.place) >= Layer.ORDER.index(inner.place):
            order = " > ".join(Layer.ORDER)
            raise ValueError(f"{outer.place} cannot come before {inner.place}; the order, each once, is {order}")


def _link(middleware: Middleware, next: Next) -> Next:
    if isinstance(middleware, Layer) and not middleware.judges:
        run = middleware.__call__
        return lambda call: run(call, next)

    async def step(call: Call) -> Reply:
        reply = await middleware(call, next)
        if not isinstance(reply, Reply):
            raise TypeError(f"the middleware {middleware!r} returned {type(reply).__name__}, not a Reply")
        attempt = reply.attempt
        # Whichever layer first knows how an attempt went ends it, so that none depends on another being there.
        if attempt and attempt.ended is None and (reply.failure or reply.outcome):
            attempt.end(reply.outcome, reply.failure)
            if attempt.body:
                await attempt.body.close()
        return reply

    return step


async def _deliver(reply: Reply, journal: Journal) -> Reply:
    """Make `reply` the caller's, and end the call unless its body is still to come."""
    if journal.over:
        return Reply(failure=_CANCELLED)
    attempt = reply.attempt if reply.attempt and reply.attempt.journal is journal else None
    for other in journal.attempts:
        if other is not attempt and other.ended is None:
            other.end(other.progress().replace(state=State.CANCELLED))
            if other.body:
                await other.body.close()
    journal.answering = attempt
    if not reply.failure and (reply.status or 0) >= 300:
        reply = reply.replace(failure=Failure(Category.UNKNOWN, f"HTTP {reply.status}", reply.status))
    if reply.body and not reply.failure:
        if attempt and attempt.ended is not None:
            journal.end(attempt.outcome, attempt.failure)
        return reply.replace(body=LiveBody(reply.body, journal, attempt))
    outcome = reply.outcome or (None if reply.failure else Outcome(State.COMPLETED))
    bodies = journal.bodies() if reply.body else ()
    if attempt:
        attempt.end(outcome, reply.failure)
    journal.end(outcome, reply.failure)
    for body in bodies:
        await body.close()
    return reply


async def _give_up(journal: Journal, error: BaseException) -> None:
    bodies = journal.bodies()
    journal.interrupt(error)
    annotate(error, journal.record)
    for body in bodies:
        if isinstance(error, GeneratorExit):
            body.abort()  # a coroutine that is being closed may not wait
        else:
            await body.close()


def error_of_unfinished(journal: Journal) -> Error | None:
    """For whoever asks a call that failed, or was cancelled, for its answer."""
    failure = _CANCELLED if journal.cancelled else journal.failure
    return error_for(failure, journal.record) if failure else None


@cache
def _open_bodies() -> weakref.WeakSet[LiveBody]:
    """Ended at exit. The hook is set at the first stream, so that it runs before that of the tracer provider."""
    bodies: weakref.WeakSet[LiveBody] = weakref.WeakSet()

    def abort_all() -> None:
        for body in bodies.copy():
            body.abort()

    atexit.register(abort_all)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=bodies.clear)
    return bodies


class LiveBody(Body):
    """A body in the caller's hands. However that goes, also if it is dropped, the call ends."""

    def __init__(self, inner: Body, journal: Journal, attempt: Attempt | None) -> None:
        self.inner = inner
        self._journal = journal
        self._attempt = attempt
        self._finalizer = weakref.finalize(self, journal.drop)
        _open_bodies().add(self)

    async def read(self, until: float = inf) -> bytes:
        """The next bytes, or `b""` at the end. Raises a `tryspan.Error` if the call fails."""
        journal = self._journal
        try:
            data = b"" if journal.cancelled else await self.inner.read(until)
        except Fault as fault:
            failure = fault.failure
        except BaseException as other:
            await _give_up(journal, other)
            raise
        else:
            if data:
                return data
            if not journal.cancelled:
                await self._end(Outcome(State.COMPLETED))
                return data
        raise await self._fail(_CANCELLED if journal.cancelled else failure)

    async def close(self) -> None:
        await self._end()

    def abort(self) -> None:
        self._journal.cancel()

    async def _fail(self, failure: Failure) -> Error:
        failure = failure.replace(stop_reason=failure.stop_reason or StopReason.OUTPUT_STARTED)
        await self._end(failure=failure)
        return error_for(failure, self._journal.record)

    async def _end(self, outcome: Outcome | None = None, failure: Failure | None = None) -> None:
        self._finalizer.detach()
        attempt = self._attempt
        if attempt:
            attempt.end(outcome, failure)
        self._journal.end(outcome, failure)
        await self.inner.close()
        if attempt and attempt.body:
            await attempt.body.close()
