"""Keeps the SDK's log lines about our exporters out of the logs: they repeat, and they quote URLs and headers."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum
from http import HTTPStatus

from .notices import warn_once

_heard: ContextVar[list[logging.LogRecord] | None] = ContextVar("tryspan_sdk_logs", default=None)
_STATUSES = {key: f"HTTP {status.value}" for status in HTTPStatus for key in (status.value, status.phrase)}


@contextmanager
def diverted(*, relay: bool = False) -> Iterator[list[logging.LogRecord]]:
    """Collects what the SDK logs in this block. The application's own exporters are heard as before.

    `relay` passes each complaint on once, without the values that it quotes.
    """
    records: list[logging.LogRecord] = []
    token = _heard.set(records)
    try:
        yield records
    finally:
        _heard.reset(token)
        for record in records:
            if relay and record.levelno >= logging.WARNING:
                warn_once(record.msg, f"the OpenTelemetry SDK says: {re.sub('%[a-z]', '...', record.msg)}")


def reason_in(records: list[logging.LogRecord]) -> str | None:
    """The latest status or error. An exporter returns only success or failure, so its log is the one source."""
    values = (value for record in reversed(records) for value in record.args or ())
    timed_out = "timed out" if any("timeout" in record.msg for record in records) else None  # logged with no values
    return next(filter(None, map(describe, values)), timed_out)


def describe(value: object) -> str | None:
    """Names only, never free text, which could hold a credential."""
    if isinstance(value, BaseException):
        cause = value.__cause__ or value.__context__
        return describe(cause) if cause else type(value).__name__
    if isinstance(value, int | str):
        return _STATUSES.get(value)
    return f"gRPC {value.name}" if isinstance(value, Enum) else None


def _divert(record: logging.LogRecord) -> bool:
    records = _heard.get()
    if records is not None:
        records.append(record)
    return records is None


for _name in (
    "exporter.otlp.proto.grpc.exporter",
    "exporter.otlp.proto.http._common",
    "exporter.otlp.proto.http.metric_exporter",
    "exporter.otlp.proto.http.trace_exporter",
    "sdk._shared_internal",
    "sdk.trace.export",
    "util.re",
):
    logging.getLogger(f"opentelemetry.{_name}").filters.insert(0, _divert)  # ahead of the SDK's filter of repeats
