"""What every wrapped client does, whichever SDK and API it is, sync and async."""

import gc
import json
import pickle
import traceback

import pytest
from support.sdks import KEYS, OWN_KEY, PROMPT, close, eventually, items

import tryspan
from tryspan import Retry, StreamGuard
from tryspan.testing import faults, replies

streaming = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@streaming
async def test_an_answer_has_a_record_and_two_spans(sdk, stream):
    sdk.provider.script(replies.text("Hello there", usage=(7, 2), reasoning="Hmm"))
    record = await sdk.record(sdk.wrap(), stream)
    assert (record.state, record.text, record.request_id, record.model) == ("completed", "Hello there", "req_1", "m")
    assert (record.usage.input_tokens, record.usage.output_tokens) == (7, 2)
    call = sdk.spans.assert_call(state="completed", attempts=1, input_tokens=7, output_tokens=2, request_id="req_1")
    assert f"{call.span.context.trace_id:032x}" == record.trace_id
    assert call.attempts[0].operation_id == call.operation_id == record.operation_id
    assert len(sdk.spans.spans) == 2
    assert sdk.provider.open_replies == 0


@streaming
async def test_the_record_is_found_from_the_reply(sdk, stream):
    sdk.provider.script("Hello there")
    reply = await sdk.create(sdk.wrap(), stream)
    if stream:
        await items(reply)
    assert tryspan.record(reply).text == "Hello there"


@streaming
async def test_tool_calls_are_assembled(sdk, stream):
    calls = replies.tool_call("tide", {"port": "Cork"}, id="a"), replies.tool_call("now", id="b")
    sdk.provider.script(replies.tool_calls(*calls))
    record = await sdk.record(sdk.wrap(), stream)
    made = [(call.id, call.name, json.loads(call.arguments)) for call in record.tool_calls]
    assert made == [("a", "tide", {"port": "Cork"}), ("b", "now", {})]


@streaming
@pytest.mark.parametrize("state", ["refused", "truncated"])
async def test_a_refusal_or_truncation_is_named_and_not_retried(sdk, stream, state):
    sdk.provider.script(replies.refusal() if state == "refused" else replies.truncated("Half an"))
    record = await sdk.record(sdk.wrap(), stream)
    assert (record.state, len(record.attempts)) == (state, 1)


@streaming
@pytest.mark.parametrize(
    "category", ["rate_limited", "overloaded", "server_error", "timeout", "connection", "stream_interrupted"]
)
async def test_a_transient_fault_is_retried_unseen(sdk, stream, category):
    sdk.provider.script(getattr(faults, category)(), "Hello")
    assert await sdk.ask(sdk.wrap(retry=Retry(attempt_timeout=60)), stream) == "Hello"
    call = sdk.spans.assert_call(state="completed", categories=[category, None])
    assert 0.375 <= call.attempts[0].wait <= 0.5
    assert call.span.status.is_unset
    assert sdk.provider.requests[0].content == sdk.provider.requests[1].content
    assert sdk.provider.open_replies == 0


@pytest.mark.parametrize(
    "category", ["invalid_request", "context_length", "content_filter", "not_found", "protocol", "unknown"]
)
async def test_a_permanent_fault_is_raised_at_once(sdk, category):
    sdk.provider.script(getattr(faults, category)())
    record = await sdk.record(sdk.wrap(keys=KEYS))
    assert (record.state, record.category, record.stop_reason) == ("failed", category, "not_retryable")
    assert (record.text, len(record.attempts)) == (None, 1)


@pytest.mark.parametrize("category", ["auth", "permission", "quota_exhausted", "rate_limited"])
async def test_the_next_key_is_tried_at_once_and_then_preferred(sdk, category):
    sdk.provider.script(getattr(faults, category)(), "one", "two")
    client = sdk.wrap(keys=KEYS, retry=Retry(max_attempts=1))
    assert [await sdk.ask(client), await sdk.ask(client)] == ["one", "two"]
    assert (sdk.keys_used, sdk.provider.clock.elapsed) == ([0, 1, 1], 0)


async def test_the_last_error_is_the_sdks_own_with_a_note_and_no_key(sdk):
    sdk.provider.always(faults.auth())
    with pytest.raises(sdk.APIError) as bare:
        await sdk.ask(sdk.bare())
    with pytest.raises(sdk.APIError) as caught, tryspan.operation(id="ticket-1"):
        await sdk.ask(sdk.wrap(keys=KEYS[:2]))
    assert type(caught.value) is type(bare.value)
    shown = "".join(traceback.format_exception(caught.value))
    assert "'ticket-1' failed, keys_exhausted; #1 auth (request req_2), #2 auth (request req_3)" in shown
    record = tryspan.record(caught.value)
    shown += repr(record) + repr(vars(caught.value)) + "".join(span.to_json() for span in sdk.spans.spans)
    assert record.attempts[1].key_id in str(caught.value)
    assert not any(secret in shown for secret in (*KEYS, OWN_KEY))


async def test_no_prompt_or_answer_reaches_spans_logs_or_reprs(sdk, caplog):
    sdk.provider.script(faults.server_error(), replies.tool_call("f", {"a": "hidden"}, text="hidden"))
    with caplog.at_level("DEBUG", "tryspan"):
        record = await sdk.record(sdk.wrap(), True)
    shown = repr(record) + caplog.text + "".join(span.to_json() for span in sdk.spans.spans)
    assert not any(secret in shown for secret in (PROMPT, "hidden", "Scripted", OWN_KEY))


