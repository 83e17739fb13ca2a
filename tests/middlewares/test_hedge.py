import asyncio
import random

import pytest
from support.limited import batch, right
from support.sdks import Sdk

import tryspan
from tryspan import Hedge
from tryspan.testing import faults, replies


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
