"""Reading and writing a request of the Messages API."""

from __future__ import annotations

import re

from ...core.errors import Skipped
from ...core.json_values import as_dict, as_dicts, as_index, as_text, dig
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
from ..neutral.api import Api, model_in_body
from ..neutral.conversation import ENDS_WITH_THE_MODEL, Conversation, Turn, arguments_of, require_common_image
from ..neutral.reading import PDF, Fields, RequestReader
from ..neutral.schemas import nodes_of, object_schema, require_closed, require_no_recursion, require_none_of

MAX_TOKENS = 16_384
"""For a request that sets no limit, since this API must have one."""

_BODY = Fields(
    """model messages system stream max_tokens stop_sequences tools tool_choice output_config output_format
    anthropic_version""",
    hints="temperature top_p top_k thinking metadata service_tier speed diagnostics cache_control anthropic_beta",
    defaults={"mcp_servers": []},
)
_MESSAGE = Fields("role content")
_OUTPUT, _FORMAT = Fields("format", hints="effort"), Fields("type schema")
_CHOICE = Fields("type name disable_parallel_tool_use")
_TOOL = Fields(
    "type name description input_schema strict",
    hints="cache_control eager_input_streaming",
    defaults={"defer_loading": False, "allowed_callers": ["direct"], "input_examples": []},
)
_BLOCKS = {
    "text": Fields("type text parsed_output", hints="cache_control", defaults={"citations": []}),
    "image": Fields("type source", hints="cache_control"),
    "document": Fields("type source title", hints="cache_control", defaults={"citations": {"enabled": False}}),
    "tool_use": Fields("type id name input", hints="cache_control", defaults={"caller": {"type": "direct"}}),
    "tool_result": Fields("type tool_use_id content is_error", hints="cache_control"),
}
_BLANK_TEXT = re.compile(rb'"text": ?"(?:\\[nrt]| )+"')
_SOURCE = Fields("type media_type data url")
_NOT_ENFORCED = frozenset(
    {"oneOf", "not", "if", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"minLength", "maxLength", "maxItems", "uniqueItems", "minProperties", "maxProperties"}
)


class MessagesReader(RequestReader):
    def read(self, body: Json) -> None:
        self.check(body, _BODY)
        prompt = self.prompt
        prompt.instructions = self.parts(body.get("system"))
        prompt.messages = list(map(self._message, self.objects(body.get("messages"), "messages")))
        if prompt.messages and prompt.messages[-1].role == "assistant" and prompt.messages[-1].parts:
            self.cannot("a prefilled answer")
        prompt.tools = list(map(self._tool, self.objects(body.get("tools"), "tools")))
        self._tool_choice(self.check(body.get("tool_choice"), _CHOICE, "tool_choice."))
        wanted = self.check(body.get("output_config"), _OUTPUT, "output_config.").get("format")
        if output := self.check(wanted or body.get("output_format"), _FORMAT, "output_config.format."):
            prompt.output = JsonOutput(as_dict(output.get("schema")), strict=True)
        self.limits(body.get("max_tokens"), body.get("stop_sequences"))

    def _message(self, given: Json) -> Message:
        role = as_text(self.check(given, _MESSAGE, "messages.").get("role"))
        if role not in ("user", "assistant", "system"):
            self.foreign("a message", role)
        return Message(role or "user", self.parts(given.get("content")))

    def part(self, given: Json) -> Part:
        kind = as_text(given.get("type"))
        if kind in ("thinking", "redacted_thinking"):
            return Reasoning(as_text(given.get("thinking")))
        if kind not in _BLOCKS:
            return self.foreign("a block", kind)
        self.check(given, _BLOCKS[kind], "content.")
        if kind == "text":
            return Text(self.text(given.get("text"), "content.text"))
        if kind == "tool_use":
            return FunctionCall(as_text(given.get("id")), as_text(given.get("name")), given.get("input"))
        if kind == "tool_result":
            parts = self.parts(given.get("content"))
            return FunctionResult(as_text(given.get("tool_use_id")), parts, given.get("is_error") is True)
        return self._media(kind, self.check(given.get("source"), _SOURCE, "source."), as_text(given.get("title")))

    def _media(self, kind: str, source: Json, title: str) -> Part:
        if kind == "document" and source.get("type") == "text":
            return Text("\n\n".join(filter(None, (title, self.text(source.get("data"), "source.data")))))
        mime_type = source.get("media_type") or (PDF if kind == "document" else "")
        given = source.get("data") or source.get("url")
        return self.media(kind, is_image=kind == "image", source=given, mime_type=mime_type, name=title)

    def _tool(self, given: Json) -> Function | Foreign:
        if given.get("type") not in (None, "custom"):
            return self.foreign("a tool", given["type"], given.get("name") or given.get("mcp_server_name"))
        return self.function(self.check(given, _TOOL, "tools."), given.get("input_schema"))

    def _tool_choice(self, choice: Json) -> None:
        kind, prompt = choice.get("type"), self.prompt
        prompt.single_call = choice.get("disable_parallel_tool_use") is True
        if kind in ("any", "tool"):
            prompt.tool_choice, prompt.forced_tool = "required", as_text(choice.get("name"))
        elif kind == "none":
            prompt.tool_choice = "none"
        elif kind not in (None, "auto"):
            self.cannot("tool_choice")


