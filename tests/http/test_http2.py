"""However a call on HTTP/2 gives up, it does so in time, and the other streams of its connection go on."""

import asyncio
import gc
import time
from contextlib import asynccontextmanager
from importlib import import_module

import openai
import pytest
from support.http2 import serve_http2, write_certificate
from support.sdks import Sdk, close, eventually, httpx, items

import tryspan
from tryspan import Retry, StreamGuard

SHORT = 0.1
ONCE = Retry(max_attempts=1)


@pytest.fixture(scope="module", params=["prior knowledge", "TLS"])
def certificate(request, tmp_path_factory):
    return write_certificate(tmp_path_factory.mktemp("tls") / "loopback.pem") if request.param == "TLS" else None


def spawn(sdk, work):
    return asyncio.ensure_future(asyncio.to_thread(asyncio.run, work) if sdk.sync else work)


async def finish(task):
    await eventually(task.done)
    return task.result()


@asynccontextmanager
async def connected(sdk, certificate, **options):
    """A server, and a bare client that has a connection to it."""
    with serve_http2(certificate, **options) as server:
        bare = server.client(sdk, max_retries=0)
        await sdk.ask(bare, model="quick")
        try:
            yield server, bare
        finally:
            await close(bare)


@asynccontextmanager
async def neighbours(sdk, server, *clients):
    """A call for each client, which is under way during the block and must then end well."""
    tasks = []
    for client, model in zip(clients, ["late", "paused"], strict=False):
        tasks.append(spawn(sdk, sdk.ask(client, True, model=model)))
        await eventually(lambda model=model: model in server.requests)
    yield
    server.release()
    assert [await finish(task) for task in tasks] == ["ab"] * len(tasks)


def wrap(sdk, bare, **options):
    return sdk.wrap(bare, **{"clock": None, "retry": ONCE, **options})


LIMITS = {
    "deadline": ({"retry": Retry(max_attempts=1, deadline=SHORT)}, {}),
    "attempt": ({"retry": Retry(max_attempts=1, attempt_timeout=SHORT)}, {}),
    "idle": ({"stream": StreamGuard(idle_timeout=SHORT)}, {}),
    "own": ({}, {"timeout": SHORT}),
}


@pytest.mark.parametrize(
    ("limit", "model", "stream"),
    [
        ("deadline", "silent", False),
        ("deadline", "trickle", False),
        ("deadline", "stalled", True),
        ("attempt", "trickle", True),
        ("idle", "silent", True),
        ("idle", "stalled", True),
        ("own", "silent", False),
        ("own", "stalled", False),
        ("own", "stalled", True),
    ],
)
async def test_a_limit_holds_and_ends_only_its_own_stream(chat, certificate, limit, model, stream):
    options, fields = LIMITS[limit]
    async with connected(chat, certificate) as (server, bare), neighbours(chat, server, bare, wrap(chat, bare)):
        client, started = wrap(chat, bare, **options), time.monotonic()
        with pytest.raises(openai.APITimeoutError):
            await finish(spawn(chat, chat.ask(client, stream, model=model, **fields)))
        assert time.monotonic() - started >= SHORT
        await asyncio.sleep(SHORT)
        if model in server.requests:  # on a busy machine, the time can be up before the request goes
            await eventually(lambda: server.resets)
        assert len(server.connections) == 1


@pytest.mark.parametrize("limit", ["deadline", "own"])
async def test_the_call_that_is_reading_the_socket_can_give_up(chat, certificate, limit):
    options, fields = LIMITS[limit]
    async with connected(chat, certificate) as (server, bare):
        healthy = await chat.started(wrap(chat, bare), model="paused")
        with pytest.raises(openai.APITimeoutError):
            await finish(spawn(chat, chat.ask(wrap(chat, bare, **options), model="silent", **fields)))
        server.release()
        assert [chat.piece_of(each) for each in await items(healthy)] == ["b"]


async def test_an_answer_is_not_held_up_by_a_silent_neighbour(chat, certificate):
    async with connected(chat, certificate) as (server, bare), neighbours(chat, server, bare):
        for _ in range(3):
            assert await finish(spawn(chat, chat.ask(wrap(chat, bare), model="quick"))) == "ab"


