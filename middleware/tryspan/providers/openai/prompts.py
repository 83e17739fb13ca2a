"""The prompts of chat completions and Responses, in the schemas of the GenAI conventions."""

from __future__ import annotations

from ...core.json_values import as_dict, as_dicts, as_text, nested
from ...core.values import Json
from .. import messages as m
from .items import call_in


def chat_prompt(body: Json) -> m.Prompt:
    tools = [_tool(each) for each in as_dicts(body.get("tools"))]
    tools += [m.function(each, each.get("parameters")) for each in as_dicts(body.get("functions"))]
    return [], m.messages_of(body.get("messages") or body.get("prompt"), _chat_message), tools


def responses_prompt(body: Json) -> m.Prompt:
    tools = [_tool(each) for each in nested(body.get("tools"), "tools") if each.get("type") != "namespace"]
    return m.parts_of(body.get("instructions"), m.plain_part), m.messages_of(body.get("input"), _item), tools


def _chat_message(given: Json) -> Json:
    if given.get("role") in ("tool", "function"):
        return m.message("tool", [m.tool_result(given.get("tool_call_id"), given.get("content"))])
    parts = m.parts_of(given.get("content"), m.plain_part)
    for call in as_dicts(given.get("tool_calls")):
        called = as_dict(call.get("function") or call.get("custom"))
        parts.append(m.tool_call(call.get("id"), called.get("name"), called.get("arguments", called.get("input"))))
    if called := as_dict(given.get("function_call")):
        parts.append(m.tool_call(None, called.get("name"), called.get("arguments")))
    return m.message(given.get("role"), parts)


def _item(item: Json) -> Json:
    kind = as_text(item.get("type")) or ("message" if "role" in item else "item_reference")
    if kind == "message":
        return m.message(item.get("role"), m.parts_of(item.get("content"), m.plain_part))
    if call := call_in(item):
        return m.message("assistant", [m.tool_call(call.id, call.name, call.arguments)])
    if kind.endswith("_call_output"):
        output = item.get("output")
        shown = [output] if type(output) is dict else output  # a screenshot, which is then only named
        return m.message("tool", [m.tool_result(item.get("call_id") or item.get("id"), shown)])
    if kind == "reasoning":
        thoughts = as_dicts(item.get("content") or item.get("summary"))
        return m.message("assistant", [m.text(each.get("text"), reasoning=True) for each in thoughts])
    return m.message(item.get("role") or "assistant", [{"type": kind}])


def _tool(tool: Json) -> Json:
    kind = as_text(tool.get("type")) or "function"
    definition = as_dict(tool.get(kind)) or tool  # chat nests it under its type
    if kind == "function":
        return m.function(definition, definition.get("parameters"))
    return m.other_tool(kind, definition.get("name") or definition.get("server_label"))