@pytest.mark.parametrize(
    ("fault", "category"),
    [
        (faults.cut_stream, "stream_interrupted"),
        (faults.reset_stream, "stream_interrupted"),
        (faults.stalled_stream, "timeout"),
        (faults.keep_alives, "timeout"),
        (faults.error_in_stream, "server_error"),
    ],
)
async def test_a_stream_that_breaks_is_retried_before_output_and_raises_after(sdk, fault, category):
    sdk.provider.script(fault(), fault("Turn left at the mill", after=2))
    heard = []
    with pytest.raises(tryspan.StreamError) as caught:
        await sdk.ask(sdk.wrap(stream=StreamGuard(idle_timeout=20)), True, heard)
    nearest = {"timeout": sdk.TimeoutError, "stream_interrupted": sdk.ConnectionError}.get(category, sdk.APIError)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, nearest) and isinstance(error, sdk.APIError) and type(error) is type(caught.value)
    assert "".join(heard) == error.partial_text == "Turn left "
    assert (error.category, error.request_id, str(error)) == (category, "req_2", str(caught.value))
    assert (tryspan.record(error).text, tryspan.record(error).stop_reason) == (None, "output_started")
    sdk.spans.assert_call(state="failed", categories=[category, category])
    assert sdk.provider.open_replies == 0


@streaming
async def test_the_deadline_bounds_the_whole_call(sdk, stream):
    sdk.provider.script(faults.overloaded(retry_after=20), faults.keep_alives("Never ending"))
    with pytest.raises(sdk.TimeoutError) as caught:
        await sdk.ask(sdk.wrap(retry=Retry(deadline=60)), stream)
    assert caught.value.stop_reason == "retry_deadline_exhausted"
    assert (sdk.gaps, sdk.provider.clock.elapsed) == ([pytest.approx(20)], pytest.approx(60))


async def test_retries_are_not_multiplied_by_the_sdk(sdk):
    sdk.provider.always(faults.server_error())
    record = await sdk.record(sdk.wrap(sdk.wrap(), retry=Retry(max_attempts=2)))
    assert (len(sdk.provider.requests), record.stop_reason, len(sdk.spans.calls)) == (2, "attempts_exhausted", 1)


async def test_the_given_client_is_not_changed(sdk):
    sdk.provider.always("Hello")
    bare = sdk.bare()
    client = sdk.wrap(bare, keys=KEYS)
    assert isinstance(client, type(bare)) and type(client).__name__ == type(bare).__name__
    await sdk.ask(bare)
    assert (sdk.keys_used, sdk.spans.spans) == ([OWN_KEY], [])
    await sdk.ask(client)
    theirs, ours = (dict(each.headers) for each in sdk.provider.requests)
    assert {name: value.replace(KEYS[0], OWN_KEY) for name, value in ours.items()} == theirs


@pytest.mark.parametrize("how", ["close", "drop", "operation"])
async def test_an_abandoned_stream_is_cancelled_once_and_freed(sdk, how):
    sdk.provider.script("one two three")
    with tryspan.operation() as operation:
        stream = await sdk.started(sdk.wrap())
    assert (operation.calls[0].state, operation.calls[0].partial_text) == ("running", "one ")
    if how == "close":
        await close(stream)
    elif how == "operation":
        operation.close()
        with pytest.raises(sdk.ConnectionError, match="cancelled"):
            await items(stream)
    del stream
    if not sdk.spans.calls:
        gc.collect()
    await eventually(lambda: sdk.provider.open_replies == 0)
    (call,) = sdk.spans.calls
    assert (call.state, call.attempts[0].state, operation.calls[0].partial_text) == ("cancelled", "cancelled", "one ")
    assert call.span.status.is_unset


@streaming
@pytest.mark.parametrize("when", ["before", "after"])
async def test_a_bug_in_a_middleware_is_raised_as_itself(sdk, stream, when):
    async def buggy(call, next):
        if when == "after":
            await next(call)
        raise KeyError("oops")

    sdk.provider.script("one two")
    with pytest.raises(KeyError) as caught:
        await sdk.ask(sdk.wrap(middleware=[buggy]), stream)
    assert tryspan.record(caught.value).state == "failed"
    assert len(caught.value.__notes__) == 1
    sdk.spans.assert_call(state="failed", attempts=int(when == "after"), attributes={"error.type": "KeyError"})
    assert sdk.provider.open_replies == 0


async def test_a_middleware_can_change_the_request(sdk):
    async def tag(call, next):
        return await next(call.with_body(user="é").with_headers({"x-tenant": "a"}))

    sdk.provider.script("Hello")
    await sdk.ask(sdk.wrap(middleware=[tag]))
    (request,) = sdk.provider.requests
    assert (request["user"], request.headers["x-tenant"]) == ("é", "a")
    assert int(request.headers["content-length"]) == len(request.content)


async def test_a_bound_client_carries_its_operation(sdk):
    sdk.provider.always("Hello")
    client, operation = sdk.wrap(), tryspan.operation(id="bound")
    await sdk.ask(operation.bind(client), True)
    await sdk.ask(client)
    assert [call.operation_id == "bound" for call in sdk.spans.calls] == [True, False]
    assert len(operation.calls) == 1


async def test_a_stream_past_a_limit_is_refused(sdk):
    sdk.provider.script("one two three four")
    with pytest.raises(tryspan.StreamLimitError) as caught:
        await sdk.ask(sdk.wrap(stream=StreamGuard(max_text_chars=10)), True)
    error = caught.value
    assert (error.resource, error.limit, error.observed) == ("max_text_chars", 10, 14)
    assert (error.partial_text, error.request_id, error.category) == ("one two ", "req_1", "limit")