def _write(conversation: Conversation, _provider: str) -> Json:
    prompt = conversation.prompt
    conversation.require_names(r"[\w-]+")
    body: Json = {"max_tokens": MAX_TOKENS if prompt.max_tokens is None else prompt.max_tokens}
    if system := _blocks(list(map(Text, conversation.all_instructions()))):
        body["system"] = system
    messages = body["messages"] = [message for message in map(_message, conversation.turns) if message["content"]]
    if not messages or messages[-1]["role"] != "user":
        raise Skipped(ENDS_WITH_THE_MODEL)
    if conversation.functions:
        body["tools"] = list(map(_tool, conversation.functions))
        choice: Json = {"type": {"auto": "auto", "none": "none", "required": "any"}[prompt.tool_choice]}
        choice = {"type": "tool", "name": prompt.forced_tool} if prompt.forced_tool else choice
        body["tool_choice"] = {**choice, "disable_parallel_tool_use": True} if conversation.single_call else choice
    if output := prompt.output:
        if output.schema is None:
            raise Skipped("this API has no JSON mode without a schema")
        body["output_config"] = {"format": {"type": "json_schema", "schema": _enforced(output.schema)}}
    return {**body, "stop_sequences": prompt.stops} if prompt.stops else body


def _message(turn: Turn) -> Json:
    results = [
        {"type": "tool_result", "tool_use_id": result.id}
        | ({"content": content} if (content := _blocks(result.parts)) else {})
        | ({"is_error": True} if result.is_error else {})
        for result in turn.results
    ]
    return {"role": "user" if turn.by_user else "assistant", "content": results + _blocks(turn.parts)}


def _blocks(parts: list[Part]) -> list[Json]:
    blocks: list[Json] = []
    for part in parts:
        if type(part) is Text and not part.text.isspace():  # which the API refuses, like empty text
            blocks.append({"type": "text", "text": part.text})
        elif type(part) is FunctionCall:
            blocks.append({"type": "tool_use", "id": part.id, "name": part.name, "input": arguments_of(part)})
        elif type(part) is Media:
            blocks.append(_media(part))
    return blocks


def _media(media: Media) -> Json:
    inline = {"type": "base64", "media_type": media.mime_type, "data": media.data}
    source = {"type": "url", "url": media.url} if media.url else inline
    if not media.is_image:
        return {"type": "document", "source": source, **({"title": media.name} if media.name else {})}
    require_common_image(media)
    return {"type": "image", "source": source}


def _tool(function: Function) -> Json:
    schema = object_schema(function.parameters)
    if schema["type"] != "object" or schema.keys() & {"oneOf", "anyOf", "allOf"}:
        raise Skipped("this API takes only a plain object as a tool's schema")
    tool: Json = {"name": function.name, **({"description": function.description} if function.description else {})}
    if not function.strict:
        return {**tool, "input_schema": schema}
    schema = schema if function.parameters else {**schema, "additionalProperties": False}
    return {**tool, "input_schema": _enforced(schema), "strict": True}


def _enforced(schema: Json) -> Json:
    refers = False
    for node in nodes_of(schema):
        require_closed(node)
        require_none_of(_NOT_ENFORCED, node)
        if as_index(node.get("minItems")) > 1:
            raise Skipped("this API cannot enforce minItems over 1 in a schema")
        refers = refers or "$ref" in node
    if refers:
        require_no_recursion(schema)
    return schema


def _without_translated(body: Json, content: bytes) -> Json | None:
    """The API refuses blank text, and with a thinking budget it refuses to go on from calls that came with none."""
    changes: Json = {}
    messages = as_dicts(body.get("messages")) if "thinking" in body or _BLANK_TEXT.search(content) else []
    if dig(body, "thinking.type") == "enabled" and _began_without_thinking(messages):
        changes["thinking"] = {"type": "disabled"}
    kept = [each for each in map(_without_blank_text, messages) if each is not None]
    if kept != messages:
        changes["messages"] = kept
    return changes


def _began_without_thinking(messages: list[Json]) -> bool:
    """Of the model's turns since the user last asked something."""
    is_without = False
    for message in reversed(messages):
        kinds = {as_text(block.get("type")) for block in as_dicts(message.get("content"))}
        if message.get("role") == "user" and "tool_result" not in kinds:
            break
        if "tool_use" in kinds:
            is_without = kinds.isdisjoint(("thinking", "redacted_thinking"))
    return is_without


def _without_blank_text(message: Json) -> Json | None:
    blocks = as_dicts(message.get("content")) if message.get("role") == "assistant" else []
    kept = [block for block in blocks if block.get("type") != "text" or not as_text(block.get("text")).isspace()]
    if len(kept) == len(blocks):
        return message
    return {**message, "content": kept} if kept else None


MESSAGES = Api(
    "anthropic",
    _write,
    model_in_body("/messages"),
    "https://api.anthropic.com",
    lambda path: path.removesuffix("/messages").removesuffix("/v1") + "/v1",
    lambda key: {"x-api-key": key},
    "anthropic",
    {"anthropic-version": "2023-06-01"},
    "leave out `thread`, or give a tool runner thread=False",
    _without_translated,
)
