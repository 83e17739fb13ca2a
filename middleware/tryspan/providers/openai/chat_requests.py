"""Reading and writing the request of a chat completion."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator

from ...core.errors import Skipped
from ...core.json_values import as_dict, as_dicts, as_text, dig
from ...core.prompt import Foreign, Function, FunctionCall, FunctionResult, Media, Message, Part, Reasoning, Text
from ...core.request import Target
from ...core.values import Json
from ..neutral.api import OUR_MARK, SIGNATURE, Api
from ..neutral.conversation import Conversation, Turn
from ..neutral.reading import Fields
from . import requests as shared

_BODY = Fields(
    """model messages stream stream_options store tools tool_choice parallel_tool_calls response_format stop
    max_tokens max_completion_tokens""",
    hints=f"{shared.HINTS} top_k seed frequency_penalty presence_penalty reasoning_effort prediction verbosity",
    defaults={"n": 1, "logprobs": False, "top_logprobs": 0, "logit_bias": {}, "modalities": ["text"], "functions": []},
)
_CACHING = "cache_control prompt_cache_breakpoint"
# `parsed`, `parsed_arguments` and `index` are what the SDK's helpers add to a message that is then sent back.
_MESSAGE = Fields(
    "role content refusal tool_calls parsed",
    hints=f"{_CACHING} reasoning reasoning_content reasoning_details",
    defaults={"annotations": [], "name": ""},
)
_RESULT = Fields("role content tool_call_id name", hints=_CACHING)
_CALL, _CALLED = Fields("id type function index extra_content"), Fields("name arguments parsed_arguments")
_TOOL, _FUNCTION = Fields("type function", hints=_CACHING), Fields("name description parameters strict")
_PARTS = {kind: Fields(f"type {kind}", hints=_CACHING) for kind in ("text", "refusal", "image_url", "file")}
_IMAGE, _FILE = Fields("url", hints="detail"), Fields("file_data filename")
_ROLES = ("system", "developer", "user", "assistant")
_MAX_STOPS = 4
_OPENAI_MODEL = re.compile(r"gpt-\d|\bo\d\b")  # as a gateway names it


class ChatReader(shared.OpenAIReader):
    def read(self, body: Json) -> None:
        self.check(body, _BODY)
        self.prompt.messages = list(map(self._message, self.objects(body.get("messages"), "messages")))
        if completed := self.parts(body.get("prompt")):  # of the older completions
            self.prompt.messages += [Message("user", [part]) for part in completed if part != Text("")]
        self.prompt.tools = list(map(self._tool, self.objects(body.get("tools"), "tools")))
        self.prompt.tools += [self.function(each, each.get("parameters")) for each in as_dicts(body.get("functions"))]
        self.tool_options(body)
        self.output_format(body.get("response_format"), "response_format")
        self.limits(body.get("max_completion_tokens") or body.get("max_tokens"), body.get("stop"))

    def _message(self, given: Json) -> Message:
        role, parts = as_text(given.get("role")), self.parts(given.get("content"))
        if role not in _ROLES and role != "tool":
            self.foreign("a message", role)
        if role in ("tool", "function"):
            self.check(given, _RESULT, "messages.")
            return Message("tool", [FunctionResult(as_text(given.get("tool_call_id")), parts)])
        if len(given) > 2 or "content" not in given:
            self.check(given, _MESSAGE, "messages.")
            thought = as_text(given.get("reasoning_content"))
            parts = [*([Reasoning(thought)] if thought else []), *parts, *self.parts(given.get("refusal"))]
            parts += map(self._call, self.objects(given.get("tool_calls"), "messages.tool_calls"))
            if legacy := as_dict(given.get("function_call")):
                parts.append(FunctionCall("", as_text(legacy.get("name")), legacy.get("arguments")))
        return Message(role or "user", parts)

    def _call(self, given: Json) -> FunctionCall:
        self.check(given, _CALL, "tool_calls.")
        called = self.check(given.get("function") or given.get("custom"), _CALLED, "tool_calls.")
        call = FunctionCall(
            as_text(given.get("id")), as_text(called.get("name")), called.get("arguments", called.get("input"))
        )
        if extra := given.get("extra_content"):  # Google's own chat endpoint has the second form
            call.signature = as_text(dig(extra, SIGNATURE) or dig(extra, "google.thought_signature"))
        return call

    def part(self, given: Json) -> Part:
        kind = as_text(given.get("type")) or "text"
        if kind not in _PARTS:
            return self.foreign("a part", kind)
        value = self.check(given, _PARTS[kind], "content.").get(kind)
        if kind == "image_url":
            url = value if type(value) is str else self.check(value, _IMAGE, "image_url.").get("url")
            return self.media(kind, is_image=True, source=url)
        if kind == "file":
            file = self.check(value, _FILE, "file.")
            return self.media(kind, is_image=False, source=file.get("file_data"), name=file.get("filename"))
        return Text(self.text(value, "content.text"))

    def _tool(self, given: Json) -> Function | Foreign:
        kind = as_text(given.get("type")) or "function"
        definition = as_dict(given.get(kind)) or given
        if kind != "function":
            return self.foreign("a tool", kind, definition.get("name") or definition.get("server_label"))
        self.check(given, _TOOL, "tools.")
        return self.function(self.check(definition, _FUNCTION, "tools."), definition.get("parameters"))


def _write(conversation: Conversation, provider: str) -> Json:
    prompt = conversation.prompt
    if provider == "mistral":
        _shorten_ids(conversation)
    system = [{"role": "system", "content": "\n\n".join(conversation.instructions)}] * bool(conversation.instructions)
    body: Json = {"messages": [*system, *(message for turn in conversation.turns for message in _messages(turn))]}
    if functions := shared.functions_of(conversation):
        body["tools"] = [
            {"type": "function", "function": {**written, "strict": True} if function.strict else written}
            for function, written in zip(conversation.functions, functions, strict=True)
        ]
        body |= shared.tool_options_of(conversation, {"function": {"name": prompt.forced_tool}})
    if (output := prompt.output) and output.schema is None:
        body["response_format"] = {"type": "json_object"}
    elif output:
        body["response_format"] = {"type": "json_schema", "json_schema": shared.schema_of(output, output.schema or {})}
    if prompt.max_tokens is not None:
        body["max_tokens"] = prompt.max_tokens
    if len(prompt.stops) > _MAX_STOPS:
        raise Skipped(f"this API takes {_MAX_STOPS} stop sequences at most")
    return {**body, "stop": prompt.stops} if prompt.stops else body


def _shorten_ids(conversation: Conversation) -> None:
    """To the only form that Mistral takes: nine letters or digits."""
    for turn in conversation.turns:
        for part in (*turn.results, *turn.parts):
            if isinstance(part, FunctionCall | FunctionResult):
                part.id = hashlib.sha256(part.id.encode()).hexdigest()[:9]


def _messages(turn: Turn) -> Iterator[Json]:
    for result in turn.results:
        if any(type(part) is Media for part in result.parts):
            raise Skipped("this API takes only text as a tool's result")
        yield {"role": "tool", "tool_call_id": result.id, "content": _content(shared.result_parts(result))}
    if turn.parts:
        yield {"role": "user", "content": _content(turn.parts)} if turn.by_user else _assistant_message(turn)
    for text in turn.instructions:
        yield {"role": "system", "content": text}


def _assistant_message(turn: Turn) -> Json:
    calls = [
        {"id": part.id, "type": "function", "function": {"name": part.name, "arguments": shared.arguments_text(part)}}
        for part in turn.parts
        if type(part) is FunctionCall
    ]
    message = {"role": "assistant", "content": _content([part for part in turn.parts if type(part) is Text]) or None}
    return {**message, "tool_calls": calls} if calls else message


def _content(parts: list[Part]) -> str | list[Json]:
    return shared.content_of(parts, _part)


def _part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.is_image:
        return {"type": "image_url", "image_url": {"url": shared.url_of(part)}}
    if part.url:
        raise Skipped("this API takes no PDF by its URL")
    return {"type": "file", "file": shared.file_of(part)}


def _address(body: Json, model: str, stream: bool, target: Target) -> tuple[str, Json]:
    # OpenAI's newer models refuse the old name of the limit, and many other servers ignore the new one.
    is_openais = target.host.endswith("openai.com") or _OPENAI_MODEL.search(model)
    if target.provider == "azure.ai.openai" or (target.provider == "openai" and is_openais):
        body = {"max_completion_tokens" if name == "max_tokens" else name: value for name, value in body.items()}
    streaming: Json = {"stream": True} if stream else {}
    if stream and target.provider != "mistral":  # which refuses the field, and reports usage unasked
        streaming["stream_options"] = {"include_usage": True}
    return "/chat/completions", {"model": model, **body, **streaming}


def _without_translated(body: Json, content: bytes) -> Json | None:
    """Signatures of another API's calls, which `tryspan.Client` keeps in its messages."""
    if OUR_MARK.encode() not in content:
        return None

    def plain(message: Json) -> Json:
        calls = [
            {name: value for name, value in call.items() if name != "extra_content" or not dig(value, SIGNATURE)}
            for call in as_dicts(message.get("tool_calls"))
        ]
        return {**message, "tool_calls": calls} if calls else message

    messages = list(map(plain, as_dicts(body.get("messages"))))
    return None if messages == as_dicts(body.get("messages")) else {"messages": messages}


CHAT = Api(
    "chat",
    _write,
    _address,
    shared.BASE_URL,
    lambda path: path.removesuffix("/chat/completions"),
    shared.key_headers,
    "openai",
    without_translated=_without_translated,
)
