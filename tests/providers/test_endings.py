"""A healthy answer is never failed, and a broken one is never completed."""

import json

import pytest
from support.sdks import MESSAGES, Sdk, chunk, done, entered, sse

import tryspan
from tryspan import Retry
from tryspan.testing import replies

TEXT, STOP = chunk("Hi"), chunk(reason="stop")
COUNTS = {"prompt_tokens": 3, "completion_tokens": 1}
USAGE = {**chunk(), "choices": [], "usage": COUNTS}
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
START = {
    "type": "message_start",
    "message": {"id": "m1", "model": "first", "content": [], "usage": {"input_tokens": 3}},
}
BLOCK = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
DELTA = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hi"}}


@pytest.fixture
def api(sync, provider, spans):
    return lambda name: Sdk(name, sync, provider, spans)


async def judged(sdk, reply, **fields):
    """The record of one attempt. A list is the events of a stream."""
    streams = type(reply) is list
    sdk.provider.script(replies.http(content=sse(*reply)) if streams else replies.http(json=reply))
    with tryspan.operation() as operation:
        try:
            answer = await sdk.create(sdk.wrap(retry=Retry(max_attempts=1)), streams, **fields)
            if streams:
                assert None not in ([each async for each in answer] if not sdk.sync else list(answer))
        except sdk.APIError:
            assert operation.calls[0].state == "failed"
    return operation.calls[0]


def ending(record):
    return record.category or record.state


def whole(*messages, reason="stop", **fields):
    choices = [{"index": 0, "message": each, "finish_reason": reason, **fields} for each in messages]
    return {"choices": choices, "usage": COUNTS}


def stop(reason):
    usage = {"output_tokens": 1}
    return [{"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}, {"type": "message_stop"}]


def candidate(*parts, reason="STOP", **fields):
    said = {"content": {"role": "model", "parts": list(parts)}, "finishReason": reason, **fields}
    return {"candidates": [said], "usageMetadata": {"promptTokenCount": 3, "candidatesTokenCount": 1}}


SOUND, EXPIRY = chunk({"audio": {"id": "a", "data": "AAAA"}}), chunk({"audio": {"expires_at": 9}})
CHAT = {
    "usage, then the end mark": ([TEXT, USAGE, "[DONE]"], "completed"),
    "usage, and no end mark": ([TEXT, USAGE], "stream_interrupted"),
    "usage, then more text": ([TEXT, USAGE, TEXT, "[DONE]"], "stream_interrupted"),
    "usage with the text": ([TEXT, chunk("Hi", usage=COUNTS), "[DONE]"], "stream_interrupted"),
    "usage of nothing": ([TEXT, {**USAGE, "usage": {"completion_tokens": 0}}, "[DONE]"], "stream_interrupted"),
    "audio": ([SOUND, EXPIRY, "[DONE]"], "completed"),
    "cut audio": ([chunk({"audio": {"id": "a", "expires_at": 9}}), SOUND, "[DONE]"], "stream_interrupted"),
    "audio at its limit": ([SOUND, chunk(reason="length"), SOUND, EXPIRY, "[DONE]"], "truncated"),
    "null": (["null", TEXT, "null", STOP, "[DONE]"], "completed"),
    "a tool finish with only text": ([TEXT, chunk(reason="tool_calls")], "truncated"),
    "a tool finish with nothing": ([chunk(reason="tool_calls"), USAGE], "server_error"),
    "an empty stream": ([STOP, "[DONE]"], "server_error"),
    "an empty stream that was counted": ([STOP, USAGE, "[DONE]"], "completed"),
    "an empty reply": ({**whole({"content": None}), "usage": dict.fromkeys(COUNTS, 0)}, "server_error"),
    "an empty reply that was counted": (whole({"content": ""}), "completed"),
    "a nameless tool": (whole({"tool_calls": [{**CALL, "function": {"arguments": "{}"}}]}), "truncated"),
    "the tool in a second choice": (whole({"content": "Hi"}, {"tool_calls": [CALL]}, reason="tool_calls"), "completed"),
    "a native limit": (whole({"content": "Hi"}, native_finish_reason="MAX_TOKENS"), "truncated"),
    "a native failure": (whole({"content": "Hi"}, native_finish_reason="upstream error"), "server_error"),
}


@pytest.mark.parametrize(("reply", "expected"), CHAT.values(), ids=CHAT)
async def test_how_a_chat_answer_ends(chat, reply, expected):
    assert ending(await judged(chat, reply)) == expected


WORDS = {
    "completed": ["eos", "end_turn", "STOP_SEQUENCE", "delimiter", "no_error", "unheard_of"],
    "truncated": ["maxTokens", "token-limit", "repetition", "Context Length Exceeded"],
    "refused": ["guardrail_intervened", "content-filtered"],
    "server_error": ["network-error", "ERROR_FINISH", "timed out", "canceled"],
}


@pytest.mark.parametrize("expected", WORDS)
async def test_a_finish_reason_is_read_however_it_is_spelt(chat, expected):
    for word in WORDS[expected]:
        assert ending(await judged(chat, whole({"content": "Hi"}, reason=word))) == expected, word


async def test_the_index_means_nothing_when_one_choice_was_asked_for(chat):
    record = await judged(chat, [chunk("a", index=-1), chunk("b", index=5000), chunk(reason="stop", index=2)])
    assert (record.state, record.text) == ("completed", "ab")


@pytest.mark.parametrize("reply", [whole({"content": "Hi"}), [TEXT, STOP, "[DONE]"]])
async def test_fewer_choices_than_asked_for(chat, reply):
    assert ending(await judged(chat, reply, n=2)) == "truncated"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_each_prompt_of_a_completion_has_its_own_choice(chat):
    frames = [{"choices": [{"index": at, "text": text, "finish_reason": "stop"}]} for at, text in enumerate("ab")]
    chat.provider.script(replies.http(content=sse(*frames, "[DONE]")))
    stream = await done(chat.wrap().completions.create(model="m", prompt=["x", "y"], stream=True))
    assert len(list(stream) if chat.sync else [each async for each in stream]) == 2
    assert (tryspan.record(stream).state, tryspan.record(stream).text) == ("completed", "a")


@pytest.mark.parametrize("rest", [{"function": {"name": "_x"}}, {"id": "a", "function": {"name": "f_x"}}])
async def test_a_tool_name_in_pieces(chat, rest):
    pieces = [{"id": "a", "function": {"name": "f"}}, rest, {"function": {"arguments": "{}"}}]
    record = await judged(chat, [*(chunk({"tool_calls": [{"index": 0, **each}]}) for each in pieces), STOP])
    assert record.tool_calls == (tryspan.ToolCall("a", "f_x", "{}"),)


async def test_impossible_usage_is_dropped(chat):
    record = await judged(chat, [TEXT, STOP, {**USAGE, "usage": {"prompt_tokens": -1}}, "[DONE]"])
    assert (record.text, record.usage) == ("Hi", None)


async def test_the_stream_helper_reads_past_a_null(chat):
    chat.provider.script(replies.http(content=sse(chunk({"role": "assistant"}), "null", TEXT, STOP, "[DONE]")))
    async with entered(chat.wrap().chat.completions.stream(model="m", messages=MESSAGES)) as stream:
        assert (await done(stream.get_final_completion())).choices[0].message.content == "Hi"


@pytest.mark.parametrize("content", [b"", b"\n \n", b"null"])
async def test_an_empty_200_is_retried(sdk, content):
    sdk.provider.script(replies.http(content=content), "Hi")
    assert await sdk.ask(sdk.wrap()) == "Hi"


@pytest.mark.parametrize(
    ("events", "expected", "model"),
    [
        ([BLOCK, DELTA, *stop("end_turn")], "completed", "m"),
        ([BLOCK, DELTA, START, *stop("end_turn")], "completed", "first"),
        ([START, BLOCK, DELTA, START, *stop("end_turn")], "protocol", "first"),
        ([START, BLOCK, DELTA, *stop(None)], "stream_interrupted", "first"),
        ([START, BLOCK, DELTA, *stop("pause_turn")], "truncated", "first"),
        ([START, *stop("tool_use")], "server_error", "first"),
    ],
)
async def test_how_a_message_ends(api, events, expected, model):
    record = await judged(api("anthropic"), events)
    assert (ending(record), record.model) == (expected, model)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"output": []}, "server_error"),
        ({"status": "error"}, "server_error"),
        ({"incomplete_details": {"reason": "max_output_tokens"}}, "truncated"),
        ({"output": [{"type": "function_call", "name": "f", "arguments": "", "status": "incomplete"}]}, "truncated"),
    ],
)
async def test_a_response_that_only_looks_completed(api, fields, expected):
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}]
    assert ending(await judged(api("responses"), {"status": "completed", "output": output, **fields})) == expected


