"""Chunks that go around the HTTP parser arrive as they would have through it, however they are framed and split."""

import asyncio
import importlib
import itertools
import random
import socket
import struct
import threading

import h11
import pytest
from support.loopback import serve
from support.sdks import NO_TLS, OWN_KEY, chunk, close, httpx, sse, step

import tryspan

httpcore = importlib.import_module(httpx.__name__.replace("httpx", "httpcore"))
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
WORDS = [f"word{number} " for number in range(30)]
FRAMES = sse(*map(chunk, WORDS), chunk(reason="stop"), "[DONE]")
SIZES = [b"%x", b"%x", b"%x", b"%X", b"%08x", b"%x;name=value", b"%x  "]
ONCE = tryspan.Retry(max_attempts=1)


def framed(data, size=b"%x"):
    return size % len(data) + b"\r\n" + data + b"\r\n"


def cut_up(data, places):
    return [data[start:end] for start, end in itertools.pairwise(sorted({0, *places, len(data)}))]


def client_reading(chat, reads, watch=lambda response: None):
    """Each of `reads` is what one read of the socket gives."""
    transport = (httpx.HTTPTransport if chat.sync else httpx.AsyncHTTPTransport)(verify=NO_TLS)
    transport._pool._network_backend = (httpcore.MockBackend if chat.sync else httpcore.AsyncMockBackend)(reads)

    async def watch_async(response):
        watch(response)

    hooks = {"response": [watch if chat.sync else watch_async]}
    http = (httpx.Client if chat.sync else httpx.AsyncClient)(transport=transport, event_hooks=hooks)
    return chat.wrap(type(chat.bare())(base_url="http://x.example", api_key=OWN_KEY, http_client=http), retry=ONCE)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
async def test_any_framing_and_any_split_give_the_same_answer(chat, line_end):
    chance, body = random.Random(3), b"".join(FRAMES).replace(b"\n", line_end)
    for _ in range(60):
        pieces = cut_up(body, chance.sample(range(len(body)), chance.choice([1, 20, 200])))
        chunks = [HEAD, *(framed(each, chance.choice(SIZES)) for each in pieces), b"0\r\nx-last: 1\r\n\r\n"]
        ends = list(itertools.accumulate(map(len, chunks[:-1])))
        share = chance.random()
        places = [end + chance.choice([0, 0, 0, 0, -2, -1, 1, 3]) for end in ends if chance.random() < share]
        client = client_reading(chat, cut_up(b"".join(chunks), places))
        assert await chat.ask(client, True) == "".join(WORDS)
        await close(client)


@pytest.mark.parametrize("together", [False, True], ids=["live", "backlog"])
@pytest.mark.parametrize(
    "ending", [b"", b"5\r\ndat", b"zz\r\n", b"-5\r\ndata:\r\n", b"0x5\r\ndata:\r\n", b"2\r\n:\n\n\r\n", b"0\r\n\r\n"]
)
async def test_a_stream_that_is_cut_or_malformed_fails_after_its_good_chunks(chat, together, ending):
    reads, heard = [HEAD, *map(framed, FRAMES[:5]), ending], []
    reads += map(framed, FRAMES[5:]) if ending[-1:] == b"\n" else []
    client = client_reading(chat, [b"".join(reads)] if together else reads)
    with pytest.raises(tryspan.Error) as caught:
        await chat.ask(client, True, heard)
    assert heard == WORDS[:5] and tryspan.record(caught.value).category == "stream_interrupted"
    await close(client)


@pytest.mark.parametrize("together", [False, True], ids=["live", "backlog"])
async def test_the_shortcut_is_in_use_with_this_http_client(chat, monkeypatch, together):
    """It steps aside silently, so this is what tells that httpx, httpcore or h11 has changed."""
    steps, made = [], h11.Data.__init__
    monkeypatch.setattr(h11.Data, "__init__", lambda *args, **kwargs: steps.append(made(*args, **kwargs)))
    reads = [HEAD, *map(framed, FRAMES), framed(b"")]
    client = client_reading(chat, [b"".join(reads)] if together else reads)
    assert await chat.ask(client, True) == "".join(WORDS)
    assert len(steps) == 2  # the request, and the first chunk
    await close(client)


