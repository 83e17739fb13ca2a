"""Agent sessions. Their streams outlive a turn, and may be silent for as long as a person takes to approve a tool."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from ...core.dialect import Watcher
from ...core.json_values import as_dict, as_name, as_text
from ...core.values import Failure, Json, Outcome, State
from ..failures import failure_of
from .work import Metered

_PREFIX = "agent.session."


class Session(Metered):
    """The request that makes a session, and may run its first turn."""

    guarded = False
    statuses: ClassVar = {
        **dict.fromkeys(("idle", "requires_action"), State.COMPLETED),
        "in_progress": State.ACCEPTED,
        "budget_reached": State.TRUNCATED,
    }

    def watcher(self, headers: Mapping[str, str]) -> Watcher | None:
        return _Turns(self, State.RUNNING) if self.is_event_stream(headers) else None


class SessionEvents(Session):
    """A subscription. It may end with nothing said, and any number of them may see the same usage."""

    reads_replies = False

    def count(self, raw: Json) -> None:
        return None

    def watcher(self, headers: Mapping[str, str]) -> Watcher | None:
        return _Turns(self, State.COMPLETED) if self.is_event_stream(headers) else None


class _Turns(Watcher):
    """Follows the root agent's latest turn. A subagent's failure is the root agent's to deal with."""

    def __init__(self, dialect: Session, state: State) -> None:
        self._dialect = dialect
        self._in_turn = self._had_turn = False
        self._error: Failure | None = None
        self.outcome = Outcome(state)

    def see(self, event: Json) -> None:
        kind = as_text(event.get("type")).removeprefix(_PREFIX)
        turn, session = as_dict(event.get("turn")), as_dict(event.get("session"))
        if turn.get("subagent_id"):
            return
        if kind == "error":  # it stands until the session says how it is; a turn that has ended is none the worse
            if self.failure is self._error and (self._in_turn or not self._had_turn):
                self.failure = self._error = failure_of(event)
        elif kind == "created":
            self.outcome = self.outcome.replace(response_id=as_name(session.get("id")) or None)
        elif kind in ("turn.completed", "turn.failed", "turn.cancelled"):
            self._end_turn({**turn, "status": kind.removeprefix("turn.")}, event.get("usage") or turn.get("usage"))
        elif kind in ("turn.created", "turn.in_progress") or (kind.startswith("turn.") and not self._had_turn):
            self._in_turn, self.failure, self._error = True, None, None
            self._note(State.RUNNING)
        elif kind == "in_progress":
            self._note(State.RUNNING)
        elif kind == "failed" or (kind == "expired" and (self._in_turn or self.outcome.state is State.RUNNING)):
            self.failure = self._dialect.failure_in({**session, "status": kind})
        elif kind in self._dialect.statuses and not (kind == "idle" and self._in_turn):
            self.failure, self._error = None if self.failure is self._error else self.failure, None
            self._note(self._dialect.statuses[kind])
        if usage := self._dialect.usage(as_dict(session.get("usage"))):  # so far, and with its subagents
            self.outcome = self.outcome.replace(usage=usage) if any(usage.counts) else self.outcome

    def _end_turn(self, turn: Json, usage: object) -> None:
        self._in_turn, self._had_turn, self.failure = False, True, self._dialect.failure_in(turn)
        counted = self._dialect.usage(as_dict(usage))
        self.outcome = self.outcome.replace(state=State.COMPLETED, usage=counted or self.outcome.usage)

    def _note(self, state: State) -> None:
        self.outcome = self.outcome.replace(state=state)
