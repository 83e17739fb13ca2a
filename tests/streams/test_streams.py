"""Streams as real servers bend them."""

import gzip
import json

import openai
import pytest
from support.sdks import Sdk, chunk, done, items, sse, step

import tryspan
from tryspan import Retry, StreamGuard
from tryspan.testing import faults, replies

ROLE, TEXT, STOP = chunk({"role": "assistant", "content": ""}), chunk("Hi"), chunk(reason="stop")
USAGE = {**chunk(), "choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 1}}


def tool(index=None, id=None, name=None, arguments="", **fields):
    return chunk(
        {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **fields}]}
    )


async def outcome(chat, pieces, then=None, guard=None, **fields):
    chat.provider.script(replies.http(content=pieces).replace(breaks=then))
    record = await chat.record(chat.wrap(retry=Retry(max_attempts=1), stream=guard), True, **fields)
    return record.category or record.state, record.text or record.partial_text


CASES = {
    "no end mark": (sse(TEXT, STOP), None, "completed"),
    "reset after the reason": (sse(TEXT, STOP), "reset", "completed"),
    "cut inside the usage": ([*sse(TEXT, STOP), b'data: {"usa'], None, "completed"),
    "reason with the text, clean end": (sse(chunk("Hi", "stop")), None, "completed"),
    "reason with the text, reset": (sse(chunk("Hi", "stop")), "reset", "stream_interrupted"),
    "reason with the text, half a frame": ([*sse(chunk("Hi", "stop")), b"data: {"], None, "stream_interrupted"),
    "text after an early reason": (sse(STOP, TEXT), None, "stream_interrupted"),
    "end mark with no reason": (sse(TEXT, "[DONE]"), None, "stream_interrupted"),
    "empty reason": (sse(chunk("Hi", ""), "[DONE]"), None, "stream_interrupted"),
    "length, then stop": (sse(TEXT, chunk(reason="length"), STOP, "[DONE]"), None, "truncated"),
    "error after the reason": (sse(TEXT, STOP, {"error": {"code": 502}}, "[DONE]"), None, "server_error"),
    "reason that means an error": (sse(TEXT, chunk(reason="insufficient_system_resource")), None, "overloaded"),
    "error line": ([*sse(TEXT), b'error: {"code":500,"message":"x"}\n\n'], None, "server_error"),
    "vendor error": (sse(TEXT, chunk(x_groq={"error": "over capacity"})), None, "unknown"),
    "text after the end": ([b"".join(sse(TEXT, STOP, "[DONE]", TEXT))], None, "protocol"),
    "negative usage": (sse(TEXT, STOP, {**USAGE, "usage": {"prompt_tokens": -1}}, "[DONE]"), None, "completed"),
    "not JSON": (sse(TEXT, "{oops", STOP), None, "protocol"),
    "not UTF-8": ([*sse(TEXT), b'data: {"a":"\xff"}\n\n'], None, "protocol"),
    "nested too deep": (sse(TEXT, '{"a":' + "[" * 100_000), None, "protocol"),
    "reason with a detail": (sse(TEXT, chunk(reason="content_filter: PROHIBITED_CONTENT")), None, "refused"),
    "error with a detail": (
        sse(TEXT, chunk(reason="function_call_filter: MALFORMED_FUNCTION_CALL")),
        None,
        "server_error",
    ),
    "null as a word": (sse(chunk("Hi", "null"), "[DONE]"), None, "stream_interrupted"),
    "stop on every frame, reset": (sse(STOP, chunk("Hi", "stop"), STOP), "reset", "stream_interrupted"),
    "BOM": ([b"\xef\xbb", b"\xbf", *sse(TEXT, STOP)], None, "completed"),
    "frames with no data": (
        [b"retry: 3\n\n", b"event: ping\ndata: x\n\n", b"data:\n\n\n", *sse(TEXT, STOP)],
        None,
        "completed",
    ),
    "data on two lines": (
        [b"data: " + json.dumps(TEXT).encode().replace(b", ", b",\ndata: ", 1) + b"\n\n", *sse(STOP)],
        None,
        "completed",
    ),
    "half a function call": (sse(TEXT, tool(0, "a", "f", '{"x'), chunk(reason="tool_calls")), None, "truncated"),
}


