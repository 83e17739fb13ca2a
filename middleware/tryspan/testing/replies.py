"""Steps that answer. A plain string in a script is `text(...)`."""

from __future__ import annotations

import json as _json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic_core import to_json

from ..core.values import State, ToolCall
from .step import Step


def text(
    text: str,
    *,
    reasoning: str = "",
    usage: tuple[int, int] | None = None,
    latency: float = 0.0,
    interval: float = 0.0,
    headers: Mapping[str, str] | None = None,
) -> Step:
    """`latency` passes before the headers, and `interval` before each event of a stream."""
    return Step(text, reasoning=reasoning, usage=usage, latency=latency, interval=interval, headers=headers or {})


def json(value: Any, *, usage: tuple[int, int] | None = None) -> Step:
    """An answer whose text is the JSON of a value, a dataclass or a pydantic model, as structured output is."""
    return Step(to_json(value, by_alias=True).decode(), usage=usage)


def embedding(*vectors: Iterable[float]) -> Step:
    """One vector for each input of a request for embeddings."""
    try:
        return Step(vectors=tuple(tuple(map(float, each)) for each in vectors))
    except TypeError:
        raise TypeError("give each vector as a list of numbers, as in embedding([0.1, 0.2], [0.3, 0.4])") from None


def tool_call(name: str, arguments: Mapping[str, Any] | str | None = None, *, id: str = "", text: str = "") -> Step:
    """Arguments given as a string go out as they are, whole JSON or not."""
    written = arguments if isinstance(arguments, str) else _json.dumps(arguments or {})
    return Step(text, (ToolCall(id, name, written),))


def tool_calls(*calls: Step) -> Step:
    """Several `tool_call` steps as one answer."""
    return Step("".join(call.text for call in calls), tuple(each for call in calls for each in call.tool_calls))


def refusal(text: str = "I can't help with that.") -> Step:
    return Step(text, state=State.REFUSED)


def truncated(text: str) -> Step:
    return Step(text, state=State.TRUNCATED)


def http(
    status: int = 200,
    *,
    json: Any = None,
    content: bytes | Sequence[bytes] = b"",
    headers: Mapping[str, str] | None = None,
) -> Step:
    """Exactly this reply, for any endpoint. A list of bytes is sent piece by piece."""
    content = content if json is None else _json.dumps(json).encode()
    return Step(raw=(status, (content,) if isinstance(content, bytes) else tuple(content)), headers=headers or {})
