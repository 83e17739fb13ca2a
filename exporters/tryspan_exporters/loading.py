"""Builds the SDK's parts, which read their own variables. What cannot be built is a warning, never an error."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points
from typing import Any

from .notices import warn_once
from .sdk_logs import describe, diverted
from .settings import Destination, tidy_variables


class _NotInstalled(Exception):
    pass


def load(to: Destination) -> Any:
    """The exporter, or the reader of one that is scraped. Only it is imported: gRPC is slow, and starts threads."""
    for entry in entry_points(group=f"opentelemetry_{to.signal}_exporter", name=to.exporter):
        with tidy_variables(), diverted(relay=True):
            return entry.load()(**to.options)
    raise _NotInstalled(f"OTEL_{to.signal.upper()}_EXPORTER names {to.exporter!r}, but no installed package has it")


@contextmanager
def setting_up(what: str) -> Iterator[None]:
    try:
        with tidy_variables():
            yield
    except _NotInstalled as error:
        warn_once(str(error), f"{error}. It is left out.")
    except Exception as error:
        kind = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else describe(error)
        reason = ", ".join([str(kind), *re.findall(r"\bOTEL_[A-Z_]+", str(error))])  # the rest could be secret
        warn_once(reason, f"could not set up {what} ({reason}). Calls are not affected. Check the OTEL_* variables.")
