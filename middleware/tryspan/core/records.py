"""`tryspan.record`: from something that a call gave the caller, back to the call."""

from __future__ import annotations

import weakref
from typing import Any, Protocol, TypeVar

from .errors import RECORD_ATTRIBUTE, causes_of
from .values import CallRecord

T = TypeVar("T")


class HasRecord(Protocol):
    @property
    def record(self) -> CallRecord: ...


# By identity and outside the object, so that a reply compares, dumps and pickles as the SDK made it.
_JOURNALS: dict[int, tuple[weakref.ref[Any], HasRecord]] = {}
# Where the SDKs' stream helpers and raw responses keep the HTTP response.
RESPONSE_ATTRIBUTES = ("http_response", "response", "_response")


def remember(result: T, journal: HasRecord) -> T:
    key, journals = id(result), _JOURNALS
    known = journals.get(key)
    # None, str and dict take no weak reference.
    if not (known and known[1] is journal) and type(result).__weakrefoffset__:
        journals[key] = weakref.ref(result, lambda _: journals.pop(key, None)), journal
    return result


def source_of(result: object) -> HasRecord | None:
    for each in (result, *(getattr(result, name, None) for name in RESPONSE_ATTRIBUTES)):
        if entry := _JOURNALS.get(id(each)):
            return entry[1]
    return None


def record(result: object) -> CallRecord:
    """The record of the call behind a reply, a stream or an exception. A running call gives its state so far."""
    if isinstance(result, BaseException):
        for cause in causes_of(result):  # a framework may have raised its own error from ours
            if isinstance(found := vars(cause).get(RECORD_ATTRIBUTE), CallRecord):
                return found
    if source := source_of(result):
        return source.record
    raise LookupError(
        f"this {type(result).__name__} did not come straight from a wrapped client's call; "
        "for copies and for results that a helper put together, use `op.calls` of a tryspan.operation"
    )
