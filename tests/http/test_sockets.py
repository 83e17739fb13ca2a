"""On real sockets and the real clock. The servers never stop by themselves, so a bound that fails shows as a hang."""

import asyncio
import gc
import ssl
import threading
import time
import traceback

import anthropic
import openai
import pytest
from support.http2 import write_certificate
from support.loopback import free_port, serve
from support.sdks import OWN_KEY, Sdk, chunk, close, eventually, httpx, items, sse

import tryspan
from tryspan import Retry, StreamGuard
from tryspan.testing import faults

DEADLINE = 0.15
SLACK = 2.0  # for a busy machine; each trickle would last 10 s


def trickle(http, data):
    for _ in range(500):
        http.wfile.write(data)
        http.pause(0.02)


def silence(http):
    http.hang()


def slow_headers(http):
    http.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
    trickle(http, b"x")


def slow_body(http, status=200):
    http.head(status)
    http.wfile.write(b"ffff\r\n")
    trickle(http, b" ")


def keep_alives(http):
    http.head()
    trickle(http, b"3\r\n:\n\n\r\n")


def slow_text(http):
    http.head()
    for _ in range(500):
        http.piece(*sse(chunk("la ")))
        http.pause(0.02)


@pytest.mark.parametrize(
    ("answer", "stream"),
    [
        (silence, False),
        (slow_headers, False),
        (slow_body, False),
        (slow_body, True),
        (keep_alives, True),
        (slow_text, True),
    ],
)
async def test_the_deadline_holds(chat, answer, stream):
    chat.provider.script("Hello")
    with serve(lambda http: http.play(chat.provider)) as server:
        bare = chat.bare_at(server.url)
        await chat.ask(bare)  # leaves a connection in the pool that tryspan has never seen
        server.answer = answer
        started = time.monotonic()
        with pytest.raises(openai.APITimeoutError):
            await chat.ask(chat.wrap(bare, clock=None, retry=Retry(deadline=DEADLINE)), stream)
        assert DEADLINE <= time.monotonic() - started < DEADLINE + SLACK
        await eventually(lambda: len(server.ended) == len(server.connections) == 1)
        await close(bare)


async def test_an_error_body_that_trickles_still_gives_its_status(chat):
    with serve(lambda http: slow_body(http, 503)) as server:
        client = chat.wrap_at(server.url, retry=Retry(deadline=DEADLINE * 2))
        with pytest.raises(openai.InternalServerError):
            await chat.ask(client)
        await close(client)


async def test_a_short_first_token_timeout_does_not_cut_a_healthy_stream(chat):
    def answer(http):
        http.head()
        http.piece(*sse(chunk("a")))
        http.pause(0.4)
        http.piece(b"".join(sse(chunk("b", "stop"), "[DONE]")))
        http.piece(b"")

    with serve(answer) as server:
        client = chat.wrap_at(server.url, stream=StreamGuard(first_token_timeout=0.3))
        assert await chat.ask(client, True) == "ab"
        await close(client)


@pytest.mark.parametrize("fake_clock", [False, True])
async def test_the_read_timeout_bounds_each_silence_and_not_their_sum(chat, fake_clock):
    def answer(http):
        http.head(headers={"content-type": "text/event-stream"})
        for _ in range(12):
            http.piece(*sse(chunk("a")))
            http.pause(0.04)
        http.hang()

    with serve(answer) as server:
        client, heard = chat.wrap(chat.bare_at(server.url, timeout=0.3), **({} if fake_clock else {"clock": None})), []
        with pytest.raises(chat.TimeoutError):
            await chat.ask(client, True, heard)
        assert heard == ["a"] * 12
        await close(client)


async def test_a_read_timeout_that_the_sdk_sets_for_streams_is_kept(sync, provider, spans, monkeypatch):
    if not hasattr(anthropic._base_client, "DEFAULT_STREAM_IDLE_TIMEOUT"):
        pytest.skip("this release has none")
    monkeypatch.setattr(anthropic._base_client, "DEFAULT_STREAM_IDLE_TIMEOUT", 0.1)
    sdk = Sdk("anthropic", sync, provider, spans)
    with stalling(provider) as server:
        client, started = sdk.wrap_at(server.url, retry=Retry(deadline=2 * SLACK)), time.monotonic()
        with pytest.raises(sdk.TimeoutError):
            await sdk.ask(client, True)
        assert time.monotonic() - started < SLACK
        await close(client)


async def test_streams_share_one_connection(sdk):
    sdk.provider.always("Hello there")
    with serve(lambda http: http.play(sdk.provider)) as server:
        client = sdk.wrap_at(server.url)
        assert [await sdk.ask(client, True) for _ in range(4)] == ["Hello there"] * 4
        assert len(server.connections) <= 2  # a busy machine may miss the short wait for the end, once
        await sdk.close(client)


def stalling(provider):
    provider.always(faults.cut_stream("one two"))

    def answer(http):
        http.play(provider, end=False)
        http.hang()

    return serve(answer)


