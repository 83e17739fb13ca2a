"""A stream of text, with the whole answer once it has ended."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Self

from ..core.call import Reply
from ..core.clock import drive
from ..core.errors import Error
from ..core.journal import Journal
from ..core.records import remember
from ..core.values import FINISHED
from ..streams.events import Kind
from .interface import CHAT, ChatResponse


class _Stream:
    """Sends its request when it is first read."""

    def __init__(
        self, start: Callable[[], Awaitable[tuple[Reply, Journal]]], respond: Callable[[Journal], ChatResponse]
    ) -> None:
        self._start, self._respond = start, respond
        self._reply: Reply | None = None
        self._journal: Journal | None = None
        self._framing = CHAT.framing()
        self._pieces: deque[str] = deque()
        self._response: ChatResponse | None = None
        self._error: BaseException | None = None
        self._closed = self._one_choice = False

    @property
    def response(self) -> ChatResponse:
        """The whole answer. Raises until the stream has been read to its end, and for ever if it failed."""
        if self._response:
            return self._response
        if isinstance(self._error, Exception):
            raise self._error
        raise Error(
            "the stream was closed before its end" if self._closed else "the stream has not been read to its end"
        )

    async def _next(self) -> str | None:
        if self._error:
            raise self._error
        while not self._pieces:
            if self._closed:
                return None
            await self._noting_errors(self._read())
        return self._pieces.popleft()

    async def _noting_errors(self, step: Awaitable[object]) -> None:
        try:
            await step
        except BaseException as error:
            self._error = error
            raise

    async def _open(self) -> Reply:
        if self._reply is None:
            self._reply, self._journal = await self._start()
            remember(self, self._journal)
            request = (self._reply.attempt.call if self._reply.attempt else self._journal.opening).request
            self._one_choice = CHAT.choices((request and request.body) or {}) == 1  # then its index means nothing
            if self._closed:  # by another task, meanwhile
                await self._close()
        return self._reply

    async def _read(self) -> None:
        reply = self._reply or await self._open()
        if self._closed:
            return
        data = await reply.body.read() if reply.body else b""
        for block in self._framing.split(data):
            _, name, text = self._framing.frame(block)
            events = CHAT.read_frame(name, text, False)[1] if text else ()
            self._pieces += [
                value for kind, value, choice in events if kind is Kind.TEXT and (self._one_choice or not choice)
            ]
        if not data and self._journal and self._journal.outcome.state in FINISHED:
            self._response = self._respond(self._journal)
        self._closed = self._closed or not data

    async def _close(self) -> None:
        self._closed = True
        if self._reply and self._reply.body:
            await self._reply.body.close()


class ChatStream(_Stream):
    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if (piece := drive(self._next())) is None:
            raise StopIteration
        return piece

    def close(self) -> None:
        drive(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncChatStream(_Stream):
    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        if (piece := await self._next()) is None:
            raise StopAsyncIteration
        return piece

    def __await__(self) -> Generator[Any, None, Self]:
        """Awaiting is optional. It sends the request now, and returns at the first output."""
        yield from self._noting_errors(self._open()).__await__()
        return self

    async def aclose(self) -> None:
        await self._close()

    close = aclose

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()
