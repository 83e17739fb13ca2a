"""The deadline bounds every wait, and a close or a cancellation ends it at once."""

import asyncio

import pytest
from support.loopback import serve
from support.sdks import Sdk, eventually

import tryspan
from tryspan import Pace, Retry, StreamGuard


async def naps(call, next):
    await call.sleep(30)
    return await next(call)


@pytest.mark.parametrize("place", ["middleware", "attempt_middleware"])
async def test_the_deadline_bounds_a_middlewares_sleep(sdk, place):
    with pytest.raises(sdk.TimeoutError) as caught:
        await sdk.ask(sdk.wrap(retry=Retry(deadline=5), **{place: [naps]}))
    assert (caught.value.stop_reason, sdk.provider.clock.elapsed) == ("retry_deadline_exhausted", 5)


def busy(http):
    http.head(503, {"retry-after": "30"})
    http.piece(b"")


def silent_body(http):
    http.head()
    http.hang()


WAITS = {
    "headers": (lambda http: http.hang(), False, {}),
    "body": (silent_body, False, {}),
    "held stream": (silent_body, True, {"stream": StreamGuard(hold="all")}),
    "backoff": (busy, False, {}),
    "sleep": (busy, False, {"middleware": [naps]}),
    "place": (lambda http: http.hang(), False, {"pace": Pace(max_concurrent=1)}),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("how", ["close in a thread", "close in a task", "cancel"])
@pytest.mark.parametrize("api", ["chat", "gemini"])
async def test_any_wait_ends_at_once(api, how, wait, provider, spans):
    sdk, operation = Sdk(api, how == "close in a thread", provider, spans), tryspan.operation()
    answer, stream, options = WAITS[wait]
    with serve(answer) as server:
        wrapped = sdk.wrap_at(server.url, **options)
        client = operation.bind(wrapped)
        asks = [sdk.ask(client, stream) for _ in range(2)]
        tasks = [asyncio.ensure_future(asyncio.to_thread(asyncio.run, ask) if sdk.sync else ask) for ask in asks]
        sent = {"sleep": 0, "place": 1}.get(wait, 2)
        await eventually(lambda: len(operation.calls) == 2 and len(server.requests) == sent)
        await asyncio.sleep(0.02)
        if how == "cancel":
            for task in tasks:
                task.cancel()
        else:
            operation.close()
        await eventually(lambda: all(task.done() for task in tasks))
        assert all(task.cancelled() if how == "cancel" else "cancelled" in str(task.exception()) for task in tasks)
        assert [call.state for call in operation.calls] == ["cancelled"] * 2
        if answer is not busy:
            await eventually(lambda: len(server.ended) >= sent)
        await sdk.close(wrapped)
