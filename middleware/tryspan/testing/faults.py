"""Steps that go wrong: one for each category, and the ways in which a stream breaks.

A broken stream sends `text` word by word, and breaks after `after` words (all of them by default). With no text it
breaks before any output, which is the case that tryspan retries. A request for a whole reply gets half a body.
"""

from __future__ import annotations

from ..core.values import Category
from .replies import http
from .step import Step


def rate_limited(retry_after: float | None = None) -> Step:
    return Step(error=Category.RATE_LIMITED, retry_after=retry_after)


def overloaded(retry_after: float | None = None) -> Step:
    return Step(error=Category.OVERLOADED, retry_after=retry_after)


def server_error() -> Step:
    return Step(error=Category.SERVER_ERROR)


def timeout() -> Step:
    """No reply at all, until a timeout or a deadline ends the wait."""
    return Step(error=Category.TIMEOUT, breaks="stall")


def connection(*, sent: bool = False) -> Step:
    """The connection is refused; or with `sent`, lost after the request went out."""
    return Step(error=Category.CONNECTION, breaks="reset" if sent else None)


def auth() -> Step:
    """A revoked key. Like some real providers, the error quotes it."""
    return Step(error=Category.AUTH)


def permission() -> Step:
    return Step(error=Category.PERMISSION)


def quota_exhausted() -> Step:
    return Step(error=Category.QUOTA_EXHAUSTED)


def invalid_request() -> Step:
    return Step(error=Category.INVALID_REQUEST)


def context_length() -> Step:
    return Step(error=Category.CONTEXT_LENGTH)


def content_filter() -> Step:
    return Step(error=Category.CONTENT_FILTER)


def not_found() -> Step:
    return Step(error=Category.NOT_FOUND)


def unknown() -> Step:
    return Step(error=Category.UNKNOWN)


def protocol() -> Step:
    """A web page with status 200."""
    return http(content=b"<html>Please log in</html>", headers={"content-type": "text/html"})


def limit() -> Step:
    """A body that never ends."""
    return Step(breaks="flood")


def cut_stream(text: str = "", *, after: int | None = None) -> Step:
    """The stream ends cleanly, too early."""
    return Step(text, breaks="cut", after=after)


stream_interrupted = cut_stream


def reset_stream(text: str = "", *, after: int | None = None) -> Step:
    return Step(text, breaks="reset", after=after)


def stalled_stream(text: str = "", *, after: int | None = None) -> Step:
    return Step(text, breaks="stall", after=after)


def keep_alives(text: str = "", *, after: int | None = None) -> Step:
    """Nothing more comes but a keep-alive every few seconds."""
    return Step(text, breaks="keep_alive", after=after)


def error_in_stream(text: str = "", *, after: int | None = None, category: str = "server_error") -> Step:
    """An error event, under status 200."""
    return Step(text, breaks="error", after=after, error=Category(category))
