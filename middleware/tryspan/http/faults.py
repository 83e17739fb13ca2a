"""From an HTTP client's exception to the failure that it amounts to."""

from __future__ import annotations

import re
import ssl
import traceback
from contextlib import suppress
from typing import Any

import anyio

from ..core.call import Call
from ..core.errors import Fault
from ..core.values import Category, Failure

_QUOTED_BYTES = re.compile(r"""b['"]""")
_REASON_CHARS = 300


def raise_fault(httpx: Any, error: Exception, call: Call, first: Any = None) -> None:
    """Raise the `Fault` that a network error amounts to, or return. Without the `first` request, it is a body's."""
    sent, reading = True, first is None
    request = None
    with suppress(AttributeError, RuntimeError):  # an error that a hook raised has no request
        request = error.request  # type: ignore[attr-defined]
    request = request if isinstance(request, httpx.Request) else None
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout):
        sent = request is not None and request is not first  # after a redirect, the first has been acted on
    lost = None if reading and call.stream else getattr(call.request.native, "lost_connection", None)
    if lost and request and not isinstance(error, httpx.RequestError) and not reading:
        sent = request.url.path == first.url.path  # or else it was a token that the SDK could not get
    name, is_secret = type(error).__name__, _quotes_a_key(error, call)
    host = request.url.netloc.decode("ascii") if request else call.target.origin.partition("//")[2]
    if isinstance(error, httpx.TimeoutException | TimeoutError):
        message = f"the server did not answer in time ({name}, {host})"
        failure = Failure(Category.TIMEOUT, message, sent=sent, cause=error)
    elif isinstance(error, httpx.LocalProtocolError | httpx.UnsupportedProtocol):
        # Without its cause, which quotes the header that is wrong: most often a key with a line break.
        message = f"the request is not valid HTTP ({name}); check the base URL, the key and the headers"
        failure = Failure(Category.INVALID_REQUEST, message, sent=False)
    elif isinstance(error, httpx.DecodingError | httpx.TooManyRedirects):
        failure = Failure(Category.PROTOCOL, f"the reply could not be read ({name})", cause=error, may_pass=True)
    elif isinstance(error, httpx.RemoteProtocolError) and reading:
        failure = Failure(Category.STREAM_INTERRUPTED, "the reply ended early", cause=error)
    elif isinstance(error, httpx.RequestError | ssl.SSLError | anyio.EndOfStream) or (lost and lost(error)):
        reason = _reason(httpx, error)
        if is_secret or (call.credential and call.credential.scrub_text(reason) != reason):
            reason = ""
        message = f"the connection to {host} failed ({name}){reason and ': '}{reason}"
        failure = Failure(Category.CONNECTION, message, sent=sent, cause=error)
    else:
        return
    raise Fault(failure.replace(cause=None) if is_secret else failure) from None


def _reason(httpx: Any, error: BaseException | None) -> str:
    """The innermost words of the network or the system. Those of any other error may quote the request."""
    kinds = httpx.NetworkError, httpx.ProxyError, httpx.RemoteProtocolError, OSError
    reason = ""
    for _ in range(10):
        if error is None or not (reason or isinstance(error, (*kinds, ExceptionGroup)) or _is_httpcores(error)):
            break
        if isinstance(error, kinds):
            reason = str(error) or reason
        # anyio groups the errors of a host's addresses, and httpcore keeps the error that it wraps as an argument.
        inner = *getattr(error, "exceptions", ()), error.__cause__, *error.args
        error = next((each for each in inner if isinstance(each, BaseException)), None)
    return "" if _QUOTED_BYTES.search(reason) else reason[:_REASON_CHARS]


def _is_httpcores(error: BaseException) -> bool:
    return type(error).__module__.startswith("httpcore")


def as_httpx_raises(httpx: Any, error: Exception) -> Exception:
    """For a read of the socket that went around httpx."""
    if not (_is_httpcores(error) and hasattr(httpx, type(error).__name__)):
        return error
    mapped: Exception = getattr(httpx, type(error).__name__)(str(error))
    mapped.__cause__ = error
    return mapped


def _quotes_a_key(error: BaseException, call: Call) -> bool:
    """The HTTP parser quotes a line that it cannot read, and a broken proxy may have put the key there."""
    text = "".join(traceback.TracebackException(type(error), error, None, limit=0).format())
    return call.credential is not None and call.credential.scrub_text(text) != text
