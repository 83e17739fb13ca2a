import asyncio
import random
from email.utils import formatdate

import openai
import pytest
from support.sdks import KEYS, Sdk

import tryspan
from tryspan import Retry
from tryspan.testing import faults, replies


def throttled(headers):
    return faults.rate_limited().replace(headers=headers)


async def test_backoff_doubles_to_eight_seconds(chat):
    chat.provider.always(faults.server_error())
    await chat.record(chat.wrap(retry=Retry(max_attempts=8)))
    for gap, full in zip(chat.gaps, [0.5, 1, 2, 4, 8, 8, 8], strict=True):
        assert 0.75 * full <= gap < full


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"retry-after": "7"}, 7, 7),
        ({"retry-after": "90"}, 90, 90),
        ({"retry-after": "7", "retry-after-ms": "1500"}, 1.5, 1.5),
        ({"retry-after": "date"}, 28, 30),
        *(
            ({"retry-after": junk}, 0.375, 0.5)
            for junk in ("nan", "inf", "-3", "soon", "", "Mon, 03 Feb 2020 10:00:00 GMT")
        ),
    ],
)
async def test_retry_after_is_the_least_wait(chat, headers, least, most):
    if headers["retry-after"] == "date":
        headers = {"retry-after": formatdate(chat.provider.clock.time_ns() / 1e9 + 30, usegmt=True)}
    chat.provider.script(throttled(headers), "Hello")
    await chat.ask(chat.wrap())
    assert least <= chat.gaps[0] <= most + 1e-6


@pytest.mark.parametrize(
    ("retry", "reason"), [(Retry(), "wait_too_long"), (Retry(deadline=100), "retry_deadline_exhausted")]
)
async def test_a_wait_that_is_too_long_fails_at_once(chat, retry, reason):
    chat.provider.script(faults.rate_limited(retry_after=121))
    with pytest.raises(openai.RateLimitError) as caught:
        await chat.ask(chat.wrap(retry=retry))
    record = tryspan.record(caught.value)
    assert (record.stop_reason, record.retry_after, chat.provider.clock.elapsed) == (reason, 121, 0)


async def test_x_should_retry_false_is_obeyed_but_a_dead_key_is_still_passed(chat):
    final = {"x-should-retry": "false"}
    chat.provider.script(faults.auth().replace(headers=final), faults.server_error().replace(headers=final))
    record = await chat.record(chat.wrap(keys=KEYS))
    assert (chat.keys_used, record.stop_reason) == ([0, 1], "not_retryable")


async def test_attempts_follow_the_client_unless_retry_says(chat):
    chat.provider.always(faults.server_error())
    plain, explicit = chat.wrap(chat.bare(max_retries=4)), chat.wrap(retry=Retry(max_attempts=2))
    once = explicit.with_options(max_retries=0)
    clients = [plain, plain.with_options(max_retries=1), explicit.with_options(max_retries=5), once, once.copy()]
    assert [len((await chat.record(client)).attempts) for client in clients] == [5, 2, 2, 1, 1]
    assert (len(chat.provider.requests), plain.max_retries) == (11, 4)


@pytest.mark.parametrize(
    "fields",
    [
        {"background": True},
        {"conversation": "conv_1"},
        {"extra_body": {"input": [{"type": "mcp_approval_response", "approval_request_id": "r", "approve": True}]}},
        {"tools": [{"type": "mcp", "server_label": "x", "server_url": "https://example.com"}]},
        {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]},
    ],
)
async def test_an_unsafe_request_is_resent_only_where_nothing_happened(sync, provider, spans, fields):
    sdk = Sdk("responses", sync, provider, spans)
    provider.script(faults.connection(), faults.auth(), faults.rate_limited(), faults.overloaded(), faults.cut_stream())
    client = sdk.wrap(keys=KEYS, retry=Retry(max_attempts=9))
    record = await sdk.record(client, **fields)
    assert (len(record.attempts), record.stop_reason) == (4, "unsafe_to_repeat")
    stream = await sdk.create(client, True, **fields)  # it is not held, so this returns
    assert tryspan.record(stream).state == "running"


async def scenario(sdk, client, calls, at_once):
    room = asyncio.Semaphore(at_once)

    async def one(number):
        async with room:
            heard = []
            return await sdk.record(client, True, heard=heard, user=str(number)), "".join(heard)

    return await asyncio.gather(*(one(number) for number in range(calls)))


@pytest.mark.parametrize(("calls", "at_once"), [(300, 1), (300, 30), (600, 600)])
async def test_a_flaky_provider_costs_only_the_streams_cut_half_way(provider, spans, calls, at_once):
    sdk, answer = Sdk("chat", at_once == 1, provider, spans), "one two"
    chances = [random.Random(f"{at_once} {number}") for number in range(calls)]  # the same in any order of arrival
    steps = [
        faults.overloaded(),
        faults.cut_stream(),
        faults.cut_stream(answer, after=1),
        replies.text(answer, latency=3),
    ]
    provider.always(lambda request: chances[int(request["user"])].choices(steps, [10, 15, 3, 72])[0])
    results = await scenario(sdk, sdk.wrap(retry=Retry(max_attempts=4)), calls, at_once)
    assert all(heard == answer for record, heard in results if record.state != "failed")
    lost = [record for record, heard in results if record.state == "failed" and not heard]
    assert len(lost) <= 0.01 * calls
    assert {record.stop_reason for record in lost} <= {"attempts_exhausted"}


@pytest.mark.parametrize("at_once", [1, 30, 300])
async def test_an_outage_is_not_multiplied(provider, spans, at_once):
    sdk = Sdk("chat", at_once == 1, provider, spans)
    provider.always(faults.overloaded().replace(latency=0.05))
    results = await scenario(sdk, sdk.wrap(retry=Retry(max_attempts=4), breaker=None), 300, at_once)
    assert 400 <= len(provider.requests) <= 450
    assert "budget_exhausted" in {record.stop_reason for record, _ in results}


async def test_an_empty_budget_costs_a_lone_call_no_retry(chat):
    chat.provider.script(*[faults.overloaded()] * 4, "Hello")
    assert await chat.ask(chat.wrap(retry=Retry(max_attempts=5, budget=1))) == "Hello"


@pytest.mark.parametrize(("budget", "fault"), [(None, faults.overloaded()), (1, faults.rate_limited())])
async def test_rate_limits_cost_no_budget_and_none_removes_it(provider, spans, budget, fault):
    sdk = Sdk("chat", False, provider, spans)
    provider.always(fault.replace(latency=0.05))
    await scenario(sdk, sdk.wrap(retry=Retry(max_attempts=4, budget=budget), breaker=None, pace=None), 60, 60)
    assert len(provider.requests) == 240


async def test_an_empty_budget_delays_retries_and_loses_no_call(tasks):
    tasks.provider.always(
        lambda request: (faults.overloaded() if 1 <= request.at < 9 else replies.text("Hello")).replace(latency=0.2)
    )
    results = await scenario(tasks, tasks.wrap(retry=Retry(budget=5), breaker=None), 300, 30)
    assert [heard for _, heard in results] == ["Hello"] * 300
