import asyncio
import os
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.limited import Limited, batch, right
from support.sdks import KEYS, MESSAGES, Sdk, close, done

import tryspan
from tryspan import Breaker, Fallback, Pace, Retry
from tryspan.core.store import MAX_ENTRIES, ExpiringTable
from tryspan.testing import faults, replies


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


def test_state_is_bounded():
    table = ExpiringTable()
    for number in range(MAX_ENTRIES + 9):
        table.put(str(number), number, 60)
    assert (len(table.entries), table.get("0"), table.get("9")) == (MAX_ENTRIES, None, 9)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_inherits_no_held_lock_or_place(provider):
    provider.always("one two")
    client = tryspan.wrap(provider.openai(), pace=Pace(max_concurrent=1), retry=Retry(deadline=2))
    with client.chat.completions.create(model="m", messages=MESSAGES, stream=True):
        store = client._client._self_wiring.chain.store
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


async def say(sdk, client, text, **fields):
    return await done(client.chat.completions.create(model="m", messages=[{"role": "user", "content": text}], **fields))


def busiest_minute(requests, cost=lambda _: 1):
    return max(sum(cost(each) for each in requests if 0 <= each.at - first.at < 60 - 1e-3) for first in requests)


@pytest.mark.parametrize("stated", [None, 0], ids=["headers", "no headers"])
async def test_a_limit_is_learned_with_or_without_headers(tasks, stated):
    tasks.provider.always(limited := Limited(5, 5, stated=stated))
    assert right(await batch(tasks, 200, 50, tasks.wrap())) == 200
    assert limited.refused <= 100 and tasks.provider.clock.elapsed <= 1.3 * 195 / 5


@pytest.mark.parametrize("retry_after", [None, 1])
async def test_an_endless_429_ends_every_call(tasks, retry_after):
    tasks.provider.always(faults.rate_limited(retry_after).replace(latency=0.05))
    records = await batch(tasks, 60, 20, tasks.wrap())
    assert {each.category for each in records} == {"rate_limited"}
    assert len(tasks.provider.requests) <= 180 and tasks.provider.clock.elapsed < 180


async def test_the_size_of_a_prompt_delays_nothing_by_itself(chat):
    values = {"limit": "1000", "remaining": "990", "reset": "1s"}
    headers = {f"x-ratelimit-{name}-tokens": value for name, value in values.items()}
    chat.provider.always(replies.text("Hello", usage=(50_000, 1), headers=headers))
    client = chat.wrap()
    for _ in range(5):
        await say(chat, client, "a cached prompt " * 10_000)
    assert chat.provider.clock.elapsed == 0


@pytest.mark.parametrize(("pace", "most"), [(Pace(), 0), (Pace(tokens_per_minute=1000), 60)])
async def test_an_oversize_prompt_does_not_stall_the_next_call(chat, pace, most):
    chat.provider.script(replies.text("Hello", usage=(16_000, 1)), "Hello")
    client = chat.wrap(pace=pace)
    await say(chat, client, "word " * 16_000)
    await chat.ask(client)
    assert chat.gaps[0] <= most + 1e-6


async def test_the_queue_serves_first_the_calls_that_can_still_be_answered(tasks):
    tasks.provider.always("Hello")
    client = tasks.wrap(pace=Pace(requests_per_minute=6))
    await tasks.ask(client, user="first")
    hurried = client.with_options(timeout=5)
    await asyncio.gather(tasks.ask(hurried, user="late"), tasks.ask(client, user="in time"))
    assert [each["user"] for each in tasks.provider.requests] == ["first", "in time", "late"]


@pytest.mark.parametrize(
    ("text", "prompt", "output"),
    [
        ("請把這段話翻譯成英文" * 60, 900, 10),
        ("Переведи этот текст " * 60, 600, 10),
        ("🧑🌊🦩" * 100, 900, 10),
        ("if (a[i] != b[j]) { x++; }\n" * 100, 900, 10),
        ('{"a":[1,2],"b":"c"},' * 400, 2500, 10),
        ("Write a story", 10, 2500),
    ],
    ids=["chinese", "cyrillic", "emoji", "code", "no spaces", "long output"],
)
@pytest.mark.parametrize("latency", [0.1, 45])
async def test_a_stated_token_limit_holds_in_every_minute(tasks, text, prompt, output, latency):
    tasks.provider.always(replies.text("Hello", usage=(prompt, output), latency=latency))
    client = tasks.wrap(pace=Pace(tokens_per_minute=6000))
    await asyncio.gather(*(say(tasks, client, text, max_tokens=output) for _ in range(16)))
    assert 3000 <= busiest_minute(tasks.provider.requests, lambda _: prompt + output) <= 6100


