"""The prompt of a Messages request, in the schemas of the GenAI conventions."""

from __future__ import annotations

from ...core.json_values import as_dicts
from ...core.values import Json
from .. import messages as m


def prompt_of(body: Json) -> m.Prompt:
    tools = [_tool(each) for each in as_dicts(body.get("tools"))]
    return m.parts_of(body.get("system"), _part), m.messages_of(body.get("messages"), _message), tools


def _message(given: Json) -> Json:
    return m.message(given.get("role"), m.parts_of(given.get("content"), _part))


def _part(block: Json) -> Json:
    kind = block.get("type")
    if kind == "thinking":
        return m.text(block.get("thinking"), reasoning=True)
    if kind == "tool_use":
        return m.tool_call(block.get("id"), block.get("name"), block.get("input"))
    if kind == "tool_result":
        return m.tool_result(block.get("tool_use_id"), block.get("content"))
    return m.plain_part(block)


def _tool(tool: Json) -> Json:
    if tool.get("type") in (None, "custom"):
        return m.function(tool, tool.get("input_schema"))
    return m.other_tool(tool["type"], tool.get("name") or tool.get("mcp_server_name"))
