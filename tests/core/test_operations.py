import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.responses import StreamingResponse
from starlette.routing import Route
from support.loopback import free_port, serve
from support.sdks import MESSAGES, Sdk, close, eventually, items

import tryspan
from tryspan.testing import faults, replies


async def test_each_call_outside_an_operation_has_its_own_id(chat):
    chat.provider.always("Hello")
    client = chat.wrap()
    assert len({tryspan.record(await chat.create(client)).operation_id for _ in range(3)}) == 3


async def test_a_nested_operation_inherits_and_keeps_the_earlier_deadline(chat):
    chat.provider.script(replies.text("a", usage=(3, 1), latency=8), faults.timeout())
    client = chat.wrap()
    with (
        chat.provider,
        chat.spans,
        tryspan.operation("t", prompt_version="v3", deadline=10, attributes={"a": 1}) as outer,
    ):
        await chat.ask(client)
        with tryspan.operation(deadline=99, attributes={"b": "x"}) as inner:
            await chat.record(client)
            with pytest.raises(openai.APITimeoutError):
                await chat.ask(client)
    assert (chat.provider.clock.elapsed, len(chat.provider.requests)) == (10, 2)
    assert (len(outer.calls), len(inner.calls), outer.usage.input_tokens) == (3, 2, 3)
    last = chat.spans.assert_call(attempts=0, operation_id="t", prompt_version="v3", attributes={"a": 1, "b": "x"})
    assert last.stop_reason == "retry_deadline_exhausted"


def test_the_operations_span_names_an_exception_without_its_message(spans):
    with spans, pytest.raises(KeyError), tryspan.operation(id="t"):
        raise KeyError("private")
    (span,) = spans.spans
    assert span.attributes["error.type"] == "KeyError" and "private" not in span.to_json()


def test_operations_stay_apart_under_threads(provider, spans):
    sdk, together = Sdk("chat", True, provider, spans), threading.Barrier(8)
    provider.always(lambda request: request.model)
    client = sdk.wrap()

    def work(name):
        with tryspan.operation(id=name) as operation:
            together.wait()
            for _ in range(5):
                list(client.chat.completions.create(model=name, messages=MESSAGES, stream=True))
        return [call.text for call in operation.calls]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, "abcdefgh")) == [[name] * 5 for name in "abcdefgh"]
    assert all(call.operation_id == call.model for call in spans.calls)


async def test_operations_stay_apart_under_tasks_and_a_stream_can_finish_in_another(provider, spans):
    sdk = Sdk("chat", False, provider, spans)
    provider.always(lambda request: replies.text(request.model, latency=1, interval=1))
    client = sdk.wrap()

    async def work(name):
        async with tryspan.operation(id=name) as operation:
            stream = await sdk.create(client, True, model=name)
        await asyncio.create_task(items(stream))
        return operation.calls[0].text

    assert await asyncio.gather(*map(work, "abcdefgh")) == list("abcdefgh")
    assert [call.operation_id == call.model for call in spans.calls] == [True] * 8


def test_a_block_inside_a_generator_can_end_in_another_context(spans):
    def generator():
        with tryspan.operation():
            yield

    with spans:
        started = generator()
        contextvars.copy_context().run(next, started)
        started.close()
    assert len(spans.spans) == 1


def test_calls_of_a_bound_client_nest_under_the_operation_from_any_thread(provider, spans):
    provider.always("Hello")
    with spans, tryspan.operation() as operation, ThreadPoolExecutor(1) as pool:
        create = operation.bind(tryspan.wrap(provider.openai())).with_options(timeout=5).chat.completions.create
        pool.submit(create, model="m", messages=MESSAGES).result()
    assert spans.calls[0].span.parent.span_id == spans.spans[-1].context.span_id


def test_only_a_wrapped_client_can_be_bound(provider):
    with pytest.raises(TypeError, match=r"tryspan\.wrap"):
        tryspan.operation().bind(provider.openai())


async def test_bind_carries_an_operation_through_an_endpoint_whose_client_disconnects(provider, spans):
    sdk, operation, port = Sdk("chat", False, provider, spans), tryspan.operation(id="web-1"), free_port()
    provider.script(faults.cut_stream("one two"))

    async def endpoint(request):
        async def words():
            async for chunk in await sdk.create(operation.bind(client), True):
                yield chunk.choices[0].delta.content

        return StreamingResponse(words())

    with serve(lambda http: (http.play(provider, end=False), http.hang())) as upstream:
        client = sdk.wrap_at(upstream.url)
        config = uvicorn.Config(Starlette(routes=[Route("/", endpoint)]), "127.0.0.1", port, log_config=None, ws="none")
        server = uvicorn.Server(config)
        serving = asyncio.create_task(server.serve())
        await eventually(lambda: server.started)
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET / HTTP/1.1\r\nhost: x\r\n\r\n")
        await reader.readuntil(b"two")
        writer.close()
        await eventually(lambda: upstream.ended)
        server.should_exit = True
        await serving
        await close(client)
    spans.assert_call(state="cancelled", operation_id="web-1", attempts=1)
    assert operation.calls[0].partial_text == "one two"
