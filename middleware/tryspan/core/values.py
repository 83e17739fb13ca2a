"""The values that describe how a call went. All are frozen, and no `repr` shows a prompt, an answer or a key."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, field, fields
from enum import StrEnum
from functools import wraps
from typing import Any, NamedTuple, Self, TypeVar, cast

Json = dict[str, Any]
T = TypeVar("T")


class Frozen:
    """Base of the frozen dataclasses that layers pass on as changed copies."""

    def replace(self, **changes: Any) -> Self:
        """Like `dataclasses.replace`, at a fifth of its cost: every call makes several copies."""
        values = self.__dict__ | changes
        if len(values) != len(self.__dict__):
            raise TypeError(f"{type(self).__name__} has no field {min(changes.keys() - self.__dict__.keys())!r}")
        copy = object.__new__(type(self))
        object.__setattr__(copy, "__dict__", values)
        return copy


def made_often(kind: type[T]) -> type[T]:
    """Give a frozen dataclass an `__init__` that sets all its fields in one step, and not one by one."""
    names: dict[str, Any] = {"assign": object.__setattr__, "MISSING": MISSING}
    parameters, values = [], []
    for each in fields(cast(Any, kind)):
        name, is_made = each.name, each.default_factory is not MISSING
        names[f"default_{name}"], names[f"make_{name}"] = each.default, each.default_factory
        parameters.append(f"{name}=default_{name}" if is_made or each.default is not MISSING else name)
        values.append(f"{name!r}: " + (f"make_{name}() if {name} is MISSING else {name}" if is_made else name))
    exec(f"def __init__(self, {', '.join(parameters)}): assign(self, '__dict__', {{{', '.join(values)}}})", names)
    kind.__init__ = wraps(kind.__init__)(names["__init__"])  # type: ignore[method-assign]
    return kind


class State(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    REFUSED = "refused"
    TRUNCATED = "truncated"
    ACCEPTED = "accepted"
    CANCELLED = "cancelled"
    FAILED = "failed"


class Category(StrEnum):
    RATE_LIMITED = "rate_limited"
    OVERLOADED = "overloaded"
    SERVER_ERROR = "server_error"
    TIMEOUT = "timeout"
    CONNECTION = "connection"
    STREAM_INTERRUPTED = "stream_interrupted"

    AUTH = "auth"
    PERMISSION = "permission"
    QUOTA_EXHAUSTED = "quota_exhausted"

    INVALID_REQUEST = "invalid_request"
    CONTEXT_LENGTH = "context_length"
    CONTENT_FILTER = "content_filter"
    NOT_FOUND = "not_found"
    PROTOCOL = "protocol"
    LIMIT = "limit"
    UNKNOWN = "unknown"


class StopReason(StrEnum):
    """Why a failed call was not tried again."""

    ATTEMPTS_EXHAUSTED = "attempts_exhausted"
    RETRY_DEADLINE_EXHAUSTED = "retry_deadline_exhausted"
    BUDGET_EXHAUSTED = "budget_exhausted"
    WAIT_TOO_LONG = "wait_too_long"
    BREAKER_OPEN = "breaker_open"
    KEYS_EXHAUSTED = "keys_exhausted"
    NOT_RETRYABLE = "not_retryable"
    UNSAFE_TO_REPEAT = "unsafe_to_repeat"
    OUTPUT_STARTED = "output_started"


FINISHED = frozenset({State.COMPLETED, State.REFUSED, State.TRUNCATED})
OUTAGES = frozenset(
    {Category.OVERLOADED, Category.SERVER_ERROR, Category.TIMEOUT, Category.CONNECTION, Category.STREAM_INTERRUPTED}
)
TRANSIENT = OUTAGES | {Category.RATE_LIMITED}
KEY_FAULTS = frozenset({Category.AUTH, Category.PERMISSION, Category.QUOTA_EXHAUSTED})


@made_often
@dataclass(frozen=True)
class Usage:
    """Token counts. The first two are totals: they include the cached and the reasoning tokens."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def counts(self) -> tuple[int, int, int, int, int]:
        return (
            self.input_tokens,
            self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
            self.reasoning_tokens,
        )


@dataclass(frozen=True)
class ToolCall(Frozen):
    id: str
    name: str
    arguments: str = field(repr=False)
    """JSON text, or free text for a custom tool."""
    extra: Json | None = field(default=None, repr=False, compare=False)
    """What the provider wants sent back with it."""


@dataclass(frozen=True)
class Limit:
    """A size limit that a reply went past."""

    resource: str
    limit: int
    observed: int


class Reading(NamedTuple):
    """What a reply's headers say about one rate limit."""

    limit: float
    remaining: float
    reset: float | None


@dataclass(frozen=True)
class Failure(Frozen):
    """Facts about what went wrong. Layers state them; `Retry` and the fallbacks act on them."""

    category: Category
    message: str = field(default="", repr=False)
    status: int | None = None
    retry_after: float | None = None
    sent: bool = True
    """False only where the request surely never left this machine."""
    final: bool = False
    """The provider asked not to be retried."""
    model_only: bool = False
    """A key fault that holds for this model alone."""
    in_stream: bool = False
    code: str | None = None
    param: str | None = None
    request_id: str | None = None
    detail: Any = field(default=None, repr=False)
    """The provider's error, parsed and without keys."""
    limit: Limit | None = None
    cause: BaseException | None = field(default=None, repr=False, compare=False)

    key_id: str | None = None
    retry_at: float = 0.0
    """When `retry_after` is over, by the call's clock."""
    key_wait: float | None = None
    """After a rate limit or a key fault: seconds until some key can be used. None if none can."""
    spare_key: bool = False
    """That key is one which this call has not tried."""

    outdated: bool = False
    """It was not sent, because its key was benched or the breaker opened while it queued."""
    stop_reason: StopReason | None = None

    @property
    def harmless(self) -> bool:
        """Whether the provider surely did not act on the request."""
        turned_away = self.category is Category.RATE_LIMITED or self.category in KEY_FAULTS
        return not self.sent or self.status == 429 or (turned_away and 400 <= (self.status or 0) < 500)


@made_often
@dataclass(frozen=True)
class Outcome(Frozen):
    """What a reply said, or has said so far."""

    state: State
    text: str = field(default="", repr=False)
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    model: str | None = None
    response_id: str | None = None
    finish_reasons: tuple[str, ...] = ()
    chunks: int = 0
    """How many frames of a stream had output."""
    reasoning: str = field(default="", repr=False)


@made_often
@dataclass(frozen=True)
class AttemptRecord:
    number: int
    state: State
    category: Category | None = None
    status: int | None = None
    request_id: str | None = None
    key_id: str | None = None
    usage: Usage | None = None
    duration: float = 0.0
    wait: float | None = None
    """Seconds planned between this attempt and the next. None if no retry followed."""
    target: int = 0
    """0 is the wrapped client, 1 the first fallback."""


@made_often
@dataclass(frozen=True)
class CallRecord:
    operation_id: str
    trace_id: str | None
    state: State
    provider: str
    model: str | None = None
    request_id: str | None = None
    usage: Usage | None = None
    text: str | None = field(default=None, repr=False)
    partial_text: str = field(default="", repr=False)
    tool_calls: tuple[ToolCall, ...] = ()
    category: Category | None = None
    stop_reason: StopReason | None = None
    retry_after: float | None = None
    attempts: tuple[AttemptRecord, ...] = ()
    target: int = 0
