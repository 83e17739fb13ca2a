"""What each API is sent, and what makes it be skipped."""

import typing

import pytest
from anthropic.types.message_create_params import MessageCreateParamsBase
from openai.types.chat.completion_create_params import CompletionCreateParamsBase
from openai.types.responses.response_create_params import ResponseCreateParamsBase
from support.failover import SCHEMA, TOOLS

from tryspan.core.errors import Skipped
from tryspan.core.json_values import dig
from tryspan.providers.neutral.conversation import Conversation
from tryspan.providers.routes import route_of

PATHS = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/v1/messages",
    "gemini": "/m:generateContent",
}
DIALECTS = {name: route_of("POST", f"https://x{path}", "").dialect for name, path in PATHS.items()}
HI = {"role": "user", "content": "Hi"}
CLOSED = {**SCHEMA, "additionalProperties": False}
PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}


def translated(caller, target, provider="openai", **fields):
    body = {"input" if caller == "responses" else "messages": [HI], **fields}
    return DIALECTS[target].api.write(Conversation(DIALECTS[caller].prompt(body)), provider)


def asks(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def image(url):
    return asks({"type": "image_url", "image_url": {"url": url}})


def calls(*ids, arguments="{}"):
    made = [{"id": each, "type": "function", "function": {"name": "tide", "arguments": arguments}} for each in ids]
    return {"role": "assistant", "tool_calls": made}


def result(call_id, text="high"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def wants(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "strict": True, "schema": schema}}}


def with_port(schema):
    return {**CLOSED, "properties": {"port": schema}}


SCREENSHOT = [
    HI,
    {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [PICTURE]}]},
]
LOOP = {**with_port({"$ref": "#/$defs/A"}), "$defs": {"A": with_port({"$ref": "#/$defs/A"})}}


@pytest.mark.parametrize(
    ("caller", "target", "fields", "why"),
    [
        ("chat", "gemini", {"web_search_options": {}}, "web_search_options"),
        ("chat", "gemini", {"messages": [{**HI, "name": "Ann"}]}, "messages.name"),
        ("chat", "gemini", {"functions": [{"name": "old"}]}, "functions"),
        ("chat", "gemini", {"tools": [{"type": "custom", "custom": {"name": "sql"}}]}, "a tool of type custom"),
        ("chat", "gemini", {"tools": [{"type": "function", "function": {"name": "3d"}}]}, "name of a tool"),
        ("chat", "gemini", {"tools": TOOLS["chat"], "parallel_tool_calls": False}, "one tool call"),
        ("chat", "gemini", {"messages": [calls("a"), result("a")]}, "opens with a tool call"),
        ("chat", "gemini", image("https://images.example/1234"), "type of an image"),
        ("chat", "gemini", wants(with_port({"type": "string", "pattern": "a+"})), "pattern"),
        ("chat", "gemini", {"messages": [HI, {"role": "assistant", "content": "1."}]}, "last turn"),
        ("chat", "anthropic", {"messages": [HI, {"role": "assistant", "content": "1."}]}, "last turn"),
        ("chat", "anthropic", {"messages": [{"role": "system", "content": "Hi"}]}, "no message"),
        ("chat", "anthropic", {"messages": [HI, calls("a", "b"), result("a")]}, "has no result"),
        ("chat", "anthropic", {"messages": [HI, result("a")]}, "answers no call"),
        ("chat", "anthropic", {"messages": [HI, calls("a", arguments='{"po'), result("a")]}, "not a JSON object"),
        ("chat", "anthropic", image("https://images.example/a.svg"), "PNG"),
        ("chat", "anthropic", image("data:image/heic;base64,aGk="), "PNG"),
        ("chat", "anthropic", asks({"type": "file", "file": {"file_id": "file-1"}}), "file.file_id"),
        ("chat", "anthropic", asks({"type": "input_audio", "input_audio": {}}), "input_audio"),
        ("chat", "anthropic", {"response_format": {"type": "json_object"}}, "JSON mode"),
        ("chat", "anthropic", wants(with_port({"type": "integer", "maximum": 5})), "maximum"),
        ("chat", "anthropic", wants(LOOP), "recursive"),
        ("chat", "anthropic", wants(SCHEMA), "other properties"),
        ("chat", "responses", {"stop": "END"}, "no stop"),
        ("responses", "chat", {"input": [{"type": "item_reference", "id": "msg_1"}]}, "item_reference"),
        ("responses", "chat", {"include": ["message.output_text.logprobs"]}, "include"),
        ("responses", "chat", {"tool_choice": {"type": "allowed_tools", "tools": []}}, "tool_choice"),
        ("responses", "chat", {"tools": [{"type": "namespace", "tools": TOOLS["responses"]}]}, "namespace"),
        ("anthropic", "chat", {"messages": SCREENSHOT}, "only text"),
        ("anthropic", "chat", {"stop_sequences": list("abcde")}, "4 stop sequences"),
        ("anthropic", "chat", {"inference_geo": "us"}, "inference_geo"),
        ("anthropic", "chat", asks({"type": "document", "source": {"type": "url", "url": "https://a/b"}}), "URL"),
        ("anthropic", "chat", {"output_config": {"format": {"schema": {**CLOSED, "required": []}}}}, "optional"),
        ("anthropic", "responses", {"messages": [HI, {"role": "assistant", "content": "1."}]}, "prefilled"),
    ],
)
def test_a_target_that_would_lose_meaning_is_skipped(caller, target, fields, why):
    with pytest.raises(Skipped, match=why):
        translated(caller, target, **fields)


