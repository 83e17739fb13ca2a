import asyncio

import openai
import pytest
from support.limited import batch, right
from support.sdks import done

import tryspan
from tryspan import Breaker, Fallback, Retry
from tryspan.testing import faults, replies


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


def down_between(start, end):
    return lambda request: (faults.overloaded() if start <= request.at < end else replies.text("Hello")).replace(
        latency=0.2
    )


async def test_an_outage_is_sat_out_with_few_probes_and_its_end_releases_every_call(tasks):
    tasks.provider.always(down_between(1, 60))
    client = tasks.wrap()
    assert right(await batch(tasks, 300, 20, client)) >= 290  # a probe with a call's last attempt loses that call
    assert sum(1 <= each.at < 60 for each in tasks.provider.requests) <= 70
    assert tasks.provider.clock.elapsed < 80


async def test_calls_made_one_by_one_sit_out_an_outage_too(sdk):
    sdk.provider.always(down_between(0.1, 20))
    client = sdk.wrap(retry=Retry(max_attempts=3))
    records = [await sdk.record(client) for _ in range(30)]
    assert right(records) >= 26 and len(sdk.provider.requests) <= 42


@pytest.mark.parametrize("limit", ["deadline", "max_wait", "timeout"])
@pytest.mark.parametrize("end", [25, 1000])
async def test_the_wait_ends_in_time_for_an_answer(tasks, limit, end):
    tasks.provider.always(down_between(0.1, end))
    client = tasks.wrap(tasks.bare(timeout=30)) if limit == "timeout" else tasks.wrap(retry=Retry(**{limit: 30}))
    await tasks.ask(client)
    records = await batch(tasks, 40, 40, client)
    assert tasks.provider.clock.elapsed <= 32
    assert right(records) >= 38 if end == 25 else {each.category for each in records} == {"overloaded"}


@pytest.mark.parametrize("calls", [1, 10, 200])
async def test_a_wrong_url_shows_in_the_sdks_own_time(tasks, calls):
    tasks.provider.always(faults.connection())
    assert right(await batch(tasks, calls, calls, tasks.wrap())) == 0
    assert tasks.provider.clock.elapsed < 4


async def test_a_target_that_is_down_past_max_wait_fails_calls_quickly_and_each_sends_a_request(chat):
    chat.provider.always(down_between(0.1, 1e9))
    client, clock = chat.wrap(retry=Retry(max_wait=20)), chat.provider.clock
    while clock.elapsed < 25:
        await chat.record(client)
    for _ in range(40):
        started, sent = clock.elapsed, len(chat.provider.requests)
        await chat.record(client)
        assert chat.provider.requests[sent].at == started and clock.elapsed - started < 3


async def test_one_tenants_bad_prompt_holds_up_nobody_else(tasks):
    tasks.provider.always(
        lambda request: (faults.server_error() if request["user"] == "bad" else replies.text("Hello")).replace(
            latency=0.1
        )
    )
    client, clock = tasks.wrap(), tasks.provider.clock
    await tasks.ask(client, user="good")
    bad = asyncio.gather(*(tasks.record(client, user="bad") for _ in range(100)))
    for _ in range(5):
        await clock.pause(1)
        started = clock.elapsed
        assert await tasks.ask(client, user="good") == "Hello"
        assert clock.elapsed - started == pytest.approx(0.1)
    await bad
    assert clock.elapsed < 10


async def test_endpoints_that_are_not_inference_have_a_breaker_each(chat):
    listing = replies.http(json={"data": []})
    chat.provider.script(listing, listing, *[faults.overloaded()] * 4, listing)
    client = chat.wrap(breaker=Breaker(failures=2), retry=Retry(max_attempts=2))
    await done(client.models.list())
    await done(client.files.list())
    for ask in (client.with_options(max_retries=0).files.list,) * 3:
        with pytest.raises(openai.InternalServerError):
            await done(ask())
    await done(client.models.list())
    assert chat.gaps[-1] <= 0.5


@pytest.mark.parametrize("failures", [1, 3, 20])
async def test_the_breaker_opens_at_the_stated_count_and_a_probe_closes_it(chat, failures):
    chat.provider.always(lambda request: "Hello" if request.model == "b" or request.at else faults.overloaded())
    client = chat.wrap(breaker=Breaker(failures=failures), retry=Retry(max_attempts=1), fallbacks=[Fallback(model="b")])
    assert right([await chat.record(client) for _ in range(25)]) == 25
    assert sum(each.model == "m" for each in chat.provider.requests) == failures
    chat.provider.clock.advance(1)
    assert [(await chat.record(client)).target for _ in range(3)] == [0, 0, 0]


async def test_closing_an_operation_ends_the_wait_for_an_outage_at_once(tasks):
    tasks.provider.always(down_between(0.1, 1000))
    client, operation = tasks.wrap(), tryspan.operation()
    await tasks.ask(client)
    waiting = asyncio.gather(*(tasks.ask(operation.bind(client)) for _ in range(20)), return_exceptions=True)
    await tasks.provider.clock.pause(10)
    operation.close()
    assert all(isinstance(each, openai.APIError) for each in await waiting)
    assert tasks.provider.clock.elapsed < 10.5
