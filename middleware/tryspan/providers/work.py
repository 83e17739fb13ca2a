"""Endpoints that put a model to work, and are not inference: only how the work ended and what it used are read."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

from ..core.errors import Fault
from ..core.json_values import as_dict, as_text, is_filled, loads
from ..core.values import COMPLETED, Category, Failure, Json, Outcome, State, Usage
from ..streams.events import OUTPUT, PROGRESS, Event, Kind, Reason
from .dialect import Dialect, failed, started, usage_events
from .failures import failure_of

_GIVEN_UP = {"failed": Category.SERVER_ERROR, "cancelled": Category.UNKNOWN, "expired": Category.UNKNOWN}


class Work(Dialect):
    """A reply that it cannot read, such as audio or plain text, passes as it would without it."""

    guarded = True
    reads_replies = True
    statuses: ClassVar[Mapping[str, State]] = {}
    """What a `status` means, unless it is one of those for work that was given up."""

    def work_in(self, event: Json) -> Json:
        """The part of a stream's event that has the work's `status` and `usage`, as a whole reply does."""
        return event

    def error_of(self, work: Json) -> Any:
        return work.get("error")

    def is_last(self, event: Json) -> bool:
        """Whether the stream may end after it, though it has no status that says so."""
        return False

    def is_preamble(self, event: Json) -> bool:
        return False

    def count(self, raw: Json) -> Usage | None:
        return None

    def usage(self, raw: Json) -> Usage | None:
        with suppress(Fault):
            return self.count(raw)
        return None

    def may_be_queued(self, body: Json) -> bool:
        return True

    def is_event_stream(self, headers: Mapping[str, str]) -> bool:
        return "event-stream" in headers.get("content-type", "")

    def read_whole(self, content: bytes, body: Json | None = None) -> tuple[Outcome, Failure | None]:
        try:
            work = as_dict(loads(content) if content[:64].lstrip()[:1] == b"{" else None)
        except ValueError:
            return COMPLETED, None
        status, (_, (name, model), _) = as_text(work.get("status")), started(work)
        failure = failure_of(work) if not status and is_filled(work.get("error")) else self.failure_in(work)
        state = State.RUNNING if failure else self.statuses.get(status, State.COMPLETED)
        usage = self.usage(as_dict(work.get("usage")))
        return Outcome(state, usage=usage, model=model or None, response_id=name or None), failure

    def frame_events(self, data: Json, opening: bool) -> list[Event]:
        work = self.work_in(data)
        status = as_text(work.get("status"))
        state = self.statuses.get(status)
        ends = self.is_last(data) or state not in (None, State.ACCEPTED)
        events = [started(work)] if opening else []
        events.append(OUTPUT if opening and (ends or not self.is_preamble(data)) else PROGRESS)
        events += usage_events(work.get("usage"))
        if failure := self.failure_in(work):
            events.append(failed(failure))
        elif ends:
            events.append((Kind.REASON, Reason(status if state else "", state or State.COMPLETED), 0))
        return events

    def shows_failure(self, data: Any) -> bool:
        return type(data) is dict and not data.get("error") and self.failure_in(self.work_in(data)) is not None

    def failure_in(self, work: Json) -> Failure | None:
        status, error = as_text(work.get("status")), self.error_of(work)
        if status not in _GIVEN_UP:
            return None
        if is_filled(error):
            return failure_of({"error": error})
        return Failure(_GIVEN_UP[status], f"the provider ended the work as {status}", code=status)
