"""The end of a wrapped client's chain: the `send` of the user's own HTTP client, httpx or httpx2, sync or async."""

from __future__ import annotations

import asyncio
import socket
import ssl
import sys
import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cache, lru_cache, partial
from math import inf
from typing import Any, NamedTuple

import anyio

from ..core import takeover
from ..core.body import Body
from ..core.call import Call, Reply
from ..core.clock import drive
from ..core.credentials import KEY_HEADERS, Credential
from ..core.errors import Fault
from ..core.values import Category, Failure, Json
from .deadlines import Timeouts, receive_buffer

_KEY_HEADERS = tuple(map(str.encode, KEY_HEADERS))
_FRAMING_BYTES = 32  # more than the end of one HTTP chunk and the head of the next, so some data is among them
_credential = lru_cache(maxsize=64)(Credential)
_closing: set[asyncio.Task[None]] = set()  # the event loop holds its tasks only weakly


class Native(NamedTuple):
    """A request as the SDK made it."""

    http: Any
    request: Any
    options: Mapping[str, Any]
    """The other arguments of `send`."""
    body: Json | None
    content: bytes
    credential: Credential | None
    source: Any = None
    """What the SDK made it from, to make it again for a fallback."""


def httpx_of(thing: Any) -> Any:
    """The package that a request, a client or a class comes from."""
    return _package_of(thing if isinstance(thing, type) else thing.__class__)


@cache
def _package_of(kind: Any) -> Any:
    names = (each.__module__.partition(".")[0] for each in kind.__mro__)
    return sys.modules[next(name for name in names if name in ("httpx", "httpx2"))]


def credential_of(request: Any) -> Credential | None:
    for name, value in request.headers.raw:
        if name.lower() in _KEY_HEADERS and (secret := value.decode("latin-1").removeprefix("Bearer ")):
            # A signature is no secret, and differs on every request.
            return None if secret.startswith("AWS4-") else _credential(secret)
    return None


async def send(call: Call) -> Reply:
    native: Native = call.request.native
    loop = None if call.blocking else _running_loop()
    httpx = httpx_of(native.request)
    timeouts = Timeouts(native.request.extensions.get("timeout", {}), call)
    request = _request(httpx, call, native, timeouts)
    old, new = native.credential, call.credential
    pooled_in = _swap_key(request, old, new) if old and new and new is not old else []
    scripted = takeover.current.http_client
    http, options = (scripted(request, call.blocking), {}) if scripted else (native.http, native.options)
    follow = options.get("follow_redirects", http.follow_redirects) is not False
    # httpx drops only `Authorization` on a redirect to another host, so other key headers need watching.
    watch = follow and pooled_in not in ([], [b"authorization"])
    first = request
    if watch:
        options = {**options, "follow_redirects": False}
    try:
        for _ in range(http.max_redirects + 1):
            with timeouts.ended_with(call.journal) if call.operation else nullcontext():  # which may be closed
                response = await timeouts.run(call.answer_by, partial(http.send, request, stream=True, **options))
            headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers.raw}
            body = HttpBody(httpx, call, response, headers, timeouts, loop)
            if not (watch and response.next_request):
                break
            await body.close()
            request = _redirected(request, response.next_request)
    except Exception as error:
        _raise_fault(httpx, error, call, first)
        raise
    used = credential_of(response.request) if options.get("auth") or http.auth or not call.credential else None
    return Reply(response.status_code, headers, body=body, credential=used, native=(response, headers))


def _running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError("an async client that tryspan wraps must run under asyncio") from None


def _request(httpx: Any, call: Call, native: Native, timeouts: Timeouts) -> Any:
    """A copy for each attempt, unless nothing changes and no hook or authentication will write to it."""
    given = native.request
    changed = (content := call.request.content) is not native.content
    same = not (changed or call.request.headers or call.hedged) and call.credential is native.credential
    written_to = native.options.get("auth") or native.http.auth or native.http.event_hooks["request"]
    if same and not (written_to or call.stream) and call.time_left() == inf:
        return given
    stream = httpx.ByteStream(content) if changed else given.stream
    extensions = {**given.extensions, "timeout": timeouts}
    request = httpx.Request(given.method, given.url, headers=given.headers, stream=stream, extensions=extensions)
    if isinstance(stream, httpx.ByteStream):
        request.read()
    if changed:
        request.headers["content-length"] = str(len(content))
    for name, value in call.request.headers.items():
        request.headers[name] = value
    return request


def _swap_key(request: Any, old: Credential, new: Credential) -> list[bytes]:
    """Gives the names of the request's key headers."""
    found = [(name, value.decode()) for name, value in request.headers.raw if name.lower() in _KEY_HEADERS]
    for name, value in found:
        if value.endswith(old.secret):
            request.headers[name.decode()] = value.removesuffix(old.secret) + new.secret
    return [name.lower() for name, _ in found]


