"""The rows of the tables in which each provider's folder lists its endpoints and its hosts."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ..core.values import Json
from .dialect import Dialect

UNREAD = Dialect()


class Endpoint(NamedTuple):
    path: str
    """A regular expression. Groups named `model` and `stream` are for an API that has those in its path."""
    dialect: Dialect = UNREAD
    safe_to_repeat: bool | Callable[[Json], bool] = False
    """Whether a POST that is not inference may be sent twice, or a function that tells from its body."""
    method: str = "POST"
    query: str = ""
    """A regular expression that the query must have."""


class Host(NamedTuple):
    provider: str
    domain: str = ""
    port: int | None = None
    """For a server that people run themselves, under any name."""
    usage_on_request: bool = False
    """It is known to accept a request for a stream's usage."""
