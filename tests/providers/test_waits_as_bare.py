"""A guarded client waits for as long as the bare SDK would, and gives up when it would."""

import anyio
import openai
import pytest
from support.loopback import serve
from support.sdks import close

import tryspan
from tryspan.testing import faults

observed = pytest.mark.skipif(not hasattr(openai.lib, "rate_limit_retry_budget"), reason="this release has no hooks")


@pytest.mark.parametrize("fault", [faults.rate_limited, faults.overloaded])
async def test_a_short_retry_after_is_not_stretched_to_the_backoff(chat, fault):
    chat.provider.script(fault(0.2), "Hello")
    await chat.ask(chat.wrap())
    assert chat.gaps == [pytest.approx(0.2, abs=0.01)]


async def test_a_backoff_that_the_user_set_is_still_the_least_wait(chat):
    chat.provider.script(faults.overloaded(0.2), "Hello")
    await chat.ask(chat.wrap(retry=tryspan.Retry(initial_backoff=4)))
    assert chat.gaps[0] >= 3


@observed
async def test_on_retry_hears_that_a_short_wait_is_the_servers(chat):
    heard = []
    chat.provider.script(faults.overloaded(0.2), "Hello")
    await chat.ask(chat.wrap(chat.bare(on_retry=heard.append)))
    assert [(each.planned_delay, each.delay_source[:11]) for each in heard] == [(0.2, "retry-after")]


@pytest.mark.parametrize("fault", [faults.rate_limited, faults.overloaded])
@pytest.mark.parametrize("headers", [{"retry-after": "1e999"}, {"retry-after-ms": "9" * 400}])
async def test_a_wait_that_overflows_is_too_long(chat, fault, headers):
    client = chat.wrap()
    chat.provider.script(fault().replace(headers=headers), "Hello")
    assert (await chat.record(client)).stop_reason == "wait_too_long"
    assert await chat.ask(client) == "Hello"
    assert chat.provider.clock.elapsed < 1


@observed
async def test_a_budget_for_rate_limits_lengthens_no_other_wait(chat):
    chat.provider.script(faults.overloaded(300), "Hello")
    with openai.lib.rate_limit_retry_budget(600):
        assert (await chat.record(chat.wrap())).stop_reason == "wait_too_long"


async def test_a_distant_cancel_scope_lengthens_no_wait(chat):
    chat.provider.script(faults.rate_limited(300), "Hello")
    with anyio.fail_after(600):
        assert (await chat.record(chat.wrap())).stop_reason == "wait_too_long"


@observed
async def test_a_deadline_that_is_moved_during_the_call_limits_its_wait(provider):
    async def move_it(call, next):
        scope.deadline = anyio.current_time() + 5
        return await next(call)

    provider.script(faults.rate_limited(30), "Hello")
    client = tryspan.wrap(provider.async_openai(), attempt_middleware=[move_it], clock=provider.clock)
    with anyio.CancelScope() as scope, pytest.raises(openai.RateLimitError):
        await client.chat.completions.create(model="m", messages=[])


@observed
async def test_a_slow_on_retry_spends_the_budget_for_rate_limits(chat):
    ends = []
    bare = chat.bare(on_retry=lambda _: chat.provider.clock.advance(20), on_call_finished=ends.append)
    chat.provider.script(faults.rate_limited(90), "Hello")
    with openai.lib.rate_limit_retry_budget(100), pytest.raises(openai.RateLimitError):
        await chat.ask(chat.wrap(bare))
    assert [(each.stop_reason, each.attempts_sent, each.total_wait) for each in ends] == [
        ("retry_delay_exceeded", 1, 0)
    ]


@observed
async def test_a_stalled_error_body_leaves_time_for_the_retry(chat):
    def answer(http):
        if len(http.server.requests) > 1:
            return http.play(chat.provider)
        http.head(429, {"retry-after-ms": "10"})
        return http.hang()

    chat.provider.script("Hello")
    with serve(answer) as server, openai.lib.rate_limit_retry_budget(1.9):
        client = chat.wrap_at(server.url)
        assert await chat.ask(client) == "Hello"
        await close(client)