async def test_someone_elses_stream_sees_every_byte(chat, monkeypatch):
    seen = []
    monkeypatch.setitem(globals(), "__name__", "httpx_tee")  # a name that is nearly the library's

    class Tee(httpx.SyncByteStream, httpx.AsyncByteStream):
        def __init__(self, response):
            self._stream, response.stream = response.stream, self
            setattr(self, name := "close" if chat.sync else "aclose", getattr(self._stream, name))

        def __iter__(self):
            return (seen.append(each) or each for each in self._stream)

        def __aiter__(self):
            return (seen.append(each) or each async for each in self._stream)

    client = client_reading(chat, [HEAD, *map(framed, FRAMES), framed(b"")], Tee)
    await chat.ask(client, True)
    assert seen == FRAMES
    await close(client)


@pytest.mark.parametrize("name", ["next_event", "receive_data", "_receive_event"])
async def test_someone_elses_patch_runs_for_every_chunk(chat, monkeypatch, name):
    connection = httpcore.HTTP11Connection if chat.sync else httpcore.AsyncHTTP11Connection
    kind, runs = connection if name.startswith("_") else h11.Connection, []
    original = getattr(kind, name)
    monkeypatch.setattr(kind, name, lambda *args, **kwargs: runs.append(1) or original(*args, **kwargs))
    client = client_reading(chat, [HEAD, *map(framed, FRAMES), framed(b"")])
    await chat.ask(client, True)
    assert len(runs) > len(FRAMES)
    await close(client)


async def test_a_trace_of_httpcore_hears_of_a_read_that_fails(chat):
    heard = []

    def answer(http):
        http.head(headers={"content-type": "text/event-stream"})
        http.piece(FRAMES[0])
        http.hang()

    def trace(name, facts):
        heard.append(name)
        return None if chat.sync else asyncio.sleep(0)

    def add_trace(request):
        request.extensions["trace"] = trace
        return None if chat.sync else asyncio.sleep(0)

    with serve(answer) as server:
        bare = chat.bare_at(server.url)
        bare._client.event_hooks["request"].append(add_trace)
        with pytest.raises(chat.TimeoutError):
            await chat.ask(chat.wrap(bare, clock=None, retry=ONCE), True, timeout=0.5)
        assert "http11.receive_response_body.failed" in heard
        await close(bare)


async def test_an_error_response_says_how_many_bytes_came(chat):
    with serve(lambda http: (http.head(400), http.piece(b'{"error": "no"}'), http.piece(b""))) as server:
        client = chat.wrap_at(server.url)
        with pytest.raises(chat.module.BadRequestError) as caught:
            await chat.ask(client)
        assert caught.value.response.num_bytes_downloaded == 15
        await close(client)


async def test_the_connection_serves_the_next_call(chat):
    def answer(http):
        http.head(headers={"content-type": "text/event-stream"})
        for frame in [*FRAMES[-5:], b""]:
            http.piece(frame)
            http.pause(0.001)

    with serve(answer) as server:
        client = chat.wrap_at(server.url)
        assert [await chat.ask(client, True) for _ in range(3)] == ["".join(WORDS[-3:])] * 3
        assert len(server.connections) == 1
        await close(client)


@pytest.mark.parametrize(
    ("is_reset", "category", "cause"),
    [(True, "stream_interrupted", httpx.ReadError), (False, "timeout", (httpx.ReadTimeout, TimeoutError))],
    ids=["reset", "silent"],
)
async def test_a_fault_between_two_chunks_is_named(chat, is_reset, category, cause):
    has_begun = threading.Event()

    def answer(http):
        http.head(headers={"content-type": "text/event-stream"})
        http.piece(FRAMES[0])
        has_begun.wait(5)
        if not is_reset:
            return http.hang()
        http.close_connection = True
        http.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return http.connection.close()

    with serve(answer) as server:
        client = chat.wrap_at(server.url)
        stream = await chat.started(client, timeout=5 if is_reset else 0.3)
        has_begun.set()
        with pytest.raises(tryspan.Error) as caught:
            await step(stream)
        assert tryspan.record(caught.value).category == category and isinstance(caught.value.__cause__, cause)
        await close(client)
