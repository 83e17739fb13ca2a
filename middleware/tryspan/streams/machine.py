"""The state machine of an answer. It knows no provider, clock or span.

    new ──started──▶ open ──output──▶ streaming ──finished──▶ finished
     └────────────────┴──────────────────┴──failed, or any move not in the table──▶ failed

A finish reason is only noted. Whether the answer is whole is decided once, at `response.finished`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from io import StringIO
from math import inf
from typing import Any

from ..core.errors import Fault, over_limit
from ..core.values import Category, Failure, Json, Outcome, State, ToolCall, Usage
from .events import Event, Kind, Reason, ToolPiece


class Phase(StrEnum):
    NEW = "new"
    OPEN = "open"
    STREAMING = "streaming"
    FINISHED = "finished"
    FAILED = "failed"


_OUTPUTS = frozenset({Kind.TEXT, Kind.REFUSAL, Kind.REASONING, Kind.TOOL, Kind.OUTPUT})
_NOTES = (Kind.PROGRESS, Kind.RECAP, Kind.USAGE, Kind.REASON)
_ENDS = {Kind.FINISHED: Phase.FINISHED, Kind.FAILED: Phase.FAILED}

MOVES: dict[Phase, dict[Kind, Phase]] = {
    Phase.NEW: {Kind.STARTED: Phase.OPEN, Kind.PROGRESS: Phase.NEW, **_ENDS},
    Phase.OPEN: {
        **dict.fromkeys((Kind.STARTED, *_NOTES), Phase.OPEN),
        **dict.fromkeys(_OUTPUTS, Phase.STREAMING),
        **_ENDS,
    },
    Phase.STREAMING: {**dict.fromkeys((*_NOTES, *_OUTPUTS), Phase.STREAMING), **_ENDS},
    Phase.FINISHED: dict.fromkeys((*_NOTES, Kind.FINISHED), Phase.FINISHED),
    Phase.FAILED: {},
}

_WORST_FIRST = (State.REFUSED, State.TRUNCATED, State.ACCEPTED, State.COMPLETED)
_MAX_CHOICES = 1024
_NO_REASON = (
    "the stream ended with no finish reason, so the answer may be cut; "
    "if this server never sends one, use StreamGuard(require_finish_reason=False)"
)


@dataclass
class _Tool:
    id: str
    name: str
    is_json: bool
    arguments: StringIO = field(default_factory=StringIO)
    extra: Json | None = None
    closed: bool = False
    """Its latest piece ended in a brace."""

    def is_whole(self) -> bool:
        return self.closed and _is_json(self.arguments.getvalue())

    def call(self) -> ToolCall:
        return ToolCall(self.id, self.name, self.arguments.getvalue() or ("{}" if self.is_json else ""), self.extra)


class Machine:
    def __init__(
        self,
        count_usage: Callable[[Json], Usage | None],
        *,
        choices: int = 1,
        require_reason: bool = True,
        max_chars: float = inf,
    ) -> None:
        self.phase = Phase.NEW
        self.chunks = 0
        """How many frames had output."""
        self.settled = False
        """Every choice has its finish reason, the last of them on a frame with no output."""
        self._count_usage, self._choices = count_usage, choices
        self._require_reason, self._max_chars = require_reason, max_chars
        self._response_id = self._model = ""
        self._text, self._reasoning = StringIO(), StringIO()
        self._chars = 0
        self._refused = self._went_on = False
        self._tools: list[_Tool] = []
        self._slots: dict[object, _Tool] = {}
        self._by_id: dict[str, _Tool] = {}
        self._reasons: dict[int, Reason] = {}
        self._unfinished: set[int] = set()
        self._usage: Usage | None = None

    def accept(self, events: Iterable[Event]) -> None:
        """Take the events of one frame. Raises `Fault`, and stays failed, if they break a rule."""
        had_output = had_reason = False
        try:
            for kind, value, choice in events:
                move = _STEPS[self.phase].get(kind)
                if move is None:
                    known = kind if isinstance(kind, Kind) else "an unknown event"
                    raise Fault(Failure(Category.PROTOCOL, f"{known} came while the stream was {self.phase}"))
                phase, is_output, handle = move
                if choice and not 0 < choice < _MAX_CHOICES:
                    raise Fault(Failure(Category.PROTOCOL, "the index of a choice is impossible"))
                if is_output:
                    had_output = True
                    self._unfinished.add(choice)
                    self._went_on = self._went_on or choice in self._reasons
                elif kind is Kind.REASON:
                    had_reason = True
                if handle:
                    handle(self, value, choice)
                self.phase = phase
        except Fault:
            self.phase = Phase.FAILED
            raise
        if had_output:
            self.chunks += 1
            self.settled = False
        elif had_reason:
            # Some gateways put "stop" on every frame, so it proves nothing before output or once more has followed.
            plain = not self.chunks and all(reason.meaning is State.COMPLETED for reason in self._reasons.values())
            self.settled = self._all_stopped() and not (plain or self._went_on)

    def outcome(self) -> Outcome:
        """What has been said so far, in the state `running` unless the answer is whole."""
        whole = self.phase is Phase.FINISHED or (self.settled and self.phase is not Phase.FAILED)
        return Outcome(
            self._state() if whole else State.RUNNING,
            self._text.getvalue(),
            tuple([tool.call() for tool in self._tools]),
            self._usage,
            self._model or None,
            self._response_id or None,
            tuple([reason.word for _, reason in sorted(self._reasons.items()) if reason.word]),
            self.chunks,
            self._reasoning.getvalue(),
        )

    def _state(self) -> State:
        states = {reason.meaning for reason in self._reasons.values()}
        if self._refused:
            states.add(State.REFUSED)
        if self._tools and not all(_is_json(tool.arguments.getvalue()) for tool in self._tools if tool.is_json):
            states.add(State.TRUNCATED)
        for state in _WORST_FIRST:
            if state in states:
                return state
        return State.COMPLETED

    def _all_stopped(self) -> bool:
        return not self._unfinished and len(self._reasons) >= self._choices

    def _count(self, piece: str) -> None:
        self._chars += len(piece)
        if self._chars > self._max_chars:
            raise over_limit("max_text_chars", int(self._max_chars), self._chars)

    def _on_started(self, names: tuple[str, str], _choice: int) -> None:
        self._response_id, self._model = names[0] or self._response_id, names[1] or self._model

    def _on_text(self, piece: str, choice: int) -> None:
        self._count(piece)
        if not choice:
            self._text.write(piece)

    def _on_reasoning(self, piece: str, choice: int) -> None:
        self._count(piece)
        if not choice:
            self._reasoning.write(piece)

    def _on_refusal(self, piece: str, _choice: int) -> None:
        self._count(piece)
        self._refused = True

    def _on_tool(self, piece: ToolPiece, choice: int) -> None:
        arguments = piece.arguments
        self._count(piece.id + piece.name + arguments)
        if choice:
            return
        tool = self._slots.get(piece.slot)
        if tool is None or piece.id or piece.name or piece.extra:
            tool = self._tool_of(piece, tool)
        self._slots[piece.slot] = self._slots[None] = self._by_id[tool.id] = tool
        if piece.whole and arguments:
            self._chars -= tool.arguments.tell()
            tool.arguments = StringIO()
        if tool.arguments.write(arguments):
            tool.closed = arguments.rstrip().endswith("}")

    def _tool_of(self, piece: ToolPiece, tool: _Tool | None) -> _Tool:
        """Some servers give every call the same index, and some change the ID of a call half way."""
        if piece.id and not (tool and tool.id == piece.id) and (piece.whole or not piece.name):
            tool = self._by_id.get(piece.id, tool)
        if tool is None or self._starts_another(tool, piece):
            tool = _Tool(piece.id, piece.name, piece.is_json)
            if piece.for_caller:
                self._tools.append(tool)
        tool.id, tool.name, tool.extra = tool.id or piece.id, tool.name or piece.name, piece.extra or tool.extra
        return tool

    @staticmethod
    def _starts_another(tool: _Tool, piece: ToolPiece) -> bool:
        if piece.id and tool.id:
            return piece.id != tool.id and (bool(piece.name) or tool.is_whole())
        if piece.name and tool.name:
            return piece.name != tool.name or (piece.arguments[:1] == "{" and not piece.whole and tool.is_whole())
        return False

    def _on_recap(self, events: list[Event], _choice: int) -> None:
        """The text is what the caller read, if there was any. Tool calls are completed from the recap."""
        has_text = self._text.tell() > 0
        for kind, value, choice in events:
            if kind is Kind.REFUSAL:
                self._refused = True
            elif kind is Kind.TOOL or (kind is Kind.TEXT and not has_text):
                _HANDLERS[kind](self, value, choice)

    def _on_usage(self, fields: Json, _choice: int) -> None:
        earlier = self._usage.raw if self._usage else {}
        self._usage = self._count_usage({**earlier, **{k: v for k, v in fields.items() if v is not None}})

    def _on_reason(self, reason: Reason, choice: int) -> None:
        if isinstance(reason.meaning, Category):
            message = f"the provider gave up on the answer, with the finish reason {reason.word}"
            raise Fault(Failure(reason.meaning, message, code=reason.word))
        # A gateway may repeat the reason as a plain "stop", which must not hide a "length".
        if choice in self._unfinished or choice not in self._reasons or reason.meaning is not State.COMPLETED:
            self._reasons[choice] = reason
        self._unfinished.discard(choice)

    def _on_finished(self, marked: bool, _choice: int) -> None:
        if self.phase is Phase.FINISHED or self._all_stopped():
            return
        if not marked or self.phase is Phase.NEW:
            raise Fault(Failure(Category.STREAM_INTERRUPTED, "the stream ended before the answer did"))
        if self._require_reason and not (self._reasons and self._unfinished <= self._reasons.keys()):
            raise Fault(Failure(Category.STREAM_INTERRUPTED, _NO_REASON))

    def _on_failed(self, failure: Failure, _choice: int) -> None:
        raise Fault(failure)


_HANDLERS: dict[Kind, Callable[[Machine, Any, int], None]] = {
    Kind.STARTED: Machine._on_started,
    Kind.TEXT: Machine._on_text,
    Kind.REFUSAL: Machine._on_refusal,
    Kind.REASONING: Machine._on_reasoning,
    Kind.TOOL: Machine._on_tool,
    Kind.RECAP: Machine._on_recap,
    Kind.USAGE: Machine._on_usage,
    Kind.REASON: Machine._on_reason,
    Kind.FINISHED: Machine._on_finished,
    Kind.FAILED: Machine._on_failed,
}
_STEPS = {
    phase: {kind: (following, kind in _OUTPUTS, _HANDLERS.get(kind)) for kind, following in moves.items()}
    for phase, moves in MOVES.items()
}


def _is_json(arguments: str) -> bool:
    """No arguments at all are whole too: that is how some servers call a function that takes none."""
    try:
        json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return False
    return True
