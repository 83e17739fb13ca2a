"""The wrapped OpenAI client is a drop-in."""

import copy
import io
import json
from contextlib import nullcontext

import openai
import pydantic
import pytest
from support.sdks import KEYS, MESSAGES, OWN_KEY, done, entered, httpx, items, sse

import tryspan
from tryspan.testing import faults, replies

ASK = {"model": "m", "messages": MESSAGES}
BYTES = bytes(range(256)) * 8 + b"\r\n\r\ndata: [DONE]\n\n"


class Tide(pydantic.BaseModel):
    port: str


async def test_replies_equal_those_of_the_bare_client(sdk):
    made = []
    for wrap in (lambda client: client, lambda client: sdk.wrap(client, stream=tryspan.StreamGuard(ask_usage=False))):
        sdk.provider = type(sdk.provider)(*[replies.tool_call("f", {"a": 1}, text="Hello there")] * 2)
        client = wrap(sdk.bare())
        made.append([await sdk.create(client), *await items(await sdk.create(client, True))])
    assert made[0] == made[1]


async def test_raw_and_streaming_responses(chat):
    chat.provider.script(*[faults.server_error(), "Hello"] * 3)
    completions = chat.wrap().chat.completions
    raw = await done(completions.with_raw_response.create(**ASK))
    assert (raw.headers["x-request-id"], raw.parse()._request_id) == ("req_2", "req_2")
    assert tryspan.record(raw) == tryspan.record(raw.parse()) and raw.elapsed.total_seconds() > 0
    async with entered(completions.with_streaming_response.create(**ASK)) as response:
        assert (await done(response.parse())).choices[0].message.content == "Hello"
    async with entered(completions.with_streaming_response.create(**ASK, stream=True)) as response:
        assert "data: [DONE]" in await items(response.iter_lines())
    assert tryspan.record(response).text == "Hello"
    assert [call.categories for call in chat.spans.calls] == [["server_error", None]] * 3


async def test_parse(chat):
    chat.provider.script('{"port": "Cork"}', '{"port": "Vigo"}', replies.truncated('{"po'))
    client = chat.wrap()
    reply = await done(client.chat.completions.parse(**ASK, response_format=Tide))
    assert (reply.choices[0].message.parsed, tryspan.record(reply).state) == (Tide(port="Cork"), "completed")
    assert (await done(client.responses.parse(model="m", input="?", text_format=Tide))).output_parsed.port == "Vigo"
    with pytest.raises(openai.LengthFinishReasonError) as caught:
        await done(client.chat.completions.parse(**ASK, response_format=Tide))
    assert tryspan.record(caught.value).state == "truncated"


async def test_the_stream_helpers(chat):
    chat.provider.script(faults.cut_stream(), "Hello there", "Good day", faults.cut_stream("Half"))
    client = chat.wrap()
    async with entered(client.chat.completions.stream(**ASK)) as stream:
        assert (await done(stream.get_final_completion())).choices[0].message.content == "Hello there"
    assert len(tryspan.record(stream).attempts) == 2
    async with entered(client.responses.stream(model="m", input="?")) as stream:
        assert (await done(stream.get_final_response())).output_text == tryspan.record(stream).text == "Good day"
    with pytest.raises(tryspan.StreamError):
        async with entered(client.chat.completions.stream(**ASK)) as stream:
            await done(stream.get_final_completion())


async def test_embeddings(chat):
    chat.provider.script(faults.overloaded(), "", replies.http(json={"data": []}))
    client = chat.wrap()
    reply = await done(client.embeddings.create(model="e", input=["a", "b"]))
    assert (len(reply.data), tryspan.record(reply).usage.input_tokens) == (2, 10)
    chat.spans.assert_call(name="embeddings e", attempts=2)
    with pytest.raises(tryspan.PermanentError, match="no embeddings"):
        await done(client.embeddings.create(model="e", input="a"))


async def test_a_background_response_is_accepted_and_its_resumed_stream_is_guarded(chat):
    delta = {"type": "response.output_text.delta", "delta": "Hi"}
    chat.provider.script(replies.http(json={"id": "resp_1", "status": "queued"}), replies.http(content=sse(delta)))
    client = chat.wrap()
    record = tryspan.record(await done(client.responses.create(model="m", input="?", background=True)))
    assert (record.state, record.text) == ("accepted", None)
    with pytest.raises(tryspan.StreamError):
        await items(await done(client.responses.retrieve("resp_1", stream=True)))


async def test_closing_either_closes_both(chat):
    bare = chat.bare()
    async with entered(chat.wrap(bare)) as client:
        assert not client.is_closed()
    assert bare.is_closed()


