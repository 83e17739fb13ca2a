"""One call of `run` or `arun`: claim the key, or wait for whoever has it."""

from __future__ import annotations

import inspect
import json
import logging
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from opentelemetry import trace

from ..core.clock import SYSTEM_CLOCK
from ..core.operations import CURRENT, new_id
from ..core.spans import SCOPE
from ..telemetry.tools import ToolSpan
from .entry import NOT_DONE, Entry
from .errors import KeyConflict, OutcomeUnknown, ResultNotStored, StillRunning, StoreError
from .steps import Steps
from .tool import Tool, is_async
from .values import digest, encode, storable

if TYPE_CHECKING:
    from .store import Store

_log = logging.getLogger(SCOPE)
_FIRST_POLL, _LONGEST_POLL = 0.005, 0.2


class Run:
    def __init__(self, store: Store, tool: Tool, steps: Steps, wait: float) -> None:
        self._store, self._tool, self._steps = store, tool, steps
        operation = CURRENT.get()
        self._attributes = operation.span_attributes() if operation else {"tryspan.operation.id": new_id()}
        self._wait = max(0, min(wait, operation.time_left())) if operation else wait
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
        steps, cause = self._steps, None
        try:
            return await self._decide()
        except BaseException as error:
            cause = type(error).__qualname__
            raise
        finally:
            if os.getpid() != self._pid:
                pass  # the function forked, and the claim is still the parent's
            elif steps.busy or cause == "GeneratorExit":
                # A function that is still in its thread keeps the claim until it ends, and its result is stored.
                steps.start(lambda: self._leave(cause), daemon=not self._in_doubt)
            elif self._holding:
                with suppress(StoreError):  # with its lock gone, an entry that still says running reads as unknown
                    await steps.ask(lambda: self._leave(cause))

    async def _decide(self) -> Any:
        key, reconcile = self._tool.key, self._tool.reconcile
        end, poll = SYSTEM_CLOCK.now() + self._wait, _FIRST_POLL
        while True:
            entry = await self._steps.ask(self._claim)
            if self._is_mine(entry):
                if self._in_doubt and reconcile:
                    if (found := await self._call(reconcile)) is not NOT_DONE:
                        return await self._keep(found, "reconciled")
                    if not self._is_mine(await self._steps.ask(lambda: self._store.get(key))):
                        self._in_doubt = False  # a run that was taken for dead has brought its result meanwhile
                        continue
                return await self._keep(await self._call(self._tool.function), "ran")
            if entry.fingerprint != self._tool.fingerprint:
                self._outcome = "conflict"
                raise KeyConflict(f"the key {key!r} was first used with other arguments, for {entry.tool}", key)
            if entry.state == "done":
                self._outcome = "replayed"
                return entry.result
            if entry.state == "unknown" and not reconcile:
                self._outcome = "unknown"
                advice = "find out, then use `reconcile=` or `ledger.settle`"
                raise OutcomeUnknown(f"{entry.tool} may have acted for {key!r} ({entry.cause}); {advice}", key)
            if (left := end - SYSTEM_CLOCK.now()) <= 0:
                self._outcome = "still_running"
                raise StillRunning(f"another run of {key!r} has not ended after a wait of {self._wait:g} s", key)
            await self._steps.sleep(min(poll, left))
            poll = min(poll * 1.5, _LONGEST_POLL)

    def _is_mine(self, entry: Entry | None) -> bool:
        return entry is not None and (entry.owner, entry.state) == (self._owner, "running")

    def _claim(self) -> Entry:
        """The key's entry, after taking it if it is free, or unknown and this run can reconcile it."""
        store, tool = self._store, self._tool
        entry = store.get(tool.key)
        while entry is None or (tool.reconcile and (entry.state, entry.fingerprint) == ("unknown", tool.fingerprint)):
            if not self._holding:
                self._holding = True
                store.hold(self._owner)  # first, or the claim would look abandoned
            self._in_doubt = entry is not None
            if entry is None:
                store.claim(self._row)
            else:
                store.take_over(entry, self._owner)
            entry = store.get(tool.key)
            self._in_doubt &= entry is not None and entry.owner == self._owner
        return entry

    async def _call(self, function: Callable[..., Any]) -> Any:
        def call() -> Any:
            self._returned = function(*self._tool.args, **self._tool.kwargs)
            return self._returned

        self._in_doubt, self._outcome = True, "unknown"
        if self._steps.blocking or is_async(function):
            value = call()
        else:
            value = await self._steps.finish(self._steps.start(call, daemon=False))
        if inspect.isawaitable(value):
            if self._steps.blocking:
                raise TypeError("the function returned an awaitable; use `await ledger.arun(...)`")
            value = self._returned = await value
        return value

    async def _keep(self, value: Any, outcome: str) -> Any:
        key = self._tool.key
        try:
            text = encode(value)
            entry = await self._steps.ask(lambda: self._finish(text))
        except (TypeError, StoreError) as cause:
            error = ResultNotStored(f"{self._tool.name} has acted for {key!r}, but {cause}", key)
            error.result = value
            raise error from cause
        self._outcome = outcome
        if entry and entry.owner != self._owner:
            self._outcome = "late"
            _log.warning("%s ended after its key had been settled; it may have acted twice", self._tool.name)
            if (entry.state, entry.fingerprint) == ("done", self._tool.fingerprint):
                return entry.result
        return json.loads(text)

    def _finish(self, text: str) -> Entry | None:
        self._store.finish(self._row, text)
        self._in_doubt = False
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
                    self._store.give_up(self._row, cause)
            elif cause:
                self._store.withdraw(self._row)
        finally:
            self._store.release(self._owner)
