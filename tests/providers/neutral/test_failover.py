"""Fail-over to another API, through the real SDKs on both sides."""

import json

import anthropic
import openai
import pydantic
import pytest
from support.failover import CALLERS, FIRST_HOSTS, PAIRS, SECOND_HOST, SECOND_KEY, STRICT_CHAT_TOOLS, TOOLS, Failover
from support.loopback import serve
from support.sdks import KEYS, MESSAGES, NO_TLS, OWN_KEY, PROMPT, chunk, close, done, sse, step

import tryspan
from tryspan import Fallback, Retry
from tryspan.core.prompt import FunctionCall, FunctionResult, Text
from tryspan.providers.anthropic.eventstream import EventStreamFraming
from tryspan.providers.anthropic.requests import MessagesReader
from tryspan.providers.routes import route_of
from tryspan.testing import faults, replies

both = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(params=PAIRS, ids=map("-to-".join, PAIRS))
def pair(request, sync, provider, spans):
    return Failover(*request.param, sync, provider, spans)


@pytest.fixture
def to_claude(sync, provider, spans):
    return Failover("chat", "anthropic", sync, provider, spans)


@pytest.fixture(params=["responses", "anthropic"])
def to_chat(request, sync, provider, spans):
    return Failover(request.param, "chat", sync, provider, spans)


def parts_of(request):
    prompt = route_of("POST", request.url, "").dialect.prompt(request.body)
    return [part for message in prompt.messages for part in message.parts]


@both
async def test_the_caller_gets_its_own_types_and_the_trace_names_who_answered(pair, stream):
    pair.provider.script(replies.text("It is high.", reasoning="Hm", usage=(7, 5)))
    with tryspan.operation() as operation:
        answer = await pair.answer(pair.client(keys=KEYS[:1]), stream, MESSAGES)
    assert (pair.text_of(answer), answer.model) == ("It is high.", "spare")
    assert "Hm" not in answer.model_dump_json(warnings=False)
    usage = answer.usage.model_dump()
    assert (usage.get("input_tokens") or usage["prompt_tokens"]) == 7
    assert (usage.get("output_tokens") or usage["completion_tokens"]) == 5
    (sent,), (record,) = pair.sent, operation.calls
    assert (sent.api, sent.model, sent.stream, sent.key) == (pair.target, "spare", stream, SECOND_KEY)
    assert parts_of(sent) == [Text(PROMPT)]
    assert KEYS[0] not in str(sent.headers) and OWN_KEY not in str(sent.headers)
    assert (record.state, record.target, record.text, record.request_id) == ("completed", 1, "It is high.", "req_2")
    pair.spans.assert_call(model="spare", provider=sent.provider, fallback=1, input_tokens=7, attempts=2)
    assert pair.provider.open_replies == 0


@both
@pytest.mark.parametrize("starts_down", [True, False])
async def test_a_tool_conversation_changes_provider_at_each_turn(pair, stream, starts_down):
    first = replies.tool_calls(*(replies.tool_call("tide", {"port": port}) for port in ("Cork", "Leith")))
    pair.provider.script(first.replace(text="Let me see."), replies.tool_call("tide", {"port": "Brest"}), "All high.")
    client, history, targets = pair.client(breaker=None), list(MESSAGES), []
    tools = STRICT_CHAT_TOOLS if pair.api == "chat" and stream else TOOLS[pair.api]
    for turn in range(3):
        (pair.provider.down if starts_down == (turn % 2 == 0) else pair.provider.up)(FIRST_HOSTS[pair.api])
        with tryspan.operation() as operation:
            answer = await pair.answer(client, stream, history, tools=tools)
        (record,) = operation.calls
        assert [each.id for each in record.tool_calls] == [each[0] for each in pair.calls_in(answer)]
        targets.append(record.target)
        history += pair.with_results(answer)
    assert (targets, pair.text_of(answer)) == ([1, 0, 1] if starts_down else [0, 1, 0], "All high.")
    last = pair.provider.requests[-1]
    parts = parts_of(last)
    assert [type(part).__name__[:9] for part in parts] == [
        *["Text"] * 2, *["FunctionC"] * 2, *["FunctionR"] * 2, "FunctionC", "FunctionR",
    ]  # fmt: skip
    ports = {each.id: str(each.arguments) for each in parts if isinstance(each, FunctionCall)}
    results = [each for each in parts if isinstance(each, FunctionResult)]
    assert [each.parts[0].text.split()[-1] in ports[each.id] for each in results] == [True] * 3
    assert b"tryspan_" not in last.content