async def test_a_large_prompt_after_many_small_ones_keeps_to_a_stated_limit(chat):
    def tokens(request):
        return len(request["messages"][0]["content"]) // 4

    chat.provider.always(lambda request: replies.text("Hello", usage=(tokens(request), 0)))
    client = chat.wrap(pace=Pace(tokens_per_minute=6000))
    for words in [*[300] * 20, 4000, *[300] * 5]:
        await say(chat, client, "abc " * words)
    assert busiest_minute(chat.provider.requests, tokens) <= 6100


async def test_a_stated_request_limit_holds_for_each_key_with_retries_counted(tasks):
    chance = random.Random(1)
    tasks.provider.always(lambda _: faults.server_error() if chance.random() < 0.1 else "Hello")
    assert right(await batch(tasks, 150, 150, keys=KEYS[:3], pace=Pace(requests_per_minute=30, burst=10))) == 150
    for key in KEYS[:3]:
        assert 30 <= busiest_minute([each for each in tasks.provider.requests if each.key == key]) <= 35


async def test_a_fallback_keeps_its_own_stated_limit(tasks):
    tasks.provider.always(lambda request: "Hello" if request.model == "b" else faults.not_found())
    assert right(await batch(tasks, 30, 30, fallbacks=[Fallback(model="b", pace=Pace(requests_per_minute=10))])) == 30
    assert busiest_minute([each for each in tasks.provider.requests if each.model == "b"]) == 10


async def test_a_call_that_must_wait_for_one_key_holds_up_none_that_another_could_serve(provider, spans):
    sdk = Sdk("responses", False, provider, spans)
    provider.always("Hello")
    client = sdk.wrap(keys=KEYS[:2], pace=Pace(requests_per_minute=1))
    await sdk.ask(client)
    await asyncio.gather(sdk.ask(client, previous_response_id="resp_1"), sdk.ask(client))
    assert (sdk.keys_used, sdk.gaps) == ([0, 1, 0], [0, pytest.approx(60)])


@pytest.mark.parametrize("pace", [Pace(), Pace(max_concurrent=2), Pace(requests_per_minute=30_000, burst=0)])
def test_real_threads_all_get_through_the_queues(provider, pace):
    steps = [*["Hello"] * 5, *[faults.rate_limited(0.01)] * 5, *["Hello"] * 5, *[faults.overloaded()] * 6]
    provider.script(*steps)
    provider.always("Hello")
    client = tryspan.wrap(
        provider.openai(), pace=pace, retry=Retry(max_attempts=12, initial_backoff=0.001, deadline=20)
    )
    with ThreadPoolExecutor(12) as pool:
        answers = pool.map(lambda _: client.chat.completions.create(model="m", messages=MESSAGES), range(48))
        assert [each.choices[0].message.content for each in answers] == ["Hello"] * 48


async def test_a_silent_limit_is_found_after_a_burst_that_it_refused_here_and_there(tasks):
    def window(request):
        number = len(tasks.provider.requests)
        is_refused = request.at < 60 and (number > 200 or number % 4 == 0)
        return faults.rate_limited().replace(latency=0.06) if is_refused else replies.text("Hello", latency=2)

    tasks.provider.always(window)
    assert right(await batch(tasks, 200, 200, tasks.wrap())) >= 195


async def test_a_stated_limit_counts_each_request_of_an_attempt_middleware(chat):
    async def thrice(call, next):
        return [await next(call) for _ in range(3)][-1]

    chat.provider.always("one two")
    client = chat.wrap(pace=Pace(requests_per_minute=60, max_concurrent=1), attempt_middleware=[thrice])
    stream = await chat.started(client)
    assert (chat.gaps, chat.provider.open_replies) == ([pytest.approx(1)] * 2, 1)
    await close(stream)


async def test_output_that_a_request_allows_is_set_aside_until_its_usage_is_known(tasks):
    tasks.provider.script("short")
    tasks.provider.always(replies.text("Hello", usage=(20, 2000), latency=70))
    client = tasks.wrap(pace=Pace(tokens_per_minute=10_000))
    await tasks.ask(client)
    await asyncio.gather(*(tasks.ask(client, max_tokens=2000) for _ in range(10)))
    assert sum(each.at < 59 for each in tasks.provider.requests[1:]) <= 5


async def test_the_providers_count_slows_a_burst_before_any_429(tasks):
    tasks.provider.always(limited := Limited(rate=1, burst=30, latency=1))
    assert right(await batch(tasks, 60, 30)) == 60
    assert limited.refused <= 8
