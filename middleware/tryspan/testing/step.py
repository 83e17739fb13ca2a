"""One step of a script, in no provider's format; and one request, as the scripted provider received it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ..core.values import Category, Frozen, Json, State, ToolCall

Break = Literal["cut", "reset", "stall", "keep_alive", "error", "flood"]


@dataclass(frozen=True)
class Step(Frozen):
    """Make these with the functions of `replies` and `faults`."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    vectors: tuple[tuple[float, ...], ...] = ()
    """For a request for embeddings. With none, they are made from its inputs."""
    state: State = State.COMPLETED
    usage: tuple[int, int] | None = None
    error: Category | None = None
    """An error reply; or with `breaks="error"`, an error event."""
    retry_after: float | None = None
    breaks: Break | None = None
    after: int | None = None
    """How many words go out before the break. None: all of them."""
    latency: float = 0.0
    interval: float = 0.0
    headers: Mapping[str, str] = field(default_factory=dict)
    raw: tuple[int, tuple[bytes, ...]] | None = None
    """A status and the pieces of a body, to send as they are."""

    @property
    def words(self) -> list[str]:
        """The text, in the pieces that a stream sends."""
        return re.findall(r"\s*\S+\s*|\s+", self.text)

    @property
    def tokens(self) -> tuple[int, int]:
        return self.usage or (10, len(self.words) + len(self.tool_calls))


@dataclass(frozen=True)
class Received:
    method: str
    url: str
    body: Json | None
    """The JSON, if it was JSON."""
    model: str | None
    stream: bool
    at: float
    """By the provider's clock."""
    key: str | None = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    content: bytes = field(repr=False)
    provider: str = ""
    """As spans name it. For a host that tryspan does not know, the one whose API the request is in."""
    api: str | None = None
    """`chat`, `responses`, `anthropic` or `gemini`; None for any other endpoint."""

    def __getitem__(self, name: str) -> Any:
        return (self.body or {})[name]