async def test_a_stream_is_passed_on_as_it_arrives(pair):
    pair.provider.script(replies.text("one two three four five six", interval=10))
    stream = await pair.started(pair.client())
    at_first_word = pair.provider.clock.elapsed
    while await step(stream) is not None:
        pass
    assert pair.provider.clock.elapsed - at_first_word >= 50


@pytest.mark.parametrize("fault", [faults.cut_stream("Half an"), faults.error_in_stream("Half an")])
async def test_a_broken_stream_is_the_callers_error(pair, fault):
    pair.provider.script(fault)
    heard = []
    with pytest.raises(pair.APIError) as caught:
        await pair.ask(pair.client(), True, heard)
    error = caught.value
    assert ("".join(heard), error.partial_text, error.request.url.host) == ("Half an", "Half an", SECOND_HOST)
    if fault.error:
        kind = error.body["error"]["type"] if pair.api == "anthropic" else error.body["code"]
        assert kind == ("api_error" if pair.api == "anthropic" else "server_error")
    pair.spans.assert_call(state="failed", stop_reason="output_started")
    assert pair.provider.open_replies == 0


async def test_a_stream_that_is_cut_early_is_retried_and_one_that_is_left_is_cancelled(pair):
    pair.provider.script(faults.cut_stream(), "one two three")
    await close(await pair.started(pair.client(retry=Retry(max_attempts=2))))
    pair.spans.assert_call(state="cancelled", categories=["overloaded"] * 2 + ["stream_interrupted", None])
    assert pair.provider.open_replies == 0


async def test_a_rate_limit_at_the_fallback_is_waited_out(pair):
    pair.provider.script(faults.rate_limited(1), "Hello")
    assert await pair.ask(pair.client(retry=Retry(max_attempts=2))) == "Hello"


async def test_a_stream_that_is_cut_while_the_model_thinks_is_tried_again(to_chat):
    thought = sse(chunk({"role": "assistant"}), chunk({"reasoning_content": "Hm"}), chunk({"reasoning_content": "m"}))
    to_chat.provider.script(replies.http(content=thought), "Hello")
    assert await to_chat.ask(to_chat.client(retry=Retry(max_attempts=2)), True) == "Hello"


async def test_an_answer_of_hidden_thinking_alone_is_an_empty_one(to_claude):
    start = {"type": "message_start", "message": {"id": "m", "content": [], "usage": {"input_tokens": 3}}}
    signed = {"type": "content_block_delta", "index": 0, "delta": {"type": "signature_delta", "signature": "s"}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}
    to_claude.provider.script(replies.http(content=sse(start, signed, end, {"type": "message_stop"})))
    assert await to_claude.ask(to_claude.client(), True) == ""


async def test_a_blank_answer_is_not_sent_back_to_anthropic(sync, provider, spans):
    sdk, blank = Failover("anthropic", "chat", sync, provider, spans), [{"type": "text", "text": "\n"}]
    provider.up("api.anthropic.com")
    provider.script("Hello")
    await sdk.answer(sdk.client(), False, [*MESSAGES, {"role": "assistant", "content": blank}, *MESSAGES])
    assert provider.requests[0]["messages"] == MESSAGES * 2


@pytest.mark.parametrize(
    ("api", "fields", "moves"), [("anthropic", {"thread": "create"}, False), ("responses", {}, True)]
)
async def test_a_thread_does_not_begin_on_another_host_but_a_response_may(sync, provider, spans, api, fields, moves):
    sdk = Failover(api, api, sync, provider, spans)
    provider.always("Hello")
    record = await sdk.record(sdk.client(sdk.fallback(assume_stateless=False)), extra_body=fields)
    assert (bool(sdk.sent), bool(record.skipped)) == (moves, not moves)


