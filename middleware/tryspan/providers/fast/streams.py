"""Feeding a stream the events that the guard has parsed, in place of bytes to split and parse again."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from ...core.clock import drive
from ...core.delivery import LiveBody
from ...core.errors import Error
from ...http.responses import BodyStream
from ...http.shipped import is_shipped, runs_as_shipped
from ...middlewares.stream_guard import GuardedBody
from ..neutral.streams import RewrittenBody
from .replies import Build, build


def _has_parsed_events(source: BodyStream) -> bool:
    """Not if a middleware has put a body of its own around the guard's."""
    guarded = source.body.inner if type(source.body) is LiveBody else None
    if not isinstance(guarded, GuardedBody | RewrittenBody):
        return False
    return bool(guarded.dialect.operation) and guarded.dialect.framing.is_sse


def use_fast_segments(reply: Any, source: BodyStream, blocking: bool) -> None:
    """As `use_fast_stream`, for google-genai."""
    name = "segments" if blocking else "async_segments"
    if (
        hasattr(reply, name)
        and hasattr(reply, "response_stream")
        and runs_as_shipped(reply, name)
        and _has_parsed_events(source)
    ):
        events = _Events(reply.response_stream, source, dict, blocking=blocking)
        setattr(reply, name, lambda: events)


def use_fast_stream(stream: Any, client: Any, source: BodyStream) -> None:
    kind = type(stream)
    as_expected = (
        kind.__name__ in ("Stream", "AsyncStream")
        and kind.__module__.partition(".")[0] in ("openai", "anthropic")
        and hasattr(stream, "_cast_to")
        and ("_iterator" in vars(stream) or hasattr(kind, "_iterator"))
        and hasattr(client, "_process_response_data")
        and not getattr(client, "_strict_response_validation", True)
        and not getattr(client, "_middleware", None)
        and runs_as_shipped(client, "_process_response_data", "_make_sse_decoder")
        and runs_as_shipped(stream, "__stream__", "_iter_events", "__iter__", "__aiter__", "__next__", "__anext__")
        and (not hasattr(kind, "_iterator") or is_shipped(getattr(kind._iterator, "func", None)))
    )
    if as_expected and _has_parsed_events(source):
        cast_to, response = stream._cast_to, stream.response
        make = partial(
            build, cast_to, lambda data: client._process_response_data(data=data, cast_to=cast_to, response=response)
        )
        stream._iterator = _Events(response, source, make, blocking=kind.__name__ == "Stream")


class _Events:
    def __init__(self, response: Any, source: BodyStream, make: Build, *, blocking: bool) -> None:
        body: Any = source.body
        self._response, self._make, self._for_sdk = response, make, source.for_sdk
        self._read, self._guarded = body.read, body.inner
        self._blocking = blocking

    async def __anext__(self) -> Any:
        try:
            while not self._response.is_closed and await self._read():
                if (data := self._guarded.data) is not None:
                    return self._make(data)
        except BaseException as error:
            await self.aclose()
            if isinstance(error, Error):
                raise self._for_sdk(error) from error.__cause__
            raise
        await self.aclose()
        raise StopAsyncIteration

    def __next__(self) -> Any:
        try:
            return drive(self.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def __iter__(self) -> Self:
        return self

    __aiter__ = __iter__

    def close(self) -> None:
        drive(self.aclose())

    async def aclose(self) -> None:
        _ = self._response.close() if self._blocking else await self._response.aclose()
