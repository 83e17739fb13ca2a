"""The seam that all SDKs share: a stand-in for their HTTP client, whose `send` enters the chain."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from math import inf
from threading import Event
from typing import Any, Protocol

import wrapt

from ..core.call import Call
from ..core.chain import Chain
from ..core.clock import drive
from ..core.credentials import names_a_secret
from ..core.errors import Error, error_for
from ..core.operations import Operation
from ..core.records import remember
from ..core.request import IDEMPOTENCY_HEADER
from ..core.values import Frozen
from .exchange import EXCHANGE, Exchange
from .responses import response_of
from .route import Route
from .sockets import watch_sockets
from .templates import build_request
from .transport import Native, count_retries, credential_of, httpx_of


class Sdk(Protocol):
    """What the proxy asks of the SDK's seam."""

    def route_of(self, method: str, url: str, provider: str) -> Route: ...
    def error(self, error: Error, httpx: Any, request: Any) -> Error: ...


@dataclass(frozen=True)
class Wiring(Frozen):
    """What connects one wrapped client to its chain."""

    seam: Sdk
    chain: Chain
    provider: str
    home: tuple[str, str] | None = None
    """The origin and the key ID of the client as it was wrapped. The pool serves only requests that have both."""
    pooled_as: tuple[object] | None = None
    """The client's `api_key`, if a pool stands in for it."""
    operation: Operation | None = None
    once: bool = False
    max_attempts: int = 3
    retired: Event | None = None
    """Set by `uninstrument`."""
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Those that the chain was made from."""


CAPTURING = ContextVar("tryspan.capturing", default=False)


class Captured(BaseException):
    """Carries a request back out of the SDK that made it, past every `except Exception`."""

    def __init__(self, call: Call) -> None:
        self.call = call


class HttpProxy(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Is the user's HTTP client in all but `send`, so proxies, TLS, hooks and pools stay theirs."""

    def __init__(self, http: Any, wiring: Wiring) -> None:
        http = unproxied(http)
        super().__init__(http)
        self._self_wiring = wiring
        self._self_blocking = not hasattr(http, "aclose")
        self._self_httpx = httpx_of(http)
        if self._self_blocking:
            watch_sockets(self._self_httpx.__name__)

    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        wiring, blocking = wiring_of(self), self._self_blocking
        if wiring is None:
            return self.__wrapped__.send(request, stream=stream, **options)
        exchange = _exchange(wiring, self.__wrapped__, request, options, stream, blocking)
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


def wiring_of(http: Any) -> Wiring | None:
    wiring: Wiring | None = http._self_wiring if type(http) is HttpProxy else None
    return None if wiring and wiring.retired and wiring.retired.is_set() else wiring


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
    written, read = exchange.written
    body, credential = route.body_of(content, read if content is written else None), credential_of(request)
    sdk_facts = reads_whole, exchange.counts_retries, exchange.sends_trace, exchange.lost_connection
    return route.call(
        body,
        content,
        Native(http, request, options, body, content, credential, exchange.source, *sdk_facts),
        idempotency_key=request.headers.get(IDEMPOTENCY_HEADER),
        form=() if in_memory else getattr(request.stream, "fields", ()),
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
    wiring: Wiring, http: Any, request: Any, options: dict[str, Any], stream: bool, blocking: bool
) -> Any:
    exchange = EXCHANGE.get() or Exchange()
    wants_stream = stream if exchange.stream is None else exchange.stream
    exchange.once = exchange.once or wiring.once
    call = call_of(
        wiring.seam.route_of(request.method, str(request.url), wiring.provider),
        http,
        request,
        options,
        exchange,
        not stream,
        stream=wants_stream,
        blocking=blocking,
        max_attempts=exchange.attempts or wiring.max_attempts,
        operation=wiring.operation or exchange.operation,
        retry_hooks=exchange.hooks,
        tokens_traced_elsewhere=exchange.tokens_traced_elsewhere,
    )
    if wiring.home != (call.target.origin, call.credential and call.credential.id):
        call = call.replace(target=call.target.replace(keys=(), renews_token=not call.credential and "auth" in options))
    if CAPTURING.get():
        raise Captured(call)
    try:
        reply, journal = await wiring.chain.start(exchange.hooks.prepare(call) if exchange.hooks else call)
    except BaseException as error:
        exchange.error = error
        raise
    exchange.journal, exchange.error = journal, None
    if (source := reply.attempt or reply.earlier) and source.call.target.index and source.journal is journal:
        request = _as_sent_to(source.call.request.native.request.url, request)
    httpx, for_sdk = httpx_of(request), partial(error_for_sdk, wiring.seam, request)
    sent = len(journal.record.attempts if journal.over else journal.attempts)
    exchange.sent = max(exchange.sent, sent)
    exchange.retries += max(sent - 1, 0)
    if reply.failure and (reply.status or 0) < 300:
        cause = reply.failure.cause
        is_the_sdks = isinstance(cause, exchange.sdk_errors)  # such as that of a token request
        exchange.error = cause if cause and is_the_sdks else for_sdk(error_for(reply.failure, journal.record))
        raise exchange.error
    response = remember(response_of(httpx, reply, journal, request, for_sdk), journal)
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


def _as_sent_to(url: Any, request: Any) -> Any:
    """For a fallback's reply or error to name. It keeps the headers by which the SDK knows what it asked for."""
    if url == request.url:
        return request
    httpx = httpx_of(request)
    headers = [
        pair for pair in request.headers.raw if pair[0].lower() != b"host" and not names_a_secret(pair[0].decode())
    ]
    url = url if isinstance(url, httpx.URL) and not url.query else str(url).partition("?")[0]
    return httpx.Request("POST", url, headers=headers, stream=request.stream, extensions=request.extensions)


def error_for_sdk(seam: Sdk, request: Any, error: Error) -> Error:
    httpx = httpx_of(request)
    return seam.error(error, httpx, httpx.Request(request.method, request.url.copy_with(query=None)))
