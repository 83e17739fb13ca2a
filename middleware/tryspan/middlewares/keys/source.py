"""The keys of a pool: a fixed list, or what a function of the user's last gave."""

from __future__ import annotations

import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from math import inf
from typing import Any

from ...core.call import Call
from ...core.clock import SYSTEM_CLOCK, Signal
from ...core.credentials import Credential, pool_of
from ...core.listeners import log

KeyFunction = Callable[[], Iterable[str] | Awaitable[Iterable[str]]]
REFRESH_SECONDS = 300.0
_AGAIN_SECONDS = 5.0  # between two loads that failures ask for
_HUNG_SECONDS = 30.0
_REFRESH_WAIT_SECONDS = 0.25  # which the call that starts a routine load waits for it


class KeySource:
    """One load runs at a time, on a thread of its own or as a task, and calls that need it share it."""

    def __init__(self, function: KeyFunction) -> None:
        self.keys: tuple[Credential, ...] = ()
        self.error: BaseException | None = None
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._function, self._lock = function, threading.Lock()
        self._asked_at = self._failed_at = -inf
        self._load: tuple[Future[None], int, float] | None = None
        self._task: Any = None

    async def current(self, call: Call) -> tuple[Credential, ...]:
        """Empty if the function has never given any."""
        if not self.keys:
            return await self.after_failure(call, ())
        if not 0 <= call.clock.now() - self._asked_at < REFRESH_SECONDS:
            await _wait(call, self._start(call), _REFRESH_WAIT_SECONDS)
        return self.keys

    async def after_failure(self, call: Call, failed: tuple[Credential, ...]) -> tuple[Credential, ...]:
        """The keys, now that all of `failed` have been refused."""
        if self.keys is failed or not self.keys:
            now, load = call.clock.now(), self._running()
            if load is None and not 0 <= now - self._failed_at < _AGAIN_SECONDS:
                self._failed_at = now
                load = self._start(call)
            if load := load or self._running():
                await _wait(call, load, _HUNG_SECONDS)
        return self.keys

    def note_success(self) -> None:
        self._failed_at = -inf

    def _running(self) -> Future[None] | None:
        if self._load is None:
            return None
        load, pid, started = self._load
        return None if load.done() or pid != os.getpid() or time.monotonic() - started > _HUNG_SECONDS else load

    def _start(self, call: Call) -> Future[None]:
        import asyncio

        with self._lock:
            self._asked_at = call.clock.now()
            if load := self._running():
                return load
            load = Future()
            self._load = load, os.getpid(), time.monotonic()
        if self.is_async and not call.blocking:
            self._task = asyncio.ensure_future(self._run(load, self._function))
        else:
            threading.Thread(target=asyncio.run, args=(self._run(load, self._function),), daemon=True).start()
        return load

    async def _run(self, load: Future[None], function: KeyFunction) -> None:
        try:
            given = function()
            keys = pool_of(await given if inspect.isawaitable(given) else given, "what the keys function gave")
            is_first = not self.keys
            if [each.id for each in keys] != [each.id for each in self.keys]:
                self.keys = keys
            if is_first:
                self._failed_at = -inf
            self.error = None
        except Exception as error:
            self.error = error
            log.warning("the keys function failed with %s; the last list stands", type(error).__name__)
        finally:
            load.set_result(None)


async def _wait(call: Call, load: Future[None], seconds: float) -> None:
    loaded = Signal(call.blocking)
    load.add_done_callback(loaded.set)
    await call.wait_for(loaded, max(min(seconds, call.time_left()), 0.0), SYSTEM_CLOCK)
