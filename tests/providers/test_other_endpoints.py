"""Endpoints that are not inference: how their work ended, and what it used."""

import pytest
from google import genai
from google.oauth2.credentials import Credentials
from support.sdks import Sdk, close, done, entered, items, sse, step

import tryspan
from tryspan.testing import faults, replies

pytestmark = pytest.mark.filterwarnings("ignore:Interaction", "ignore:.*deprecated")
USED = {"input_tokens": 10, "output_tokens": 5}
TOTALS = {"total_input_tokens": 10, "total_output_tokens": 3, "total_thought_tokens": 2}


def streamed(*events):
    return replies.http(content=sse(*events), headers={"content-type": "text/event-stream"})


async def seen(ask, stream=False):
    """The call's state and tokens, and how many events were given. It raises exactly when it failed."""
    heard, raised = [], False
    with tryspan.operation() as operation:
        try:
            result = await done(ask())
            if stream:
                await items(result, heard)
        except Exception as error:
            raised = tryspan.Error in (*type(error).__mro__, *type(error.__cause__).__mro__)
            assert raised, error
    (call,) = operation.calls
    assert raised == (call.state == "failed")
    return call.state, (operation.usage and sum(operation.usage.counts[:2])) or None, len(heard)


@pytest.fixture
def interactions(sync, provider, spans):
    client = Sdk("gemini", sync, provider, spans).wrap()
    yield (client if sync else client.aio).interactions


@pytest.fixture
def sessions(chat):
    beta = chat.wrap().beta
    return beta.agents.sessions if hasattr(beta, "agents") else pytest.skip("this SDK has no agents")


@pytest.mark.parametrize("path", ["/images/generations", "/audio/transcriptions", "/decisions", "/responses/compact"])
async def test_usage_is_read_wherever_it_is_reported(chat, path):
    chat.provider.script(*(replies.http(json={"usage": each}) for each in (USED, {"input_tokens": -1}, {"seconds": 3})))
    client = chat.wrap()
    for tokens in (15, None, None):
        assert await seen(lambda: client.post(path, cast_to=object, body={})) == ("completed", tokens, 0)


async def test_a_transcription_may_be_plain_text_or_a_stream(chat):
    events = [{"type": "transcript.text.delta", "delta": "Hi"}, {"type": "transcript.text.done", "usage": USED}]
    chat.provider.script(replies.http(content=b"{laughs} Hi"), streamed(*events), streamed(events[0]))
    create, asked = chat.wrap().audio.transcriptions.create, {"model": "m", "file": b"sound"}
    assert await seen(lambda: create(**asked, response_format="text")) == ("completed", None, 0)
    assert await seen(lambda: create(**asked, stream=True), True) == ("completed", 15, 2)
    assert await seen(lambda: create(**asked, stream=True), True) == ("failed", None, 1)


@pytest.mark.parametrize(
    ("status", "state"),
    [
        *((each, "completed") for each in ("completed", "requires_action")),
        *((each, "truncated") for each in ("incomplete", "budget_exceeded", "requires_continuation")),
        *((each, "failed") for each in ("failed", "cancelled")),
    ],
)
async def test_an_interaction_ends_as_its_status_says_and_polling_it_succeeds(interactions, provider, status, state):
    work = {"id": "i", "status": status, "steps": [], "usage": TOTALS}
    ending = {"event_type": "interaction.completed", "interaction": work}
    provider.script(replies.http(json=work), streamed(ending), replies.http(json=work), streamed(ending))
    assert await seen(lambda: interactions.create(model="m", input="?")) == (state, 15, 0)
    assert await seen(lambda: interactions.create(model="m", input="?", stream=True), True) == (state, 15, 1)
    assert await seen(lambda: interactions.get("i")) == ("completed", None, 0)
    assert await seen(lambda: interactions.get("i", stream=True), True) == (state, None, 1)


@pytest.mark.parametrize("last", [[], ["[DONE]"], [{"event_type": "error", "error": {"message": "Oh"}}]])
async def test_a_cut_interaction_fails(interactions, provider, last):
    created = {"event_type": "interaction.created", "interaction": {"id": "i", "status": "in_progress"}}
    provider.script(streamed(created, {"event_type": "step.stop", "index": 0, "status": "completed"}, *last))
    assert (await seen(lambda: interactions.create(model="m", input="?", stream=True), True))[0] == "failed"


async def test_an_interaction_is_repeated_only_if_it_leaves_nothing(interactions, provider):
    provider.script(faults.overloaded(), replies.http(json={"status": "completed"}), faults.overloaded())
    await done(interactions.create(model="m", input="?", store=False))
    with pytest.raises(Exception, match="503"):
        await done(interactions.create(model="m", input="?", store=False, tools=[{"type": "code_execution"}]))
    assert len(provider.requests) == 3


