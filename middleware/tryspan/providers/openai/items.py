"""Who runs what in OpenAI's APIs: the output items that are calls for the caller, and the tools that act remotely."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.json_values import as_arguments, as_text, dig, nested
from ...core.values import Json, ToolCall

_ARGUMENTS_OF = {"function_call": "arguments", "custom_tool_call": "input"}
# Built-in tools that the caller runs, unless the item says otherwise. Any other says `execution: "client"`.
_LOCAL = ("computer_call", "local_shell_call", "shell_call", "apply_patch_call")
_NOT_ARGUMENTS = ("type", "id", "call_id", "status", "execution", "caller", "created_by")


def call_in(item: Json) -> ToolCall | None:
    """The call that the caller must run. A built-in tool is named by its type, with the item's fields as arguments."""
    kind, call_id = as_text(item.get("type")), as_text(item.get("call_id"))
    if kind in _ARGUMENTS_OF:
        return ToolCall(call_id, as_text(item.get("name")), as_arguments(item.get(_ARGUMENTS_OF[kind])))
    is_local = item.get("execution") == "client" or (kind in _LOCAL and not _is_hosted(item))
    if not (is_local and kind.endswith("_call")):
        return None
    fields = {name: value for name, value in item.items() if name not in _NOT_ARGUMENTS and value is not None}
    arguments = as_arguments(item.get("arguments", fields))
    return ToolCall(call_id or as_text(item.get("id")), kind.removesuffix("_call"), arguments, is_function=False)


def tools_of(holder: Json) -> Iterator[Json]:
    """The tools of a request, a message or an input item, also those inside a namespace or an update."""
    return nested(holder.get("tools"), "tools", "add", "replace", "definition", "reference")


def offers_remote_tool(holder: Json) -> bool:
    """One that acts outside the answer."""
    return any(map(_acts, tools_of(holder)))


def _acts(tool: Json) -> bool:
    runs_there = as_text(tool.get("type")).startswith(("mcp", "code_interpreter", "code_execution"))
    return runs_there or "container" in tool or _is_hosted(tool)


def _is_hosted(tool: Json) -> bool:
    return "environment" in tool and as_text(dig(tool, "environment.type")).startswith("container")
