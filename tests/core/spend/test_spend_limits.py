"""`SpendLimit` in one process."""

import asyncio
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support.sdks import MESSAGES, Sdk, close, done

import tryspan
from tryspan import Fallback, Price, Retry, SpendLimit
from tryspan.core.spend.account import Account
from tryspan.testing import FakeLLM, faults, replies

PRICES = {"m": Price(input=0, output=10_000)}
DOLLAR = replies.text("Hello", usage=(5, 100), latency=1)


async def test_past_the_limit_nothing_is_sent(sdk):
    sdk.provider.always(DOLLAR)
    client, limit = sdk.wrap(prices=PRICES), SpendLimit(cost=2.5, name="tenant-a")
    with tryspan.operation(spend_limit=limit) as operation:
        for stream in (False, True, False):
            await sdk.ask(client, stream)
        with pytest.raises(tryspan.SpendLimitError, match=r"tenant-a.* is used up") as caught:
            await sdk.ask(client)
    error = caught.value
    assert isinstance(error, sdk.APIError) and not isinstance(error, sdk.ConnectionError)
    assert pickle.loads(pickle.dumps(error)).stop_reason == "spend_limit"
    assert (len(sdk.provider.requests), limit.spent, operation.cost) == (3, pytest.approx(3), pytest.approx(3))
    sdk.spans.assert_call(state="failed", stop_reason="spend_limit", attempts=0)
    assert await sdk.ask(client) == "Hello"


@pytest.mark.parametrize("fields", [{}, {"max_tokens": 100}, {"max_tokens": 4000, "stream": True}])
async def test_calls_at_once_use_the_limit_up_and_pass_it_by_one_at_most(provider, spans, fields):
    sdk, limit = Sdk("chat", False, provider, spans), SpendLimit(cost=5.5)
    provider.always(DOLLAR)
    client = sdk.wrap(prices=PRICES, spend_limit=limit)
    results = await asyncio.gather(*(sdk.ask(client, **fields) for _ in range(20)), return_exceptions=True)
    assert results.count("Hello") == len(provider.requests) == 6 and limit.spent == pytest.approx(6)
    assert {type(each).__name__ for each in results} == {"str", "SpendLimitError"}
    assert provider.clock.elapsed == pytest.approx(1 if fields == {"max_tokens": 100} else 6)


def test_threads_too(provider):
    limit, start = SpendLimit(tokens=500), threading.Barrier(16)
    provider.always(DOLLAR)
    client = tryspan.wrap(provider.openai(), clock=provider.clock, spend_limit=limit)

    def ask(_):
        start.wait()
        try:
            return bool(client.chat.completions.create(model="no-price", messages=MESSAGES))
        except tryspan.SpendLimitError:
            return False

    with ThreadPoolExecutor(16) as threads:
        assert (sum(threads.map(ask, range(16))), limit.spent) == (5, 525)


async def test_every_limit_in_force_applies(chat):
    chat.provider.always(DOLLAR)
    whole, outer, inner = SpendLimit(cost=3), SpendLimit(cost=2), SpendLimit(cost=9)
    client = tryspan.with_options(chat.wrap(prices=PRICES, spend_limit=whole), retry=Retry(deadline=30))
    with tryspan.operation(spend_limit=[outer, whole]), tryspan.operation(spend_limit=inner) as operation:
        bound = operation.bind(client)
    stops = [(await chat.record(client)).stop_reason]
    await chat.ask(bound)
    await chat.ask(bound)
    with pytest.raises(tryspan.SpendLimitError):
        await chat.ask(bound)
    stops.append((await chat.record(client)).stop_reason)
    assert (stops, [round(each.spent) for each in (whole, outer, inner)]) == ([None, "spend_limit"], [3, 2, 2])


async def test_a_period_renews_the_limit(chat):
    chat.provider.always(DOLLAR)
    limit = SpendLimit(cost=1, period=60)
    client = chat.wrap(prices=PRICES, spend_limit=limit)
    for _ in range(3):
        assert limit.spent == 0
        await chat.ask(client)
        assert ((await chat.record(client)).retry_after, limit.spent) == (pytest.approx(59), pytest.approx(1))
        chat.provider.clock.advance(59)


async def test_failed_attempts_count_and_a_retry_stops_at_the_limit(chat):
    chat.provider.always(faults.cut_stream("word " * 100))
    client = chat.wrap(prices=PRICES, spend_limit=SpendLimit(cost=2), stream=tryspan.StreamGuard(hold="all"))
    record = await chat.record(client, True)
    assert (record.stop_reason, len(record.attempts), record.cost >= 2) == ("spend_limit", 2, True)


