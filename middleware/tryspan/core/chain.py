"""`Chain` runs a list of middlewares over a transport. It owns the attempts, whoever asks for them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from inspect import iscoroutinefunction
from itertools import pairwise
from math import inf

from opentelemetry import context

from . import takeover
from .call import CANCELLED, OUT_OF_TIME, Call, Reply
from .clock import SYSTEM_CLOCK, Clock, drive
from .delivery import deliver, give_up
from .errors import Fault, error_for
from .journal import Attempt, Journal, Listener
from .layer import Layer, Middleware, Transport
from .links import end_if_judged, link
from .listeners import Callbacks
from .operations import CURRENT, span_attributes_of
from .records import remember
from .request import BaseCall
from .spend.limit import SpendLimit, limits_in
from .spend.prices import Price, Prices
from .spend.reserving import RequestReservations
from .store import Store
from .values import FINISHED, KEY_FAULTS, Advice, Category, Failure, Json, State, StopReason

_MAY_HAVE_ACTED = Failure(
    Category.UNKNOWN,
    "the provider may have acted on an earlier request of this call, so it is not sent again",
    sent=False,
    stop_reason=StopReason.UNSAFE_TO_REPEAT,
)


class Chain:
    def __init__(
        self,
        middlewares: Iterable[Middleware],
        transport: Transport,
        *,
        listeners: Iterable[Listener] = (),
        classify: Callable[[Reply], Category | None] | None = None,
        clock: Clock | None = None,
        store: Store | None = None,
        prices: Mapping[str, Price] | None = None,
        spend_limit: SpendLimit | Iterable[SpendLimit] | None = None,
    ) -> None:
        self.health: Callable[[], list[Json]] = list
        """What `tryspan.status` says of each target."""
        self._prices, self._spend_limits = Prices(prices), limits_in(spend_limit)
        self.middlewares = tuple(middlewares)
        self.store = store or Store()
        self._layers = [each for each in self.middlewares if isinstance(each, Layer)]
        _check(self.middlewares, self._layers, classify)
        self._transport, self._classify = transport, classify
        self.clock = clock or SYSTEM_CLOCK
        listening = [each for each in self.middlewares if isinstance(each, Listener)]
        self._callbacks = Callbacks()
        for listener in (*listening, *listeners):
            self._callbacks = self._callbacks.adding(listener, Listener)
        self._time_limit = min((layer.time_limit() for layer in self._layers), default=inf)
        self._first = link(self.middlewares, self._send)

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
            try:
                reply = await self._first(call)
            except Fault as fault:  # a wait that the deadline or a close cut short
                reply = call.held_back(fault.failure)
            return await deliver(reply, journal), journal
        except BaseException as error:
            if journal.queued and not isinstance(error, Exception):
                call.traffic.note_cancellation(call.clock.now() - journal.started, call.clock.now())
            await give_up(journal, error)
            raise

    def _open(self, call: Call) -> Call:
        test, store = takeover.current, self.store
        clock = test.clock or self.clock
        if test.stores is not None:
            store = test.stores.get(store) or test.stores.setdefault(store, Store())
        operation = call.operation or CURRENT.get()
        seconds = min(self._time_limit, operation.time_left()) if operation else self._time_limit
        opening = call.replace(operation=None) if call.operation else call  # or the two would keep each other alive
        attributes = span_attributes_of(operation)
        journal = Journal(opening, clock, attributes, self._callbacks, self._prices)
        if operation:
            operation.enrol(journal)
        deadline = min(call.deadline, journal.started + seconds)
        return call.replace(
            clock=clock,
            store=store,
            operation=operation,
            deadline=deadline,
            journal=journal,
            classify=self._classify,
            silence_is_bounded=deadline < inf and any(layer.bounds_silence(call) for layer in self._layers),
        )

    async def _send(self, call: Call) -> Reply:
        journal = call.journal
        for check in call.last_checks:
            if instead := await check(call):
                return instead
        if why_not := _reason_not_to_send(call):
            return call.held_back(why_not)
        limits = self._spend_limits + call.operation.spend_limits if call.operation else self._spend_limits
        if limits and call.dialect.uses_a_model:
            reservations = RequestReservations(call, self.store.url)
            if refusal := await reservations.take(limits):
                return Reply(failure=refusal).advised(Advice(stop=refusal.stop_reason))
            attempt = journal.begin(call)
            attempt.on_end(reservations.release)
        else:
            attempt = journal.begin(call)
        call.traffic.add(attempt)
        for tell in call.on_attempt:
            tell(attempt)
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
        if not reply.failure:
            attempt.answer(reply.status, reply.headers, reply.body)
        if journal.over:
            await attempt.abandon()
            return Reply(failure=CANCELLED)
        reply = reply.replace(attempt=attempt)
        return await end_if_judged(call.failed(reply, reply.failure)) if reply.failure else reply


def _reason_not_to_send(call: Call) -> Failure | None:
    """What is never sent, whichever retry loop asks: after a close or the deadline, or if it could act twice."""
    if call.journal.over:
        return CANCELLED
    if call.time_left() <= 0:
        return OUT_OF_TIME
    if not (attempts := call.journal.attempts):
        return None
    last = attempts[-1]
    if last.failure and call.once:
        return last.failure.replace(stop_reason=StopReason.ATTEMPTS_EXHAUSTED)
    here = next((each for each in reversed(attempts) if each.call.target.index == call.target.index), last)
    if here.failure and here.failure.category in KEY_FAULTS and _is_the_same_request(call, here):
        return here.failure.replace(stop_reason=StopReason.KEYS_EXHAUSTED)
    in_doubt = (each for each in attempts if _is_in_doubt(each) and not _is_known_as_a_repeat(call, each))
    return _MAY_HAVE_ACTED if not call.repeatable and any(in_doubt) else None


def _is_known_as_a_repeat(call: Call, earlier: Attempt) -> bool:
    """An idempotency key means nothing to another server, or to another account."""

    def identity(each: BaseCall) -> tuple[object, ...]:
        account = each.credential and each.credential.id
        return each.idempotency_key, account, each.target.origin, each.request.path, each.request.content

    return call.idempotency_key is not None and identity(call) == identity(earlier.call)


def _is_the_same_request(call: Call, earlier: Attempt) -> bool:
    before = earlier.call
    if not (call.credential and before.credential) or call.credential.id != before.credential.id:
        return False
    same_place = (call.target.origin, call.request.path) == (before.target.origin, before.request.path)
    return same_place and call.request.content == before.request.content


def _is_in_doubt(attempt: Attempt) -> bool:
    """Whether it may have had a side effect, though no answer came."""
    if attempt.outcome.state in FINISHED or attempt.outcome.state is State.ACCEPTED:
        return False
    return not (attempt.failure and attempt.failure.not_acted_on) and not attempt.call.repeatable


def _check(middlewares: tuple[Middleware, ...], layers: Iterable[Layer], classify: object) -> None:
    for each in middlewares:
        if isinstance(each, type) or not callable(each):
            raise TypeError(f"middleware must be an object or function that takes (call, next), not {each!r}")
    for outer, inner in pairwise(layers):
        if Layer.ORDER.index(outer.place) >= Layer.ORDER.index(inner.place):
            order = " > ".join(Layer.ORDER)
            raise ValueError(f"{outer.place} cannot come before {inner.place}; the order, each once, is {order}")
    if classify is not None and (
        isinstance(classify, Layer) or not callable(classify) or iscoroutinefunction(classify)
    ):
        raise TypeError("classify must be a plain function from a failed Reply to a tryspan.Category or None")
