"""Pacing, the breaker and hedging, with many tasks on the fake clock."""

import asyncio
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from support.limited import Limited
from support.sdks import KEYS, MESSAGES, Sdk, close

import tryspan
from tryspan import Breaker, Fallback, Hedge, Pace, Retry
from tryspan.core.store import MAX_ENTRIES, Table
from tryspan.testing import faults, replies


@pytest.fixture
def tasks(provider, spans):
    return Sdk("chat", False, provider, spans)


async def batch(sdk, calls, at_once, client=None, **options):
    """The records of the calls, with the time at which each ended."""
    room, client = asyncio.Semaphore(at_once), client or sdk.wrap(**{"retry": Retry(max_attempts=4), **options})

    async def one(number):
        async with room:
            return await sdk.record(client, user=str(number))

    return await asyncio.gather(*map(one, range(calls)))


def right(records):
    return sum(record.text == "Hello" for record in records)


@pytest.mark.parametrize(("rate", "burst", "stated"), [(20, 10, None), (20, 10, 10), (1, 60, None), (5, 5, 5)])
async def test_pacing_uses_all_the_keys_and_meets_few_429s(tasks, rate, burst, stated):
    tasks.provider.always(limited := Limited(rate, burst, stated=stated, dead=KEYS[:2]))
    assert right(await batch(tasks, 300, 30, keys=KEYS)) == 300
    assert len(tasks.provider.requests) <= (375 if burst <= 10 else 410), limited.refused
    assert tasks.provider.clock.elapsed <= 1.25 * (300 - 3 * burst) / (3 * rate)
    assert any("tryspan.queue.wait" in call.attributes for call in tasks.spans.calls)


async def test_keys_of_one_account_lose_no_call_and_no_time(tasks):
    tasks.provider.always(limited := Limited(account=lambda _: "one"))
    assert right(await batch(tasks, 200, 10, keys=KEYS)) == 200
    assert limited.refused <= 120
    assert tasks.provider.clock.elapsed <= 1.25 * 190 / 20


@pytest.mark.parametrize("answer_seconds", [0.1, 9])
async def test_errors_that_bunch_before_or_after_the_answers_do_not_open_the_breaker(tasks, answer_seconds):
    def answer(request):
        number = len(tasks.provider.requests)
        fails = number % 5 == 1 and number < 300
        return (
            faults.overloaded().replace(latency=1 - number / 1000)
            if fails
            else replies.text("Hello", latency=answer_seconds)
        )

    tasks.provider.always(answer)
    assert right(await batch(tasks, 300, 300, retry=Retry(max_attempts=2, initial_backoff=0.1))) == 300


async def test_stated_limits_hold_in_order_of_arrival_and_within_the_deadline(tasks):
    tasks.provider.always("Hello")
    client = tasks.wrap(pace=Pace(requests_per_minute=60), retry=Retry(deadline=4.5))
    await tasks.ask(client, user="0")
    records = await batch(tasks, 6, 6, client)
    assert [(each["user"], each.at) for each in tasks.provider.requests[1:]] == [(str(n), n + 1) for n in range(4)]
    assert [(each.stop_reason, each.attempts) for each in records[4:]] == [("retry_deadline_exhausted", ())] * 2


async def test_a_token_limit_goes_by_what_was_really_used(chat):
    chat.provider.always(replies.text("Hello", usage=(500, 100)))
    client = chat.wrap(pace=Pace(tokens_per_minute=6000))
    for _ in range(3):
        await chat.ask(client)
    assert chat.gaps == [pytest.approx(6, abs=1)] * 2


@pytest.mark.parametrize(
    "values",
    [
        "0 0 1s",
        "-1 -1 -1",
        "10 0 0",
        "10 0 86400",
        "10 0 9999h",
        "nan 0 1s",
        "10 99 1s",
        "x y z",
        "inf 0 1s",
        "10 0 nan",
    ],
)
async def test_absurd_headers_stall_nothing(chat, values):
    headers = {
        f"x-ratelimit-{name}-requests": value
        for name, value in zip(("limit", "remaining", "reset"), values.split(), strict=True)
    }
    chat.provider.always(replies.text("Hello", headers=headers))
    client = chat.wrap()
    for _ in range(3):
        await chat.ask(client)
    assert chat.provider.clock.elapsed == 0


async def test_the_cap_on_concurrency_counts_a_stream_until_it_ends(tasks):
    tasks.provider.always("one two")
    client = tasks.wrap(pace=Pace(max_concurrent=1))
    first = await tasks.started(client)
    gives_up, waits = asyncio.create_task(tasks.ask(client)), asyncio.create_task(tasks.ask(client))
    with tryspan.operation(deadline=0.02):
        assert (await tasks.record(client)).category == "timeout"
    gives_up.cancel()
    assert len(tasks.provider.requests) == 1
    await close(first)
    assert await waits == "one two"