@pytest.mark.parametrize("how", ["close", "drop", "elsewhere"])
async def test_an_abandoned_stream_closes_its_socket(sdk, how):
    with stalling(sdk.provider) as server:
        client = sdk.wrap_at(server.url)
        stream = await sdk.started(client)
        if how == "close":
            await close(stream)
        elif how == "elsewhere":
            await (asyncio.to_thread(stream.close) if sdk.sync else asyncio.create_task(close(stream)))
        del stream
        if not sdk.spans.calls:
            gc.collect()
        await eventually(lambda: server.ended)
        assert [call.state for call in sdk.spans.calls] == ["cancelled"]
        await sdk.close(client)


@pytest.mark.parametrize("stream", [False, True])
async def test_cancelling_a_task_closes_its_socket(provider, spans, stream):
    sdk, heard = Sdk("chat", False, provider, spans), []
    with stalling(provider) if stream else serve(silence) as server:
        client = sdk.wrap_at(server.url)
        task = asyncio.create_task(sdk.ask(client, stream, heard))
        await eventually(lambda: "two" in heard if stream else server.requests)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await eventually(lambda: server.ended)
        spans.assert_call(state="cancelled", attempts=1)
        await close(client)


async def test_closing_an_operation_wakes_a_reader_that_is_waiting(chat):
    with stalling(chat.provider) as server:
        client, operation = chat.wrap_at(server.url), tryspan.operation()
        stream = await chat.create(operation.bind(client), True)
        closer = threading.Timer(0.05, operation.close)
        closer.start()
        with pytest.raises(tryspan.StreamError, match="cancelled"):
            await items(stream)
        closer.join()
        await eventually(lambda: server.ended)
        chat.spans.assert_call(state="cancelled")
        await close(client)


async def test_a_refused_connection_is_retried(chat):
    client = chat.wrap_at(f"http://127.0.0.1:{free_port()}", retry=Retry(initial_backoff=0))
    with pytest.raises(openai.APIConnectionError) as caught:
        await chat.ask(client)
    assert isinstance(caught.value, tryspan.RetryExhaustedError) and len(caught.value.attempts) == 3
    await close(client)


async def test_a_key_with_a_line_break_does_not_show_in_the_error(chat):
    with serve(silence) as server:
        client = chat.wrap(chat.bare_at(server.url, api_key=OWN_KEY + "\nx"))
        with pytest.raises(openai.OpenAIError) as caught:
            await chat.ask(client)
        assert OWN_KEY not in "".join(traceback.format_exception(caught.value))
        await close(client)


async def test_a_timeout_is_a_timeout_in_a_task_that_is_cleaning_up_after_a_cancellation(provider, spans):
    sdk = Sdk("chat", False, provider, spans)

    async def clean_up():
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return await sdk.record(client)

    with serve(silence) as server:
        client = sdk.wrap_at(server.url, retry=Retry(max_attempts=2, attempt_timeout=0.05, initial_backoff=0))
        task = asyncio.create_task(clean_up())
        await asyncio.sleep(0)
        task.cancel()
        assert [attempt.category for attempt in (await task).attempts] == ["timeout"] * 2
        await close(client)


@pytest.mark.parametrize("start", [b"", b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"], ids=["head", "body"])
async def test_a_key_in_a_reply_that_is_not_http_stays_out_of_the_traceback(chat, start):
    def answer(http):
        http.wfile.write(b"%binvalid key %b\r\n\r\n" % (start, OWN_KEY.encode()))
        http.hang()

    with serve(answer) as server:
        client = chat.wrap_at(server.url, retry=Retry(max_attempts=1))
        with pytest.raises(chat.ConnectionError) as caught:
            await chat.ask(client)
        assert OWN_KEY not in "".join(traceback.format_exception(caught.value))
        await close(client)


async def test_a_blocking_call_keeps_its_idle_timeout_behind_an_https_proxy(tmp_path):
    certificate, theirs = write_certificate(tmp_path / "loopback.pem"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    theirs.load_cert_chain(certificate)
    ours = ssl.create_default_context(cafile=certificate)

    async def be_proxy_and_server(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await writer.start_tls(theirs)
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + sse(chunk("la"))[0])
        await has_ended.wait()
        writer.transport.abort()

    has_ended = asyncio.Event()
    async with await asyncio.start_server(be_proxy_and_server, "127.0.0.1", 0, ssl=theirs) as server:
        url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with httpx.Client(verify=ours, proxy=httpx.Proxy(url, ssl_context=ours)) as http:
            bare = openai.OpenAI(base_url=url, api_key=OWN_KEY, http_client=http, timeout=10)
            create, started = (
                tryspan.wrap(bare, stream=StreamGuard(idle_timeout=0.5)).chat.completions.create,
                time.time(),
            )
            with pytest.raises(openai.APITimeoutError):
                await asyncio.to_thread(lambda: list(create(model="m", messages=[], stream=True)))
        has_ended.set()
        await asyncio.sleep(0.01)
    assert time.time() - started < 0.5 + SLACK
