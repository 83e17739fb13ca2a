"""The seam that all SDKs share: a stand-in for their HTTP client, whose `send` enters the chain.

Private name used: the `_content` of an httpx response.
"""

from __future__ import annotations

import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache, partial
from math import inf
from threading import Event
from typing import Any, Protocol

import wrapt

from ..core.body import Body
from ..core.call import Call, Reply
from ..core.chain import Chain
from ..core.clock import drive
from ..core.continued import joined_record
from ..core.errors import RECORD_ATTRIBUTE, Error, annotate, error_for
from ..core.journal import Journal
from ..core.operations import Operation
from ..core.records import remember
from ..core.request import IDEMPOTENCY_HEADER
from ..core.retry_hooks import RetryHooks
from ..core.values import CallRecord, Frozen
from .deadlines import watch_sockets
from .route import Route
from .templates import build_request, quicken_json
from .transport import Native, count_retries, credential_of, httpx_of

_WRAPPERS = "APIConnectionError", "APITimeoutError"


class Sdk(Protocol):
    """What the proxy asks of the SDK's seam."""

    def route_of(self, method: str, url: str, provider: str) -> Route: ...
    def error(self, error: Error, httpx: Any, request: Any) -> Error: ...


@dataclass(frozen=True)
class Guard(Frozen):
    """How one client's requests enter a chain."""

    seam: Sdk
    chain: Chain
    provider: str
    home: tuple[str, str] | None = None
    """The origin and the key ID of the client as it was wrapped. The pool serves only requests that have both."""
    operation: Operation | None = None
    once: bool = False
    max_attempts: int = 3
    retired: Event | None = None
    """Set by `uninstrument`."""
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Those that the chain was made from."""


class Exchange:
    """One call of an SDK method: what the SDK knows about it on the way in, and its journal on the way out."""

    hooks: RetryHooks | None = None
    counts_retries = sends_trace = False
    lost_connection: Callable[[Exception], bool] | None = None
    """These three are as in `Native`."""
    tokens_traced_elsewhere = False
    sdk_errors: tuple[type[Exception], ...] = ()
    """Those that the caller gets as they are, if the HTTP client raises them."""
    sdk_reads_stream = False
    """The SDK has a span open, which must see the events."""
    options: Any = None
    """Those of the request, as the SDK was handed them."""
    sent = 0
    """The most requests that the chain made for one of the SDK's, since the SDK's own loop last went round."""
    retries = 0
    """All that the chain made."""
    refused: Any = None
    """The last response, if it is an error."""

    def __init__(self, *, stream: bool | None = None, attempts: int | None = None, once: bool = False) -> None:
        self.stream, self.attempts, self.once = stream, attempts, once
        self.source: Any = None
        self.operation: Operation | None = None
        self.journal: Journal | None = None
        self.earlier: tuple[Journal, ...] = ()
        """The calls whose answer this one goes on with."""
        self.error: BaseException | None = None
        self.stream_read: Callable[[], Any] | None = None
        """Gives the body of a streamed response. Weakly, so that dropping the stream still ends the call."""

    def __enter__(self) -> Exchange:
        self._token = EXCHANGE.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        EXCHANGE.reset(self._token)
        ours, self.error, self.source, self.hooks, self.refused = self.error, None, None, None, None
        self.options = None
        if error is None or isinstance(error, StopIteration | StopAsyncIteration):
            return
        if ours is not None and error.__cause__ is ours and type(error).__name__ in _WRAPPERS:
            raise ours from ours.__cause__  # the SDK took our exception, or a middleware's, for a broken connection
        if self.journal and not hasattr(error, RECORD_ATTRIBUTE):
            annotate(error, self.record)

    def go_again(self) -> None:
        """The SDK's own loop is about to retry, with the attempts that are left."""
        self.attempts = max((self.attempts or 1) - max(self.sent, 1), 1)
        self.sent, self.error, self.refused = 0, None, None

    def remember(self, result: Any) -> Any:
        return remember(result, self if self.earlier else self.journal) if self.journal else result

    @property
    def record(self) -> CallRecord:
        if self.journal is None:
            raise LookupError("this stream has no record yet: its request goes out when it is first read")
        return joined_record((*self.earlier, self.journal)) if self.earlier else self.journal.record

    def close(self) -> None:
        if self.journal:
            self.journal.cancel()


EXCHANGE: ContextVar[Exchange | None] = ContextVar("tryspan.exchange", default=None)
CAPTURING = ContextVar("tryspan.capturing", default=False)


class Captured(BaseException):
    """Carries a request back out of the SDK that made it, past every `except Exception`."""

    def __init__(self, call: Call) -> None:
        self.call = call