async def test_a_translated_call_keeps_its_headers_and_query_on_the_same_host_alone(to_claude):
    provider, own = to_claude.provider, {"cf-aig-authorization": "gateway"}
    provider.up("api.openai.com")
    provider.script(faults.overloaded(), faults.overloaded(), "Hello")
    client = to_claude.client(Fallback(api="responses"), to_claude.fallback())
    await to_claude.ask(client, extra_headers=own, extra_query={"team": "a"})
    kept = [("cf-aig-authorization" in each.headers, "team=a" in each.url) for each in provider.requests]
    assert kept == [(True, True), (True, True), (False, False)]


@pytest.mark.parametrize(("caller", "target"), [("anthropic", "chat"), ("chat", "anthropic")])
async def test_a_gateway_that_serves_both_sdks_gets_the_calls_headers(sync, provider, spans, caller, target):
    sdk = Failover(caller, target, sync, provider, spans)
    provider.script(faults.overloaded(), "Hello")
    client = sdk.client(client=sdk.bare(base_url=f"https://{SECOND_HOST}/first"))
    left_out = {"none": sdk.module.Omit()}
    assert await sdk.ask(client, extra_headers={"x-team": "a", **left_out}, extra_query=left_out) == "Hello"
    assert provider.requests[1].headers["x-team"] == "a" and "none" not in provider.requests[1].url


async def test_a_held_stream_is_translated_whole(pair):
    pair.provider.script(faults.cut_stream("Half an"), replies.tool_call("tide", {"port": "Cork"}, text="One moment."))
    client = pair.client(retry=Retry(max_attempts=2), stream=tryspan.StreamGuard(hold="all"))
    answer = await pair.answer(client, True, MESSAGES)
    assert (pair.text_of(answer), pair.calls_in(answer)[0][2]) == ("One moment.", {"port": "Cork"})


@both
@pytest.mark.parametrize("state", ["refused", "truncated"])
async def test_an_unfinished_answer_says_so_in_the_callers_terms(pair, stream, state):
    pair.provider.script(replies.refusal("No.") if state == "refused" else replies.truncated("No"))
    reply, said = await pair.create(pair.client(), stream), ""
    while stream and (event := await step(reply)) is not None:
        said += event.model_dump_json(exclude_none=True)
    said = said if stream else reply.model_dump_json(exclude_none=True)
    marks = {
        ("chat", "truncated"): ['"finish_reason":"length"'],
        ("chat", "refused"): ['"finish_reason":"content_filter"', '"refusal":"No."'],
        ("responses", "truncated"): ['"reason":"max_output_tokens"'],
        ("responses", "refused"): ['"reason":"content_filter"', '"refusal":"No."'],
        ("anthropic", "truncated"): ['"stop_reason":"max_tokens"'],
        ("anthropic", "refused"): ['"stop_reason":"refusal"'],
    }
    assert "No" in said and any(mark in said for mark in marks[pair.api, state])
    pair.spans.assert_call(state=state)


async def test_parse(pair):
    class Tide(pydantic.BaseModel):
        port: str

    pair.provider.script('{"port": "Cork"}')
    client = pair.client()
    if pair.api == "chat":
        reply = await done(client.chat.completions.parse(model="m", messages=MESSAGES, response_format=Tide))
        parsed = reply.choices[0].message.parsed
    elif pair.api == "responses":
        parsed = (await done(client.responses.parse(model="m", input=PROMPT, text_format=Tide))).output_parsed
    else:
        reply = await done(client.messages.parse(model="m", max_tokens=9, messages=MESSAGES, output_format=Tide))
        parsed = reply.parsed_output
    output = route_of("POST", pair.sent[0].url, "").dialect.prompt(pair.sent[0].body).output
    assert (parsed, output.strict, output.schema["required"]) == (Tide(port="Cork"), True, ["port"])


