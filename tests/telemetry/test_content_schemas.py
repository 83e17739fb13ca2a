"""Captured content has the shapes of the conventions' schemas, whichever API it came from."""

import json

from support.sdks import Sdk, chunk, sse

from tryspan.testing import replies

SCHEMA = {"properties": {}}
NAMED = {"name": "f", "description": "d"}
TOOLS = {
    "chat": {"tools": [{"type": "function", "function": {**NAMED, "parameters": SCHEMA}}]},
    "responses": {"tools": [{"type": "function", **NAMED, "parameters": SCHEMA}]},
    "anthropic": {"tools": [{**NAMED, "input_schema": SCHEMA}]},
    "gemini": {"config": {"tools": [{"function_declarations": [{**NAMED, "parameters_json_schema": SCHEMA}]}]}},
}


def captured(sdk, name):
    return json.loads(sdk.spans.calls[0].attributes[f"gen_ai.{name}"])


async def test_a_function_and_its_call(sdk):
    sdk.provider.script(replies.tool_call("f"))
    await sdk.create(sdk.wrap(capture_content=True), **TOOLS[sdk.api])
    assert captured(sdk, "tool.definitions") == [{"type": "function", **NAMED, "parameters": SCHEMA}]
    assert [each["finish_reason"] for each in captured(sdk, "output.messages")] == ["tool_call"]


async def test_each_choice_has_its_message(chat):
    frames = [chunk("b", index=1), chunk("a", "stop"), chunk(reason="length", index=1)]
    chat.provider.script(replies.http(content=sse(*frames)))
    await chat.ask(chat.wrap(capture_content=True), True, n=2)
    assert captured(chat, "output.messages") == [
        {"role": "assistant", "parts": [{"type": "text", "content": text}], "finish_reason": reason}
        for text, reason in (("a", "stop"), ("b", "length"))
    ]


async def test_input_items_and_a_remote_tool(sync, provider, spans):
    sdk = Sdk("responses", sync, provider, spans)
    items = [
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"type": "computer_call", "call_id": "c", "action": {}},
        {"type": "computer_call_output", "call_id": "c", "output": {"type": "computer_screenshot", "image_url": "x"}},
    ]
    tool = {"type": "code_interpreter", "container": {"network_policy": {"domain_secrets": ["secret"]}}}
    provider.script("Hi")
    await sdk.ask(sdk.wrap(capture_content=True), tools=[tool], extra_body={"input": items})
    assert captured(sdk, "tool.definitions") == [{"type": "code_interpreter", "name": "code_interpreter"}]
    assert [(each["role"], *each["parts"]) for each in captured(sdk, "input.messages")] == [
        ("assistant", {"type": "reasoning", "content": "Hm"}),
        ("assistant", {"type": "tool_call", "id": "c", "name": "computer", "arguments": '{"action": {}}'}),
        ("tool", {"type": "tool_call_response", "id": "c", "response": [{"type": "computer_screenshot"}]}),
    ]
