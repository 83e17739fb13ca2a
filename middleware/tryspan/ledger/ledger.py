"""The ledger as its users see it."""

from __future__ import annotations

import os
from collections.abc import Callable, Coroutine
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Final, Self, TypeVar

from opentelemetry import trace

from ..core.clock import SYSTEM_CLOCK, drive
from ..core.options import check_count, check_number, check_type, needs_extra
from ..core.spans import SCOPE
from .entry import NOT_DONE, Entry
from .errors import LedgerError, StillRunning, StoreError
from .resources import Resources
from .run import Run
from .steps import Steps
from .tool import Tool, ToolFunction
from .values import check_key, encode

if TYPE_CHECKING:
    from sqlalchemy import URL, Engine

T = TypeVar("T")


class Ledger:
    """Runs a side effect at most once for each key. Share one between threads, tasks and forked workers."""

    NOT_DONE: Final = NOT_DONE

    def __init__(
        self,
        store: str | os.PathLike[str] | URL | Engine,
        *,
        wait: float = 30,
        timeout: float = 10,
        grace: float = 5,
        max_runtime: float | None = None,
        threads: int = 32,
        tracer_provider: trace.TracerProvider | None = None,
    ) -> None:
        """In seconds, `wait`: for a run that is under way. `timeout`: for each answer of the store.
        `grace`: for a run that has lost its connection to PostgreSQL, before it counts as lost.
        `max_runtime`: your promise that no run acts any later, after which a lost one may be run again.

        `threads` is the number of plain functions that `arun` runs at once.
        """
        check_number("wait", wait, optional=False)
        for name, seconds in (("timeout", timeout), ("grace", grace)):
            check_number(name, seconds, optional=False)
            if not 0 < seconds <= 86_400:
                raise ValueError(f"{name} must be more than 0 seconds and at most a day, not {seconds}")
        check_number("max_runtime", max_runtime)
        if max_runtime == 0:
            raise ValueError("max_runtime must be more than 0 seconds, or None if there is no such limit")
        check_count("threads", threads, optional=False)
        check_type("tracer_provider", tracer_provider, trace.TracerProvider)
        with needs_extra("ledger"):
            from .locate import store_at
        self._store = store_at(store, timeout * 0.9, grace)  # the driver gives up first, and says why
        self._resources = Resources(self._store.workers, self._store.together, threads)
        self._wait, self._timeout, self._max_runtime = wait, timeout, max_runtime
        self._tracer = tracer_provider.get_tracer(SCOPE) if tracer_provider else None

    def __repr__(self) -> str:
        return f"<Ledger at {self._store.name}>"

    def run(
        self, key: str, function: ToolFunction, /, *args: Any, reconcile: ToolFunction | None = None, **kwargs: Any
    ) -> Any:
        """The result of `function(*args, **kwargs)` through JSON, from this run or from the first one with this key.

        If an earlier outcome is unknown, `reconcile(*args, **kwargs)` returns its result, or `NOT_DONE` to run it now.
        """
        tool = Tool(key, function, args, kwargs, reconcile, blocking=True)
        try:
            return drive(self._run(tool, blocking=True))
        except RuntimeError as error:
            if not isinstance(error.__cause__, StopIteration) or error.args != ("coroutine raised StopIteration",):
                raise
            stop = error.__cause__  # the function's own, which Python replaces when it passes through a coroutine
        raise stop

    async def arun(
        self, key: str, function: ToolFunction, /, *args: Any, reconcile: ToolFunction | None = None, **kwargs: Any
    ) -> Any:
        """`run` for asyncio. A plain function runs in a thread, as does all work on the store."""
        tool = Tool(key, function, args, kwargs, reconcile, blocking=False)
        return await self._run(tool, blocking=False)

    def get(self, key: str) -> Entry | None:
        check_key(key)
        while (entry := self._ask(self._store.get, key)) and entry.state == "running" and entry.missing_since:
            SYSTEM_CLOCK.block(self._store.poll)  # within `grace`, its owner is back or counts as lost
        return entry

    def unknown(self) -> list[Entry]:
        """The entries that need settling, oldest first. Those of dead processes are among them."""
        for entry in self._ask(self._store.having, "running"):
            self._ask(self._store.get, entry.key)  # so that their graces pass side by side
        for entry in self._ask(self._store.having, "running"):
            self.get(entry.key)
        return self._ask(self._store.having, "unknown")

    def settle(self, key: str | Entry, result: Any) -> None:
        """Give an unknown entry its result, or `NOT_DONE` to let it run. An `Entry` must not have changed since."""
        text = None if result is NOT_DONE else encode(result)
        name = key.key if isinstance(key, Entry) else key
        entry = self.get(name)
        if entry and entry.state == "running":
            raise StillRunning(f"{name!r} cannot be settled: its run is still alive", name)
        if entry is None or entry.state == "done":
            raise LedgerError(f"{name!r} cannot be settled: {'it is done' if entry else 'it has no entry'}", name)
        if not self._ask(self._store.settle, key if isinstance(key, Entry) else entry, text):
            raise LedgerError(f"{name!r} cannot be settled: it has changed since it was read", name)

    def prune(self, older_than: float | timedelta) -> int:
        """Forget the entries that have been done for so many seconds, and count them. Their keys can run again."""
        seconds = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
        check_number("older_than", seconds, optional=False)
        total, before = 0, self._ask(self._store.time) - seconds
        while removed := self._ask(self._store.prune, before):
            total += removed
        return total

    def close(self) -> None:
        """Runs that are under way still store their results. An application's engine stays open."""
        self._store.closed = True
        drive(Steps(self._resources, True, self._timeout).ask(self._store.disconnect))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, tool: Tool, blocking: bool) -> Coroutine[Any, Any, Any]:
        return Run(self._store, tool, self._steps(blocking), self._wait, self._max_runtime).traced(self._tracer)

    def _ask(self, method: Callable[..., T], *args: Any) -> T:
        return drive(self._steps(blocking=True).ask(lambda: method(*args)))

    def _steps(self, blocking: bool) -> Steps:
        if self._store.closed:
            raise StoreError("the ledger is closed")
        return Steps(self._resources, blocking, self._timeout)
