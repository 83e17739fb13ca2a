"""Flushes just before SIGTERM's default action, which ends the process without running its exit hooks.

Our handler only ever stands in for that action. A server such as uvicorn catches the signal, finishes its requests,
puts `SIG_DFL` back and raises the signal again, so the last spans end after any handler that we could chain to has
returned. `signal.signal` and `signal.getsignal` are therefore wrapped, to turn `SIG_DFL` into our handler and back.
Code that chains to the handler before its own sees `SIG_DFL` too, and decides as it would without us.
"""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from signal import SIG_DFL, SIGTERM
from typing import Any

from .background import flush_all

_set: Callable[..., Any] = signal.signal
_get: Callable[..., Any] = signal.getsignal
_forking = threading.local()


def flush_on_sigterm() -> None:
    if os.name == "posix":  # on Windows, another process's SIGTERM cannot be caught
        _wrap_signal()
        if _get(SIGTERM) == SIG_DFL:
            with suppress(ValueError):  # only the main thread can set a handler
                _set(SIGTERM, _flush_and_die)


def _flush_and_die(*_: object) -> None:
    if _get(SIGTERM) is not _flush_and_die:  # chained to by a handler that was set past our wrapper
        flush_all()
        return
    _set(SIGTERM, SIG_DFL)  # so a second SIGTERM does not wait
    try:
        flush_all()
    finally:
        os.kill(os.getpid(), SIGTERM)
        _set(SIGTERM, _flush_and_die)  # process 1 of a container survives the default action


@cache
def _wrap_signal() -> None:
    set_handler, get_handler = signal.signal, signal.getsignal

    def shown(handler: Any) -> Any:
        return SIG_DFL if handler is _flush_and_die else handler

    @wraps(set_handler)
    def setter(signalnum: int, handler: Any) -> Any:
        return shown(set_handler(signalnum, _flush_and_die if (signalnum, handler) == (SIGTERM, SIG_DFL) else handler))

    @wraps(get_handler)
    def getter(signalnum: int) -> Any:
        return shown(get_handler(signalnum))

    signal.signal, signal.getsignal = setter, getter
    os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_leave_child_alone)


def _hold() -> None:
    """Python forgets a signal that a child catches in its first moments, so `start(); terminate()` would hang."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [SIGTERM])


def _release() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _leave_child_alone() -> None:
    """A pool ends its workers with SIGTERM and waits for them, also for one that is too deep in C to run a handler."""
    if _get(SIGTERM) is _flush_and_die:
        _set(SIGTERM, SIG_DFL)
    _release()