def test_results_follow_their_calls_in_order_under_ids_that_differ():
    history = [
        HI,
        calls("x.1", "x:1"),
        result("x:1", "second"),
        HI,
        result("x.1", "first"),
        calls("x.1"),
        result("x.1"),
    ]
    _, made, answered, again, _ = translated("chat", "anthropic", messages=history)["messages"]
    ids = [block["id"] for block in made["content"] + again["content"]]
    assert len(set(ids)) == 3 and all(each.replace("_", "").isalnum() for each in ids)
    assert [(block.get("tool_use_id"), block.get("content")) for block in answered["content"]] == [
        (ids[0], [{"type": "text", "text": "first"}]),
        (ids[1], [{"type": "text", "text": "second"}]),
        (None, None),
    ]


def test_gemini_gets_a_signature_for_each_turn_of_calls_and_holds_strict_tools_to_their_schema():
    tool = {"type": "function", "function": {"name": "tide", "parameters": CLOSED, "strict": True}}
    body = translated("chat", "gemini", messages=[HI, calls("a", "b"), result("a"), result("b")], tools=[tool])
    assert ["thoughtSignature" in part for part in body["contents"][1]["parts"]] == [True, False]
    assert dig(body, "toolConfig.functionCallingConfig.mode") == "VALIDATED"


@pytest.mark.parametrize(("target", "field"), [("responses", "input"), ("chat", "messages")])
def test_a_later_system_message_stays_in_its_place_where_it_can(target, field):
    later = {"role": "developer", "content": "Sum up."}
    body = translated("chat", target, messages=[HI, calls("a"), later, result("a"), HI, later])
    assert [each.get("role", "tool") for each in body[field]][2:] == ["tool", "system", "user", "system"]


def test_a_later_system_message_joins_the_instructions_and_blank_text_goes():
    history = [HI, {"role": "assistant", "content": "\n"}, {"role": "developer", "content": "In French."}, HI]
    conversation = Conversation(DIALECTS["chat"].prompt({"messages": history}))
    body = DIALECTS["anthropic"].api.write(conversation, "anthropic")
    assert (body["system"], list(conversation.hints)) == (
        [{"type": "text", "text": "In French."}],
        ["position of a system message"],
    )
    assert [each["role"] for each in body["messages"]] == ["user", "user"]


@pytest.mark.parametrize(
    ("url", "model", "field"),
    [
        ("https://api.openai.com/v1", "new", "max_completion_tokens"),
        ("https://x.openai.azure.com", "mine", "max_completion_tokens"),
        ("https://gateway.example", "openai/gpt-5", "max_completion_tokens"),
        ("https://gateway.example", "o3-mini", "max_completion_tokens"),
        ("http://localhost:1234/v1", "gpt-oss-20b", "max_tokens"),
        ("http://localhost:1234/v1", "olmo2", "max_tokens"),
        ("https://openrouter.ai/api/v1", "openai/gpt-5", "max_tokens"),
    ],
)
def test_the_limit_has_the_name_that_the_server_heeds(url, model, field):
    written, target = translated("anthropic", "chat", max_tokens=7), route_of("POST", url, "openai").target
    _, body = DIALECTS["chat"].api.address(written, model, False, target)
    assert {name: value for name, value in body.items() if "tokens" in name} == {field: 7}


def test_mistral_gets_ids_of_nine_characters():
    history = [HI, calls("toolu_01a", "toolu_01b"), result("toolu_01a"), result("toolu_01b")]
    _, asked, *results = translated("chat", "chat", "mistral", messages=history)["messages"]
    ids = [each["id"] for each in asked["tool_calls"]]
    assert ids == [each["tool_call_id"] for each in results] and len(set(ids)) == 2
    assert all(len(each) == 9 and each.isalnum() for each in ids)


def test_openai_gets_a_schema_in_the_form_that_it_takes():
    schema = with_port({"$ref": "#/$defs/Port", "description": "Where"}) | {"$defs": {"Port": {"type": "string"}}}
    tools = [{"name": "now", "input_schema": {"type": "object"}}]
    body = translated("anthropic", "chat", output_format={"type": "json_schema", "schema": schema}, tools=tools)
    port = dig(body, "response_format.json_schema.schema.properties.port")
    assert port == {"anyOf": [{"$ref": "#/$defs/Port"}], "description": "Where"} != schema["properties"]["port"]
    assert body["tools"][0]["function"]["parameters"] == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    ("api", "params", "meaning"),
    [
        ("chat", CompletionCreateParamsBase, "audio function_call functions logit_bias logprobs modalities moderation "
            "n top_logprobs web_search_options"),
        ("responses", ResponseCreateParamsBase, "access_programs background background_options context_management "
            "conversation image max_tool_calls moderation previous_response_id prompt storage_routing top_logprobs"),
        ("anthropic", MessageCreateParamsBase, "container inference_geo user_profile_id workspace_id"),
    ],
)  # fmt: skip
def test_each_field_of_the_sdk_is_translated_or_a_hint_or_known_to_be_meaning(api, params, meaning):
    """A new field is meaning until someone decides otherwise, which is safe but may stop fail-over for many."""

    def is_unread(name):
        values = {"type": "auto"}, {"type": "text"}, "auto", [{}]
        return all(name in DIALECTS[api].prompt({name: value}).obstacles for value in values)

    assert set(filter(is_unread, typing.get_type_hints(params))) <= set(meaning.split())