async def test_a_raw_response_has_the_request_id_and_the_bytes_of_the_callers_api(to_claude):
    to_claude.provider.script("Hello", "Hello")
    chat = to_claude.client().chat.completions
    raw = await done(chat.with_raw_response.create(model="m", messages=MESSAGES))
    assert (raw.parse()._request_id, raw.http_response.url.host) == ("req_2", SECOND_HOST)
    raw = await done(chat.with_raw_response.create(model="m", messages=MESSAGES, stream=True))
    content = await done(raw.http_response.read() if to_claude.sync else raw.http_response.aread())
    assert content.endswith(b'"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n')


@both
async def test_a_400_moves_on_and_if_all_fail_the_error_is_the_first_providers(pair, stream):
    pair.provider.script(faults.invalid_request(), "Hello", faults.invalid_request(), faults.auth())
    client = pair.client(pair.fallback(), pair.fallback(model="last"))
    assert await pair.ask(client, stream) == "Hello"
    with pytest.raises(pair.module.APIStatusError) as caught:
        await pair.ask(client, stream)
    error = caught.value
    assert (error.status_code, error.request.url.host) in [(code, FIRST_HOSTS[pair.api]) for code in (503, 529)]
    assert "#2 invalid_request at fallback 1" in error.__notes__[0]
    pair.spans.assert_call(state="failed", category="overloaded", model="m", fallback=None, attempts=3)


async def test_a_skipped_target_says_why_and_an_attempt_names_the_hints_that_went(to_claude):
    to_claude.provider.script("Hello")
    client = to_claude.client()
    with pytest.raises(openai.InternalServerError) as caught:
        await to_claude.ask(client, n=2, extra_body={"novel": True})
    why = "fallback 1: no translation for n, novel"
    assert why in caught.value.__notes__[0] and why in to_claude.spans.waterfall() and not to_claude.sent
    to_claude.spans.assert_call(skipped=(why,))
    await to_claude.ask(client, n=1, temperature=1.5, seed=4, logprobs=None)
    assert to_claude.spans.calls[1].attempts[1].dropped == ("seed", "temperature")
    assert to_claude.sent[0].body.keys() == {"model", "max_tokens", "messages"}


async def test_a_stored_response_is_translated_only_if_no_one_will_name_it(sync, provider, spans):
    sdk = Failover("responses", "gemini", sync, provider, spans)
    provider.always("Hello")
    client = sdk.client(sdk.fallback(assume_stateless=False))
    assert "store=False" in (await sdk.record(client)).skipped[0]
    assert (await sdk.record(client, store=False, temperature=0)).target == 1
    assert sdk.sent[0]["generationConfig"] == {"temperature": 0}


async def test_other_endpoints_are_not_translated(to_claude):
    with pytest.raises(openai.InternalServerError) as caught:
        await done(to_claude.client().embeddings.create(model="m", input="a"))
    assert tryspan.record(caught.value).skipped == ("fallback 1: this kind of request is not translated",)


async def test_a_fallback_that_cannot_take_the_call_takes_none_of_its_time(to_claude):
    to_claude.provider.up("api.openai.com")
    to_claude.provider.script("Quick", replies.text("Slow", latency=8))
    client = to_claude.client(retry=Retry(deadline=10))
    assert [await to_claude.ask(client, **fields) for fields in ({}, {"logprobs": True})] == ["Quick", "Slow"]


async def test_a_call_that_does_not_fail_over_is_not_even_read(to_claude, monkeypatch):
    to_claude.provider.up("api.openai.com")
    to_claude.provider.always("Hello")
    monkeypatch.setattr("tryspan.providers.neutral.router.translate", lambda *_: pytest.fail("translated"))
    assert await to_claude.ask(to_claude.client()) == "Hello"


async def test_a_middleware_sees_the_callers_api_and_its_edits_are_translated(pair):
    async def redact(call, next):
        field = "input" if pair.api == "responses" else "messages"
        call = call.with_body(**{field: [{"role": "user", "content": "[redacted]"}]})
        reply = await next(call.with_headers({"x-tenant": "a", "x-gateway-token": "s3cret"}))
        assert pair.text_of(type(made).model_validate_json(reply.content)) == "Hello"
        return reply

    pair.provider.always("Hello")
    made = await pair.create(pair.client())
    await pair.ask(pair.client(middleware=[redact]), extra_headers={"x-gateway": "s3cret"})
    sent = pair.sent[1]
    assert (parts_of(sent), sent.headers["x-tenant"]) == ([Text("[redacted]")], "a")
    assert "s3cret" not in str(sent.headers)


