"""The prompt of a generateContent request, in the schemas of the GenAI conventions."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.json_values import as_dict, as_dicts, as_text
from ...core.values import Json
from .. import messages as m

_ABOUT_A_PART = ("thought", "thoughtSignature")


def prompt_of(body: Json) -> m.Prompt:
    instructions = body.get("systemInstruction")
    tools = [each for tool in as_dicts(body.get("tools")) for each in _tools(tool)]
    parts = m.parts_of(as_dict(instructions).get("parts", instructions), _part)
    return parts, m.messages_of(body.get("contents"), _message), tools


def _message(content: Json) -> Json:
    role = content.get("role")
    return m.message("assistant" if role == "model" else role, m.parts_of(content.get("parts"), _part))


def _part(part: Json) -> Json:
    if as_text(part.get("text")):
        return m.text(part["text"], reasoning=bool(part.get("thought")))
    if call := as_dict(part.get("functionCall")):
        return m.tool_call(call.get("id"), call.get("name"), call.get("args"))
    if result := as_dict(part.get("functionResponse")):
        return m.tool_result(result.get("id"), result.get("response"))
    kind = next((name for name in part if name not in _ABOUT_A_PART), "unknown")
    return m.text("") if kind == "text" else {"type": kind}


def _tools(tool: Json) -> Iterator[Json]:
    """One entry holds any number of functions, and a field for each built-in tool."""
    for kind, value in tool.items():
        if kind not in ("functionDeclarations", "function_declarations"):
            yield m.other_tool(kind)
            continue
        for each in as_dicts(value):
            schemas = (each.get(name) for name in ("parameters", "parametersJsonSchema", "parameters_json_schema"))
            yield m.function(each, next(filter(None, schemas), None))
