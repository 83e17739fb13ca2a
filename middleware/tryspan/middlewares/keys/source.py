"""`keys=` as a function: when it is called, and what it last returned."""

from __future__ import annotations

import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future
from math import inf
from typing import Any, NamedTuple

from ...core.call import Call
from ...core.clock import SYSTEM_CLOCK, Signal
from ...core.credentials import Credential, pool_of
from ...core.listeners import log
from ...core.options import is_async

KeyFunction = Callable[[], Iterable[str] | Awaitable[Iterable[str]]]
REFRESH_SECONDS = 300.0
_RELOAD_SECONDS = 5.0  # at least, between two loads that refused keys cause
_HUNG_SECONDS = 30.0  # after which a load is given up, and another may start
_REFRESH_WAIT_SECONDS = 0.25  # then the call that started a routine load goes on with the keys that it has


class _Load(NamedTuple):
    future: Future[None]
    pid: int
    started: float


class KeySource:
    """One load runs at a time, on a thread of its own or as a task, and calls that need it share it."""

    def __init__(self, function: KeyFunction) -> None:
        self.keys: tuple[Credential, ...] = ()
        self.error: BaseException | None = None
        self._function, self._lock = function, threading.RLock()
        self._asked_at = self._failed_at = self._keys_as_of = -inf
        self._load: _Load | None = None
        self._task: Any = None  # the event loop holds its tasks only weakly

    async def current(self, call: Call) -> tuple[Credential, ...]:
        """Empty if the function has never given any."""
        if not self.keys:
            return await self.after_failure(call, ())
        if not 0 <= call.clock.now() - self._asked_at < REFRESH_SECONDS:
            await _wait(call, self._start(call), _REFRESH_WAIT_SECONDS)
        return self.keys

    async def after_failure(self, call: Call, failed: tuple[Credential, ...]) -> tuple[Credential, ...]:
        """The keys, now that all of `failed` have been refused."""
        with self._lock:  # or a thread could see that another has asked for a load, and not yet see the load
            if self.keys and self.keys is not failed:
                return self.keys
            now, load = call.clock.now(), self._running()
            if load is None and not 0 <= now - self._failed_at < _RELOAD_SECONDS:
                self._failed_at = now
                load = self._start(call)
        if load:
            await _wait(call, load, _HUNG_SECONDS)
        return self.keys

    def note_success(self) -> None:
        self._failed_at = -inf

    def _running(self) -> _Load | None:
        load = self._load
        if load is None or load.future.done() or load.pid != os.getpid():
            return None
        return load if time.monotonic() - load.started <= _HUNG_SECONDS else None

    def _start(self, call: Call) -> _Load:
        import asyncio

        with self._lock:
            self._asked_at = call.clock.now()
            if load := self._running():
                return load
            load = self._load = _Load(Future(), os.getpid(), time.monotonic())
        if is_async(self._function) and not call.blocking:
            self._task = asyncio.ensure_future(self._run(load))
        else:
            threading.Thread(target=asyncio.run, args=(self._run(load),), daemon=True).start()
        return load

    async def _run(self, load: _Load) -> None:
        try:
            given = self._function()
            keys = pool_of(await given if inspect.isawaitable(given) else given, "what the keys function gave")
            if load.started >= self._keys_as_of:  # one that hung must not replace what a later one gave
                self._take(keys, load.started)
        except Exception as error:
            self.error = error
            log.warning("the keys function failed with %s; the last list stands", type(error).__name__)
        except BaseException:  # cancelled with its event loop, so the next call may ask at once
            self._failed_at = -inf
            raise
        finally:
            load.future.set_result(None)

    def _take(self, keys: tuple[Credential, ...], as_of: float) -> None:
        if not self.keys:
            self._failed_at = -inf
        if [each.id for each in keys] != [each.id for each in self.keys]:  # `after_failure` goes by identity
            self.keys = keys
        self.error, self._keys_as_of = None, as_of


async def _wait(call: Call, load: _Load, seconds: float) -> None:
    loaded = Signal(call.blocking)
    load.future.add_done_callback(loaded.set)
    await call.wait_for(loaded, max(min(seconds, call.time_left()), 0.0), SYSTEM_CLOCK)