async def test_edit_is_given_the_targets_body(to_claude):
    to_claude.provider.script("Hello")
    fallback = to_claude.fallback(edit=lambda body: {**body, "max_tokens": body["max_tokens"] * 2})
    await to_claude.ask(to_claude.client(fallback), max_completion_tokens=50)
    assert to_claude.sent[0]["max_tokens"] == 100


@pytest.mark.parametrize(("target", "own", "seconds"), [("gemini", {}, 600), ("anthropic", {"timeout": 7}, 7)])
async def test_the_callers_timeout_goes_with_the_call(sync, provider, spans, target, own, seconds):
    sdk = Failover("chat", target, sync, provider, spans)
    provider.script(faults.timeout())
    assert (await sdk.record(sdk.client(), **own)).attempts[1].duration == pytest.approx(seconds)


def call(index, arguments, name=None, id=None):
    return chunk({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]})


async def test_calls_that_come_in_odd_pieces_arrive_one_after_another(to_chat):
    frames = [call(0, "", "ti", "a.1"), call(0, "", "de"), call(0, '{"port":'), call(1, '{"port":', "tide", "a.1x")]
    frames += [chunk("Wait."), call(1, '"Leith"}'), call(0, '"Cork"}'), call(2, "", "now", "c"), chunk(reason="stop")]
    to_chat.provider.script(replies.http(content=sse(*frames, "[DONE]")))
    answer = await to_chat.answer(to_chat.client(), True, MESSAGES)
    ids, *calls = zip(*to_chat.calls_in(answer), strict=True)
    assert calls == [("tide", "tide", "now"), ({"port": "Cork"}, {"port": "Leith"}, {})]
    assert to_chat.text_of(answer) == "Wait." and len(set(ids)) == 3 and "." not in "".join(ids)


@both
async def test_arguments_that_are_no_object_do_not_pass_for_none(to_chat, stream):
    to_chat.provider.script(replies.tool_call("tide", json.dumps('{"port": "Cork"}')))
    record = await to_chat.record(to_chat.client(), stream)
    assert (record.state, record.tool_calls) == ("failed", ())


@pytest.mark.parametrize("size", [1, 2, 3, 99])
async def test_raw_line_breaks_in_streamed_arguments_reach_anthropics_helper(sync, provider, spans, size):
    sdk, text = Failover("anthropic", "chat", sync, provider, spans), '{\n"port": "a\\"\nb\\\\",\n\t"to": "\t"}'
    pieces = [{"arguments": text[start : start + size]} for start in range(0, len(text), size)]
    calls = [{"id": "c", "function": {"name": "tide"}}, *({"function": each} for each in pieces)]
    chunks = [chunk({"tool_calls": [{"index": 0, **each}]}) for each in calls]
    provider.script(replies.http(content=sse(*chunks, chunk(reason="tool_calls"), "[DONE]")))
    assert sdk.calls_in(await sdk.answer(sdk.client(), True, MESSAGES)) == [
        ("c", "tide", json.loads(text, strict=False))
    ]


@both
@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(("text", "state"), [([], "failed"), ([{"text": "Here."}], "completed")])
async def test_an_answer_that_is_only_an_image_does_not_pass_for_an_empty_one(
    caller, sync, provider, spans, stream, text, state
):
    sdk, image = (
        Failover(caller, "gemini", sync, provider, spans),
        {"inlineData": {"mimeType": "image/png", "data": "eA=="}},
    )
    answer = {"candidates": [{"content": {"role": "model", "parts": [*text, image]}, "finishReason": "STOP"}]}
    provider.script(replies.http(content=sse(answer)) if stream else replies.http(json=answer))
    assert (await sdk.record(sdk.client(), stream)).state == state