async def test_the_users_http_client_hooks_and_timeouts_are_kept(chat):
    seen = []

    def hook(request):
        seen.append((json.loads(request.content)["model"], request.extensions["timeout"]["read"]))
        return None if chat.sync else done(None)

    chat.provider.script(faults.server_error(), "a", "b")
    http = chat.provider.http_client(httpx, chat.sync)
    http.event_hooks["request"].append(hook)
    http.headers["x-mine"] = "1"
    client = chat.wrap().with_options(http_client=http, timeout=9)
    await chat.ask(client)
    await chat.ask(client, timeout=4)
    assert seen == [("m", 9), ("m", 9), ("m", 4)]
    assert all(request.headers["x-mine"] == "1" for request in chat.provider.requests)


async def test_arguments_are_not_changed_and_generators_are_sent_whole_each_time(chat):
    chat.provider.script(faults.server_error(), "Hello")
    given = {
        "extra_body": {"a": [1]},
        "extra_headers": {"b": "2"},
        "stream_options": {},
        "tools": [{"type": "function"}],
    }
    before = copy.deepcopy(given)
    await items(
        await done(chat.wrap().chat.completions.create(model="m", messages=iter(MESSAGES), stream=True, **given))
    )
    assert given == before
    assert [request["messages"] for request in chat.provider.requests] == [MESSAGES] * 2


async def test_an_upload_is_unharmed_and_resent_only_when_it_was_turned_away(chat):
    chat.provider.script(faults.rate_limited(), faults.server_error())
    with pytest.raises(openai.InternalServerError) as caught:
        await done(chat.wrap().files.create(file=io.BytesIO(BYTES), purpose="batch"))
    assert [BYTES in request.content for request in chat.provider.requests] == [True, True]
    assert tryspan.record(caught.value).stop_reason == "unsafe_to_repeat"


async def test_an_upload_that_cannot_rewind_is_sent_once(chat):
    class Pipe(io.RawIOBase):
        left = BYTES

        def read(self, size=-1):
            data, self.left = self.left, b""
            return data

    chat.provider.script(faults.rate_limited())
    with pytest.raises(openai.RateLimitError):
        await done(chat.wrap().files.create(file=Pipe(), purpose="batch"))
    assert BYTES in chat.provider.requests[0].content


async def test_a_download_is_unharmed_unbuffered_and_never_passes_when_cut(chat):
    download = replies.http(content=[BYTES, BYTES], headers={"content-type": "audio/mpeg"}).replace(interval=1)
    chat.provider.script(faults.server_error(), download, download, download.replace(breaks="reset"))
    files = chat.wrap().files
    assert (await done(files.content("file-1"))).content == BYTES * 2
    started = chat.provider.clock.elapsed
    async with entered(files.with_streaming_response.content("file-1")) as response:
        assert chat.provider.clock.elapsed == started
        assert await items(response.iter_bytes()) == [BYTES, BYTES]
    with pytest.raises(openai.APIConnectionError):
        async with entered(files.with_streaming_response.content("file-1")) as response:
            await done(response.read())
    assert [(call.name, call.state) for call in chat.spans.calls][1:] == [
        ("GET /v1/files/{id}/content", "completed"),
        ("GET /v1/files/{id}/content", "failed"),
    ]


async def test_pages(chat):
    pages = [replies.http(json={"data": [{"id": f"b{n}"}], "has_more": n < 2}) for n in (1, 2)]
    chat.provider.script(pages[0], faults.server_error(), pages[1])
    first = await done(chat.wrap().batches.list())
    assert (await done(first.get_next_page())).data[0].id == "b2"
    assert [len(call.attempts) for call in chat.spans.calls] == [1, 2]


def azure(chat, **options):
    kind = openai.AzureOpenAI if chat.sync else openai.AsyncAzureOpenAI
    http = chat.provider.http_client(httpx, chat.sync)
    return kind(azure_endpoint="https://x.openai.azure.com", api_version="2025-01-01", http_client=http, **options)


async def test_azure_rotates_its_own_header_and_keeps_it_from_other_hosts(chat):
    moved = replies.http(307, headers={"location": "https://elsewhere.example/chat/completions"})
    chat.provider.script(faults.auth(), moved, "Hello")
    assert await chat.ask(chat.wrap(azure(chat, api_key=OWN_KEY), keys=KEYS), True) == "Hello"
    assert [request.headers.get("api-key") for request in chat.provider.requests] == [KEYS[0], KEYS[1], None]
    assert "/openai/deployments/m/chat/completions?api-version=" in chat.provider.requests[0].url
    chat.spans.assert_call(provider="azure.ai.openai", input_tokens=10)


async def test_azure_tokens_are_fetched_for_each_call(chat):
    tokens = iter(["token-one", "token-two"])
    chat.provider.always("Hello")
    client = chat.wrap(azure(chat, azure_ad_token_provider=lambda: next(tokens)))
    await chat.ask(client)
    await chat.ask(client)
    assert chat.keys_used == ["token-one", "token-two"]


