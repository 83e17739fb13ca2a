"""What tryspan raises.

    Error
    ├── TransientError          another try might work, but none was allowed
    ├── PermanentError          another try would fail the same way
    │   └── SpendLimitError     a spend limit kept the request from being sent
    ├── RetryExhaustedError     attempts, time or budget ran out; see `last_error`
    ├── StreamError             a stream broke; see `partial_text`
    │   └── StreamLimitError
    ├── ConfigError             a config file is wrong
    └── those of the ledger     see ledger/errors.py

A wrapped client raises these mixed with the SDK's nearest class, so that `except openai.APIError` keeps working.
`Fault` and `Skipped` are not among them: they pass between layers and never reach a caller.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

from .values import TRANSIENT, AttemptRecord, CallRecord, Category, Failure, SizeLimit, StopReason

RECORD_ATTRIBUTE = "_tryspan_record"
_PARTIAL_TEXT_CHARS = 65_536
_RAN_OUT = {
    StopReason.ATTEMPTS_EXHAUSTED,
    StopReason.RETRY_DEADLINE_EXHAUSTED,
    StopReason.BUDGET_EXHAUSTED,
    StopReason.WAIT_TOO_LONG,
}


class Fault(Exception):
    """Raised by a transport or a body, to report a failure that the chain understands."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class Skipped(Exception):
    """Raised for a target that cannot honour a request. It gives the reason, and quotes nothing of the prompt."""


def over_limit(resource: str, limit: int, observed: int) -> Fault:
    message = f"the reply went past the limit on {resource}: {observed} > {limit}"
    return Fault(Failure(Category.LIMIT, message, limit=SizeLimit(resource, limit, observed)))


class Error(Exception):
    """Base of tryspan's errors."""

    record: CallRecord
    failure: Failure
    category: Category | None = None
    stop_reason: StopReason | None = None
    request_id: str | None = None
    retry_after: float | None = None
    attempts: tuple[AttemptRecord, ...] = ()
    partial_text: str = ""

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)  # not super(): an SDK class mixed in takes other arguments

    def __reduce__(self) -> tuple[Any, ...]:
        bases = type(self).__dict__.get("_mixed", (type(self),))
        return _rebuild, (bases, self.args), self.__dict__


class TransientError(Error):
    pass


class PermanentError(Error):
    pass


class SpendLimitError(PermanentError):
    pass


class RetryExhaustedError(Error):
    last_error: Error


class StreamError(Error):
    pass


class StreamLimitError(StreamError):
    resource: str
    limit: int
    observed: int


class ConfigError(Error, ValueError):
    pass


def error_for(failure: Failure, record: CallRecord) -> Error:
    """The exception that ends a failed call."""
    error = _last_error(failure, record)
    if failure.stop_reason in _RAN_OUT and not record.partial_text:
        last, message = error, f"{failure.stop_reason} after {len(record.attempts)} attempt(s); {error}"
        error = RetryExhaustedError(message)
        error.__dict__.update(last.__dict__, last_error=last)
    error.__cause__ = failure.cause
    annotate(error, record)
    return error


def _last_error(failure: Failure, record: CallRecord) -> Error:
    kind: type[Error] = TransientError if failure.category in TRANSIENT else PermanentError
    if failure.stop_reason is StopReason.SPEND_LIMIT:
        kind = SpendLimitError
    elif failure.in_stream:
        kind = StreamLimitError if failure.limit else StreamError
    error = kind(f"{failure.category}: {failure.message}" if failure.message else str(failure.category))
    error.record, error.failure = record, failure.replace(cause=None)  # a cause may not pickle
    for name in ("category", "stop_reason", "request_id", "retry_after", "attempts", "partial_text"):
        setattr(error, name, getattr(record, name))
    if failure.limit:
        error.__dict__.update(vars(failure.limit), partial_text=record.partial_text[:_PARTIAL_TEXT_CHARS])
    return error


def annotate(error: BaseException, record: CallRecord) -> None:
    """Tie any exception to its call: for `tryspan.record`, and in a note for whoever reads the traceback."""
    if vars(error).get(RECORD_ATTRIBUTE) is record:
        return
    vars(error)[RECORD_ATTRIBUTE] = record
    tries = [
        f"#{each.number} {each.category or each.state}{f' at fallback {each.target}' if each.target else ''} "
        f"(request {each.request_id or 'unknown'})"
        for each in record.attempts
    ]
    ending = f"{record.state}, {record.stop_reason}" if record.stop_reason else record.state
    note = f"tryspan: operation {record.operation_id!r} {ending}; {', '.join(tries) or 'no request was sent'}"
    note = "; skipped ".join([note, *record.skipped])
    vars(error).setdefault("__notes__", []).append(note)  # add_note fails on a frozen dataclass


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """`error`, what it was raised from, and so on."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def mix(error: Error, *others: Exception) -> Error:
    """A copy of `error` that is also an instance of the classes of `others`, with their attributes."""
    mixed: Error = _rebuild((type(error), *map(type, others)), error.args)
    for each in (*others, error):
        mixed.__dict__.update(each.__dict__)
    mixed.__cause__ = error.__cause__
    mixed.__suppress_context__ = True
    return mixed


def _rebuild(bases: tuple[Any, ...], args: tuple[Any, ...]) -> Any:
    kind = _mixed_class(bases) if len(bases) > 1 else bases[0]
    return kind.__new__(kind, *args)


@cache
def _mixed_class(bases: tuple[type[Exception], ...]) -> type[Exception]:
    return type(bases[0].__name__, bases, {"_mixed": bases, "__module__": "tryspan"})
