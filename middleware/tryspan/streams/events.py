"""The canonical events that every dialect speaks."""

from __future__ import annotations

from enum import StrEnum
from typing import Any, NamedTuple

from ..core.values import Category, Json, State


class Kind(StrEnum):
    STARTED = "response.started"  # (response ID, model)
    STARTED_LATE = "response.started_late"  # as STARTED, after output that came with no ID and no model
    MODEL = "response.model"  # str: the model that serves the answer from here on
    PROGRESS = "response.progress"  # a real event that is not output; or whether the text that follows is commentary
    TEXT = "response.text.delta"  # str
    REFUSAL = "response.refusal.delta"  # str
    REASONING = "response.reasoning.delta"  # str
    TOOL = "response.tool.delta"  # ToolPiece
    OUTPUT = "response.output"  # any other output, such as a tool that the provider runs; True if it is media
    RECAP = "response.recap"  # the whole answer once more, as a list of events
    USAGE = "response.usage"  # the provider's usage object, or some of its fields
    REASON = "response.finish_reason"  # Reason
    FINISHED = "response.finished"  # whether the provider marked the end
    FAILED = "response.failed"  # Failure


# The kind, its value, and the index of the choice. A plain tuple, since each chunk of a stream makes one.
Event = tuple[Kind, Any, int]

PROGRESS: Event = (Kind.PROGRESS, None, 0)
OUTPUT: Event = (Kind.OUTPUT, None, 0)
END_MARK: Event = (Kind.FINISHED, True, 0)


class ToolPiece(NamedTuple):
    slot: object
    """What ties the pieces of one call together. None: the latest call."""
    id: str = ""
    name: str = ""
    arguments: str = ""
    whole: bool = False
    """The arguments replace those so far."""
    is_json: bool = True
    for_caller: bool = True
    """False for a tool that the provider runs itself."""
    extra: Json | None = None
    is_function: bool = True


class Reason(NamedTuple):
    """A finish reason in the provider's word, and what it means."""

    word: str
    meaning: State | Category
    promises_tool: bool = False
    """The answer is not whole without a tool call."""
    word_with_tools: str = ""
    """For an API that has no word of its own for an answer that ends in tool calls."""
