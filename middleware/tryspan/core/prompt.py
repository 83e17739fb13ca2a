"""A request for an answer, in no API's format. Each API has one function that reads it and one that writes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from .values import Json


@dataclass(slots=True)
class Text:
    text: str


@dataclass(slots=True)
class Reasoning:
    """Of an earlier turn. It is shown in traces, and never sent to another provider."""

    text: str


@dataclass(slots=True)
class Media:
    """An image or a PDF, given by `data` (base64) or by `url`."""

    label: str = field(compare=False)
    """What its API calls this kind of part."""
    is_image: bool
    mime_type: str = ""
    data: str = ""
    url: str = ""
    name: str = ""


@dataclass(slots=True)
class FunctionCall:
    id: str
    name: str
    arguments: Any
    """JSON text or an object, as it was given."""
    signature: str = ""
    """What the model that made the call wants back with it."""


@dataclass(slots=True)
class FunctionResult:
    id: str
    parts: list[Part]
    is_error: bool = False
    name: str = ""


@dataclass(slots=True)
class Foreign:
    """A part or a tool that only its own API has. It is named and not copied, since it can hold secrets."""

    kind: str
    name: str = ""


Part = Text | Reasoning | Media | FunctionCall | FunctionResult | Foreign


@dataclass(slots=True)
class Message:
    role: str
    parts: list[Part]


@dataclass(slots=True)
class Function:
    name: str
    description: str = ""
    parameters: Json | None = None
    strict: bool = False


@dataclass(slots=True)
class JsonOutput:
    schema: Json | None = None
    """None: any JSON object."""
    strict: bool = False
    name: str = field(default="", compare=False)


@dataclass
class Prompt:
    instructions: list[Part] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    tools: list[Function | Foreign] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] = "auto"
    forced_tool: str = ""
    single_call: bool = False
    """One tool call at most."""
    output: JsonOutput | None = None
    max_tokens: int | None = None
    stops: list[str] = field(default_factory=list)

    hints: Json = field(default_factory=dict)
    """What a target may go without, by name."""
    obstacles: list[str] = field(default_factory=list)
    """What the request means besides, and so why it cannot be translated. Names of fields, never their values."""
