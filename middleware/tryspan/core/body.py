"""The bytes of a reply that is still arriving."""

from __future__ import annotations

from collections.abc import Callable
from math import inf

from .values import Failure, Outcome


class Body:
    """Subclass it to pass a stream on from a middleware: `read` is all that is needed."""

    linger = 0.05
    """How long the end of the body is worth waiting for: to keep its connection, or so that a cache sees it."""

    async def read(self, until: float = inf) -> bytes:
        """The next bytes, or `b""` at a clean end. Raises `Fault` on a break, or when `until` comes first."""
        raise NotImplementedError

    async def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        """Close without waiting, from any thread."""


class StoredBody(Body):
    def __init__(self, content: bytes) -> None:
        self._content = content

    async def read(self, until: float = inf) -> bytes:
        content, self._content = self._content, b""
        return content


class JudgedBody(Body):
    """A stream whose events are checked as they pass, so that it knows its outcome and when it has ended."""

    ended = False
    failure: Failure | None = None
    on_end: Callable[[Outcome, Failure | None], None] | None = None

    def outcome(self) -> Outcome:
        raise NotImplementedError

    async def read_ahead(self) -> None:
        """Take the rest into memory, which ends its attempt. `read` then gives what it would have given."""
        raise NotImplementedError
