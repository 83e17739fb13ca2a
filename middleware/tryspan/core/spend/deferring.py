"""The garbage collector can end a dropped stream at any point, even half way through a sum. Its charge then waits."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class _ThreadState(threading.local):
    deferred: list[Callable[[], None]] | None = None
    """None unless this thread is in an `uninterrupted` function."""


_thread = _ThreadState()


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        outer = _thread.deferred
        deferred = _thread.deferred = []
        try:
            return function(*args, **kwargs)
        finally:
            _thread.deferred = outer
            for each in deferred:
                when_safe(each)

    return run


def when_safe(action: Callable[[], None]) -> None:
    """Run it now, or as soon as this thread has left its `uninterrupted` function."""
    if _thread.deferred is None:
        action()
    else:
        _thread.deferred.append(action)
