"""What an SDK's method and the `send` below it tell each other."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from ..core.continued import joined_record
from ..core.errors import RECORD_ATTRIBUTE, annotate
from ..core.journal import Journal
from ..core.operations import Operation
from ..core.records import remember
from ..core.retry_hooks import RetryHooks
from ..core.values import CallRecord

_WRAPPERS = "APIConnectionError", "APITimeoutError"


class Exchange:
    """One call of an SDK method: what the SDK knows about it on the way in, and its journal on the way out."""

    hooks: RetryHooks | None = None
    counts_retries = sends_trace = False
    lost_connection: Callable[[Exception], bool] | None = None
    """This and the two above are described in `transport.Native`."""
    tokens_traced_elsewhere = False
    sdk_errors: tuple[type[Exception], ...] = ()
    """Those that the caller gets as they are, if the HTTP client raises them."""
    sdk_reads_stream = False
    """The SDK has a span open, which must see the events."""
    options: Any = None
    """Those of the request, as the SDK was handed them."""
    written: tuple[bytes | None, Any] = None, None
    """The JSON that was last written for the request, and what it reads as."""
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
        self.options, self.written = None, (None, None)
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