async def test_a_request_that_fails_or_is_left_gives_its_reservation_back(chat):
    chat.provider.script(faults.invalid_request(), "one two three", DOLLAR)
    limit = SpendLimit(cost=2)
    client = chat.wrap(prices=PRICES, spend_limit=limit)
    await chat.record(client)
    stream = await chat.started(client)
    with pytest.raises(tryspan.SpendLimitError, match="streams that this caller has open"):
        await chat.ask(client)
    await close(stream)
    assert 0 < limit.spent < 0.1 and await chat.ask(client) == "Hello"


async def test_a_model_with_no_price_is_refused_and_other_endpoints_are_not(chat):
    chat.provider.script(faults.overloaded(), DOLLAR, replies.http(json={"data": []}))
    fallbacks = [Fallback(model="new"), Fallback(model="m")]
    client = chat.wrap(prices=PRICES, spend_limit=SpendLimit(cost=1), retry=Retry(max_attempts=1), fallbacks=fallbacks)
    with pytest.raises(openai.APIError, match=r"cannot count 'new'.*prices="):
        await chat.ask(client, model="new")
    assert (await chat.record(client)).target == 2
    assert (await done(client.models.list())).data == []


async def test_a_waiting_call_ends_at_its_deadline_or_its_close(provider, spans):
    sdk = Sdk("chat", False, provider, spans)
    provider.always(DOLLAR.replace(latency=100))
    client = sdk.wrap(prices=PRICES, spend_limit=SpendLimit(cost=5))
    first = asyncio.create_task(sdk.ask(client))
    await provider.clock.pause(1)
    record = await sdk.record(tryspan.with_options(client, retry=Retry(deadline=10)))
    assert (record.stop_reason, provider.clock.elapsed) == ("spend_limit", pytest.approx(11))
    closed = tryspan.operation()
    waiting = asyncio.create_task(sdk.ask(closed.bind(client)))
    await provider.clock.pause(1)
    assert tryspan.status(client)["targets"][0]["queued"] == 1
    closed.close()
    with pytest.raises(openai.APIError, match="cancelled"):
        await waiting
    assert await first == await sdk.ask(client) == "Hello"


LIMIT_AT_IMPORT = SpendLimit(tokens=1, name="tenant", state="redis://127.0.0.1:1/0")


@pytest.mark.parametrize("_run", range(2))
def test_under_the_fixture_a_limit_starts_fresh(fake_llm, _run):
    fake_llm.script("Hello")
    with tryspan.Client(model="m", spend_limit=LIMIT_AT_IMPORT) as client:
        client.chat(MESSAGES)
        with pytest.raises(tryspan.SpendLimitError):
            client.chat(MESSAGES)
    assert LIMIT_AT_IMPORT.spent == 11


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({}, "needs cost="),
        ({"cost": "5"}, "cost must be dollars"),
        ({"cost": float("nan")}, "cost must be dollars"),
        ({"tokens": 1.5}, "whole number"),
        ({"cost": 1, "period": 0}, "period must be above 0"),
        ({"cost": 1, "state": "redis://127.0.0.1:1"}, "needs one"),
    ],
)
def test_a_bad_limit_is_named(options, why):
    with pytest.raises((TypeError, ValueError), match=why):
        SpendLimit(**options)


def test_a_reservation_that_is_withdrawn_wakes_the_call_that_it_kept_waiting(monkeypatch):
    provider, limit = FakeLLM(clock=tryspan.Clock()), SpendLimit(tokens=1000)
    provider.always("Hello")
    client = tryspan.wrap(provider.openai(timeout=5), spend_limit=limit)
    note, paused, resume, is_preempted = Account.note_period, threading.Event(), threading.Event(), threading.local()
    early_began, early_may_go = threading.Event(), threading.Event()

    def note_slowly(*args):
        if vars(is_preempted).pop("once", False):
            paused.set()
            resume.wait(10)
        note(*args)

    async def hold_up(call, next):
        early_began.set()
        early_may_go.wait(10)
        return await next(call)

    def ask(client, *, preempted=False):
        is_preempted.once = preempted
        return client.responses.create(model="m", input="Hi").output_text

    monkeypatch.setattr(Account, "note_period", note_slowly)
    stream = client.responses.create(model="m", input="Hi", stream=True)
    with ThreadPoolExecutor(2) as threads:
        early = threads.submit(ask, tryspan.with_options(client, middleware=[hold_up]))
        early_began.wait(10)
        late = threads.submit(ask, client, preempted=True)
        paused.wait(10)  # it has reserved behind the stream, and will withdraw
        stream.close()
        early_may_go.set()
        while not tryspan.status(client)["targets"][0]["queued"]:
            time.sleep(0.001)
        time.sleep(0.05)  # for the early call to look once more, and go to sleep
        resume.set()
        assert [early.result(), late.result()] == ["Hello"] * 2
