"""From an HTTP client's exception to the failure that it amounts to."""

from __future__ import annotations

import ssl
import traceback
from typing import Any

import anyio

from ..core.call import Call
from ..core.errors import Fault
from ..core.values import Category, Failure


def raise_fault(httpx: Any, error: Exception, call: Call, first: Any = None) -> None:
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
