"""Any provider's messages in the schema of the GenAI conventions. Media is named, never copied."""

from __future__ import annotations

from typing import Any

from ..core.json_values import as_dict, as_dicts, as_text
from ..core.values import Json

_CALLS = ("function_call", "custom_tool_call", "tool_use")
_RESULTS = ("function_call_output", "custom_tool_call_output", "tool_result")


def messages_of(given: Any) -> list[Json]:
    items = given if type(given) is list else [given]
    return [_message(item) for item in items if type(item) in (str, dict)]


def parts_of(content: Any) -> list[Json]:
    content = as_dict(content).get("parts", content)
    return [_part(each) for each in (content if type(content) is list else [content]) if each]


def _message(item: str | Json) -> Json:
    if isinstance(item, str):
        return {"role": "user", "parts": parts_of(item)}
    role = as_text(item.get("role")).replace("model", "assistant")
    if role == "tool":
        return {"role": role, "parts": [_result(item.get("tool_call_id"), item.get("content"))]}
    if "content" not in item and "parts" not in item and "tool_calls" not in item:
        return {"role": "tool" if item.get("type") in _RESULTS else "assistant", "parts": [_part(item)]}
    calls = [_call(each.get("id"), as_dict(each.get("function"))) for each in as_dicts(item.get("tool_calls"))]
    return {"role": role or "user", "parts": parts_of(item.get("content") or item.get("parts")) + calls}


def _part(given: Any) -> Json:
    if type(given) is str:
        return {"type": "text", "content": given}
    part = as_dict(given)
    kind = as_text(part.get("type"))
    if text := as_text(part.get("text") or part.get("thinking")):
        return {"type": "reasoning" if kind == "thinking" or part.get("thought") else "text", "content": text}
    if call := part if kind in _CALLS else as_dict(part.get("functionCall")):
        return _call(call.get("call_id") or call.get("id"), call)
    if kind in _RESULTS:
        return _result(part.get("call_id") or part.get("tool_use_id"), part.get("output") or part.get("content"))
    if result := as_dict(part.get("functionResponse")):
        return _result(result.get("id"), result.get("response"))
    return {"type": kind or next(iter(part), "unknown")}


def _call(call_id: Any, call: Json) -> Json:
    arguments = next((call[name] for name in ("arguments", "input", "args") if name in call), None)
    return {"type": "tool_call", "id": call_id, "name": call.get("name"), "arguments": arguments}


def _result(call_id: Any, response: Any) -> Json:
    return {
        "type": "tool_call_response",
        "id": call_id,
        "response": parts_of(response) if type(response) is list else response,
    }
