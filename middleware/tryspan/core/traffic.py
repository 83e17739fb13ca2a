"""What this process has lately sent to one endpoint. The chain keeps it, and policies read it."""

from __future__ import annotations

from functools import partial
from math import inf

from .journal import Attempt
from .request import BaseCall
from .store import Store
from .values import FINISHED

_FADING = 0.95  # for each answer, so that one slow answer is forgotten after some dozens
_SPARE_SHARE, _SPARE_SECONDS = 1.25, 0.5
_REMEMBER_CANCEL_SECONDS = 60.0


class Traffic:
    def __init__(self, call: BaseCall) -> None:
        self.target, self.endpoint, self.model = call.target, call.endpoint, call.model
        self.waiting: set[object] = set()
        """One for each call that stands in a line."""
        self.last_key: str | None = None
        self.last_refusal: str | None = None
        """The category, if the provider refused `last_key`."""
        self.last_ended = -inf
        self.slowest_answer: float | None = None
        """In seconds. None until one has come."""
        self._cancelled_after = self._remembered_until = inf
        self._under_way: dict[Attempt, float] = {}

    def add(self, attempt: Attempt) -> None:
        self._under_way[attempt] = attempt.started
        attempt.on_end(self._remove)

    @property
    def count(self) -> int:
        return len(self._under_way)

    def under_way(self) -> list[float]:
        """When each request that has not ended was sent, the oldest first."""
        return list(self._under_way.values())

    def last_moment(self, started: float, seconds: float) -> float:
        """The latest time to send a request whose answer is to be in `seconds` after `started`."""
        if self.slowest_answer is None:
            return started + seconds / 2
        return started + seconds - self.slowest_answer * _SPARE_SHARE - _SPARE_SECONDS

    def note_cancellation(self, seconds: float, now: float) -> None:
        """A caller cancelled after `seconds`. It may have a timeout of its own, so expect the same of others."""
        self._cancelled_after, self._remembered_until = seconds, now + _REMEMBER_CANCEL_SECONDS

    def is_too_late(self, started: float, timeout: float, now: float) -> bool:
        """Whether the caller would probably be gone before the answer to a request sent now."""
        return now > self.last_moment(
            started, min(timeout, self._cancelled_after) if now < self._remembered_until else timeout
        )

    def _remove(self, attempt: Attempt) -> None:
        del self._under_way[attempt]
        if attempt.status and (key := attempt.call.credential):
            failure = attempt.failure
            self.last_key, self.last_ended = key.id, attempt.ended or 0.0
            self.last_refusal = str(failure.category) if failure and failure.is_key_fault else None
        if attempt.ended is not None and attempt.outcome.state in FINISHED:
            self.slowest_answer = max(attempt.ended - attempt.started, (self.slowest_answer or 0.0) * _FADING)


def traffic_of(call: BaseCall, store: Store) -> Traffic:
    return store.local((Traffic, call.target.origin, call.endpoint), partial(Traffic, call))


def all_traffic(store: Store) -> list[Traffic]:
    return store.locals_of(Traffic)
