"""What one choice of an answer has said: its text, and its tool calls put together from their pieces."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from io import StringIO

from ..core.values import Json, ToolCall
from .events import ToolPiece


@dataclass
class PartialToolCall:
    id: str
    name: str
    is_json: bool
    is_function: bool
    arguments: StringIO = field(default_factory=StringIO)
    extra: Json | None = None
    closed: bool = False
    """Its latest piece ended in a brace."""

    def is_whole(self) -> bool:
        return self.closed and _is_json(self.arguments.getvalue())

    def can_run(self) -> bool:
        return bool(self.name) and (not self.is_json or _is_json(self.arguments.getvalue()))

    def call(self) -> ToolCall:
        arguments = self.arguments.getvalue() or ("{}" if self.is_json else "")
        return ToolCall(self.id, self.name, arguments, self.extra, self.is_function)


class Choice:
    refused = is_commenting = has_media = False
    answer_start = 0
    """Where the text goes on after the model's last commentary on its work."""

    def __init__(self) -> None:
        self.text, self.reasoning, self.refusal = StringIO(), StringIO(), StringIO()
        self.tools: list[PartialToolCall] = []
        """Those that the caller must run."""
        self._slots: dict[object, PartialToolCall] = {}
        self._by_id: dict[str, PartialToolCall] = {}

    def add_tool(self, piece: ToolPiece) -> int:
        """Returns how many characters of earlier arguments the piece replaced."""
        arguments, replaced = piece.arguments, 0
        tool = self._slots.get(piece.slot)
        if tool is None or piece.id or piece.name or piece.extra:
            tool = self._tool_of(piece, tool)
        self._slots[piece.slot] = self._slots[None] = self._by_id[tool.id] = tool
        if piece.whole and arguments:
            replaced, tool.arguments = tool.arguments.tell(), StringIO()
        if tool.arguments.write(arguments):
            tool.closed = arguments.rstrip().endswith("}")
        return replaced

    def _tool_of(self, piece: ToolPiece, tool: PartialToolCall | None) -> PartialToolCall:
        """Some servers give every call the same index, and some change the ID of a call half way."""
        if piece.id and not (tool and tool.id == piece.id) and (piece.whole or not piece.name):
            tool = self._by_id.get(piece.id, tool)
        if tool and _goes_on_with_the_name(tool, piece):
            tool.name = piece.name if piece.name.startswith(tool.name) else tool.name + piece.name
        elif tool is None or _starts_another(tool, piece):
            tool = PartialToolCall(piece.id, piece.name, piece.is_json, piece.is_function)
            if piece.for_caller:
                self.tools.append(tool)
        tool.id, tool.name, tool.extra = tool.id or piece.id, tool.name or piece.name, piece.extra or tool.extra
        return tool


def _goes_on_with_the_name(tool: PartialToolCall, piece: ToolPiece) -> bool:
    same_call = piece.id == tool.id if piece.id else bool(tool.id) or piece.slot is not None
    return same_call and piece.name not in ("", tool.name) and not piece.whole and not tool.is_whole()


def _starts_another(tool: PartialToolCall, piece: ToolPiece) -> bool:
    if piece.id and tool.id:
        return piece.id != tool.id and (bool(piece.name) or tool.is_whole())
    if piece.name and tool.name:
        return piece.name != tool.name or (piece.arguments[:1] == "{" and not piece.whole and tool.is_whole())
    return False


def _is_json(arguments: str) -> bool:
    """No arguments at all are whole too: that is how some servers call a function that takes none."""
    try:
        json.loads(arguments.strip() or "{}", strict=False)
    except (ValueError, RecursionError):
        return False
    return True
