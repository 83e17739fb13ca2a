"""One call of `run` or `arun`: claim the key, or wait for whoever has it."""

from __future__ import annotations

import inspect
import json
import logging
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from ..core import takeover
from ..core.clock import SYSTEM_CLOCK
from ..core.operations import CURRENT, span_attributes_of
from ..core.options import is_async
from ..core.spans import SCOPE
from ..telemetry.tools import ToolSpan
from .entry import LOST, NOT_DONE, Entry
from .errors import KeyConflict, OutcomeUnknown, ResultNotStored, StillRunning, StoreError
from .steps import Steps
from .ticket import Ticket, inside_a_tool
from .tool import Tool
from .values import digest, encode, storable
from .workers import Rank

if TYPE_CHECKING:
    from .store import EntryStore

_log = logging.getLogger(SCOPE)
_FIRST_POLL, _LONGEST_POLL = 0.005, 0.2


class Run:
    def __init__(self, store: EntryStore, tool: Tool, steps: Steps, wait: float, max_runtime: float | None) -> None:
        self._store, self._tool, self._steps = store, tool, steps
        operation = CURRENT.get()
        self._attributes = span_attributes_of(operation)
        self._wait, self._max_runtime = wait, max_runtime
        self._clock, seconds = takeover.current.clock or SYSTEM_CLOCK, operation.time_left() if operation else inf
        self._deadline = self._clock.now() + seconds
        self._ticket = Ticket(steps, tool, SYSTEM_CLOCK.now() + seconds)  # a queue for real threads takes real time
        self._owner, self._pid = secrets.randbits(63), os.getpid()
        self._row = {
            "key": tool.key,
            "fingerprint": tool.fingerprint,
            "owner": self._owner,
            "tool": tool.name,
            "operation_id": storable(str(self._attributes["tryspan.operation.id"])),
        }
        self._holding = False  # has the lock that shows others that this run is alive
        self._in_doubt = False  # the effect may have happened, and its result is not stored
        self._lost: Entry | None = None  # what it took over, if that entry's run may only be cut off
        self._may_run = True
        self._returned: Any = NOT_DONE
        self._outcome = "not_run"

    async def traced(self, tracer: trace.Tracer | None) -> Any:
        span = ToolSpan(self._tool.name, tracer=tracer)
        span.attributes |= {**self._attributes, "tryspan.ledger.key.id": digest(self._tool.key)[:16]}
        with span:
            try:
                return await self._tidily()
            finally:
                span.attributes["tryspan.ledger.outcome"] = self._outcome

    async def _tidily(self) -> Any:
        cause = None
        try:
            return await self._decide()
        except BaseException as error:
            cause = type(error).__qualname__
            raise
        finally:
            if os.getpid() == self._pid:  # or else the function forked, and the claim is still the parent's
                await self._tidy(cause)

    async def _tidy(self, cause: str | None) -> None:
        steps, leave = self._steps, partial(self._leave, cause)
        rank = Rank.RESULT if self._in_doubt else Rank.USUAL
        self._ticket.give_back()
        try:
            if steps.busy or (self._holding and cause == "GeneratorExit"):
                # A function that is still in its thread keeps the claim until it ends, and its result is stored.
                steps.post(leave, rank)
            elif self._holding:
                with suppress(StoreError):  # with its lock gone, an entry that still says running reads as unknown
                    await steps.tell(leave, rank)
        finally:
            steps.then(lambda: steps.resources.repeats.wake_one(self._tool.key))

    async def _decide(self) -> Any:
        key, reconcile = self._tool.key, self._tool.reconcile
        while self._is_mine(entry := await self._await_key()):
            if self._in_doubt and reconcile:
                if (found := await self._call(reconcile)) is not NOT_DONE:
                    return await self._keep(found, "reconciled")
                if not self._may_run:
                    latest = await self._steps.ask(lambda: self._store.get(key))  # its result may have come
                    entry = latest or entry
                    break
                if not self._is_mine(await self._steps.ask(self._restart)):
                    self._in_doubt = False  # a run that was taken for dead has brought its result meanwhile
                    continue
            self._lost = None
            return await self._keep(await self._call(self._tool.function, last=True), "ran")
        if entry.fingerprint != self._tool.fingerprint:
            self._outcome = "conflict"
            raise KeyConflict(f"the key {key!r} was first used with other arguments, for {entry.tool}", key)
        if entry.state == "done":
            self._outcome = "replayed"
            return entry.result
        self._outcome = "unknown"
        if reconcile:
            advice = "once it has surely ended, use `ledger.settle`; or it runs again after the ledger's `max_runtime`"
            raise OutcomeUnknown(f"{entry.tool} was lost, and may yet act for {key!r}; {advice}", key)
        advice = "find out, then use `reconcile=` or `ledger.settle`"
        raise OutcomeUnknown(f"{entry.tool} may have acted for {key!r} ({entry.cause}); {advice}", key)

    async def _await_key(self) -> Entry:
        """The key's entry, once this run has it, or no other run of the same call does."""
        steps, ticket, key = self._steps, self._ticket, self._tool.key
        began, poll = inf, _FIRST_POLL
        while True:
            with steps.resources.repeats.watching(key, steps.blocking) as signal:
                if ticket.take():
                    entry: Entry | None = await steps.ask(self._claim, asked=ticket.waited_since)
                else:
                    entry = await steps.ask(lambda: self._store.get(key), Rank.BACKLOG)  # a repeat needs no place
                if entry and not self._is_free(entry):
                    if self._is_mine(entry) or (entry.state, entry.fingerprint) != ("running", self._tool.fingerprint):
                        return entry
                    ticket.give_back()
                    began = min(began, now := self._clock.now())  # time in a queue does not count
                    wait = max(0, min(self._wait, self._deadline - began))
                    if (left := began + wait - now) <= 0:
                        self._outcome = "still_running"
                        raise StillRunning(f"another run of {key!r} has not ended after a wait of {wait:g} s", key)
                    await steps.resources.repeats.sleep(self._clock, signal, poll, left)
                    poll = min(poll * 1.5, _LONGEST_POLL)
                    continue
            await ticket.wait()

    def _is_mine(self, entry: Entry | None) -> bool:
        return entry is not None and (entry.owner, entry.state) == (self._owner, "running")

    def _is_free(self, entry: Entry) -> bool:
        """Whether this run may take it over, to reconcile it."""
        tool = self._tool
        return tool.reconcile is not None and (entry.state, entry.fingerprint) == ("unknown", tool.fingerprint)

    def _claim(self) -> Entry:
        """The key's entry, after taking it if it is new or free."""
        store, key = self._store, self._tool.key
        entry = store.get(key)
        while entry is None or self._is_free(entry):
            if not self._holding:
                self._holding = True
                store.hold(self._owner)  # first, or the claim would look abandoned
            self._lost = entry if entry and entry.cause == LOST and not store.lost_is_dead else None
            # Decided before `reconcile` asks: its answer is worthless if the lost run could still act after it.
            self._may_run = self._lost is None or self._is_overdue(self._lost)
            self._in_doubt = entry is not None
            if entry is None:
                store.claim(self._row)
            else:
                store.take_over(entry, self._owner)
            entry = store.get(key)
            self._in_doubt &= entry is not None and entry.owner == self._owner
        return entry

    def _is_overdue(self, entry: Entry) -> bool:
        return self._max_runtime is not None and self._store.time() > entry.updated_at + self._max_runtime

    def _restart(self) -> Entry | None:
        self._store.restart(self._row)
        return self._store.get(self._tool.key)

    async def _call(self, function: Callable[..., Any], *, last: bool = False) -> Any:
        def call() -> Any:
            self._returned = function(*self._tool.args, **self._tool.kwargs)
            return self._returned

        self._in_doubt, self._outcome = True, "unknown"
        with inside_a_tool():
            if self._steps.blocking or is_async(function):
                value = call()
            else:
                value = await self._steps.in_thread(call)
            if last or not self._ticket.for_thread:
                self._ticket.give_back()
            if inspect.isawaitable(value):
                if self._steps.blocking:
                    raise TypeError("the function returned an awaitable; use `await ledger.arun(...)`")
                value = self._returned = await value
        return value

    async def _keep(self, value: Any, outcome: str) -> Any:
        key = self._tool.key
        try:
            text = encode(value)
            entry = await self._steps.tell(lambda: self._finish(text), Rank.RESULT)
        except (TypeError, StoreError) as cause:
            error = ResultNotStored(f"{self._tool.name} has acted for {key!r}, but {cause}", key)
            error.result = value
            raise error from cause
        self._in_doubt, self._outcome = False, outcome  # only now, since the commit may come after the step
        if entry and entry.owner != self._owner:
            self._outcome = "late"
            _log.warning("%s ended after its key had been settled; it may have acted twice", self._tool.name)
            if (entry.state, entry.fingerprint) == ("done", self._tool.fingerprint):
                return entry.result
        return json.loads(text)

    def _finish(self, text: str) -> Entry | None:
        self._store.finish(self._row, text)
        return self._store.get(self._tool.key)

    def _leave(self, cause: str | None) -> None:
        if not self._holding:
            return
        try:
            if inspect.iscoroutine(self._returned) and not self._returned.cr_suspended:
                self._returned.close()
            if self._in_doubt:
                try:
                    self._finish(encode(self._returned))
                except TypeError:  # nothing was returned, or nothing that can be stored
                    if self._lost:
                        self._store.hand_back(self._row, self._lost)
                    else:
                        self._store.give_up(self._row, cause)
            elif cause:
                self._store.withdraw(self._row)
        finally:
            self._store.release(self._owner)