def test_the_cap_holds_under_threads(provider):
    inside, most = threading.Semaphore(3), []

    async def count(call, next):
        most.append(inside.acquire(blocking=False))
        time.sleep(0.001)
        inside.release()
        return await next(call)

    transport = tryspan.testing.ScriptedTransport()
    transport.always("Hello")
    chain = tryspan.Chain([Pace(max_concurrent=3), count, tryspan.Classify()], transport)
    call = tryspan.testing.call_to("https://api.openai.com/v1/chat/completions", {"messages": MESSAGES})
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(chain.run_sync, [call] * 120))
    assert most == [True] * 120


@pytest.mark.parametrize("fallbacks", [[], [Fallback(model="well")]])
async def test_the_breaker_stops_requests_to_a_dead_target(tasks, fallbacks):
    tasks.provider.always(
        lambda request: "Hello" if request.model == "well" else faults.overloaded().replace(latency=0.05)
    )
    records = await batch(tasks, 300, 100, fallbacks=fallbacks)
    assert sum(request.model == "m" for request in tasks.provider.requests) <= (150 if fallbacks else 450)
    assert right(records) == (300 if fallbacks else 0)


async def test_calls_that_are_backing_off_outlast_a_blip(tasks):
    tasks.provider.always(lambda request: faults.overloaded().replace(latency=0.05) if request.at < 1 else "Hello")
    assert right(await batch(tasks, 50, 50)) == 50


@pytest.mark.parametrize(("at_once", "outage"), [(50, 20), (10, 20)])
async def test_a_batch_with_a_deadline_outlasts_an_outage(tasks, at_once, outage):
    def down(request):
        return 1 <= request.at < 1 + outage

    tasks.provider.always(
        lambda request: (faults.overloaded() if down(request) else replies.text("Hello")).replace(latency=0.3)
    )
    assert (
        right(await batch(tasks, 300, at_once, retry=Retry(max_attempts=4 if at_once > 10 else 6, deadline=600))) == 300
    )
    assert sum(map(down, tasks.provider.requests)) <= 150
    assert min(each.at for each in tasks.provider.requests if each.at >= 1 + outage) <= 1.15 * outage + 1


@pytest.mark.parametrize("fallbacks", [[], [Fallback(model="b")]])
async def test_a_callers_own_deadline_does_not_open_the_breaker(chat, fallbacks):
    chat.provider.always(replies.text("Hello", latency=5))
    client = chat.wrap(breaker=Breaker(failures=2), fallbacks=fallbacks)
    for _ in range(3):
        with tryspan.operation(deadline=1, clock=chat.provider.clock), pytest.raises(openai.APITimeoutError):
            await chat.ask(client)
    assert (await chat.record(client)).model == "m"


async def test_closing_operations_does_not_open_the_breaker(tasks):
    tasks.provider.script(*[replies.text("Hello", interval=5)] * 3, "Hello")
    client, operation = tasks.wrap(breaker=Breaker(failures=2)), tryspan.operation()
    reading = asyncio.gather(*(tasks.ask(operation.bind(client), True) for _ in range(3)), return_exceptions=True)
    while tasks.provider.open_replies < 3:
        await asyncio.sleep(0)
    operation.close()
    assert all(isinstance(each, tryspan.Error) for each in await reading)
    assert await tasks.ask(client) == "Hello"


