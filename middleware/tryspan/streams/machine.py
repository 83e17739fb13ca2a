"""The state machine of an answer. It knows no provider, clock or span.

    new ──started──▶ open ──output──▶ streaming ──finished──▶ finished
     └────────────────┴──────────────────┴──failed, or any move not in the table──▶ failed

A finish reason is only noted. Whether the answer is whole is decided once, at `response.finished`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import StrEnum
from math import inf
from typing import Any

from ..core.errors import Fault, over_limit
from ..core.values import Category, Failure, Json, Outcome, State, Usage
from .choice import Choice
from .events import Event, Kind, Reason, ToolPiece


class Phase(StrEnum):
    NEW = "new"
    OPEN = "open"
    STREAMING = "streaming"
    FINISHED = "finished"
    FAILED = "failed"


_OUTPUTS = frozenset({Kind.TEXT, Kind.REFUSAL, Kind.REASONING, Kind.TOOL, Kind.OUTPUT})
_TEXT = Kind.TEXT
_NOTES = (Kind.PROGRESS, Kind.MODEL, Kind.RECAP, Kind.USAGE, Kind.REASON)
_ENDS = {Kind.FINISHED: Phase.FINISHED, Kind.FAILED: Phase.FAILED}

MOVES: dict[Phase, dict[Kind, Phase]] = {
    Phase.NEW: {Kind.STARTED: Phase.OPEN, Kind.PROGRESS: Phase.NEW, **_ENDS},
    Phase.OPEN: {
        **dict.fromkeys((Kind.STARTED, *_NOTES), Phase.OPEN),
        **dict.fromkeys(_OUTPUTS, Phase.STREAMING),
        **_ENDS,
    },
    Phase.STREAMING: {**dict.fromkeys((Kind.STARTED_LATE, *_NOTES, *_OUTPUTS), Phase.STREAMING), **_ENDS},
    Phase.FINISHED: dict.fromkeys((*_NOTES, Kind.FINISHED), Phase.FINISHED),
    Phase.FAILED: {},
}

_WORST_FIRST = (State.REFUSED, State.TRUNCATED, State.ACCEPTED, State.COMPLETED)
_MAX_CHOICES = 1024
_NO_REASON = (
    "the stream ended with no finish reason, so the answer may be cut; "
    "if this server never sends one, use StreamGuard(require_finish_reason=False)"
)


class Machine:
    def __init__(
        self,
        count_usage: Callable[[Json], Usage | None],
        *,
        choices: int = 1,
        require_reason: bool = True,
        max_chars: float = inf,
        expects_output: bool = False,
        ends_with_usage: bool = False,
        ignores_index: bool = False,
        continues: bool = False,
    ) -> None:
        """`expects_output`: an answer with neither output nor usage is no answer.

        `ends_with_usage`: usage on a frame of its own after all output, and then the end mark, will do for a reason.
        `ignores_index`: all events are of one choice, however the server numbers them.
        `continues`: this is a later piece of an answer, whose output and tool calls may all be in the earlier ones.
        """
        self.phase = Phase.NEW
        self.chunks = 0
        """How many frames had output."""
        self.settled = False
        """Every choice has its finish reason, the last of them on a frame with no output."""
        self.is_amid_text = False
        """The last frame added to the first choice's text, and no finish reason has come. `add_text` may follow."""
        self._count_usage, self._choices = count_usage, choices
        self._require_reason, self._max_chars = require_reason, max_chars
        self._expects_output, self._ends_with_usage = expects_output and not continues, ends_with_usage
        self._ignores_index, self._continues = ignores_index, continues
        self._response_id = self._model = ""
        self.first = Choice()
        self._said = {0: self.first}
        self._text = self.first.text
        self._chars = 0
        self._went_on = self._recapped = False
        self._reasons: dict[int, Reason] = {}
        self._unfinished: set[int] = set()
        self._usage: Usage | None = None
        self._usage_fields: Json = {}
        self._chunks_before_usage = 0

    def accept(self, events: Iterable[Event]) -> None:
        """Take the events of one frame. Raises `Fault`, and stays failed, if they break a rule."""
        had_output = had_reason = self.is_amid_text = False
        try:
            for kind, value, choice in events:
                move = _STEPS[self.phase].get(kind)
                if move is None:
                    known = kind if isinstance(kind, Kind) else "an unknown event"
                    raise Fault(Failure(Category.PROTOCOL, f"{known} came while the stream was {self.phase}"))
                phase, is_output, handle = move
                if choice:
                    choice = self._checked(choice)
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
            self.is_amid_text = kind is _TEXT and not (choice or self._reasons)
        elif had_reason:
            # Some gateways put "stop" on every frame, so it proves nothing before output or once more has followed.
            plain = not self.chunks and all(reason.meaning is State.COMPLETED for reason in self._reasons.values())
            self.settled = self._all_stopped() and not (plain or self._went_on)

    def add_text(self, piece: str) -> None:
        """As `accept` of one more piece of text, while `is_amid_text`."""
        self._chars += len(piece)
        if self._chars > self._max_chars:
            self._chars -= len(piece)
            return self.accept([(_TEXT, piece, 0)])  # which fails
        self.chunks += 1
        self._text.write(piece)
        return None

    def outcome(self) -> Outcome:
        """What has been said so far, in the state `running` unless the answer is whole."""
        whole = self.phase is Phase.FINISHED or (self.settled and self.phase is not Phase.FAILED)
        first = self.first
        outcome = Outcome(
            self._state() if whole else State.RUNNING,
            first.text.getvalue(),
            tuple([tool.call() for tool in first.tools]),
            self._usage,
            self._model or None,
            self._response_id or None,
            tuple([word for index in sorted(self._reasons) if (word := self._word(index))]),
            self.chunks,
            first.reasoning.getvalue(),
            (),
            first.refusal.getvalue(),
            first.text.tell() if first.is_commenting else first.answer_start,
            first.has_media,
        )
        if len(self._said) == 1:
            return outcome
        return outcome.replace(choices=tuple([self._outcome_of(index, whole) for index in sorted(self._said)]))

    def _outcome_of(self, index: int, whole: bool) -> Outcome:
        said = self._said[index]
        state = self._state_of(index) if whole else State.RUNNING
        calls = tuple([tool.call() for tool in said.tools])
        return Outcome(
            state, said.text.getvalue(), calls, reasoning=said.reasoning.getvalue(), refusal=said.refusal.getvalue()
        )

    def _word(self, index: int) -> str:
        reason = self._reasons[index]
        return (self._said[index].tools and reason.word_with_tools) or reason.word

    def _state(self) -> State:
        if len(self._said) == 1 == self._choices:
            return self._state_of(0)
        states = {self._state_of(index) for index in self._said}
        if len(self._unfinished | self._reasons.keys()) < self._choices:
            states.add(State.TRUNCATED)
        return next(state for state in _WORST_FIRST if state in states)

    def _state_of(self, index: int) -> State:
        said, reason = self._said[index], self._reasons.get(index)
        if said.refused or (reason and reason.meaning is State.REFUSED):
            return State.REFUSED
        if self._lacks_tool(index) or (said.tools and not all(tool.can_run() for tool in said.tools)):
            return State.TRUNCATED
        return reason.meaning if reason and isinstance(reason.meaning, State) else State.COMPLETED

    def _lacks_tool(self, index: int) -> bool:
        reason = self._reasons.get(index)
        if not (reason and reason.promises_tool) or self._continues:
            return False
        # Some gateways spread the one answer that was asked for over several choices.
        places = self._said.values() if self._choices == 1 else [self._said[index]]
        return not any(said.tools for said in places)

    def _checked(self, index: int) -> int:
        if self._ignores_index:
            return 0
        if not 0 < index < max(_MAX_CHOICES, self._choices):
            raise Fault(Failure(Category.PROTOCOL, "the index of a choice is impossible"))
        if index not in self._said:
            self._said[index] = Choice()
        return index

    def _all_stopped(self) -> bool:
        return not self._unfinished and len(self._reasons) >= self._choices

    def _count(self, piece: str) -> None:
        self._chars += len(piece)
        if self._chars > self._max_chars:
            raise over_limit("max_text_chars", int(self._max_chars), self._chars)

    def _on_started(self, names: tuple[str, str], _choice: int) -> None:
        self._response_id, self._model = names[0] or self._response_id, names[1] or self._model

    def _on_started_late(self, names: tuple[str, str], choice: int) -> None:
        if self._response_id or self._model:
            raise Fault(Failure(Category.PROTOCOL, "a second answer began in the middle of the first"))
        self._on_started(names, choice)

    def _on_progress(self, is_commentary: bool | None, _choice: int) -> None:
        if is_commentary is not None:
            said = self.first
            said.answer_start = said.text.tell() if said.is_commenting else said.answer_start
            said.is_commenting = is_commentary

    def _on_model(self, model: str, _choice: int) -> None:
        self._model = model or self._model

    def _on_text(self, piece: str, choice: int) -> None:
        self._count(piece)
        (self._said[choice].text if choice else self._text).write(piece)

    def _on_reasoning(self, piece: str, choice: int) -> None:
        self._count(piece)
        self._said[choice].reasoning.write(piece)

    def _on_refusal(self, piece: str, choice: int) -> None:
        self._count(piece)
        self._said[choice].refused = True
        self._said[choice].refusal.write(piece)

    def _on_output(self, is_media: bool | None, choice: int) -> None:
        self._said[choice].has_media |= bool(is_media)

    def _on_tool(self, piece: ToolPiece, choice: int) -> None:
        self._count(piece.id + piece.name + piece.arguments)
        self._chars -= self._said[choice].add_tool(piece)

    def _on_recap(self, events: list[Event], _choice: int) -> None:
        """The text is what the caller read, if there was any. Tool calls are completed from the recap."""
        streamed = {Kind.TEXT: self._text.tell() > 0, Kind.REFUSAL: self.first.refused, Kind.TOOL: False}
        streamed[Kind.PROGRESS] = streamed[Kind.TEXT]
        for kind, value, _ in events:
            self._recapped = self._recapped or (bool(value) if kind is Kind.TEXT else kind is not Kind.PROGRESS)
            if not streamed.get(kind, True):
                _HANDLERS[kind](self, value, 0)

    def _on_usage(self, fields: Json, _choice: int) -> None:
        self._usage_fields = {**self._usage_fields, **{k: v for k, v in fields.items() if v is not None}}
        self._chunks_before_usage = self.chunks
        try:
            self._usage = self._count_usage(self._usage_fields)
        except Fault:
            self._usage = None  # an answer is not thrown away for impossible counts

    def _on_reason(self, reason: Reason, choice: int) -> None:
        if isinstance(reason.meaning, Category):
            raise _given_up(reason, reason.meaning)
        # A gateway may repeat the reason as a plain "stop", which must not hide a "length".
        is_news = choice in self._unfinished and bool(reason.word)
        if is_news or choice not in self._reasons or reason.meaning is not State.COMPLETED:
            self._reasons[choice] = reason
        self._unfinished.discard(choice)

    def _on_finished(self, marked: bool, _choice: int) -> None:
        if self.phase is Phase.FINISHED:
            return
        if not self._all_stopped():
            if not marked or self.phase is Phase.NEW:
                raise Fault(Failure(Category.STREAM_INTERRUPTED, "the stream ended before the answer did"))
            has_reasons = self._reasons and self._unfinished <= self._reasons.keys()
            if self._require_reason and not (has_reasons or self._usage_came_last()):
                raise Fault(Failure(Category.STREAM_INTERRUPTED, _NO_REASON))
        is_empty = self.phase is Phase.OPEN and not self._recapped
        for index, reason in self._reasons.items():
            if reason.promises_tool and (is_empty or reason.meaning is not State.COMPLETED) and self._lacks_tool(index):
                raise _given_up(reason, Category.SERVER_ERROR)
        if is_empty and self._expects_output and not (self._usage and any(self._usage.counts)):
            explained = any(reason.meaning is not State.COMPLETED for reason in self._reasons.values())
            if not explained:
                raise Fault(Failure(Category.SERVER_ERROR, "the answer is empty, and no tokens were counted for it"))

    def _usage_came_last(self) -> bool:
        """A proxy adds an end mark to a cut stream, but only the server that finished knows the count."""
        is_counted = self._usage is not None and self._usage.output_tokens > 0
        return self._ends_with_usage and is_counted and 0 < self._chunks_before_usage == self.chunks

    def _on_failed(self, failure: Failure, _choice: int) -> None:
        raise Fault(failure)


_HANDLERS: dict[Kind, Callable[[Machine, Any, int], None]] = {
    Kind.STARTED: Machine._on_started,
    Kind.STARTED_LATE: Machine._on_started_late,
    Kind.PROGRESS: Machine._on_progress,
    Kind.MODEL: Machine._on_model,
    Kind.TEXT: Machine._on_text,
    Kind.REFUSAL: Machine._on_refusal,
    Kind.REASONING: Machine._on_reasoning,
    Kind.TOOL: Machine._on_tool,
    Kind.OUTPUT: Machine._on_output,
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


def _given_up(reason: Reason, category: Category) -> Fault:
    message = f"the provider gave up on the answer, with the finish reason {reason.word}"
    return Fault(Failure(category, message, code=reason.word))