class HttpProxy(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Is the user's HTTP client in all but `send`, so proxies, TLS, hooks and pools stay theirs."""

    def __init__(self, http: Any, guard: Guard) -> None:
        http = unproxied(http)
        super().__init__(http)
        self._self_guard = guard
        self._self_blocking = not hasattr(http, "aclose")
        self._self_httpx = httpx_of(http)
        if self._self_blocking:
            watch_sockets(self._self_httpx.__name__)

    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        guard, blocking = guard_of(self), self._self_blocking
        if guard is None:
            return self.__wrapped__.send(request, stream=stream, **options)
        exchange = _exchange(guard, self.__wrapped__, request, options, stream, blocking)
        return drive(exchange) if blocking else exchange

    # Spelt out because google-genai looks for them on the class.
    def build_request(self, *args: Any, **kwargs: Any) -> Any:
        http = self.__wrapped__
        return http.build_request(*args, **kwargs) if args else build_request(http, self._self_httpx, kwargs)

    def close(self) -> Any:
        return self.__wrapped__.close()

    def aclose(self) -> Any:
        return self.__wrapped__.aclose()

    def request(self, method: str, url: Any, **arguments: Any) -> Any:
        options = {name: arguments.pop(name) for name in ("auth", "follow_redirects") if name in arguments}
        return self.send(self.build_request(method=method, url=url, **arguments), **options)


def unproxied(http: Any) -> Any:
    return http.__wrapped__ if type(http) is HttpProxy else http


def guard_of(http: Any) -> Guard | None:
    guard: Guard | None = http._self_guard if type(http) is HttpProxy else None
    return None if guard and guard.retired and guard.retired.is_set() else guard


def call_of(
    route: Route,
    http: Any,
    request: Any,
    options: dict[str, Any],
    exchange: Exchange,
    reads_whole: bool = False,
    **fields: Any,
) -> Call:
    in_memory = isinstance(request.stream, httpx_of(request).ByteStream)
    content = request.content if in_memory else b""
    body, credential = route.body_of(content), credential_of(request)
    habits = reads_whole, exchange.counts_retries, exchange.sends_trace, exchange.lost_connection
    return route.call(
        body,
        content,
        Native(http, request, options, body, content, credential, exchange.source, *habits),
        idempotency_key=request.headers.get(IDEMPOTENCY_HEADER),
        credential=credential,
        once=exchange.once or not (in_memory or _can_rewind(request.stream)),
        timeout=request.extensions.get("timeout", {}).get("read") or inf,
        **fields,
    )


def _can_rewind(stream: Any) -> bool:
    """httpx seeks each file of a multipart body to its start. Any other stream is gone once it has been read."""
    files = [getattr(each, "file", b"") for each in getattr(stream, "fields", ())]
    return bool(files) and all(isinstance(file, bytes | str) or getattr(file, "seekable", bool)() for file in files)


async def _exchange(
    guard: Guard, http: Any, request: Any, options: dict[str, Any], stream: bool, blocking: bool
) -> Any:
    exchange = EXCHANGE.get() or Exchange()
    wants_stream = stream if exchange.stream is None else exchange.stream
    exchange.once = exchange.once or guard.once
    call = call_of(
        guard.seam.route_of(request.method, str(request.url), guard.provider),
        http,
        request,
        options,
        exchange,
        not stream,
        stream=wants_stream,
        blocking=blocking,
        max_attempts=exchange.attempts or guard.max_attempts,
        operation=guard.operation or exchange.operation,
        retry_hooks=exchange.hooks,
        tokens_traced_elsewhere=exchange.tokens_traced_elsewhere,
    )
    if guard.home != (call.target.origin, call.credential and call.credential.id):
        call = call.replace(target=call.target.replace(keys=(), renews_token=not call.credential and "auth" in options))
    if CAPTURING.get():
        raise Captured(call)
    httpx, for_sdk = httpx_of(request), partial(error_for_sdk, guard.seam, request)
    try:
        reply, journal = await guard.chain.start(exchange.hooks.prepare(call) if exchange.hooks else call)
    except BaseException as error:
        exchange.error = error
        raise
    exchange.journal, exchange.error = journal, None
    sent = len(journal.record.attempts if journal.over else journal.attempts)
    exchange.sent = max(exchange.sent, sent)
    exchange.retries += max(sent - 1, 0)
    if reply.failure and (reply.status or 0) < 300:
        cause = reply.failure.cause
        is_the_sdks = isinstance(cause, exchange.sdk_errors)  # such as that of a token request
        exchange.error = cause if cause and is_the_sdks else for_sdk(error_for(reply.failure, journal.record))
        raise exchange.error
    response = remember(_response(httpx, reply, journal, request, for_sdk), journal)
    exchange.refused = response if reply.failure else None
    if sent > 1 and exchange.counts_retries:
        response.request = object.__new__(type(request))  # a copy: the first attempt may have sent this very one
        vars(response.request).update(vars(request), headers=request.headers.copy())
        count_retries(response.request, sent - 1)
    if reply.body:
        exchange.stream_read = weakref.ref(response.stream)
    if reply.body and not stream:  # the SDK expects a body that has been read
        _ = response.read() if blocking else await response.aread()
    return response


def error_for_sdk(seam: Sdk, request: Any, error: Error) -> Error:
    httpx = httpx_of(request)
    return seam.error(error, httpx, httpx.Request(request.method, request.url.copy_with(query=None)))


def _response(httpx: Any, reply: Reply, journal: Journal, request: Any, for_sdk: Callable[[Error], Error]) -> Any:
    received, received_headers = reply.native or (None, None)
    untouched = reply.headers is received_headers
    whole = not (reply.body or reply.failure)
    from_this_call = reply.attempt is not None and reply.attempt.journal is journal
    if received and untouched and whole and from_this_call and not received.history:
        # The usual whole reply. It is the response itself, with the bytes where `read` would have put them.
        vars(received).update(_content=reply.content, is_stream_consumed=True)
        received.request = request
        if reply.attempt and reply.attempt.call.dialect.operation:
            quicken_json(received)
        return received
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
    if not reply.body:
        response.read()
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
