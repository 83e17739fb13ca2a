"""The kernel: options, order, errors, and each middleware without the others."""

import asyncio
import itertools
import pickle

import pytest
from opentelemetry.sdk.trace import Span, Tracer
from support.sdks import KEYS

import tryspan
from tryspan import Breaker, Chain, Classify, Fallback, Fallbacks, Hedge, Keys, Pace, Retry, StreamGuard, Tracing
from tryspan.testing import ScriptedTransport, call_to, faults

URL = "https://api.openai.com/v1/chat/completions"


def run(layers, *steps, stream=False):
    transport = ScriptedTransport(*steps)
    return Chain(layers, transport, clock=transport.clock).run_sync(call_to(URL, {"model": "m", "stream": stream}))


@pytest.mark.parametrize(
    ("make", "option", "value"),
    [
        (Retry, "max_attempts", 0),
        (Retry, "max_attempts", 2.5),
        (Retry, "max_attempts", True),
        (Retry, "deadline", -1),
        (Retry, "deadline", float("nan")),
        (Retry, "attempt_timeout", "5"),
        (Retry, "max_wait", None),
        (Retry, "budget", -1),
        (StreamGuard, "idle_timeout", float("nan")),
        (StreamGuard, "first_token_timeout", -0.1),
        (StreamGuard, "max_events", 0),
        (StreamGuard, "require_finish_reason", "false"),
        (Keys, "keys", "sk-secret"),
        (Keys, "keys", []),
        (Keys, "keys", ["sk-secret", " "]),
        (Keys, "keys", ["sk-secret", None]),
        (Keys, "keys", ["sk-secret\nx-evil: 1"]),
        (Keys, "keys", ["sk-secret\u200b"]),
        (tryspan.operation, "deadline", -1),
        (tryspan.operation, "id", ""),
        (tryspan.operation, "attributes", {"a": object()}),
    ],
)
def test_a_bad_option_is_named_and_no_key_is_shown(make, option, value):
    with pytest.raises((TypeError, ValueError), match=option) as caught:
        make(**{option: value})
    assert "secret" not in str(caught.value)


def test_keys_are_trimmed_and_counted_once():
    with pytest.raises(tryspan.PermanentError) as caught:
        run([Retry(), Keys([f"{KEYS[0]}\r\n", f" {KEYS[0]}"]), Classify()], faults.auth())
    assert len(caught.value.attempts) == 1
    assert KEYS[0] not in repr(Keys(KEYS))


@pytest.mark.parametrize(
    "layers", [[Keys(), Retry()], [Retry(), Retry()], [Classify(), StreamGuard()], [Retry(), Tracing()]]
)
def test_an_order_that_cannot_work_is_refused(layers):
    with pytest.raises(ValueError, match="cannot come before"):
        Chain(layers, ScriptedTransport())


@pytest.mark.parametrize("stream", [False, True])
async def test_every_subset_of_the_middlewares_works(spans, stream, sync):
    resending = [Fallbacks([Fallback(model="other")]), Retry()]
    layers = [Tracing(tracer_provider=spans.provider), *resending, Hedge(after=5), Breaker(), Keys(KEYS)]
    layers += [Pace(max_concurrent=1), StreamGuard(), Classify()]
    for wanted in itertools.product([False, True], repeat=len(layers)):
        resends = wanted[1] or wanted[2]
        transport = ScriptedTransport(*[faults.connection()] * resends, "Hello", faults.invalid_request())
        chain = Chain(itertools.compress(layers, wanted), transport, clock=transport.clock)
        call = call_to(URL, {"model": "m", "stream": stream}).replace(blocking=sync, deadline=60)
        reply = await chain.run(call)
        content = reply.content
        while reply.body and (data := await reply.body.read()):
            content += data
        assert b"Hello" in content
        assert (tryspan.record(reply).state, len(tryspan.record(reply).attempts)) == ("completed", 1 + resends)
        with pytest.raises(tryspan.PermanentError):
            await chain.run(call)
        assert transport.open_replies == 0
    assert len(spans.calls) == 2 ** len(layers)


@pytest.mark.parametrize(
    ("layers", "step", "kind"),
    [
        ([Classify()], faults.overloaded(), tryspan.TransientError),
        ([Retry(), Classify()], faults.not_found(), tryspan.PermanentError),
        ([Retry(max_attempts=1), Classify()], faults.overloaded(), tryspan.RetryExhaustedError),
        ([StreamGuard(), Classify()], faults.cut_stream(), tryspan.StreamError),
    ],
)
def test_a_chain_raises_tryspans_own_errors(layers, step, kind):
    with pytest.raises(kind) as caught:
        run(layers, step, stream=True)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), error.request_id, error.record) == (kind, "req_1", caught.value.record)
    assert kind is not tryspan.RetryExhaustedError or type(error.last_error) is tryspan.TransientError


def test_a_call_is_frozen():
    call = call_to(URL, {"model": "m"})
    with pytest.raises(AttributeError):
        call.model = "other"
    with pytest.raises(TypeError, match="modle"):
        call.replace(modle="other")
    assert (call.with_body(n=2).request.body, call.request.body) == ({"model": "m", "n": 2}, {"model": "m"})


async def test_awaiting_the_event_loop_under_a_sync_client_is_explained(spans):
    async def sleeps(call, next):
        await asyncio.sleep(0)

    with pytest.raises(RuntimeError, match=r"call\.sleep"):
        run([Tracing(tracer_provider=spans.provider), sleeps])
    spans.assert_call(state="failed")


def test_a_middleware_that_forgets_to_return_is_named():
    async def forgetful(call, next):
        await next(call)

    with pytest.raises(TypeError, match=r"forgetful.* returned NoneType"):
        run([forgetful, Classify()], "Hello")


def test_a_stream_that_a_middleware_discards_is_closed():
    async def twice(call, next):
        await next(call)
        return await next(call)

    transport = ScriptedTransport("one two", "three four")
    reply = Chain([twice, StreamGuard()], transport).run_sync(call_to(URL, {"stream": True}))
    assert [attempt.state for attempt in tryspan.record(reply).attempts] == ["cancelled", "running"]
    assert transport.open_replies == 1


@pytest.mark.parametrize("broken", ["start_span", "end", "update_name"])
def test_telemetry_that_raises_fails_no_call(spans, caplog, monkeypatch, broken):
    def fail(*_, **__):
        raise OSError("down")

    monkeypatch.setattr(Tracer if broken == "start_span" else Span, broken, fail)
    reply = run([Tracing(tracer_provider=spans.provider), Retry(), Classify()], faults.overloaded(), "Hello")
    assert tryspan.record(reply).text == "Hello"
    assert "raised OSError" in caplog.text
    caplog.clear()
