"""Whatever a middleware does with `next` and with the body, the promises hold."""

import asyncio

import pytest
from support.sdks import KEYS, OWN_KEY, PROMPT, Sdk

import tryspan
from tryspan import Fallback, Pace, Reply, Retry
from tryspan.testing import faults, replies

streaming = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
places = pytest.mark.parametrize("place", ["middleware", "retry", "attempt_middleware"])
MCP = [{"type": "mcp", "server_label": "shop"}]
ONE = Pace(max_concurrent=1)


def at(place, middleware):
    return {place: middleware if place == "retry" else [middleware]}


async def stubborn(call, next):
    for _ in range(6):
        if not (reply := await next(call)).failure:
            break
    return reply


@pytest.fixture
def achat(provider, spans):
    return Sdk("chat", False, provider, spans)


@places
@pytest.mark.parametrize("keys", [None, KEYS[:3]])
async def test_a_loop_that_takes_no_advice_never_reuses_a_dead_key(chat, place, keys):
    chat.provider.always(faults.auth())
    record = await chat.record(chat.wrap(keys=keys, **at(place, stubborn)))
    assert (chat.keys_used, record.category) == ([0, 1, 2] if keys else [OWN_KEY], "auth")


async def test_nor_does_it_by_way_of_a_fallback(chat):
    chat.provider.always(faults.auth())
    await chat.record(chat.wrap(middleware=[stubborn], fallbacks=[Fallback(chat.bare(api_key=KEYS[0]))]))
    assert chat.keys_used == [OWN_KEY, 0]


async def test_an_error_that_an_attempt_middleware_rewrites_still_benches_the_key(chat):
    async def rebuild(call, next):
        reply = await next(call)
        return Reply(reply.status, reply.headers, reply.content)

    chat.provider.script(faults.auth(), "one", "two")
    client = chat.wrap(keys=KEYS, attempt_middleware=[rebuild])
    assert ([await chat.ask(client), await chat.ask(client)], chat.keys_used) == (["one", "two"], [0, 1, 1])


@places
@streaming
async def test_a_loop_never_repeats_an_unsafe_request(chat, place, stream):
    chat.provider.always(faults.server_error())
    record = await chat.record(chat.wrap(**at(place, stubborn)), stream, tools=MCP)
    assert (len(chat.provider.requests), record.stop_reason) == (1, "unsafe_to_repeat")


@places
async def test_a_side_effect_that_a_middleware_adds_is_not_repeated(chat, place):
    async def add(call, next):
        call.request.body["tools"] = MCP
        return await next(call)

    chat.provider.always(faults.server_error())
    record = await chat.record(chat.wrap(fallbacks=[Fallback(model="other")], **at(place, add)))
    assert ([each["tools"] for each in chat.provider.requests], record.stop_reason) == ([MCP], "unsafe_to_repeat")


async def test_a_change_of_model_holds_on_a_fallback(chat):
    async def cheaper(call, next):
        return await next(call.with_body(model="small"))

    chat.provider.script(faults.auth(), "Hello")
    await chat.ask(chat.wrap(middleware=[cheaper], fallbacks=[Fallback(chat.bare(api_key=KEYS[0]))]))
    assert [each.model for each in chat.provider.requests] == ["small", "small"]


@places
async def test_a_redaction_in_place_is_sent_and_traced(chat, place):
    async def redact(call, next):
        call.request.body["messages"][0]["content"] = "[redacted]"
        reply = await next(call)
        call.request.body["messages"][0]["content"] = "too late"
        return reply

    chat.provider.script("Hello")
    await chat.ask(chat.wrap(capture_content=True, **at(place, redact)))
    traced = "".join(span.to_json() for span in chat.spans.spans)
    assert chat.provider.requests[0]["messages"][0]["content"] == "[redacted]"
    assert "[redacted]" in traced and PROMPT not in traced and "too late" not in traced


async def test_every_way_to_edit_the_body_is_sent(chat):
    async def edits(call, next):
        undone = call.with_body(seed=2)
        undone.request.body["seed"] = 1
        await next(undone)
        await next(call.replace(request=call.request.replace(content=call.request.content.replace(b":1", b":3"))))
        call.request.body["seed"] = True
        return await next(call)

    chat.provider.always("Hello")
    await chat.ask(chat.wrap(middleware=[edits]), seed=1)
    assert [repr(each["seed"]) for each in chat.provider.requests] == ["1", "3", "True"]


@places
@streaming
async def test_replies_that_are_dropped_free_their_place(sdk, place, stream):
    async def thrice(call, next):
        return [await next(call) for _ in range(3)][-1]

    sdk.provider.always("one two")
    client = sdk.wrap(pace=ONE, **at(place, thrice))
    for _ in range(2):
        with tryspan.operation(deadline=60, clock=sdk.provider.clock):
            record = await sdk.record(client, stream)
        assert [each.state for each in record.attempts] == [*["cancelled" if stream else "completed"] * 2, "completed"]
    assert sdk.provider.open_replies == 0


@places
@streaming
async def test_a_middleware_that_raises_frees_its_place(chat, place, stream):
    async def buggy(call, next):
        await next(call)
        raise KeyError

    chat.provider.always("one two")
    client = chat.wrap(pace=ONE, **at(place, buggy))
    for _ in range(2):
        with pytest.raises(KeyError), tryspan.operation(deadline=60, clock=chat.provider.clock):
            await chat.ask(client, stream)
    assert chat.provider.open_replies == 0


@streaming
@pytest.mark.parametrize("pace", [None, ONE])
@pytest.mark.parametrize("pick", [0, 2])
async def test_requests_side_by_side(achat, stream, pace, pick):
    async def best_of_three(call, next):
        return (await asyncio.gather(next(call), next(call), next(call)))[pick]

    achat.provider.always(replies.text("one two").replace(latency=1))
    client = achat.wrap(pace=pace, middleware=[best_of_three], retry=Retry(deadline=60))
    assert await achat.ask(client, stream) == "one two"
    assert (achat.provider.clock.elapsed, achat.provider.open_replies) == (3 if pace else 1, 0)
    achat.spans.assert_call(state="completed", attempts=3)


async def test_a_stream_that_was_read_ahead_still_fails_where_it_broke(achat):
    async def first_of_two(call, next):
        return (await asyncio.gather(next(call), next(call)))[0]

    achat.provider.always(faults.cut_stream("one two").replace(latency=1))
    record = await achat.record(achat.wrap(pace=ONE, middleware=[first_of_two], retry=Retry(deadline=60)), True)
    assert (record.category, record.partial_text) == ("stream_interrupted", "one two")


@places
@streaming
async def test_a_cancelled_attempt_frees_its_place(achat, place, stream):
    async def impatient(call, next):
        first = asyncio.ensure_future(next(call))
        await call.sleep(2)
        first.cancel()
        return await next(call)

    achat.provider.script(faults.timeout(), "Hello")
    record = await achat.record(achat.wrap(pace=ONE, **at(place, impatient)), stream)
    assert ([each.state for each in record.attempts], achat.gaps) == (["cancelled", "completed"], [2])


async def test_a_request_that_is_left_running_is_closed_with_the_call(achat):
    async def race(call, next):
        finished, _ = await asyncio.wait(
            [asyncio.ensure_future(next(call)) for _ in "ab"], return_when="FIRST_COMPLETED"
        )
        return finished.pop().result()

    late = replies.text("late words").replace(latency=2)
    achat.provider.script(replies.text("a b c").replace(latency=1, interval=1), late.replace(latency=3.5))
    assert await achat.ask(achat.wrap(middleware=[race]), True) == "a b c"
    assert achat.provider.open_replies == 0
