"""`Logs` writes one line for each retry and each call with no whole answer, from the attributes of their spans."""

from __future__ import annotations

import logging

from ..core.journal import Attempt, Journal, Listener
from ..core.layer import Layer
from ..core.listeners import log
from ..core.values import State
from . import attributes

_EVENTS = {State.FAILED: "call failed", State.TRUNCATED: "answer truncated", State.REFUSED: "answer refused"}


class Logs(Layer, Listener):
    place = "Logs"

    def retry_planned(self, attempt: Attempt) -> None:
        if log.isEnabledFor(logging.WARNING):
            _write("retrying", attempt.journal, attributes.attempt_facts(attempt))

    def call_ended(self, journal: Journal) -> None:
        if (event := _EVENTS.get(journal.outcome.state)) and log.isEnabledFor(logging.WARNING):
            call = journal.answering.call if journal.answering else journal.opening
            failure = {"error.type": attributes.error_type(journal)} if journal.failure else {}
            _write(event, journal, {**failure, **attributes.identity(call), **attributes.call_end(journal)})


def _write(event: str, journal: Journal, facts: attributes.Attributes) -> None:
    facts = {**journal.attributes, **({"trace_id": journal.trace_id} if journal.trace_id else {}), **facts}
    # repr keeps a line break in an operation's ID or attributes from starting a line of its own.
    pairs = (
        f"{repr(name)[1:-1]}={round(value, 6) if type(value) is float else value!r}" for name, value in facts.items()
    )
    log.warning("%s: %s", event, " ".join(pairs), extra={"tryspan": facts})
