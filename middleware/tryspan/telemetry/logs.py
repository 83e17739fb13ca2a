"""`Logs` writes one line for each retry and each failed call, from the attributes of their spans. It only listens."""

from __future__ import annotations

import logging

from ..core.journal import Attempt, Journal, Listener
from ..core.layer import Layer
from ..core.listeners import log
from . import attributes


class Logs(Layer, Listener):
    place = "Logs"

    def retry_planned(self, attempt: Attempt) -> None:
        if log.isEnabledFor(logging.WARNING):
            _write("retrying", attributes.attempt_facts(attempt))

    def call_ended(self, journal: Journal) -> None:
        if journal.failure and log.isEnabledFor(logging.WARNING):
            facts = {"tryspan.operation.id": journal.operation_id, "error.type": attributes.error_type(journal)}
            call = journal.answering.call if journal.answering else journal.opening
            _write("call failed", {**facts, **attributes.identity(call), **attributes.call_end(journal)})


def _write(event: str, facts: attributes.Attributes) -> None:
    # repr keeps a line break in an operation's ID from starting a line of its own.
    pairs = (f"{name}={round(value, 3) if type(value) is float else value!r}" for name, value in facts.items())
    log.warning("%s: %s", event, " ".join(pairs), extra={"tryspan": facts})
