"""Messages, parts and tools in the schemas of the GenAI conventions. Each provider reads its own into these."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..core.json_values import as_text
from ..core.values import Json

Prompt = tuple[list[Json], list[Json], list[Json]]
"""The parts of the system instructions, the messages, and the tools."""


def message(role: Any, parts: list[Json]) -> Json:
    return {"role": as_text(role) or "user", "parts": parts}


def messages_of(given: Any, read: Callable[[Json], Json]) -> list[Json]:
    """A plain string is what the user said."""
    items = given if type(given) is list else [given]
    return [read(each) if type(each) is dict else message("user", [text(each)]) for each in items if _is_said(each)]


def parts_of(content: Any, read: Callable[[Json], Json]) -> list[Json]:
    items = content if type(content) is list else [content]
    return [read(each) if type(each) is dict else text(each) for each in items if _is_said(each)]


def text(content: Any, *, reasoning: bool = False) -> Json:
    return {"type": "reasoning" if reasoning else "text", "content": as_text(content)}


def plain_part(part: Json) -> Json:
    """Text, or else only the kind of the part: media is named, never copied."""
    return text(part["text"]) if as_text(part.get("text")) else {"type": as_text(part.get("type")) or "unknown"}


def tool_call(call_id: Any, name: Any, arguments: Any) -> Json:
    return {"type": "tool_call", "id": as_text(call_id) or None, "name": as_text(name), "arguments": arguments}


def tool_result(call_id: Any, response: Any) -> Json:
    shown = parts_of(response, plain_part) if type(response) is list else response
    return {"type": "tool_call_response", "id": as_text(call_id) or None, "response": shown}


def function(definition: Json, parameters: Any) -> Json:
    details = {"description": as_text(definition.get("description")) or None, "parameters": parameters}
    given = {name: value for name, value in details.items() if value is not None}
    return {"type": "function", "name": as_text(definition.get("name")), **given}


def other_tool(kind: Any, name: Any = None) -> Json:
    """Only named, since the definition of a remote tool can hold the secrets for its server."""
    kind = as_text(kind) or "unknown"
    return {"type": kind, "name": as_text(name) or kind}


def _is_said(value: Any) -> bool:
    return bool(value) and type(value) in (str, dict)
