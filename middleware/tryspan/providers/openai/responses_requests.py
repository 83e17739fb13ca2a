"""Reading and writing a request of the Responses API."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...core.errors import Skipped
from ...core.json_values import as_dicts, as_text, nested
from ...core.prompt import (
    Foreign,
    Function,
    FunctionCall,
    FunctionResult,
    JsonOutput,
    Media,
    Message,
    Part,
    Reasoning,
    Text,
)
from ...core.values import Json
from ..neutral.api import OUR_MARK, Api, model_in_body
from ..neutral.conversation import Conversation, Turn
from ..neutral.reading import Fields
from . import requests as shared
from .items import call_in

_BODY = Fields(
    """model input instructions stream stream_options store tools tool_choice parallel_tool_calls text include
    max_output_tokens""",
    hints=f"{shared.HINTS} reasoning truncation",
    defaults={"background": False, "top_logprobs": 0},
)
_TEXT_OPTIONS = Fields("format", hints="verbosity")
_USUAL_CALL = {"caller": {"type": "direct"}, "async": False}
# `parsed` and `parsed_arguments` are what the SDK's helpers add to an item that is then sent back.
_MESSAGE = Fields("type role content id status", hints="phase")
_CALL = Fields("type id status call_id name arguments parsed_arguments", defaults=_USUAL_CALL)
_RESULT = Fields("type id status call_id name output", defaults=_USUAL_CALL)
_FUNCTION = Fields(
    "type name description parameters strict",
    defaults={"defer_loading": False, "async": False, "allowed_callers": ["direct"]},
)
_PART_HINTS = "detail prompt_cache_breakpoint"
_PARTS = {
    "input_text": Fields("type text", hints=_PART_HINTS),
    "output_text": Fields("type text parsed", hints="logprobs", defaults={"annotations": []}),
    "refusal": Fields("type refusal"),
    "input_image": Fields("type image_url", hints=_PART_HINTS),
    "input_file": Fields("type file_data file_url filename", hints=_PART_HINTS),
}


class ResponsesReader(shared.OpenAIReader):
    def read(self, body: Json) -> None:
        self.check(body, _BODY)
        prompt, given = self.prompt, body.get("input")
        prompt.instructions = self.parts(body.get("instructions"))
        if type(given) is str:
            prompt.messages = [Message("user", self.parts(given))]
        else:
            prompt.messages = list(map(self._item, self.objects(given, "input")))
        for tool in nested(self.objects(body.get("tools"), "tools"), "tools"):
            if (read := self._tool(tool)) and tool.get("type") != "namespace":
                prompt.tools.append(read)
        if "logprobs" in str(body.get("include")):  # the rest is about reasoning and hosted tools
            self.cannot("include")
        self.tool_options(body)
        self.output_format(self.check(body.get("text"), _TEXT_OPTIONS, "text.").get("format"), "text.format")
        self.limits(body.get("max_output_tokens"))

    def _item(self, item: Json) -> Message:
        kind = as_text(item.get("type")) or ("message" if "role" in item else "item_reference")
        if kind == "message":
            role = as_text(self.check(item, _MESSAGE, "input.").get("role"))
            if role not in ("user", "assistant", "system", "developer"):
                self.foreign("a message", role)
            return Message(role or "user", self.parts(item.get("content")))
        if kind == "reasoning":
            thoughts = as_dicts(item.get("content") or item.get("summary"))
            self.prompt.hints["earlier reasoning"] = True
            return Message("assistant", [Reasoning(as_text(each.get("text"))) for each in thoughts])
        if kind in ("function_call", "function_call_output"):
            self.check(item, _CALL if kind == "function_call" else _RESULT, "input.")
        else:
            self.foreign("an item", kind)
        if call := call_in(item):
            return Message("assistant", [FunctionCall(call.id, call.name, call.arguments)])
        if kind.endswith("_call_output"):
            call_id = as_text(item.get("call_id") or item.get("id"))
            return Message("tool", [FunctionResult(call_id, self.parts(item.get("output")))])
        return Message(as_text(item.get("role")) or "assistant", [Foreign(kind)])

    def part(self, given: Json) -> Part:
        kind = as_text(given.get("type"))
        if kind not in _PARTS:
            return self.foreign("a part", kind)
        self.check(given, _PARTS[kind], "content.")
        if kind == "input_image":
            return self.media(kind, is_image=True, source=given.get("image_url"))
        if kind == "input_file":
            source = given.get("file_data") or given.get("file_url")
            return self.media(kind, is_image=False, source=source, name=given.get("filename"))
        return Text(self.text(given.get("refusal" if kind == "refusal" else "text"), "content.text"))

    def _tool(self, given: Json) -> Function | Foreign:
        if given.get("type") not in (None, "function"):
            return self.foreign("a tool", given["type"], given.get("name") or given.get("server_label"))
        return self.function(self.check(given, _FUNCTION, "tools."), given.get("parameters"))


def _write(conversation: Conversation, _provider: str) -> Json:
    prompt = conversation.prompt
    if prompt.stops:
        raise Skipped("this API has no stop sequences")
    items = [item for turn in conversation.turns for item in _items(turn)]
    body: Json = {"input": items, "store": False}
    if (instructions := "\n\n".join(conversation.instructions)) and prompt.output == JsonOutput():
        items.insert(0, _system(instructions))  # JSON mode looks for the word in the input alone
    elif instructions:
        body = {"instructions": instructions, **body}
    if functions := shared.functions_of(conversation):
        body["tools"] = [
            {"type": "function", **written, "strict": function.strict}
            for function, written in zip(conversation.functions, functions, strict=True)
        ]
        body |= shared.tool_options_of(conversation, {"name": prompt.forced_tool})
    if (output := prompt.output) and output.schema is None:
        body["text"] = {"format": {"type": "json_object"}}
    elif output:
        body["text"] = {"format": {"type": "json_schema", **shared.schema_of(output, output.schema or {})}}
    return body if prompt.max_tokens is None else {**body, "max_output_tokens": prompt.max_tokens}


def _items(turn: Turn) -> Iterator[Json]:
    for result in turn.results:
        yield {"type": "function_call_output", "call_id": result.id, "output": _content(shared.result_parts(result))}
    if turn.by_user and turn.parts:
        yield {"type": "message", "role": "user", "content": _content(turn.parts)}
    for part in () if turn.by_user else turn.parts:
        if type(part) is FunctionCall:
            arguments = shared.arguments_text(part)
            yield {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": arguments}
        else:
            yield {"type": "message", "role": "assistant", "content": _content([part])}
    yield from map(_system, turn.instructions)


def _system(text: str) -> Json:
    return {"type": "message", "role": "system", "content": text}


def _content(parts: list[Part]) -> str | list[Json]:
    return shared.content_of(parts, _part)


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    if part.is_image:
        return {"type": "input_image", "image_url": shared.url_of(part), "detail": "auto"}
    return {"type": "input_file", **({"file_url": part.url} if part.url else shared.file_of(part))}


def _without_translated(body: Json, content: bytes) -> Json | None:
    """The IDs of items that OpenAI never made."""
    if OUR_MARK.encode() not in content or type(body.get("input")) is not list:
        return None

    def plain(item: Any) -> Any:
        is_ours = type(item) is dict and as_text(item.get("id")).startswith((f"msg_{OUR_MARK}", f"fc_{OUR_MARK}"))
        return {name: value for name, value in item.items() if name != "id"} if is_ours else item

    items = list(map(plain, body["input"]))
    return None if items == body["input"] else {"input": items}


RESPONSES = Api(
    "responses",
    _write,
    model_in_body("/responses"),
    shared.BASE_URL,
    lambda path: path.removesuffix("/responses"),
    shared.key_headers,
    "openai",
    to_be_stateless="pass store=False, or set assume_stateless=True",
    without_translated=_without_translated,
    stores_unasked=True,
)
