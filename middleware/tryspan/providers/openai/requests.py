"""What the requests of chat completions and Responses have in common, for reading and for writing."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...core.errors import Skipped
from ...core.json_values import as_arguments, as_dict, as_text, dumps, loads
from ...core.prompt import Function, FunctionCall, FunctionResult, JsonOutput, Media, Part, Text
from ...core.values import Json
from ..neutral.conversation import Conversation, require_common_image
from ..neutral.reading import Fields, RequestReader
from ..neutral.schemas import nodes_of, object_schema, require_closed, require_none_of

BASE_URL = "https://api.openai.com/v1"
HINTS = """temperature top_p user safety_identifier metadata service_tier
    prompt_cache_key prompt_cache_options prompt_cache_retention"""
_SCHEMA = Fields("type name description schema strict")
_NOT_ENFORCED = frozenset({"allOf", "oneOf", "not", "if", "dependentRequired", "dependentSchemas"})


def key_headers(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"}


class OpenAIReader(RequestReader):
    """Where chat nests the details of an object under its type, Responses puts them beside it."""

    def tool_options(self, body: Json) -> None:
        choice: Any = body.get("tool_choice") or "auto"
        self.prompt.single_call = body.get("parallel_tool_calls") is False
        if choice in ("auto", "none", "required"):
            self.prompt.tool_choice = choice
        elif as_dict(choice).get("type") == "function":
            name = as_text(as_dict(choice.get("function", choice)).get("name"))
            self.prompt.tool_choice, self.prompt.forced_tool = "required", name
        else:
            self.cannot("tool_choice")

    def output_format(self, given: Any, where: str) -> None:
        kind = as_dict(given).get("type")
        if kind == "json_object":
            self.prompt.output = JsonOutput()
        elif kind == "json_schema":
            details = self.check(given.get("json_schema", given), _SCHEMA, f"{where}.")
            schema = as_dict(details.get("schema"))
            if purpose := as_text(details.get("description")):
                schema = {**schema, "description": f"{purpose}\n\n{as_text(schema.get('description'))}".strip()}
            self.prompt.output = JsonOutput(schema, details.get("strict") is True, as_text(details.get("name")))
        elif given is not None and kind != "text":
            self.cannot(where)


def functions_of(conversation: Conversation) -> list[Json]:
    conversation.require_names(r"[\w-]{1,64}")
    return list(map(_function, conversation.functions))


def _function(function: Function) -> Json:
    parameters = object_schema(function.parameters)
    if "properties" not in parameters:  # which OpenAI insists on
        parameters = {**parameters, "properties": {}}
    if function.strict:
        parameters = _enforced(parameters if function.parameters else {**parameters, "additionalProperties": False})
    described = {"description": function.description} if function.description else {}
    return {"name": function.name, **described, "parameters": parameters}


def tool_options_of(conversation: Conversation, forced: Json) -> Json:
    """`forced` is how this API names the tool that must be called."""
    prompt = conversation.prompt
    options: Json = {"parallel_tool_calls": False} if conversation.single_call else {}
    if prompt.tool_choice != "auto":
        options["tool_choice"] = {"type": "function", **forced} if prompt.forced_tool else prompt.tool_choice
    return options


def schema_of(output: JsonOutput, schema: Json) -> Json:
    return {
        "name": output.name or "answer",
        "strict": output.strict,
        "schema": _enforced(schema) if output.strict else schema,
    }


def _enforced(given: Json) -> Json:
    schema: Json = loads(dumps(given))  # a copy
    for node in nodes_of(schema):
        if "$ref" in node and len(node) > 1 and node is not schema and "anyOf" not in node:
            node["anyOf"] = [{"$ref": node.pop("$ref")}]  # the same, in the form in which it may have a description
        require_closed(node)
        require_none_of(_NOT_ENFORCED, node)
        required = node.get("required")
        if any(name not in (required if type(required) is list else ()) for name in as_dict(node.get("properties"))):
            raise Skipped("this API cannot enforce a schema with optional properties")
    return schema


def arguments_text(call: FunctionCall) -> str:
    return as_arguments(call.arguments) or "{}"


def result_parts(result: FunctionResult) -> list[Part]:
    """These APIs have no field for a failure, so the text says it."""
    if not result.is_error:
        return result.parts
    first = result.parts[0] if result.parts else None
    if type(first) is Text:
        return [Text(f"Error: {first.text}"), *result.parts[1:]]
    return [Text("Error: the tool failed."), *result.parts]


def content_of(parts: list[Part], write: Callable[[Text | Media], Json]) -> str | list[Json]:
    """A lone text goes as a string, which every compatible server takes."""
    if len(parts) == 1 and type(parts[0]) is Text:
        return parts[0].text
    return [write(part) for part in parts if isinstance(part, Text | Media)] or ""


def url_of(media: Media) -> str:
    if media.is_image:
        require_common_image(media)
    return media.url or f"data:{media.mime_type};base64,{media.data}"


def file_of(pdf: Media) -> Json:
    name = pdf.name or "document"
    return {"filename": name if name.lower().endswith(".pdf") else f"{name}.pdf", "file_data": url_of(pdf)}