@pytest.mark.parametrize(("model", "stream"), [("silent", False), ("stalled", False), ("stalled", True)])
async def test_closing_an_operation_ends_only_its_own_wait(chat, certificate, model, stream):
    async with connected(chat, certificate) as (server, bare), neighbours(chat, server, wrap(chat, bare)):
        operation = tryspan.operation()
        task = spawn(chat, chat.ask(operation.bind(wrap(chat, bare)), stream, model=model, timeout=None))
        await eventually(lambda: model in server.requests)
        await asyncio.sleep(0.02)
        operation.close()
        with pytest.raises(tryspan.Error, match="cancelled"):
            await finish(task)
        await eventually(lambda: server.resets)


@pytest.mark.parametrize("how", ["close", "drop", "cancel"])
async def test_a_stream_that_is_left_gives_its_place_back(chat, certificate, how):
    async with connected(chat, certificate, max_streams=2) as (server, bare), neighbours(chat, server, bare):
        client = wrap(chat, bare)
        for left in (1, 2):
            stream = await finish(spawn(chat, chat.started(client, model="stalled")))
            if how == "cancel" and not chat.sync:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(items(stream), 0.01)
            elif how != "drop":
                await close(stream)
            del stream
            await eventually(lambda left=left: gc.collect() >= 0 and len(server.resets) == left)
        assert len(server.connections) == 1


async def test_a_task_can_be_cancelled_at_any_step(provider, spans, certificate):
    sdk = Sdk("chat", False, provider, spans)
    async with connected(sdk, certificate) as (server, bare), neighbours(sdk, server, bare, wrap(sdk, bare)):
        client = wrap(sdk, bare)
        for steps in range(20):
            task = asyncio.create_task(sdk.ask(client, True, model="stalled", user="x" * 20_000 * (steps % 2)))
            for _ in range(steps):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
        assert len(server.connections) == 1


async def test_the_deadline_holds_in_the_wait_for_a_place(chat, certificate):
    async with connected(chat, certificate, max_streams=1) as (server, bare), neighbours(chat, server, bare):
        with pytest.raises(openai.APITimeoutError):
            await finish(spawn(chat, chat.ask(wrap(chat, bare, retry=Retry(deadline=SHORT)), model="quick")))


@pytest.mark.parametrize("full", ["window", "socket"])
async def test_the_deadline_holds_in_an_upload_that_is_stuck(chat, certificate, full):
    window = 1000 if full == "window" else 2**30
    async with connected(chat, certificate, window=window) as (server, bare), neighbours(chat, server, bare):
        transport, client = server.connections[0].transport, wrap(chat, bare, retry=Retry(deadline=3 * SHORT))
        server.soon(transport.pause_reading)
        with pytest.raises(openai.APITimeoutError):
            await finish(spawn(chat, chat.ask(client, model="quick", user="x" * 8_000_000)))
        server.soon(transport.resume_reading)


@pytest.mark.parametrize("limit", ["attempt", "own"])
async def test_a_dead_connection_is_replaced(chat, certificate, limit):
    async with connected(chat, certificate) as (server, bare):
        server.connections[0].dead = True
        retry = Retry(max_attempts=2, initial_backoff=0, attempt_timeout=0.3 if limit == "attempt" else None)
        fields = {"timeout": 0.3} if limit == "own" else {}
        assert await finish(spawn(chat, chat.ask(wrap(chat, bare, retry=retry), model="quick", **fields))) == "ab"
        await eventually(lambda: server.connections[0].ended)


async def test_a_call_that_waits_for_a_place_on_a_dead_connection_moves_to_a_new_one(chat, certificate):
    async with connected(chat, certificate, max_streams=1) as (server, bare):
        first = spawn(chat, chat.ask(wrap(chat, bare), model="silent", timeout=0.3))
        await eventually(lambda: "silent" in server.requests)
        assert await finish(spawn(chat, chat.ask(wrap(chat, bare), model="quick"))) == "ab"
        with pytest.raises(openai.APITimeoutError):
            await finish(first)


async def test_whole_answers_keep_their_connection_and_reset_nothing(chat, certificate):
    async with connected(chat, certificate) as (server, bare):
        client = wrap(chat, bare)
        assert [await chat.ask(client, stream, model="quick") for stream in (True, False, True)] == ["ab"] * 3
        assert (len(server.connections), server.resets) == (1, [])


@pytest.mark.parametrize("name", ["_sync.http2.HTTP2Connection", "_async.http2.AsyncHTTP2Connection"])
def test_httpcore_has_the_private_names_that_are_patched(name):
    module, _, kind = f"{httpx.__name__.replace('httpx', 'httpcore')}.{name}".rpartition(".")
    assert hasattr(getattr(import_module(module), kind)._response_closed, "__wrapped__")
