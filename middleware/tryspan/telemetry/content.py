"""Prompts and answers as span attributes. Only `Tracing` calls this, and only when it was told to."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from typing import Any

from ..core.journal import Journal
from ..core.json_values import loads
from ..core.prompt import Foreign, Function, FunctionCall, FunctionResult, Media, Part, Reasoning, Text
from ..core.values import Json, Outcome, State

MAX_TEXT_CHARS = 4096
MAX_ATTRIBUTE_CHARS = 32_768
_MAX_ITEMS, _MAX_DEPTH = 64, 12
_VARIABLES = ("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
_FINISH_REASONS = {State.COMPLETED: "stop", State.TRUNCATED: "length", State.REFUSED: "content_filter"}


def wanted_by_environment() -> bool:
    values = (os.environ.get(name, "").strip().upper() for name in _VARIABLES)
    return next(filter(None, values), "") in ("SPAN_ONLY", "SPAN_AND_EVENT", "TRUE")


def content_of(journal: Journal) -> dict[str, str]:
    """The request as it was last sent, and so after any middleware that redacts it; and the answer."""
    call = journal.attempts[-1].call if journal.attempts else None
    if call is None or call.request.body is None:
        return {}
    keys = {attempt.call.credential for attempt in journal.attempts}

    def scrub(text: str) -> str:
        for key in filter(None, keys):
            text = key.scrub_text(text)
        return text

    prompt = call.dialect.prompt(loads(call.request.content))
    outcome = journal.outcome
    answers = [_answer(choice) for choice in outcome.choices or (outcome,)]
    was_answered = outcome.finish_reasons or any(answer["parts"] for answer in answers)
    found = {
        "gen_ai.system_instructions": list(map(_part, prompt.instructions)),
        "gen_ai.input.messages": [
            {"role": each.role, "parts": list(map(_part, each.parts))} for each in prompt.messages
        ],
        "gen_ai.tool.definitions": list(map(_tool, prompt.tools)),
        "gen_ai.output.messages": answers if was_answered else [],
    }
    return {name: _bounded(items, scrub) for name, items in found.items() if items}


def _part(part: Part) -> Json:
    """Media is named, never copied."""
    if isinstance(part, Text | Reasoning):
        return {"type": "text" if isinstance(part, Text) else "reasoning", "content": part.text}
    if isinstance(part, FunctionCall):
        return {"type": "tool_call", "id": part.id or None, "name": part.name, "arguments": part.arguments}
    if isinstance(part, FunctionResult):
        shown = list(map(_part, part.parts))
        response = shown[0]["content"] if len(shown) == 1 and shown[0]["type"] == "text" else shown
        return {"type": "tool_call_response", "id": part.id or None, "response": response}
    return {"type": part.label if isinstance(part, Media) else part.kind}


def _tool(tool: Function | Foreign) -> Json:
    if isinstance(tool, Foreign):
        return {"type": tool.kind, "name": tool.name or tool.kind}
    details = {"description": tool.description or None, "parameters": tool.parameters}
    return {"type": "function", "name": tool.name, **{name: each for name, each in details.items() if each is not None}}


def _answer(choice: Outcome) -> Json:
    texts = (("reasoning", choice.reasoning), ("text", choice.text), ("text", choice.refusal))
    parts: list[Json] = [{"type": kind, "content": text} for kind, text in texts if text]
    parts += [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in choice.tool_calls]
    calls_tools = choice.tool_calls and choice.state is State.COMPLETED
    reason = "tool_call" if calls_tools else _FINISH_REASONS.get(choice.state, "error")
    return {"role": "assistant", "parts": parts, "finish_reason": reason}


def _bounded(items: list[Json], scrub: Callable[[str], str]) -> str:
    """Whole JSON of the latest items that fit. A string, since some backends drop structured values."""
    kept: list[str] = []
    room = MAX_ATTRIBUTE_CHARS - 2
    for item in reversed(items):
        text = json.dumps(_clipped(item, scrub, MAX_TEXT_CHARS), ensure_ascii=False)
        if len(text) >= room and not kept:
            text = json.dumps(_clipped(item, scrub, MAX_TEXT_CHARS // _MAX_ITEMS), ensure_ascii=False)
        room -= len(text) + 1
        if room < 0:
            break
        kept.append(text)
    return f"[{','.join(reversed(kept))}]".encode(errors="replace").decode()  # half a surrogate pair breaks OTLP


def _clipped(value: Any, scrub: Callable[[str], str], chars: int, depth: int = _MAX_DEPTH) -> Any:
    if isinstance(value, str):
        text = scrub(value[: chars + MAX_TEXT_CHARS])  # before the cut, which could go through a key
        return text if len(text) <= chars else text[:chars] + "…"
    if isinstance(value, dict) and depth:
        return {name: _clipped(each, scrub, chars, depth - 1) for name, each in list(value.items())[:_MAX_ITEMS]}
    if isinstance(value, list) and depth:
        return [_clipped(each, scrub, chars, depth - 1) for each in value[:_MAX_ITEMS]]
    return value if isinstance(value, int | float | None) else "…"
