"""A `Prompt` in the shape that every API accepts: instructions, then turns, with each tool call answered at once."""

from __future__ import annotations

import hashlib
import re
from collections import deque
from dataclasses import dataclass

from ...core.errors import Skipped
from ...core.json_values import as_object
from ...core.prompt import Function, FunctionCall, FunctionResult, Media, Part, Prompt, Reasoning, Text
from ...core.values import Json

is_portable_id = re.compile(r"[a-zA-Z0-9_-]{1,40}").fullmatch
ENDS_WITH_THE_MODEL = "the last turn is the model's, which this API would go on with"
_COMMON_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@dataclass(slots=True)
class Turn:
    by_user: bool
    parts: list[Part]
    """Text and media from the user; text and calls from the model."""
    results: list[FunctionResult]
    """Of the calls in the turn before, in their order. They come before the parts."""
    instructions: tuple[str, ...] = ()
    """The system messages that follow it."""


class Conversation:
    """Raises `Skipped` for a prompt that cannot be put so. It takes the prompt over, and changes it."""

    def __init__(self, prompt: Prompt) -> None:
        if prompt.obstacles:
            raise Skipped(f"no translation for {', '.join(prompt.obstacles)}")
        self.prompt, self.hints = prompt, prompt.hints
        self.functions = [each for each in prompt.tools if type(each) is Function]
        self.instructions: list[str] = []
        self.turns: list[Turn] = []
        self.call_ids: set[str] = set()
        self._unanswered: dict[str, deque[FunctionResult]] = {}
        self._due: list[FunctionResult] = []
        self._instruct(prompt.instructions)
        for message in prompt.messages:
            if message.role in ("system", "developer"):
                self._instruct(message.parts)
            else:
                self._add(message.role != "assistant", message.parts)
        if any(self._unanswered.values()):
            raise Skipped("a tool call has no result")
        if not self.turns:
            raise Skipped("there is no message but instructions")
        if prompt.tool_choice == "required" and not self.functions:
            raise Skipped("a tool call is required, but there is no tool")

    @property
    def single_call(self) -> bool:
        return self.prompt.single_call and bool(self.functions) and self.prompt.tool_choice != "none"

    def all_instructions(self) -> list[str]:
        """For an API that takes them only at the start."""
        if later := [text for turn in self.turns for text in turn.instructions]:
            self.hints["position of a system message"] = True
        return self.instructions + later

    def require_a_question(self) -> None:
        if not self.turns[-1].by_user:
            raise Skipped(ENDS_WITH_THE_MODEL)

    def require_names(self, pattern: str) -> None:
        if not all(re.fullmatch(pattern, each.name, re.ASCII) for each in self.functions):
            raise Skipped("this API does not allow the name of a tool")

    def _instruct(self, parts: list[Part]) -> None:
        for part in parts:
            if type(part) is not Text:
                raise Skipped("the instructions hold more than text")
            if part.text:
                if self.turns:  # and after any results that are due, which nothing may part from their calls
                    turn = self._turn(True) if self._due else self.turns[-1]
                    turn.instructions += (part.text,)
                else:
                    self.instructions.append(part.text)

    def _add(self, by_user: bool, parts: list[Part]) -> None:
        for part in parts:
            if type(part) is Text:
                if part.text:
                    self._turn(by_user).parts.append(part)
            elif type(part) is FunctionResult and by_user:
                self._answer(part)
            elif type(part) is FunctionCall and not by_user:
                self._turn(False).parts.append(part)
                self._expect_result(part)
            elif type(part) is Media and by_user:
                self._turn(True).parts.append(part)
            elif type(part) is Reasoning:
                self.hints["earlier reasoning"] = True
            else:
                raise Skipped("a message holds a part that its role cannot have")

    def _turn(self, by_user: bool) -> Turn:
        if not self.turns or self.turns[-1].by_user is not by_user or self.turns[-1].instructions:
            self.turns.append(Turn(by_user, [], self._due))
            self._due = []
        return self.turns[-1]

    def _expect_result(self, call: FunctionCall) -> None:
        """Its result has a place in the next turn from now on, wherever it comes in the messages."""
        given = call.id
        if given in self.call_ids or not is_portable_id(given):
            seed = f"{len(self.call_ids)} {given}".encode(errors="replace")  # cutting would make IDs collide
            call.id = "call_" + hashlib.sha256(seed).hexdigest()[:24]
        self.call_ids.add(call.id)
        self._due.append(result := FunctionResult(call.id, [], name=call.name))
        self._unanswered.setdefault(given, deque()).append(result)

    def _answer(self, given: FunctionResult) -> None:
        if not (waiting := self._unanswered.get(given.id)):
            raise Skipped("a tool result answers no call")
        result = waiting.popleft()
        result.parts = [part for part in given.parts if type(part) is not Text or part.text]
        result.is_error = given.is_error
        if not all(type(part) in (Text, Media) for part in result.parts):
            raise Skipped("a tool result holds more than text and media")
        if self._due:
            self._turn(True)
        elif self.turns[-1].parts:
            self.hints["position of a tool result"] = True


def arguments_of(call: FunctionCall) -> Json:
    """For an API that takes them as an object."""
    if (arguments := as_object(call.arguments)) is None:
        raise Skipped("the arguments of an earlier tool call are not a JSON object")
    return arguments


def require_common_image(image: Media) -> None:
    if (image.data or image.mime_type.startswith("image/")) and image.mime_type not in _COMMON_IMAGES:
        raise Skipped("this API takes only PNG, JPEG, GIF and WebP images")