def _redirected(request: Any, following: Any) -> Any:
    old, new = request.url, following.url
    if (old.scheme, old.host, old.port) != (new.scheme, new.host, new.port):
        for name in KEY_HEADERS:
            following.headers.pop(name, None)
    return following


def _raise_fault(httpx: Any, error: Exception, call: Call, first: Any = None) -> None:
    """Raise the `Fault` that a network error amounts to, or return. Without the `first` request, it is a body's."""
    sent, reading = True, first is None
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
        sent = error.request is not first  # after a redirect, the first request has been acted on
    name = type(error).__name__
    if isinstance(error, httpx.TimeoutException | TimeoutError):
        failure = Failure(Category.TIMEOUT, f"the server did not answer in time ({name})", sent=sent, cause=error)
    elif isinstance(error, httpx.LocalProtocolError | httpx.UnsupportedProtocol):
        # Without its cause, which quotes the header that is wrong: most often a key with a line break.
        message = f"the request is not valid HTTP ({name}); check the base URL, the key and the headers"
        failure = Failure(Category.INVALID_REQUEST, message, sent=False)
    elif isinstance(error, httpx.DecodingError | httpx.TooManyRedirects):
        failure = Failure(Category.PROTOCOL, f"the reply could not be read ({name})", cause=error)
    elif isinstance(error, httpx.RemoteProtocolError) and reading:
        failure = Failure(Category.STREAM_INTERRUPTED, "the reply ended early", cause=error)
    elif isinstance(error, httpx.RequestError | ssl.SSLError | anyio.EndOfStream):
        failure = Failure(Category.CONNECTION, f"the connection failed ({name})", sent=sent, cause=error)
    else:
        return
    raise Fault(failure.replace(cause=None) if _quotes_a_key(error, call) else failure) from None


def _quotes_a_key(error: BaseException, call: Call) -> bool:
    """The HTTP parser quotes a line that it cannot read, and a broken proxy may have put the key there."""
    text = "".join(traceback.TracebackException(type(error), error, None, limit=0).format())
    return call.credential is not None and call.credential.scrub_text(text) != text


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
        self.linger = 0.0 if self._shares_connection else Body.linger
        # The raw stream saves two layers of generators for each chunk, where there is nothing to decode.
        plain = not response.is_stream_consumed and "content-encoding" not in headers
        buffer = receive_buffer(response) if plain and "event-stream" in headers.get("content-type", "") else None
        self._buffer = b"" if buffer is None else buffer
        timeouts.times_reads = loop is not None and buffer is not None
        self._postponed: Exception | None = None
        self._next: Callable[[], Any]
        if loop is None:
            self._chunks = iter(response.stream) if plain else response.iter_bytes()
            self._next = partial(next, self._chunks, None)
        else:
            self._chunks = aiter(response.stream) if plain else response.aiter_bytes()
            self._next = partial(anext, self._chunks, None)

    async def read(self, until: float = inf) -> bytes:
        pieces: list[bytes] = []
        self._reading = True
        try:
            if self._postponed:
                raise self._postponed
            while not (pieces or self._closed) and (chunk := await self._timeouts.run(until, self._next)) is not None:
                pieces += [chunk] if chunk else []
                if len(self._buffer) > _FRAMING_BYTES:
                    await self._timeouts.run(until, partial(self._read_ahead, pieces))
        except Exception as error:
            if pieces:
                self._postponed = error
            elif not self._closed:
                _raise_fault(self._httpx, error, self._call)
                raise
        finally:
            self._reading = False
        if self._closed and not self._whole:
            raise Fault(Failure(Category.CONNECTION, "the reply was closed while it was being read"))
        if pieces:
            return b"".join(pieces)
        self._whole = True
        await self.close()
        return b""

    def _read_ahead(self, pieces: list[bytes]) -> Any:
        """Take the chunks that are here already. Doing each stage for many at once is a third faster."""

        async def take() -> None:
            while len(self._buffer) > _FRAMING_BYTES and (chunk := await self._next() if self._loop else self._next()):
                pieces.append(chunk)

        return take() if self._loop else drive(take())

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._timeouts.rest()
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
        if self._loop is None:
            drive(self.close())
        elif not self._closed:
            with suppress(RuntimeError):  # the loop is closed, and its sockets with it
                self._loop.call_soon_threadsafe(self._close_soon)

    async def _close_async(self) -> None:
        if self._whole:
            await self._response.aclose()
            return
        with anyio.CancelScope(shield=True):  # a web framework cancels again at every await
            await self._response.aclose()
            if not self._reading and hasattr(self._chunks, "aclose"):
                await self._chunks.aclose()

    def _wake_reader(self) -> None:
        """Closing a socket does not wake whoever is waiting to read it."""
        network = self._response.extensions.get("network_stream")
        if network and not self._shares_connection and (sock := network.get_extra_info("socket")):
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    def _close_soon(self) -> None:
        task = asyncio.ensure_future(self.close())
        _closing.add(task)
        task.add_done_callback(_closing.discard)
