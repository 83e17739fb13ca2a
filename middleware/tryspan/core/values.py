"""The values that describe how a call went. All are frozen, and no `repr` shows a prompt, an answer or a key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

Json = dict[str, Any]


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
    SPEND_LIMIT = "spend_limit"


BRIEF_WAIT_SECONDS = 2.0
"""A call that has a fallback waits no longer than this for a rate limit."""

FINISHED = frozenset({State.COMPLETED, State.REFUSED, State.TRUNCATED})
OUTAGES = frozenset(
    {Category.OVERLOADED, Category.SERVER_ERROR, Category.TIMEOUT, Category.CONNECTION, Category.STREAM_INTERRUPTED}
)
TRANSIENT = OUTAGES | {Category.RATE_LIMITED}
KEY_FAULTS = frozenset({Category.AUTH, Category.PERMISSION, Category.QUOTA_EXHAUSTED})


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


def total_usage(parts: Iterable[Usage]) -> Usage:
    totals: list[Any] = [sum(column) for column in zip(*(each.counts for each in parts), strict=True)]
    return Usage(*totals)


@dataclass(frozen=True)
class ToolCall(Frozen):
    id: str
    name: str
    arguments: str = field(repr=False)
    """JSON text, or free text for a custom tool."""
    extra: Json | None = field(default=None, repr=False, compare=False)
    """What the provider wants sent back with it."""
    is_function: bool = field(default=True, repr=False, compare=False)
    """False for one of an API's built-in tools that the caller runs, such as a shell."""


@dataclass(frozen=True)
class SizeLimit:
    """A size limit that a reply went past."""

    resource: str
    limit: int
    observed: int


@dataclass(frozen=True)
class Failure(Frozen):
    """Facts about what went wrong. What to do about it is an `Advice`."""

    category: Category
    message: str = field(default="", repr=False)
    status: int | None = None
    retry_after: float | None = None
    sent: bool = True
    """False only where the request surely never left this machine."""
    final: bool = False
    """The provider asked not to be retried."""
    may_pass: bool = False
    """Another try may succeed, though the category does not say so."""
    none_left: bool = False
    """The provider's own count says that a rate limit is used up."""
    model_only: bool = False
    """A key fault that holds for this model alone."""
    from_intermediary: bool = False
    """It is a web page from a firewall or a CDN, and so says nothing about the key."""
    in_stream: bool = False
    code: str | None = None
    param: str | None = None
    request_id: str | None = None
    detail: Any = field(default=None, repr=False)
    """The provider's error, parsed and without keys."""
    limit: SizeLimit | None = None
    cause: BaseException | None = field(default=None, repr=False, compare=False)
    stop_reason: StopReason | None = None

    @property
    def could_not_send(self) -> bool:
        """As opposed to a request that tryspan would not send."""
        return not self.sent and self.stop_reason is not StopReason.SPEND_LIMIT

    @property
    def is_key_fault(self) -> bool:
        """The provider itself refused the key."""
        return self.category in KEY_FAULTS and not self.from_intermediary

    @property
    def not_acted_on(self) -> bool:
        """Whether the provider surely did not act on the request."""
        turned_away = self.category is Category.RATE_LIMITED or self.category in KEY_FAULTS
        return not self.sent or self.status == 429 or (turned_away and 400 <= (self.status or 0) < 500)


@dataclass(frozen=True)
class Advice(Frozen):
    """What the layers below a retry loop make of a failure. The loop follows it without knowing who gave it."""

    wait: float = 0.0
    """The least seconds until another request is worth sending."""
    spends_attempt: bool = True
    """False if the next request goes another way, such as with another key. It then needs no backoff either."""
    stop: StopReason | None = None
    """Why no further request should go to this target."""
    for_now: bool = False
    """The stop only makes way for a fallback. If that fails too, this target is worth coming back to."""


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
    choices: tuple[Outcome, ...] = ()
    """What each choice said, if there are several."""
    refusal: str = field(default="", repr=False)
    """The model's own words, in an API that keeps them apart from the text."""
    answer_start: int = field(default=0, repr=False)
    """How much of the text is the model's commentary on its work, in an API that marks that."""
    has_media: bool = field(default=False, repr=False)
    """The answer holds an image or audio."""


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
    cost: float | None = None
    cost_estimated: bool = False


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
    skipped: tuple[str, ...] = ()
    """Each fallback that the call needed and that could not honour it, with the reason."""
    cost: float | None = None
    """US dollars, for all its attempts. None if no price is known."""
    cost_estimated: bool = False
    """An attempt reported no final usage, so its tokens were guessed from what was sent and received."""


RUNNING = Outcome(State.RUNNING)
COMPLETED = Outcome(State.COMPLETED)
