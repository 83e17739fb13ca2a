"""Hooks on `client.models`. They tie a reply to its record, and end the call of a stream that the caller closes."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing
from typing import Any

from google.genai import models

from ...core.operations import CURRENT
from ...core.records import remember
from ...http.exchange import Exchange
from ..patching import Hook, members_for


def hooks_of_models(base: type) -> Mapping[str, Hook]:
    whole, streamed = (_whole_async, _streamed_async) if issubclass(base, models.AsyncModels) else (_whole, _streamed)
    return {"generate_content": whole, "embed_content": whole, "generate_content_stream": streamed}


def model_members(base: type) -> Mapping[str, Any]:
    return members_for(base, hooks_of_models(base))


def _whole(original: Any, _models: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with Exchange() as exchange:
        return exchange.remember(original(*args, **kwargs))


async def _whole_async(original: Any, _models: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    with Exchange() as exchange:
        return exchange.remember(await original(*args, **kwargs))


def _streamed(original: Any, _models: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def chunks(source: Any) -> Iterator[Any]:
        with closing(source), closing(exchange):
            while True:
                with exchange:
                    chunk = next(source, None)
                if chunk is None:
                    return
                yield chunk

    exchange = _for_stream()
    return remember(chunks(original(*args, **kwargs)), exchange)


async def _streamed_async(original: Any, _models: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    async def chunks(source: Any) -> AsyncIterator[Any]:
        async with aclosing(source):
            with closing(exchange):
                while True:
                    with exchange:
                        chunk = await anext(source, None)
                    if chunk is None:
                        return
                    yield chunk

    with _for_stream() as exchange:
        return remember(chunks(await original(*args, **kwargs)), exchange)


def _for_stream() -> Exchange:
    exchange = Exchange()
    exchange.operation = CURRENT.get()  # the request goes out at the first read, which may be outside the block
    return exchange
