"""The end of a wrapped client's chain: the `send` of the user's own HTTP client, httpx or httpx2, sync or async."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cache, lru_cache, partial
from math import inf
from typing import Any, NamedTuple

from opentelemetry import trace

from ..core import takeover
from ..core.call import Call, Reply
from ..core.credentials import KEY_HEADERS, Credential
from ..core.values import Json
from .body import HttpBody
from .deadlines import Timeouts
from .faults import raise_fault
from .http2 import watch_http2
from .shipped import is_shipped

RETRY_COUNT = "x-stainless-retry-count"
_KEY_HEADERS = tuple(map(str.encode, KEY_HEADERS))
_credential = lru_cache(maxsize=64)(Credential)
watch_http2()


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
    reads_whole: bool = False
    """The SDK would have had `send` read the reply."""
    counts_retries: bool = False
    """The header `RETRY_COUNT` is the SDK's, and not the user's."""
    sends_trace: bool = False
    lost_connection: Callable[[Exception], bool] | None = None
    """Which other exceptions of the HTTP client the SDK takes for a lost connection."""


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
    # A `send` of the user's own may look at the body.
    stream = not native.reads_whole or call.stream or is_shipped(http.send)
    if watch:
        options = {**options, "follow_redirects": False}
    try:
        for _ in range(http.max_redirects + 1):
            with timeouts.ended_with(call.journal) if call.operation else nullcontext():  # which may be closed
                response = await timeouts.run(call.answer_by, partial(http.send, request, stream=stream, **options))
            headers = {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in response.headers.raw}
            body = HttpBody(httpx, call, response, headers, timeouts, loop)
            if not (watch and response.next_request):
                break
            await body.close()
            request = _redirected(request, response.next_request)
    except Exception as error:
        raise_fault(httpx, error, call, first)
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
    is_first = len(call.journal.attempts) < 2
    if same and is_first and not (written_to or call.stream) and call.time_left() == inf:
        given.extensions["timeout"] = timeouts
        return _with_trace(given) if native.sends_trace else given
    stream = httpx.ByteStream(content) if changed else given.stream
    extensions = {**given.extensions, "timeout": timeouts}
    request = httpx.Request(given.method, given.url, headers=given.headers, stream=stream, extensions=extensions)
    if isinstance(stream, httpx.ByteStream):
        request.read()
    if changed:
        request.headers["content-length"] = str(len(content))
    if native.counts_retries and not is_first:
        count_retries(request, sum(each.call.target.index == call.target.index for each in call.journal.attempts) - 1)
    if native.sends_trace:
        _with_trace(request)
    for name, value in call.request.headers.items():
        request.headers[name] = value
    return request


def count_retries(request: Any, more: int) -> None:
    if (count := request.headers.get(RETRY_COUNT, "")).isdecimal() and not _is_signed(request, RETRY_COUNT):
        request.headers[RETRY_COUNT] = str(int(count) + more)


def _with_trace(request: Any) -> Any:
    if trace.get_current_span().get_span_context().is_valid:
        found: dict[str, str] = {}
        with suppress(Exception):  # the import loads the propagators that the environment names
            from opentelemetry.propagate import inject

            inject(found)
        for name, value in found.items():
            if not _is_signed(request, name):
                request.headers[name] = value
    return request


def _is_signed(request: Any, header: str) -> bool:
    signature: str = request.headers.get("authorization", "")
    return signature.startswith("AWS4-") and header in signature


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