async def test_an_unexpected_tool_call_is_returned_if_it_is_there(api):
    gemini, call = api("gemini"), {"functionCall": {"name": "f", "args": {}}}
    assert ending(await judged(gemini, candidate(call, reason="UNEXPECTED_TOOL_CALL"))) == "truncated"
    pieces = [candidate(call, reason=None), candidate(reason="UNEXPECTED_TOOL_CALL")]
    assert ending(await judged(gemini, pieces)) == "truncated"
    assert ending(await judged(gemini, candidate({"text": "Hi"}, reason="UNEXPECTED_TOOL_CALL"))) == "server_error"


@pytest.mark.parametrize(
    ("vectors", "expected"),
    [
        ([[0.5], [0, 1]], "completed"),
        ([[0.5]], "failed"),
        ([[0.5]] * 3, "failed"),
        ([[0.5], [0.5, None]], "failed"),
        ([[0.5], [float("nan")]], "failed"),
        ([[0.5], None], "failed"),
    ],
)
@pytest.mark.parametrize("name", ["chat", "gemini"])
async def test_embeddings_are_whole(api, name, vectors, expected):
    sdk = api(name)
    reply = {"data": [{"embedding": each} for each in vectors]}
    reply = reply if name == "chat" else {"embeddings": [{"values": each} for each in vectors]}
    sdk.provider.script(replies.http(content=json.dumps(reply).encode()))
    client = sdk.wrap()
    with tryspan.operation() as operation:
        try:
            if name == "chat":
                await done(client.embeddings.create(model="m", input=["a", "b"], encoding_format="float"))
            else:
                await done((client if sdk.sync else client.aio).models.embed_content(model="m", contents=["a", "b"]))
        except sdk.APIError:
            assert expected == "failed"
    assert operation.calls[0].state == expected
