"""The scripted provider's guard against real requests, its replies, its clock, and assertions on spans."""

import asyncio
import dataclasses
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pydantic
import pytest
from support.loopback import serve
from support.sdks import MESSAGES, Sdk, done

import tryspan
from tryspan.ledger import StillRunning
from tryspan.testing import FakeLLM, UnwrappedClient, faults, replies


@pytest.mark.filterwarnings("ignore:Inheritance class")  # of the bare Gemini client, on aiohttp
async def test_an_unwrapped_client_fails_the_test_unless_it_is_allowed(sdk):
    sdk.provider.always("Real")
    with serve(lambda http: http.play(sdk.provider)) as server:
        bare = sdk.bare_at(server.url)
        with pytest.raises(UnwrappedClient, match=r"(OpenAI|Anthropic|Client) for 127\.0\.0\.1 is not wrapped"):  # noqa: SIM117
            with FakeLLM("Scripted") as fake_llm:
                assert await sdk.ask(tryspan.wrap(bare)) == "Scripted"
                with suppress(Exception):  # as the code under test may
                    await sdk.ask(bare)
        assert not server.requests
        with FakeLLM() as fake_llm:
            assert await sdk.ask(fake_llm.allow(bare)) == await sdk.ask(sdk.bare()) == "Real"
            with pytest.raises(TypeError, match="is wrapped"):
                fake_llm.allow(tryspan.wrap(bare))
        assert await sdk.ask(bare) == "Real" and len(server.requests) == 2
        await sdk.close(bare)


async def test_an_instrumented_client_is_scripted(sdk, fake_llm):
    fake_llm.script("Scripted")
    bare = sdk.bare_at("http://127.0.0.1:1")
    tryspan.instrument()
    try:
        assert await sdk.ask(bare) == "Scripted"
    finally:
        tryspan.uninstrument()
    await sdk.close(bare)


@pytest.mark.parametrize(("workers", "at_once", "seconds"), [(10, None, 5), (5, None, 10), (10, 2, 25)])
def test_threads_wait_side_by_side(fake_llm, workers, at_once, seconds):
    fake_llm.always(replies.text("Hello", latency=5))
    client = tryspan.wrap(fake_llm.openai(), pace=tryspan.Pace(max_concurrent=at_once))
    with tryspan.operation(deadline=30) as operation, ThreadPoolExecutor(workers) as threads:
        create = operation.bind(client).responses.create
        answers = list(threads.map(lambda _: create(model="m", input="Hi").output_text, range(10)))
    assert (answers, fake_llm.clock.elapsed) == (["Hello"] * 10, seconds)


def test_a_thread_that_queues_behind_another_runs_out_of_fake_time(fake_llm):
    fake_llm.always("one two")
    client = tryspan.wrap(fake_llm.openai(), pace=tryspan.Pace(max_concurrent=1), retry=tryspan.Retry(deadline=3600))
    with client.responses.create(model="m", input="Hi", stream=True), ThreadPoolExecutor(1) as thread:
        error = thread.submit(client.responses.create, model="m", input="Hi").exception(timeout=30)
    assert (error.stop_reason, fake_llm.clock.elapsed) == ("retry_deadline_exhausted", 3600)


async def test_the_clock_does_not_run_ahead_of_a_task_that_waits_for_a_thread(fake_llm):
    async def work():
        await asyncio.to_thread(time.sleep, 0.005)
        return fake_llm.clock.elapsed

    assert await asyncio.gather(work(), fake_llm.clock.pause(60)) == [0, None]


@pytest.mark.parametrize("api", ["chat", "gemini"])
async def test_embeddings(api, sync, provider, spans):
    client = Sdk(api, sync, provider, spans).wrap()

    async def embed(texts, size=None):
        if api == "chat":
            reply = await done(
                client.embeddings.create(model="m", input=texts, **({"dimensions": size} if size else {}))
            )
            return [each.embedding for each in reply.data]
        models = (client if sync else client.aio).models
        reply = await done(models.embed_content(model="m", contents=texts, config={"output_dimensionality": size}))
        return [each.values for each in reply.embeddings]

    provider.script(replies.embedding([0.1, 0.2], (3, 4)), faults.overloaded())
    provider.always("")
    assert await embed(["a", "b"]) == [[0.1, 0.2], [3, 4]]
    first, second, again = await embed(["a", "b", "a"], 8)
    assert first == again != second and len(first) == 8 and math.hypot(*first) == pytest.approx(1)
    assert list(map(len, await embed("a"))) == [1536]
    with pytest.raises(TypeError, match="list of numbers"):
        replies.embedding(0.1, 0.2)