async def test_a_middleware_can_answer_by_itself(chat):
    saved = []

    async def cache(call, next):
        if not saved:
            saved.append(await next(call))
        return saved[0]

    chat.provider.script("Hello")
    client = chat.wrap(middleware=[cache])
    await chat.ask(client)
    record = tryspan.record(await chat.create(client))
    assert (record.text, record.attempts, record.usage) == ("Hello", (), None)


@pytest.mark.parametrize("thing", [openai.OpenAI, "sk-secret", None, openai.OpenAI(api_key="x").chat])
def test_only_a_client_can_be_wrapped(thing):
    with pytest.raises(TypeError, match="wrap takes") as caught:
        tryspan.wrap(thing)
    assert "secret" not in str(caught.value)


def test_a_copy_has_no_record(provider):
    provider.script("Hello")
    reply = tryspan.wrap(provider.openai()).chat.completions.create(**ASK)
    with pytest.raises(LookupError, match=r"op\.calls"):
        tryspan.record(reply.model_copy())


async def test_the_stream_of_another_endpoint_must_reach_its_end(chat):
    partial, last = {"type": "image_generation.partial_image"}, {"type": "image_generation.completed"}
    events = {"content-type": "text/event-stream"}
    chat.provider.script(*(replies.http(content=sse(*each), headers=events) for each in ([partial, last], [partial])))
    chat.provider.script(replies.http(content=BYTES, headers={"content-type": "audio/mpeg"}))
    client = chat.wrap()
    assert len(await items(await done(client.images.generate(prompt="?", stream=True)))) == 2
    with pytest.raises(tryspan.StreamError):
        await items(await done(client.images.generate(prompt="?", stream=True)))
    async with entered(client.audio.speech.with_streaming_response.create(model="m", voice="v", input="?")) as speech:
        assert await done(speech.read()) == BYTES


def test_x509_identity_is_refused(provider):
    client = provider.openai()
    client.workload_identity = {"type": "x509"}
    with pytest.raises(TypeError, match=r"X\.509"):
        tryspan.wrap(client)


async def test_a_request_that_was_redirected_has_been_sent(chat):
    chat.provider.script(
        replies.http(303, headers={"location": "https://api.openai.com/v1/batches/1"}), faults.connection()
    )
    with pytest.raises(openai.APIConnectionError) as caught:
        await done(chat.wrap().batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="f"))
    assert caught.value.stop_reason == "unsafe_to_repeat"


async def test_an_unfinished_response_is_not_accepted_unless_it_was_asked_for(chat):
    chat.provider.script(replies.http(json={"id": "resp_1", "status": "in_progress", "output": []}))
    with pytest.raises(tryspan.PermanentError, match="unfinished"):
        await done(chat.wrap().responses.create(model="m", input="?"))


def test_an_async_client_outside_asyncio_sends_nothing(provider):
    http = tryspan.wrap(provider.async_openai())._client
    with pytest.raises(RuntimeError, match="under asyncio"):
        tryspan.drive(http.send(http.build_request("GET", "https://x.example")))
    assert provider.requests == []


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize(
    ("status", "state", "category"),
    [
        ("completed", "completed", None),
        ("incomplete", "truncated", None),
        ("failed", "failed", "rate_limited"),
        ("expired", "failed", "unknown"),
    ],
)
async def test_an_assistants_run_ends_as_its_status_says(chat, status, state, category):
    error = {"code": "rate_limit_exceeded", "message": "Slow down"} if status == "failed" else None
    events = {
        "thread.run.created": {"object": "thread.run", "status": "queued"},
        "thread.run.step.failed": {"object": "thread.run.step", "status": "failed"},
        f"thread.run.{status}": {"object": "thread.run", "status": status, "last_error": error},
        "done": "[DONE]",
    }
    frames = [b"event: %b\n%b" % (name.encode(), *sse(data)) for name, data in events.items()]
    chat.provider.script(replies.http(content=frames, headers={"content-type": "text/event-stream"}))
    stream, heard = await done(chat.wrap().beta.threads.runs.create("t", assistant_id="a", stream=True)), []
    with pytest.raises(tryspan.Error) if category else nullcontext():
        await items(stream, heard)
    assert [each.event for each in heard] == list(events)[:-1]
    assert (tryspan.record(stream).state, tryspan.record(stream).category) == (state, category)


@pytest.mark.filterwarnings("ignore:.*deprecated")
async def test_the_scripted_provider_answers_legacy_completions(chat):
    chat.provider.always("Hello there")
    client = chat.wrap()
    whole = await done(client.completions.create(model="m", prompt="?"))
    chunks = await items(await done(client.completions.create(model="m", prompt="?", stream=True)))
    assert whole.choices[0].text == "".join(each.choices[0].text for each in chunks if each.choices) == "Hello there"
    assert [(call.name, call.state) for call in chat.spans.calls] == [("text_completion m", "completed")] * 2
