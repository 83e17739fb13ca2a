"""From the chain's reply to the httpx response that the SDK expects.

Private names used: the `_content` and `_num_bytes_downloaded` of an httpx response.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from functools import cache
from typing import Any

from ..core.body import Body
from ..core.call import Reply
from ..core.clock import drive
from ..core.errors import Error
from ..core.journal import Journal


def response_of(httpx: Any, reply: Reply, journal: Journal, request: Any, for_sdk: Callable[[Error], Error]) -> Any:
    received, received_headers = reply.native or (None, None)
    untouched = reply.headers is received_headers
    whole = not (reply.body or reply.failure)
    from_this_call = reply.attempt is not None and reply.attempt.journal is journal
    if received and untouched and whole and from_this_call and not received.history:
        received.request = request  # the usual whole reply is the response itself
        return _as_read(received, reply.content)
    headers = received.headers.copy() if received and untouched else httpx.Headers(reply.headers, "latin-1")
    if (
        "content-encoding" in reply.headers
        or reply.failure
        or (reply.body and "event-stream" in reply.headers.get("content-type", ""))
    ):
        for name in ("content-encoding", "content-length"):  # they no longer describe these bytes
            headers.pop(name, None)
    if received is None:
        headers.setdefault("content-type", "text/event-stream" if reply.body else "application/json")
    stream = stream_class(BodyStream, httpx)(reply.body, for_sdk) if reply.body else httpx.ByteStream(reply.content)
    response = httpx.Response(reply.status or 200, headers=headers, stream=stream, request=request)
    if received is not None:
        response.extensions, response.history = received.extensions, received.history
        response.default_encoding = received.default_encoding
        if reply.body and from_this_call:  # an SDK may shorten the read timeout once it has a stream
            request.extensions["timeout"] = received.request.extensions.get("timeout", {})
    response.elapsed = timedelta(seconds=journal.clock.now() - journal.started)
    return response if reply.body else _as_read(response, reply.content)


def _as_read(response: Any, content: bytes) -> Any:
    """As `read` would leave it."""
    vars(response).update(_content=content, _num_bytes_downloaded=len(content), is_stream_consumed=True, is_closed=True)
    return response


class ByteStream:
    """A sync and async stream for httpx, from two coroutines."""

    async def read(self) -> bytes:
        raise NotImplementedError

    async def aclose(self) -> None:
        raise NotImplementedError

    def __iter__(self) -> Iterator[bytes]:
        while chunk := drive(self.read()):
            yield chunk

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self  # not a generator, which the event loop would have to finalise

    async def __anext__(self) -> bytes:
        if chunk := await self.read():
            return chunk
        raise StopAsyncIteration

    def close(self) -> None:
        drive(self.aclose())


class BodyStream(ByteStream):
    def __init__(self, body: Body, for_sdk: Callable[[Error], Error]) -> None:
        self.body, self.for_sdk, self._closed = body, for_sdk, False

    async def read(self) -> bytes:
        if self._closed:  # by the caller, inside the loop that reads it
            return b""
        try:
            return await self.body.read()
        except Error as error:
            raise self.for_sdk(error) from error.__cause__

    async def aclose(self) -> None:
        self._closed = True
        await self.body.close()


@cache
def stream_class(kind: Any, httpx: Any) -> Any:
    return type(kind.__name__, (kind, httpx.SyncByteStream, httpx.AsyncByteStream), {})
