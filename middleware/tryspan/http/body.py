"""The body of an httpx response, read within the call's time."""

from __future__ import annotations

import asyncio
import os
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any

import anyio

from ..core.body import Body
from ..core.call import Call
from ..core.clock import drive
from ..core.errors import Fault
from ..core.values import Category, Failure
from .chunks import chunks_of
from .deadlines import Timeouts
from .faults import as_httpx_raises, raise_fault
from .tasks import in_background


class HttpBody(Body):
    def __init__(
        self,
        httpx: Any,
        call: Call,
        response: Any,
        headers: Mapping[str, str],
        timeouts: Timeouts,
        loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._httpx, self._call, self._response, self._timeouts = httpx, call, response, timeouts
        self._loop = loop
        self._closed = self._reading = self._whole = False
        self._shares_connection = response.extensions.get("http_version") == b"HTTP/2"
        # The raw stream saves two layers of generators for each chunk, where there is nothing to decode.
        plain = not response.is_stream_consumed and "content-encoding" not in headers
        has_events = plain and "event-stream" in headers.get("content-type", "")
        is_chunked = "transfer-encoding" in headers
        self._chunks = chunks_of(response, timeouts, loop is None) if has_events and is_chunked else None
        timeouts.times_reads = loop is not None and (self._chunks is not None or self._shares_connection)
        timeouts.interruptible = loop is not None and self._shares_connection
        own = timeouts.own("read")
        is_enough = loop is None and self._chunks is not None and own is not None and call.deadline == inf
        self._now, self._own_timeout = call.clock.now, own if is_enough and own else inf
        self._next: Callable[[], Any]
        if loop is None:
            self._pieces = iter(response.stream) if plain else response.iter_bytes()
            self._next = partial(next, self._pieces, None)
        else:
            self._pieces = aiter(response.stream) if plain else response.aiter_bytes()
            self._next = partial(anext, self._pieces, None)

    async def read(self, until: float = inf) -> bytes:
        chunk: bytes | None = b""
        chunks, self._reading = self._chunks, True
        try:
            while chunk == b"" and not self._closed:
                # A blocking read that the client's own timeout ends in time needs no watching.
                is_safe = self._now() + self._own_timeout < until
                step = chunks.receive if chunks and chunks.is_between else self._next
                chunk = step() if is_safe else await self._timeouts.run(until, step)
                if chunks and chunk is not None:
                    chunk = chunks.unframed(chunk) if chunks.is_between else chunk + chunks.backlog()
        except Exception as error:
            if not self._closed:
                cause = as_httpx_raises(self._httpx, error) if chunks and chunks.is_between else error
                raise_fault(self._httpx, cause, self._call)
                raise
        finally:
            self._reading = False
        if self._closed and not self._whole:
            raise Fault(Failure(Category.CONNECTION, "the reply was closed while it was being read"))
        if chunk:
            return chunk
        self._whole = True
        await self.close()
        return b""

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if not self._whole and self._is_inherited() and (self._reading or self._loop):
            return  # the reader is the parent's, and so is what the event loop has registered with the system
        self._timeouts.stop_timer()
        try:
            if self._reading:
                self._wake_reader()
            if self._loop:
                await self._close_async()
            else:
                self._response.close()
        except (self._httpx.RequestError, OSError):
            pass

    def abort(self) -> None:
        if self._closed or self._is_inherited():
            return
        if self._loop is None:
            drive(self.close())
        else:
            with suppress(RuntimeError):  # the loop is closed, and its sockets with it
                self._loop.call_soon_threadsafe(in_background, self.close)

    def _is_inherited(self) -> bool:
        return self._timeouts.pid != os.getpid()

    async def _close_async(self) -> None:
        if self._whole:
            await self._response.aclose()
            return
        with anyio.CancelScope(shield=True):  # a web framework cancels again at every await
            try:
                await self._response.aclose()
            finally:
                is_in_use = self._reading and not (self._chunks and self._chunks.is_between)
                if not is_in_use and hasattr(self._pieces, "aclose"):
                    await self._pieces.aclose()

    def _wake_reader(self) -> None:
        """Closing a socket does not wake whoever is waiting to read it."""
        network = self._response.extensions.get("network_stream")
        if self._shares_connection:
            self._timeouts.cancel_step()  # a thread sees for itself that its stream is gone
        elif network and (sock := network.get_extra_info("socket")):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)