@pytest.mark.parametrize(("pieces", "then", "expected"), CASES.values(), ids=CASES)
async def test_how_a_chat_stream_ends(chat, pieces, then, expected):
    assert await outcome(chat, pieces, then) == (expected, "Hi")


async def test_a_whole_answer_waits_ten_seconds_for_its_usage(chat):
    assert await outcome(chat, sse(TEXT, STOP), "keep_alive") == ("completed", "Hi")
    assert chat.provider.clock.elapsed == 10


async def test_a_server_with_no_finish_reasons_can_be_allowed(chat):
    chat.provider.script(replies.http(content=sse(TEXT, "[DONE]")))
    with pytest.raises(openai.APIConnectionError, match=r"StreamGuard\(require_finish_reason=False\)"):
        await chat.ask(chat.wrap(), True)
    lenient = StreamGuard(require_finish_reason=False)
    assert await outcome(chat, sse(TEXT, "[DONE]"), guard=lenient) == ("completed", "Hi")
    assert await outcome(chat, sse(TEXT), guard=lenient) == ("stream_interrupted", "Hi")


async def test_every_choice_must_finish(chat):
    second = [chunk("Ho", index=1), chunk(reason="stop", index=1)]
    assert await outcome(chat, sse(TEXT, STOP), n=2) == ("stream_interrupted", "Hi")
    assert await outcome(chat, sse(TEXT, STOP, second[0], "[DONE]"), n=2) == ("stream_interrupted", "Hi")
    assert await outcome(chat, sse(TEXT, STOP, *second), n=2) == ("completed", "Hi")


async def test_half_a_surrogate_pair_is_no_protocol_error(chat):
    assert (await outcome(chat, sse(chunk("\ud83c"), chunk("\udf0a"), STOP)))[0] == "completed"


@pytest.mark.parametrize(
    "pieces",
    [
        [tool(0, "a", "f", '{"x"'), tool(1, "b", "g", "{"), tool(0, arguments=":1}"), tool(1, arguments="}")],
        [tool(0, "a", "f", '{"x":1}'), tool(0, "b", "g", "{}")],
        [tool(0, "a", "f", '{"x":1}'), tool(0, "b"), tool(0, None, "g", "{}")],
        [tool(0, "a", "f", '{"x"'), tool(0, "b", "g", "{"), tool(0, "a", None, ":1}"), tool(0, "b", None, "}")],
        [tool(None, "a", "f", '{"x"'), tool(None, "z", None, ":1}"), tool(None, "b", "g", {})],
        [tool(0, "", "f", {"x": 1}), tool(0, "", "g", "{}", custom={"name": "", "input": ""})],
        [tool(0, "a", "f", '{"x"'), tool(0, "a", "f", ":1}"), tool(1, "b", "g", "{}")],
    ],
)
async def test_tool_calls_are_put_together_however_they_are_numbered(chat, pieces):
    chat.provider.script(replies.http(content=sse(*pieces, STOP)))
    record = await chat.record(chat.wrap(), True)
    assert [(call.name, json.loads(call.arguments)) for call in record.tool_calls] == [("f", {"x": 1}), ("g", {})]


@pytest.mark.parametrize(
    ("url", "guard", "asked", "sent", "shown"),
    [
        ("https://api.openai.com/v1", None, None, True, False),
        ("https://x.openai.azure.com/openai/v1", None, None, True, False),
        ("https://api.openai.com/v1", None, True, True, True),
        ("https://api.openai.com/v1", None, False, False, False),
        ("https://api.openai.com/v1", StreamGuard(ask_usage=False), None, False, False),
        ("https://strict.example/v1", None, None, False, False),
        ("https://strict.example/v1", StreamGuard(ask_usage=True), None, True, False),
    ],
)
async def test_usage_is_asked_for_where_that_is_safe(chat, url, guard, asked, sent, shown):
    chat.provider.script("Hello")
    options = {} if asked is None else {"include_usage": asked}
    stream = await chat.create(chat.wrap(chat.bare(base_url=url), stream=guard), True, stream_options=options)
    chunks = await items(stream)
    assert (bool(tryspan.record(stream).usage), not chunks[-1].choices) == (sent, shown)
    assert options == ({} if asked is None else {"include_usage": asked})