def test_json(fake_llm):
    class Tide(pydantic.BaseModel):
        port: str = pydantic.Field(alias="Port")

    fake_llm.script(
        *map(replies.json, [Tide(Port="Cork"), {"Port": "Cork"}, dataclasses.make_dataclass("T", ["Port"])("Cork")])
    )
    parse = tryspan.wrap(fake_llm.openai()).chat.completions.parse
    for _ in range(3):
        assert parse(model="m", messages=MESSAGES, response_format=Tide).choices[0].message.parsed.port == "Cork"


def test_assertions_on_cost_and_tools(fake_llm, llm_spans):
    fake_llm.script(replies.text("Hello", usage=(1000, 2000)))
    client = tryspan.wrap(fake_llm.openai(), prices={"m": tryspan.Price(input=0.1, output=0.1)})
    with suppress(KeyError), tryspan.tool("lookup", call_id="c"):
        client.responses.create(model="m", input="Hi")
        raise KeyError
    llm_spans.assert_call(cost=0.0001 + 0.0002, provider="openai")
    assert [llm_spans.assert_tool(name="lookup", call_id="c", error="KeyError")] == llm_spans.tools
    with pytest.raises(AssertionError, match=r"cost is 0\.000\d+, not 0\.0004"):
        llm_spans.assert_call(cost=0.0004)
    with pytest.raises(AssertionError, match="name is 'lookup', not 'refund'"):
        llm_spans.assert_tool(name="refund")
    with pytest.raises(TypeError, match="a tool has no 'state'"):
        llm_spans.assert_tool(state="completed")


def test_a_ledger_waits_for_another_run_on_the_fake_clock(fake_llm, tmp_path):
    def refund():
        started.set()
        return finish.wait(30)

    started, finish = threading.Event(), threading.Event()
    with tryspan.Ledger(tmp_path / "tools.db", wait=5) as ledger, ThreadPoolExecutor(1) as thread:
        first = thread.submit(ledger.run, "key", refund)
        assert started.wait(30)
        with pytest.raises(StillRunning):
            ledger.run("key", refund)
        finish.set()
        assert (first.result(), fake_llm.clock.elapsed) == (True, pytest.approx(5))


@pytest.mark.parametrize(("in_thread", "in_task"), [(1, 100), (100, 1)])
async def test_a_thread_and_a_task_wait_side_by_side(fake_llm, in_thread, in_task):
    clock = fake_llm.clock

    async def pause():
        await clock.pause(in_task)
        return clock.elapsed

    blocked = asyncio.to_thread(lambda: clock.block(in_thread) or clock.elapsed)
    assert await asyncio.gather(blocked, pause()) == [in_thread, in_task]


def test_the_event_loops_of_two_threads_wait_side_by_side(fake_llm):
    async def pause(seconds):
        await fake_llm.clock.pause(seconds)
        return fake_llm.clock.elapsed

    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(lambda seconds: asyncio.run(pause(seconds)), (100, 1))) == [100, 1]


@pytest.mark.filterwarnings("ignore:Inheritance class")
async def test_an_unwrapped_interaction_fails_the_test_too(sync, provider, spans):
    sdk = Sdk("gemini", sync, provider, spans)
    provider.always(answer := replies.http(json={"status": "completed"}))

    async def interact(client):
        return (await done((client if sync else client.aio).interactions.create(model="m", input="Hi"))).status

    with serve(lambda http: http.play(provider)) as server:
        bare = sdk.bare_at(server.url)
        with pytest.raises(UnwrappedClient, match=r"Client for 127\.0\.0\.1"), FakeLLM(), suppress(Exception):
            await interact(bare)
        with FakeLLM(answer) as fake_llm:
            assert await interact(tryspan.wrap(bare)) == await interact(sdk.bare()) == "completed"
            assert not server.requests
            assert await interact(fake_llm.allow(bare)) == "completed" and len(server.requests) == 1
        await sdk.close(bare)
