"""Reading and writing a request of generateContent."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from pydantic.alias_generators import to_camel

from ...core.errors import Skipped
from ...core.json_values import as_dict, as_dicts, as_text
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
from ...core.request import Target
from ...core.values import Json
from ..neutral.api import Api
from ..neutral.conversation import Conversation, Turn, arguments_of
from ..neutral.reading import Fields, RequestReader
from ..neutral.schemas import nodes_of, require_none_of

_BODY = Fields("contents systemInstruction tools toolConfig generationConfig", hints="labels serviceTier store")
_CONFIG = Fields(
    "maxOutputTokens stopSequences responseMimeType responseJsonSchema",
    hints="temperature topP topK seed frequencyPenalty presencePenalty thinkingConfig",
    defaults={"candidateCount": 1},
)
_TOOL_CONFIG, _CALLING = Fields("functionCallingConfig"), Fields("mode allowedFunctionNames")
_FUNCTION = Fields("name description parametersJsonSchema")
_ABOUT_A_PART = ("thought", "thoughtSignature")
_SAMPLING = {"temperature": "temperature", "top_p": "topP"}  # which, unlike the others, all its models take
_NOT_ENFORCED = frozenset(
    {"pattern", "const", "minLength", "maxLength", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
    | {"allOf", "not", "if", "uniqueItems", "minProperties", "maxProperties"}
)
_NOT_OUR_CALL = b64encode(b"skip_thought_signature_validator").decode()


class GenerateContentReader(RequestReader):
    def read(self, body: Json) -> None:
        self.check(body, _BODY)
        prompt, instructions = self.prompt, body.get("systemInstruction")
        prompt.instructions = self.parts(as_dict(instructions).get("parts", instructions))
        for content in self.objects(body.get("contents"), "contents"):
            role = "assistant" if content.get("role") == "model" else as_text(content.get("role"))
            prompt.messages.append(Message(role or "user", self.parts(content.get("parts"))))
        prompt.tools = [each for tool in as_dicts(body.get("tools")) for each in self._tools(_camel(tool))]
        tool_config = self.check(body.get("toolConfig"), _TOOL_CONFIG, "toolConfig.")
        self._calling(self.check(tool_config.get("functionCallingConfig"), _CALLING, "toolConfig."))
        config = self.check(body.get("generationConfig"), _CONFIG, "generationConfig.")
        if config.get("responseMimeType") == "application/json":
            schema = as_dict(config.get("responseJsonSchema")) or None
            prompt.output = JsonOutput(schema, strict=schema is not None)
        elif config.get("responseMimeType") not in (None, "text/plain"):
            self.cannot("generationConfig.responseMimeType")
        self.limits(config.get("maxOutputTokens"), config.get("stopSequences"))

    def part(self, given: Json) -> Part:
        kind = next((name for name in given if name not in _ABOUT_A_PART), "unknown")
        if "text" in given and (kind == "text" or given["text"]):
            return (Reasoning if given.get("thought") else Text)(as_text(given["text"]))
        value = _camel(as_dict(given.get(kind)))
        call_id, name = as_text(value.get("id")), as_text(value.get("name"))
        if kind == "functionCall":
            return FunctionCall(call_id, name, value.get("args"), as_text(given.get("thoughtSignature")))
        if kind == "functionResponse":
            response = as_dict(value.get("response"))
            only = response.get("output", response.get("error")) if len(response) == 1 else None
            text = only if type(only) is str else json.dumps(response, ensure_ascii=False)
            return FunctionResult(call_id, [Text(text), *self.parts(value.get("parts"))], "error" in response, name)
        if kind in ("inlineData", "fileData"):
            mime_type, source = as_text(value.get("mimeType")), value.get("data") or value.get("fileUri")
            return self.media(kind, is_image=mime_type.startswith("image/"), source=source, mime_type=mime_type)
        return self.foreign("a part", kind)

    def _tools(self, tool: Json) -> Iterator[Function | Foreign]:
        """One entry holds any number of functions, and a field for each built-in tool."""
        for kind, value in tool.items():
            if kind != "functionDeclarations":
                yield self.foreign("a tool", kind)
                continue
            for each in map(_camel, as_dicts(value)):
                self.check(each, _FUNCTION, "tools.")
                yield self.function(each, each.get("parameters") or each.get("parametersJsonSchema"))

    def _calling(self, config: Json) -> None:
        mode, names = config.get("mode"), config.get("allowedFunctionNames") or []
        self.prompt.tool_choice = "required" if mode == "ANY" else "none" if mode == "NONE" else "auto"
        if mode == "ANY" and type(names) is list and len(names) == 1:
            self.prompt.forced_tool = as_text(names[0])
        elif names:
            self.cannot("toolConfig.allowedFunctionNames")
        for tool in self.prompt.tools:
            if mode == "VALIDATED" and isinstance(tool, Function):
                tool.strict = True


def _camel(given: Json) -> Json:
    """The API takes both spellings, and the SDK sends both."""
    return {to_camel(name) if "_" in name else name: value for name, value in given.items()}


def _write(conversation: Conversation, _provider: str) -> Json:
    conversation.require_a_question()
    conversation.require_names(r"[A-Za-z_][\w.:-]{0,127}")
    first = conversation.turns[0]
    if any(type(part) is FunctionCall for part in first.parts):
        raise Skipped("this API takes no conversation that opens with a tool call")
    if conversation.single_call:
        raise Skipped("this API cannot be held to one tool call")
    body: Json = {}
    if instructions := conversation.all_instructions():
        body["systemInstruction"] = {"parts": [{"text": text} for text in instructions]}
    body["contents"] = [_content(turn, conversation.hints) for turn in conversation.turns]
    if conversation.functions:
        body["tools"] = [{"functionDeclarations": list(map(_function, conversation.functions))}]
        body["toolConfig"] = {"functionCallingConfig": _calling(conversation)}
    return {**body, "generationConfig": config} if (config := _config(conversation)) else body


def _content(turn: Turn, hints: Json) -> Json:
    parts: list[Json] = [{"functionResponse": _response(result, hints)} for result in turn.results]
    has_called = False
    for part in turn.parts:
        if type(part) is Text:
            parts.append({"text": part.text})
        elif type(part) is Media:
            parts.append(_media(part, hints))
        elif type(part) is FunctionCall:
            call: Json = {"functionCall": {"id": part.id, "name": part.name, "args": arguments_of(part)}}
            signature = part.signature or ("" if has_called else _NOT_OUR_CALL)  # the first of a turn must have one
            parts.append({**call, "thoughtSignature": signature} if signature else call)
            has_called = True
    return {"role": "user" if turn.by_user else "model", "parts": parts}


def _response(result: FunctionResult, hints: Json) -> Json:
    text = "\n\n".join([part.text for part in result.parts if type(part) is Text])
    response = {"id": result.id, "name": result.name, "response": {"error" if result.is_error else "output": text}}
    media = [_media(part, hints) for part in result.parts if type(part) is Media]
    return {**response, "parts": media} if media else response


def _media(media: Media, hints: Json) -> Json:
    if not media.mime_type:
        raise Skipped("this API must be told the type of an image, and its URL does not show it")
    if media.name:
        hints["filename"] = True
    if media.url:
        return {"fileData": {"mimeType": media.mime_type, "fileUri": media.url}}
    return {"inlineData": {"mimeType": media.mime_type, "data": media.data}}


def _function(function: Function) -> Json:
    declared: Json = {"name": function.name, **({"description": function.description} if function.description else {})}
    if function.parameters:
        declared["parametersJsonSchema"] = _enforced(function.parameters) if function.strict else function.parameters
    return declared


def _calling(conversation: Conversation) -> Json:
    prompt = conversation.prompt
    if prompt.forced_tool:
        return {"mode": "ANY", "allowedFunctionNames": [prompt.forced_tool]}
    # ANY and VALIDATED hold a call to its schema, and AUTO does not.
    auto = "VALIDATED" if any(function.strict for function in conversation.functions) else "AUTO"
    return {"mode": {"auto": auto, "none": "NONE", "required": "ANY"}[prompt.tool_choice]}


def _config(conversation: Conversation) -> Json:
    prompt, hints = conversation.prompt, conversation.hints
    config: dict[str, Any] = {field: hints.pop(name) for name, field in _SAMPLING.items() if name in hints}
    if prompt.max_tokens is not None:
        config["maxOutputTokens"] = prompt.max_tokens
    if prompt.stops:
        config["stopSequences"] = prompt.stops
    if output := prompt.output:
        config["responseMimeType"] = "application/json"
        if output.schema:
            config["responseJsonSchema"] = _enforced(output.schema) if output.strict else output.schema
    return config


def _enforced(schema: Json) -> Json:
    for node in nodes_of(schema):
        require_none_of(_NOT_ENFORCED, node)
    return schema


def model_path(model: str, provider: str) -> str:
    if provider == "gcp.vertex_ai" and not model.startswith(("projects/", "models/", "publishers/")):
        publisher, _, name = model.rpartition("/")
        model = f"publishers/{publisher or 'google'}/models/{name}"
    return quote(model if "/" in model else f"models/{model}", safe="/@")


def _address(body: Json, model: str, stream: bool, target: Target) -> tuple[str, Json]:
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    return f"/{model_path(model, target.provider)}:{method}", body


def _root(path: str) -> str:
    path = path.removesuffix("/openai").removesuffix("/models").removesuffix("/publishers/google")
    return path if re.search(r"/v\d\w*(/projects/[^/]+/locations/[^/]+)?$", path) else f"{path}/v1beta"


GENERATE_CONTENT = Api(
    "gemini",
    _write,
    _address,
    "https://generativelanguage.googleapis.com",
    _root,
    lambda key: {"x-goog-api-key": key},
    "gcp.gemini",
)