@pytest.mark.parametrize("path", ["/responses/compact", "/responses/input_tokens"])
async def test_made_up_ids_are_kept_from_every_endpoint_that_takes_a_conversation(sync, provider, spans, path):
    sdk = Failover("responses", "anthropic", sync, provider, spans)
    provider.script("It is high.", replies.http(json={"object": "response.compaction"}))
    client = sdk.client()
    (said,) = (await sdk.answer(client, False, MESSAGES)).output
    provider.up(FIRST_HOSTS["responses"])
    await done(client.post(path, cast_to=object, body={"model": "m", "input": [said.to_dict()]}))
    assert json.loads(provider.requests[-1].content)["input"] == [
        {k: v for k, v in said.to_dict().items() if k != "id"}
    ]


async def test_half_a_surrogate_pair_is_passed_on(to_chat):
    to_chat.provider.script(replies.http(content=sse(chunk("a\ud83d"), chunk("\ude00", "stop"), "[DONE]")))
    assert await to_chat.ask(to_chat.client(), True) == "a\ud83d\ude00"


async def test_cached_tokens_are_counted_as_the_caller_counts_them(sync, provider, spans):
    sdk = Failover("anthropic", "chat", sync, provider, spans)
    usage = {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 80}}
    provider.script(replies.http(content=sse(chunk("Hi", "stop"), {"choices": [], "usage": usage}, "[DONE]")))
    usage = (await sdk.answer(sdk.client(), True, MESSAGES)).usage
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (20, 80, 5)


