"""What is particular to the google-genai SDK."""

import gc
from contextlib import nullcontext

import aiohttp
import pytest
from google import genai
from google.auth.credentials import Credentials
from support.loopback import serve
from support.sdks import KEYS, NO_TLS, Sdk, done, items, sse

import tryspan
from tryspan import Retry
from tryspan.testing import faults, replies


@pytest.fixture
def gemini(sync, provider, spans):
    return Sdk("gemini", sync, provider, spans)


def side(gemini, client):
    return client if gemini.sync else client.aio


async def test_aiohttp_does_not_go_around_the_chain_and_the_pool_outlives_the_given_client(gemini):
    gemini.provider.script(faults.overloaded(), "Hello")
    with serve(lambda http: http.play(gemini.provider)) as server:
        bare = gemini.bare_at(server.url)
        assert bare._api_client._use_aiohttp()
        client = tryspan.operation().bind(gemini.wrap(bare, retry=Retry(initial_backoff=0), clock=None))
        del bare
        gc.collect()
        assert await gemini.ask(client, True) == "Hello"
        await gemini.close(client)
    gemini.spans.assert_call(attempts=2, name="generate_content m")


async def test_a_client_that_is_set_up_for_aiohttp_is_refused():
    async with aiohttp.ClientSession() as session:
        with pytest.raises(TypeError, match="aiohttp"):
            tryspan.wrap(genai.Client(api_key="x", http_options=genai.types.HttpOptions(aiohttp_client=session)))


@pytest.mark.parametrize(("of_client", "of_request", "requests"), [(None, None, 3), (4, None, 4), (4, 2, 2), (4, 1, 1)])
async def test_retry_options_set_the_attempts_and_do_not_multiply(gemini, of_client, of_request, requests):
    def options(attempts):
        return {"http_options": {"retry_options": {"attempts": attempts}}} if attempts else {}

    gemini.provider.always(faults.overloaded())
    record = await gemini.record(gemini.wrap(gemini.bare(**options(of_client))), config=options(of_request))
    assert len(record.attempts) == len(gemini.provider.requests) == requests


@pytest.mark.filterwarnings("ignore:Interactions usage")
async def test_under_instrument_an_interaction_may_be_a_clients_first_call(gemini):
    gemini.provider.always(replies.http(json={"status": "completed"}))
    tryspan.instrument(tracer_provider=gemini.spans.provider)
    try:
        interactions = side(gemini, gemini.bare()).interactions
        await done(interactions.create(model="m", input="?"))
    finally:
        tryspan.uninstrument()
    await done(interactions.create(model="m", input="?"))
    assert (len(gemini.spans.calls), len(gemini.provider.requests)) == (1, 2)


async def test_interactions_pass_through_the_chain_and_are_not_repeated(gemini):
    gemini.provider.always(replies.http(500, json={}))
    with pytest.raises(Exception, match="500"):
        await done(side(gemini, gemini.wrap()).interactions.create(model="m", input="?"))
    assert len(gemini.provider.requests) == 1
    gemini.spans.assert_call(stop_reason="unsafe_to_repeat")


async def test_a_daily_quota_benches_the_key_for_that_model_only(gemini):
    client = gemini.wrap(keys=KEYS[:2])
    gemini.provider.script(faults.quota_exhausted(), faults.auth(), "Hello")
    await gemini.record(client, model="a")
    await gemini.ask(client, model="b")
    assert gemini.keys_used == [0, 1, 0]


async def test_automatic_function_calling_makes_one_call_for_each_request(gemini):
    ran = []

    def tide(port: str) -> str:
        ran.append(port)
        return "high"

    gemini.provider.script(replies.tool_call("tide", {"port": "Cork"}), faults.cut_stream(), "High tide")
    chat = side(gemini, gemini.wrap()).chats.create(model="m", config={"tools": [tide]})
    chunks = await items(await done(chat.send_message_stream("?")))
    assert "".join(map(gemini.text_of, chunks)) == "High tide"
    assert (ran, [len(call.attempts) for call in gemini.spans.calls]) == (["Cork"], [1, 2])


async def test_a_stream_belongs_to_the_operation_that_asked_for_it(gemini):
    gemini.provider.script("Hello")
    with tryspan.operation() as operation:
        stream = await gemini.create(gemini.wrap(), True)
    await items(stream)
    assert operation.calls == [tryspan.record(stream)]


async def test_a_blocked_prompt_and_embeddings(gemini):
    gemini.provider.script(
        replies.http(content=[b": hello\n\n", *sse({"promptFeedback": {"blockReason": "OTHER"}})]), ""
    )
    client = gemini.wrap()
    stream = await gemini.create(client, True)
    assert (len(await items(stream)), tryspan.record(stream).state) == (1, "refused")
    reply = await done(side(gemini, client).models.embed_content(model="e", contents="a"))
    assert (len(reply.embeddings), tryspan.record(reply).state) == (1, "completed")


async def test_vertex_refreshes_its_token(gemini):
    class Expiring(Credentials):
        count, expired = 0, True

        def refresh(self, _request):
            self.count += 1
            self.token = f"token-{self.count}"

    gemini.provider.always("Hello")
    with serve(lambda http: http.play(gemini.provider)) as server:
        options = {"base_url": server.url, "client_args": {"verify": NO_TLS}, "async_client_args": {"verify": NO_TLS}}
        bare = genai.Client(vertexai=True, project="p", location="global", credentials=Expiring(), http_options=options)
        client = gemini.wrap(bare, clock=None)
        assert [await gemini.ask(client), await gemini.ask(client, True)] == ["Hello"] * 2
        await gemini.close(client)
    assert len(set(gemini.keys_used)) == 2 and all(key.startswith("token-") for key in gemini.keys_used)
    gemini.spans.assert_call(provider="gcp.vertex_ai")


@pytest.mark.filterwarnings("ignore:Interactions usage")
@pytest.mark.parametrize(("status", "state"), [("completed",) * 2, ("incomplete", "truncated"), ("failed",) * 2])
async def test_a_streamed_interaction_ends_as_its_status_says(gemini, status, state):
    events = [
        {"event_type": "interaction.created", "interaction": {"id": "i", "status": "in_progress"}},
        {"event_type": "interaction.completed", "interaction": {"id": "i", "status": status}},
    ]
    gemini.provider.script(replies.http(content=sse(*events), headers={"content-type": "text/event-stream"}))
    interactions, heard = side(gemini, gemini.wrap()).interactions, []
    with tryspan.operation() as operation, pytest.raises(tryspan.Error) if state == "failed" else nullcontext():
        await items(await done(interactions.create(model="m", input="?", stream=True)), heard)
    assert (len(heard), [call.state for call in operation.calls]) == (2, [state])