async def test_keep_alives_reset_no_timeout_and_a_slow_reader_trips_none(sdk):
    client, clock = sdk.wrap(stream=StreamGuard(first_token_timeout=12, idle_timeout=30)), sdk.provider.clock
    sdk.provider.script(faults.keep_alives(), faults.keep_alives("Hi"), "one two three")
    record = await sdk.record(client, True)
    assert [attempt.duration for attempt in record.attempts] == [pytest.approx(12), pytest.approx(30)]
    stream = await sdk.create(client, True)
    while await step(stream):
        clock.advance(100)
    assert tryspan.record(stream).state == "completed"


async def test_the_clients_read_timeout_still_bounds_silence(chat):
    chat.provider.script(faults.stalled_stream("Hi"))
    assert (await chat.record(chat.wrap(chat.bare(timeout=7)), True)).category == "timeout"
    assert chat.provider.clock.elapsed == 7


async def test_leaving_at_the_finish_reason_is_no_cancellation(chat):
    chat.provider.script("Hello")
    stream = await chat.create(chat.wrap(), True)
    while not (await step(stream)).choices[0].finish_reason:
        pass
    await done(stream.close())
    chat.spans.assert_call(state="completed")


async def test_a_failed_response_is_shown_and_then_raised(sync, provider, spans):
    sdk, seen = Sdk("responses", sync, provider, spans), []
    provider.script(faults.error_in_stream("Hi"))
    with pytest.raises(openai.APIError, match="Scripted server_error"):
        await items(await sdk.create(sdk.wrap(), True), seen)
    assert seen[-1].type == "response.failed"


async def test_a_compressed_stream_is_read(chat):
    chat.provider.script(
        replies.http(content=gzip.compress(b"".join(sse(TEXT, STOP))), headers={"content-encoding": "gzip"})
    )
    assert await chat.ask(chat.wrap(), True) == "Hi"


@pytest.mark.parametrize(
    ("step", "guard", "resource"),
    [
        (faults.limit(), None, "frame_bytes"),
        (replies.http(content=sse(*[ROLE] * 9)), StreamGuard(max_events=8), "max_events"),
        (replies.http(content=[b":" + b"x" * 2**22 + b"\n\n"] * 70), None, "held_bytes"),
    ],
)
async def test_an_endless_stream_is_refused(provider, spans, step, guard, resource):
    sdk = Sdk("chat", True, provider, spans)
    provider.script(step)
    with pytest.raises(tryspan.StreamLimitError) as caught:
        await sdk.ask(sdk.wrap(stream=guard), True)
    assert caught.value.resource == resource


async def test_an_endless_body_is_refused_and_an_error_body_is_cut(chat):
    chat.provider.script(faults.limit(), replies.http(400, content=[b"x" * 2**16] * 10_000))
    assert (await chat.record(chat.wrap())).category == "limit"
    with pytest.raises(openai.BadRequestError) as caught:
        await chat.ask(chat.wrap())
    assert len(caught.value.response.content) == 2**20


@pytest.mark.parametrize(
    "opening", [chunk({"role": "assistant"}, "stop"), chunk({"content": [{"type": "text", "text": ""}]})]
)
async def test_a_stream_that_breaks_after_an_empty_opening_is_retried_whatever_its_headers_say(chat, opening):
    chat.provider.script(
        replies.http(content=sse(opening), headers={"retry-after": "30"}).replace(breaks="reset"), "Hello"
    )
    assert await chat.ask(chat.wrap(retry=Retry(deadline=5)), True) == "Hello"


async def test_the_final_response_completes_the_tool_calls(sync, provider, spans):
    calls = [{"type": "function_call", "call_id": name, "name": name, "arguments": '{"x": 1}'} for name in "fg"]
    added = {"type": "response.output_item.added", "output_index": 1, "item": {**calls[0], "arguments": ""}}
    provider.script(replies.http(content=sse(added, {"type": "response.completed", "response": {"output": calls}})))
    sdk = Sdk("responses", sync, provider, spans)
    assert (await sdk.record(sdk.wrap(), True)).tool_calls == tuple(
        tryspan.ToolCall(name, name, '{"x": 1}') for name in "fg"
    )