async def test_a_background_interaction_is_accepted(interactions, provider):
    provider.script(replies.http(json={"id": "i", "status": "in_progress"}))
    assert (await seen(lambda: interactions.create(model="m", input="?", background=True)))[0] == "accepted"


def event(kind, **fields):
    return {"type": f"agent.session.{kind}", "event_id": kind, "session": {"id": "s"}, **fields}


def turn(how, subagent=None):
    made = {"id": "t", "status": how, "subagent_id": subagent}
    return event(f"turn.{how}", turn_id="t", turn=made, usage=None if how == "created" else USED)


IDLE, BEGUN, ERROR = event("idle"), turn("created"), {"type": "error", "error": {"code": "server_error"}}
SESSIONS = {
    "whole": ([IDLE, BEGUN, turn("completed"), IDLE], "completed"),
    "a subagent fails": ([BEGUN, turn("failed", "sub"), turn("completed"), IDLE], "completed"),
    "an error passes": ([BEGUN, ERROR, turn("completed"), IDLE], "completed"),
    "waits for a tool": ([BEGUN, event("requires_action")], "completed"),
    "an error, and then it is idle": ([ERROR, IDLE], "completed"),
    "an error, and then it waits for a tool": ([BEGUN, ERROR, event("requires_action")], "completed"),
    "an error is the last word": ([IDLE, ERROR], "failed"),
    "an error fails the turn": ([BEGUN, ERROR, turn("failed"), IDLE], "failed"),
    "an error after the session fails": ([event("failed"), ERROR, IDLE], "failed"),
    "no input": ([IDLE], "completed"),
    "out of budget": ([BEGUN, turn("completed"), event("budget_reached")], "truncated"),
    "the turn fails": ([BEGUN, turn("failed"), IDLE], "failed"),
    "the turn is cancelled": ([BEGUN, turn("cancelled"), IDLE], "failed"),
    "the session fails": ([event("failed")], "failed"),
    "it expires": ([BEGUN, event("expired")], "failed"),
    "cut": ([IDLE, BEGUN, turn("completed", "sub")], "failed"),
}


@pytest.mark.parametrize("name", SESSIONS)
async def test_a_sessions_stream_gives_every_event_and_ends_as_its_turn_did(sessions, provider, name):
    events, state = SESSIONS[name]
    provider.always(streamed(*events))
    made = await seen(lambda: sessions.create(environment={"type": "none"}, stream=True), True)
    assert made == (state, 15 if any(each.get("usage") for each in events) and name != "cut" else None, len(events))
    assert await seen(lambda: sessions.events.stream("s"), True) == (state, None, len(events))


@pytest.mark.parametrize("how", ["completed", "failed"])
async def test_the_sessions_helper_is_recorded_as_its_turn_ended(sessions, provider, how):
    provider.script(replies.http(json={"status": "idle"}), streamed(BEGUN, turn(how), IDLE), replies.http(204))
    with tryspan.operation() as operation:
        async with entered(sessions.stream("s", input="?")) as stream:
            assert len(await items(stream)) == 3
    assert sorted(call.state for call in operation.calls) == ["completed", "completed", how]


async def test_a_session_that_is_left_in_mid_turn_is_cancelled(sessions, provider):
    provider.script(streamed(BEGUN, turn("completed")))
    stream = await done(sessions.events.stream("s"))
    await step(stream)
    await close(stream)
    assert (tryspan.record(stream).state, provider.open_replies) == ("cancelled", 0)


async def test_a_session_that_fails_as_it_is_made_raises_and_can_be_looked_at(sessions, provider):
    provider.always(replies.http(json={"id": "s", "status": "failed", "error": "It broke", "usage": USED}))
    assert await seen(lambda: sessions.create(environment={"type": "none"})) == ("failed", 15, 0)
    assert await seen(lambda: sessions.retrieve("s")) == ("completed", None, 0)


@pytest.mark.parametrize(("count", "state", "tokens"), [(2, "completed", 14), (1, "failed", 7)])
async def test_vertex_embeddings_are_inference(sync, provider, spans, count, state, tokens):
    prediction = {"embeddings": {"values": [0.5], "statistics": {"token_count": 7}}}
    provider.script(faults.overloaded(), replies.http(json={"predictions": [prediction] * count}))
    gemini = Sdk("gemini", sync, provider, spans)
    options = gemini.bare()._api_client._http_options
    http = {"httpx_client": options.httpx_client, "httpx_async_client": options.httpx_async_client}
    bare = genai.Client(vertexai=True, project="p", location="l", credentials=Credentials("a-token"), http_options=http)
    client = gemini.wrap(bare)
    embed = (client if sync else client.aio).models.embed_content
    assert await seen(lambda: embed(model="text-embedding-005", contents=["a", "b"])) == (state, tokens, 0)
    assert spans.calls[-1].name == "embeddings text-embedding-005"
