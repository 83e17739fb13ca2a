"""The SDK stops retrying a resume once its stream is closed, and so must the chain.

Private names used, if they are there: `ResumedTurn`, its `closed`, and the two methods that send a resume.
"""

from __future__ import annotations

from contextvars import ContextVar
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

import wrapt

from ...http.exchange import Exchange
from ..sdk_loop import Overrides

_TURN: ContextVar[Any] = ContextVar("tryspan.resumed_turn", default=None)


class _UntilClosed(Overrides):
    def __init__(self, turn: Any) -> None:
        self._turn = turn

    def refuses(self, call: Any, reply: Any) -> bool:
        return self._turn.closed or super().refuses(call, reply)

    async def wait(self, call: Any, *args: Any, **kwargs: Any) -> None:
        await super().wait(call, *args, **kwargs)
        if self._turn.closed:
            call.journal.cancel()


def stop_retries_on_close(exchange: Exchange) -> None:
    if hasattr(turn := _TURN.get(), "closed"):
        exchange.hooks = _UntilClosed(turn)


def _noting_the_turn(original: Any) -> Any:
    def send(turn: Any, *args: Any, **kwargs: Any) -> Any:
        token = _TURN.set(turn)
        try:
            return original(turn, *args, **kwargs)
        finally:
            _TURN.reset(token)

    async def send_async(turn: Any, *args: Any, **kwargs: Any) -> Any:
        token = _TURN.set(turn)
        try:
            return await original(turn, *args, **kwargs)
        finally:
            _TURN.reset(token)

    return wraps(original)(send_async if iscoroutinefunction(original) else send)


def _patch(module: Any) -> None:
    kind = getattr(module, "ResumedTurn", None)
    for name in ("send_resume", "async_send_resume"):
        if original := getattr(kind, name, None):
            setattr(kind, name, _noting_the_turn(original))


wrapt.register_post_import_hook(_patch, "anthropic.lib.middleware._resumed_turn")
