"""Records say what was billed, who served it and what the caller must run; and what acts remotely is sent once."""

import json

import pytest
from google.genai import types
from support.sdks import MESSAGES, Sdk, done, items, sse
from test_endings import BLOCK, DELTA, START, candidate, judged, stop

import tryspan
from tryspan.testing import faults, replies

MCP = {"type": "mcp", "server_label": "s", "server_url": "https://tools.example"}
FUNCTION = {"type": "function", "name": "f", "parameters": {"properties": {"container": {"type": "mcp"}}}}


@pytest.fixture
def api(sync, provider, spans):
    return lambda name: Sdk(name, sync, provider, spans)


async def test_usage_covers_compaction(api):
    last = {"input_tokens": 20, "output_tokens": 2}
    compaction = {"type": "compaction", "input_tokens": 100, "output_tokens": 30, "cache_read_input_tokens": 5}
    usage = {**last, "iterations": [compaction, {"type": "message", **last}]}
    record = await judged(api("anthropic"), {"content": [], "stop_reason": "end_turn", "usage": usage})
    assert record.usage.counts == (125, 32, 5, 0, 0)


async def test_the_model_is_the_one_that_served(api):
    block = {**BLOCK, "content_block": {"type": "fallback", "to": {"model": "second"}}}
    assert (await judged(api("anthropic"), [START, BLOCK, DELTA, block, *stop("end_turn")])).model == "second"
    delta, end = stop("end_turn")
    delta["usage"]["iterations"] = [{"type": "fallback_message", "model": "third"}]
    assert (await judged(api("anthropic"), [START, BLOCK, DELTA, delta, end])).model == "third"
    events = [
        {"type": "response.created", "response": {"model": "router"}},
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": "response.completed", "response": {"model": "chosen"}},
    ]
    assert (await judged(api("responses"), events)).model == "chosen"


@pytest.mark.skipif("automatic_continuation" not in types.GenerateContentConfig.model_fields, reason="an older SDK")
@pytest.mark.parametrize("stream", [False, True])
async def test_a_continued_answer_is_whole(api, stream):
    sdk = api("gemini")
    hops = [candidate({"text": "one "}, reason="CONTINUATION", continuationToken="AAAA"), candidate({"text": "two"})]
    sdk.provider.script(*(replies.http(content=sse(hop)) if stream else replies.http(json=hop) for hop in hops))
    with tryspan.operation() as operation:
        reply = await sdk.create(sdk.wrap(), stream, config={"automatic_continuation": True})
        _ = stream and await items(reply)
    record = tryspan.record(reply)
    assert (record.state, record.text, len(record.attempts)) == ("completed", "one two", 2)
    assert record.usage.counts == operation.usage.counts == (6, 2, 0, 0, 0)


@pytest.mark.parametrize("stream", [False, True])
async def test_built_in_tools_that_the_caller_runs_are_tool_calls(api, stream):
    sdk, action = api("responses"), {"commands": ["ls"]}
    output = [
        {"type": "shell_call", "call_id": "a", "action": action, "environment": {"type": "container_reference"}},
        {"type": "shell_call", "call_id": "b", "action": action, "status": "completed"},
        {"type": "tool_search_call", "call_id": "c", "execution": "server", "arguments": {}},
        {"type": "tool_search_call", "call_id": "d", "execution": "client", "arguments": {"q": 1}},
    ]
    reply = {"status": "completed", "output": output}
    events = [
        {"type": f"response.output_item.{step}", "output_index": at, "item": item}
        for at, item in enumerate(output)
        for step in ("added", "done")
    ]
    record = await judged(sdk, [*events, {"type": "response.completed", "response": reply}] if stream else reply)
    assert [(call.id, call.name, json.loads(call.arguments)) for call in record.tool_calls] == [
        ("b", "shell", {"action": action}),
        ("d", "tool_search", {"q": 1}),
    ]
    assert sdk.spans.calls[0].attributes["gen_ai.response.finish_reasons"] == ("tool_calls",)


def added(definition):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": definition}}


def said(*blocks):
    return {"messages": [{"role": "system", "content": list(blocks)}]}


@pytest.mark.parametrize(
    ("name", "body", "requests"),
    [
        ("responses", {"input": [{"type": "additional_tools", "tools": [MCP]}]}, 1),
        ("responses", {"input": [{"type": "tool_search_output", "tools": [{"tools": [MCP]}]}]}, 1),
        ("responses", {"input": [{"type": "configuration_update", "tools": {"add": [{"definition": MCP}]}}]}, 1),
        ("responses", {"input": [{"type": "configuration_update", "tools": {"replace": [{"definition": MCP}]}}]}, 1),
        ("responses", {"input": [{"type": "configuration_update", "tools": {"remove": [MCP]}}]}, 2),
        ("responses", {"input": [{"type": "additional_tools", "tools": [FUNCTION]}]}, 2),
        ("chat", {"messages": [{"role": "system", "tools": [MCP]}]}, 1),
        ("chat", {"tools": [{"type": "code_interpreter"}]}, 1),
        ("anthropic", said(added({"type": "code_execution_20260120"})), 1),
        ("anthropic", said({"type": "compaction", "tool_changes": [added({"type": "mcp_toolset"})]}), 1),
        ("anthropic", said(added({"name": "f"})), 2),
        ("anthropic", {"thread": {"type": "create"}}, 2),
        ("anthropic", {"thread": {"type": "continue", "previous_message_id": "m1"}}, 2),
    ],
)
async def test_remote_tools_are_found_wherever_they_are(api, name, body, requests):
    sdk = api(name)
    sdk.provider.script(faults.server_error(), "Hi")
    assert len((await sdk.record(sdk.wrap(), extra_body=body)).attempts) == requests


async def test_the_tool_runner_is_retried(api):
    sdk = api("anthropic")
    sdk.provider.script(faults.server_error(), "Hi")
    runner = sdk.wrap().beta.messages.tool_runner(model="m", max_tokens=9, messages=MESSAGES, tools=[])
    assert sdk.text_of(await done(runner.until_done())) == "Hi"
