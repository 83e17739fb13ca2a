"""One signal's connection to a backend: the SDK's exporter, with its failures reported once."""

from __future__ import annotations

import logging
import os
from typing import Any

from .background import GRACE
from .loading import load
from .notices import warn_once
from .sdk_logs import describe, diverted, reason_in
from .settings import Destination

# How a backend for traces alone, such as Jaeger or Phoenix, answers metrics. None: the SDK's log has been silenced.
_NO_SUCH_SIGNAL = ("HTTP 404", "HTTP 405", "HTTP 501", "gRPC UNIMPLEMENTED", None)


class Link:
    def __init__(self, to: Destination, exporter: Any) -> None:
        self._to = to
        self._exporters = {os.getpid(): exporter}
        self._records: list[logging.LogRecord] = []

    @property
    def exporter(self) -> Any:
        """A forked child must neither use its parent's connection nor close it."""
        if (pid := os.getpid()) not in self._exporters:
            self._exporters[pid] = load(self._to)
        return self._exporters[pid]

    def send(self, batch: object) -> bool:
        with diverted() as self._records:
            try:
                if self.exporter.export(batch).name == "SUCCESS":
                    return True
                reason = reason_in(self._records)
            except Exception as error:
                reason = describe(error)
        if not (self._to.optional and reason in _NO_SUCH_SIGNAL):
            self.report(reason or "the export failed")
        return False

    def late(self) -> None:
        self.report(reason_in(self._records) or f"not done {GRACE:g} s after shutdown began")

    def report(self, reason: str) -> None:
        to = self._to
        warn_once(
            to.label,
            f"could not send {to.signal} to {to.label} ({reason}). Calls are not affected, but telemetry is being "
            "lost. Check the backend and the OTEL_EXPORTER_* variables. This is reported only once.",
        )
