"""Every pair of phase and event, against a table written out here by hand."""

import pytest

from tryspan import Category, Failure, Fault, State
from tryspan.providers.openai.chat import Chat
from tryspan.streams.events import Kind, Reason, ToolPiece
from tryspan.streams.machine import Machine, Phase

VALUES = {
    Kind.STARTED: ("id", "model"),
    Kind.STARTED_LATE: ("id", "model"),
    Kind.MODEL: "model",
    Kind.PROGRESS: None,
    Kind.TEXT: "a",
    Kind.REFUSAL: "no",
    Kind.REASONING: "hm",
    Kind.TOOL: ToolPiece(0, "id", "f", "{}"),
    Kind.OUTPUT: None,
    Kind.RECAP: [],
    Kind.USAGE: {"prompt_tokens": 1},
    Kind.REASON: Reason("stop", State.COMPLETED),
    Kind.FINISHED: True,
    Kind.FAILED: Failure(Category.OVERLOADED),
    "response.unheard_of": None,
}
WAYS_IN = {
    Phase.NEW: [],
    Phase.OPEN: [Kind.STARTED, Kind.REASON],
    Phase.STREAMING: [Kind.STARTED, Kind.TEXT, Kind.REASON],
    Phase.FINISHED: [Kind.STARTED, Kind.REASON, Kind.FINISHED],
    Phase.FAILED: [Kind.FAILED],
}
# In the order of VALUES. n, o, s, f: the next phase. Failures: P protocol, I interrupted, E the provider's error.
EXPECTED = {
    Phase.NEW: "o P P n P P P P P P P P I E P",
    Phase.OPEN: "o P o o s s s s s o o o f E P",
    Phase.STREAMING: "P P s s s s s s s s s s f E P",
    Phase.FINISHED: "P P f f P P P P P f f f f P P",
    Phase.FAILED: "P P P P P P P P P P P P P P P",
}
FAILURES = {"protocol": "P", "stream_interrupted": "I", "overloaded": "E"}


def take(machine, kind):
    try:
        machine.accept([(kind, VALUES[kind], 0)])
    except Fault as fault:
        assert machine.phase is Phase.FAILED
        return FAILURES[fault.failure.category]
    return machine.phase[0]


def test_the_table_here_covers_the_machine():
    assert set(Kind) < set(VALUES)
    assert set(Phase) == set(EXPECTED)


@pytest.mark.parametrize("phase", Phase)
def test_every_event_in_every_phase(phase):
    seen = []
    for kind in VALUES:
        machine = Machine(Chat().usage)
        for earlier in WAYS_IN[phase]:
            take(machine, earlier)
        assert machine.phase is phase
        seen.append(take(machine, kind))
    assert " ".join(seen) == EXPECTED[phase]


def test_an_id_that_two_calls_share_means_the_one_that_was_written_to_last():
    pieces = [
        ToolPiece(0, "same", "first"),
        ToolPiece(1, "same", "second"),
        ToolPiece(0, arguments='{"x"'),
        ToolPiece(2, "same", arguments=": 1}"),
    ]
    machine = Machine(Chat().usage)
    machine.accept([(Kind.STARTED, ("", ""), 0), *((Kind.TOOL, piece, 0) for piece in pieces)])
    calls = machine.outcome().tool_calls
    assert [(call.name, call.arguments) for call in calls] == [("first", '{"x": 1}'), ("second", "{}")]
