"""A function with its arguments, checked before anything is claimed: a mistake here must not leave a key unknown."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from ..core.options import is_async
from .values import check_key, fingerprint, storable

ToolFunction = Callable[..., Any]


def _is(test: Callable[[object], bool], function: ToolFunction) -> bool:
    return test(function) or test(type(function).__call__)


def _check(name: str, function: ToolFunction, blocking: bool) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be callable, not {type(function).__name__}; pass it without calling it")
    if _is(inspect.isgeneratorfunction, function) or _is(inspect.isasyncgenfunction, function):
        raise TypeError(f"{name} is a generator, which does nothing when it is called and has no result to store")
    if blocking and is_async(function):
        raise TypeError(f"{name} is a coroutine function; use `await ledger.arun(...)`")


class Tool:
    def __init__(
        self,
        key: str,
        function: ToolFunction,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        reconcile: ToolFunction | None,
        blocking: bool,
    ) -> None:
        check_key(key)
        while isinstance(function, partial):  # arguments that were bound beforehand count as well
            args, kwargs, function = function.args + args, function.keywords | kwargs, function.func
        _check("function", function, blocking)
        if reconcile is not None:
            _check("reconcile", reconcile, blocking)
        self.key, self.function, self.reconcile, self.args, self.kwargs = key, function, reconcile, args, kwargs
        self.name = storable(getattr(function, "__name__", type(function).__name__))
        try:
            signature = inspect.signature(function, follow_wrapped=False)  # a decorator may supply arguments
        except ValueError:
            pass  # some built-ins have none
        else:
            bound = signature.bind(*args, **kwargs)  # f(1) and f(order=1) are the same call
            args, kwargs = bound.args, bound.kwargs
        self.fingerprint = fingerprint(key, args, kwargs)