@pytest.mark.parametrize(
    ("first", "thinking"),
    [
        ({"type": "text", "text": "\n\n"}, "disabled"),
        ({"type": "thinking", "thinking": "", "signature": "s"}, "enabled"),
    ],
)
async def test_a_thinking_budget_is_off_for_the_rest_of_a_turn_that_another_provider_began(
    sync, provider, spans, first, thinking
):
    sdk = Failover("anthropic", "chat", sync, provider, spans)
    provider.up("api.anthropic.com")
    provider.always("Hello")
    history = [
        *MESSAGES,
        {"role": "assistant", "content": [first, {"type": "tool_use", "id": "a", "name": "tide", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a"}]},
    ]
    for messages in (history, [*history, {"role": "assistant", "content": "High."}, *MESSAGES]):
        await sdk.answer(sdk.client(), False, messages, thinking={"type": "enabled", "budget_tokens": 1024})
    assert [each["thinking"]["type"] for each in provider.requests] == [thinking, "enabled"]
    assert spans.calls[0].attempts[0].dropped == (("thinking",) if thinking == "disabled" else None)
    assert [b'"\\n\\n"' in each.content for each in provider.requests] == [False, False]


@both
@pytest.mark.parametrize("wants_json", [False, True])
async def test_commentary_is_kept_out_of_an_answer_that_must_be_json(sync, provider, spans, stream, wants_json):
    sdk, items, events = Failover("chat", "responses", sync, provider, spans), [], []
    for phase, text in (("commentary", "Let me see. "), ("final_answer", "{}")):
        items.append({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]})
        events += [
            {"type": "response.output_item.added", "item": {**items[-1], "content": []}},
            {"type": "response.output_text.delta", "delta": text},
        ]
    whole = {"id": "r", "status": "completed", "output": items}
    events = [{"type": "response.created", "response": {}}, *events, {"type": "response.completed", "response": whole}]
    provider.script(replies.http(content=sse(*events)) if stream else replies.http(json=whole))
    heard = await sdk.ask(sdk.client(), stream, **({"response_format": {"type": "json_object"}} if wants_json else {}))
    assert heard == ("{}" if wants_json else "Let me see. {}")


async def test_arguments_that_open_with_a_blank_or_are_null(to_chat):
    frames = [call(0, " ", "tide", "a"), call(0, '{"port":"Cork"}'), call(1, "null", "now", "b"), chunk(reason="stop")]
    to_chat.provider.script(replies.http(content=sse(*frames, "[DONE]")))
    answer = await to_chat.answer(to_chat.client(), True, MESSAGES)
    assert [each[2] for each in to_chat.calls_in(answer)] == [{"port": "Cork"}, {}]


async def test_the_same_client_in_its_other_api(chat):
    chat.provider.script(faults.not_found(), "Hello")
    assert await chat.ask(chat.wrap(fallbacks=[Fallback(api="Responses")]), True) == "Hello"
    assert [(each.api, each.model) for each in chat.provider.requests] == [("chat", "m"), ("responses", "m")]
    assert chat.provider.requests[1]["store"] is False


def test_a_pair_that_cannot_work_is_refused_at_wrap(provider):
    for first, fallback, why in [
        (provider.gemini(), Fallback(provider.openai(), model="m"), "its calls are not translated"),
        (provider.openai(), Fallback(provider.async_anthropic(), model="m"), "must be sync"),
        (provider.openai(), Fallback(provider.anthropic(), model="m", api="chat"), "api must be 'anthropic'"),
        (provider.anthropic(), Fallback(provider.openai(), model="m", api="x"), "'chat' or 'responses'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=why):
            tryspan.wrap(first, fallbacks=[fallback])


class Token:
    token, expired, quota_project_id = "token-1", False, None


def cloud(name, sync, url):
    module = openai if name == "AzureOpenAI" else anthropic
    if name == "genai":
        from google import genai

        options = {"base_url": url, "client_args": {"verify": NO_TLS}, "async_client_args": {"verify": NO_TLS}}
        return genai.Client(vertexai=True, project="p", location="l", credentials=Token(), http_options=options)
    options = {
        "AzureOpenAI": {"azure_endpoint": url, "api_key": SECOND_KEY, "api_version": "2025-01-01"},
        "AnthropicBedrock": {"base_url": url, "aws_access_key": "id", "aws_secret_key": "s", "aws_region": "r"},
        "AnthropicVertex": {"base_url": url, "region": "global", "project_id": "p", "credentials": Token()},
    }[name]
    http = (module.DefaultHttpxClient if sync else module.DefaultAsyncHttpxClient)(verify=NO_TLS)
    return getattr(module, name if sync else f"Async{name}")(http_client=http, **options)


def from_bedrock(request):
    if not request.stream:
        return "Hello"
    events = [
        {"type": "message_start", "message": {"id": "msg_1", "content": [], "usage": {"input_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}},
        {"type": "message_stop"},
    ]
    return replies.http(content=list(map(EventStreamFraming.encode, events)))


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(
    ("name", "path", "signed"),
    [
        ("AzureOpenAI", "/openai/", SECOND_KEY),
        ("AnthropicBedrock", "/model/spare/invoke", "AWS4-HMAC-SHA256"),
        ("AnthropicVertex", "/publishers/anthropic/models/spare:", "token-1"),
        ("genai", "/projects/p/locations/l/publishers/google/models/spare:", "token-1"),
    ],
)
async def test_a_cloud_client_as_the_target(sync, provider, spans, caller, name, path, signed):
    sdk = Failover(caller, None, sync, provider, spans)
    provider.always(from_bedrock if "Bedrock" in name else "Hello")
    with serve(lambda http: http.play(provider)) as server:
        target = cloud(name, sync, server.url)
        client = sdk.client(Fallback(target, model="spare", assume_stateless=True), clock=None)
        assert [await sdk.ask(client, stream) for stream in (False, True)] == ["Hello"] * 2
        await close(target.aio if name == "genai" and not sync else target)
    for sent in provider.requests[1::2]:
        assert path in sent.url and signed in str(sent.headers) and OWN_KEY not in str(sent.headers)


@pytest.mark.parametrize("target", ["chat", "anthropic"])
async def test_a_bedrock_caller_gets_its_binary_frames_from_any_target(sync, provider, spans, target):
    sdk = Failover("anthropic", target, sync, provider, spans)
    provider.script(faults.overloaded(), "one two")
    with serve(lambda http: http.play(provider)) as server:
        options = {"retry": Retry(max_attempts=1), "fallbacks": [sdk.fallback()], "clock": None}
        client = sdk.wrap(cloud("AnthropicBedrock", sync, server.url), **options)
        assert await sdk.ask(client, True) == "one two"
        await close(client)
    assert (
        "anthropic_version" not in sdk.sent[0].body
        and not MessagesReader.prompt_of(provider.requests[0].body).obstacles
    )