async def test_a_fixed_window_does_not_stall_a_burst(tasks):
    used = Counter()

    def window(request):
        used[request.at // 60] += 1
        left, reset = 60 - used[request.at // 60], 60 - request.at % 60
        values = {"limit": "60", "remaining": str(max(left, 0)), "reset": f"{reset:.3f}s"}
        step = replies.text("Hello") if left >= 0 else faults.rate_limited(reset)
        return step.replace(
            latency=0.1, headers={f"x-ratelimit-{name}-requests": value for name, value in values.items()}
        )

    tasks.provider.always(window)
    client = tasks.wrap()
    await tasks.ask(client)
    assert right(await batch(tasks, 100, 100, client)) == 100
    assert tasks.provider.clock.elapsed < 70 and len(tasks.provider.requests) < 150


async def test_a_call_that_is_cancelled_in_the_queue_gives_its_turn_back(tasks):
    tasks.provider.always("Hello")
    client = tasks.wrap(pace=Pace(requests_per_minute=60))
    await tasks.ask(client)
    queued = [asyncio.create_task(tasks.ask(client)) for _ in range(30)]
    await tasks.provider.clock.pause(0.1)
    for task in queued:
        task.cancel()
    await asyncio.gather(*queued, return_exceptions=True)
    await tasks.ask(client)
    assert tasks.gaps == [pytest.approx(1)]


@pytest.mark.parametrize("pace", [Pace(max_concurrent=2), Pace(requests_per_minute=600, burst=0.2)])
@pytest.mark.parametrize("trouble", [faults.auth(), faults.rate_limited(30), faults.overloaded()])
async def test_queued_calls_hear_of_a_bench_or_an_open_breaker(tasks, pace, trouble):
    def meets_trouble(request):
        return request.model == "m" and (request.key == KEYS[0] or trouble.error == "overloaded")

    tasks.provider.script("Hello")
    tasks.provider.always(
        lambda request: (trouble if meets_trouble(request) else replies.text("Hello")).replace(latency=0.05)
    )
    client = tasks.wrap(keys=KEYS[:2], pace=pace, breaker=Breaker(failures=5), fallbacks=[Fallback(model="b")])
    await tasks.ask(client)
    assert right(await batch(tasks, 60, 60, client)) == 60
    assert sum(map(meets_trouble, tasks.provider.requests)) <= 15


@pytest.mark.parametrize("stream", [False, True])
async def test_the_loser_of_a_hedge_is_closed_and_recorded(provider, spans, stream):
    sdk = Sdk("responses", False, provider, spans)
    provider.script(faults.stalled_stream(), replies.text("Hello", latency=1))
    record = await sdk.record(sdk.wrap(hedge=Hedge(after=2)), stream)
    assert (record.text, record.request_id, round(provider.clock.elapsed), provider.open_replies) == (
        "Hello",
        "req_2",
        3,
        0,
    )
    assert [(each.state, each.attributes.get("tryspan.hedge")) for each in spans.calls[0].attempts] == [
        ("cancelled", None),
        ("completed", True),
    ]


async def test_the_first_request_can_still_win_and_a_failed_hedge_costs_nothing(tasks):
    tasks.provider.script(replies.text("first", latency=5), faults.invalid_request())
    record = await tasks.record(tasks.wrap(hedge=Hedge(after=1)), True)
    assert (record.text, record.request_id, [each.state for each in record.attempts]) == (
        "first",
        "req_1",
        ["completed", "failed"],
    )


async def test_the_real_clock_waits_for_a_task_no_longer_than_it_takes_or_is_allowed():
    clock, go = tryspan.Clock(), asyncio.Event()
    task = asyncio.ensure_future(go.wait())
    await clock.pause_until_done(task, 0.001)
    assert not task.done()
    go.set()
    async with asyncio.timeout(30):
        await clock.pause_until_done(task, 3600)
    assert task.result() is True


@pytest.mark.parametrize("stalls", [0.04, 0.5])
async def test_hedges_cut_the_tail_within_their_share(tasks, stalls):
    chance = random.Random(3)
    tasks.provider.always(lambda _: replies.text("Hello", latency=3 if chance.random() < stalls else 0.05))
    records = await batch(tasks, 400, 20, hedge=Hedge())
    assert right(records) == 400 and len(tasks.provider.requests) <= 441
    assert stalls > 0.1 or sum(max(each.duration for each in record.attempts) > 0.5 for record in records) <= 3


async def test_what_is_never_hedged(provider, spans):
    sdk = Sdk("responses", False, provider, spans)
    provider.always(replies.text("Hello", latency=9))
    client = sdk.wrap(hedge=Hedge(after=1, share=1))
    await sdk.ask(client, conversation="c")
    await sdk.ask(client.with_options(max_retries=0))
    assert len(provider.requests) == 2
    with pytest.raises(TypeError, match="async client"):
        tryspan.wrap(provider.openai(), hedge=Hedge())


def test_state_is_bounded():
    table = Table()
    for number in range(MAX_ENTRIES + 9):
        table.put(str(number), number, 60)
    assert (len(table.entries), table.get("0"), table.get("9")) == (MAX_ENTRIES, None, 9)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_inherits_no_held_lock_or_place(provider):
    provider.always("one two")
    client = tryspan.wrap(provider.openai(), pace=Pace(max_concurrent=1), retry=Retry(deadline=2))
    with client.chat.completions.create(model="m", messages=MESSAGES, stream=True):
        store = client._client._self_guard.chain.store
        holder = threading.Thread(target=store.lock.acquire)
        holder.start()
        holder.join()
        if (child := os.fork()) == 0:
            threading.Timer(5, os._exit, [2]).start()
            try:
                client.chat.completions.create(model="m", messages=MESSAGES)
                os._exit(0)
            finally:
                os._exit(1)
        store.reset_after_fork()
    assert os.waitpid(child, 0)[1] == 0
