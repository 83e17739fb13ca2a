"""Telling a stand-in for an SDK's helper whether it runs for a wrapped client, before the request has its exchange."""

from __future__ import annotations

from contextvars import ContextVar
from inspect import iscoroutine
from typing import Any

IS_WRAPPED = ContextVar("tryspan.is_wrapped", default=False)


def in_wrapped_client(original: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    async def awaited() -> Any:
        token = IS_WRAPPED.set(True)
        try:
            return await result
        finally:
            IS_WRAPPED.reset(token)

    token = IS_WRAPPED.set(True)
    try:
        result = original(*args, **kwargs)
    finally:
        IS_WRAPPED.reset(token)
    return awaited() if iscoroutine(result) else result
