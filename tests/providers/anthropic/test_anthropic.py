"""What is particular to the Anthropic SDK and its cloud clients. Their credentials are fake, and on loopback."""

import base64
import json
import struct
import zlib

import anthropic
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from support.loopback import serve
from support.sdks import KEYS, MESSAGES, NO_TLS, OWN_KEY, Sdk, close, done, entered, sse

import tryspan
from tryspan import Retry
from tryspan.testing import FakeLLM, faults, replies

ASK = {"model": "m", "max_tokens": 9, "messages": MESSAGES}
QUICK = Retry(initial_backoff=0)


@pytest.fixture
def claude(sync, provider, spans):
    return Sdk("anthropic", sync, provider, spans)


def cloud(claude, name, **options):
    http = (anthropic.DefaultHttpxClient if claude.sync else anthropic.DefaultAsyncHttpxClient)(verify=NO_TLS)
    return getattr(anthropic, name if claude.sync else f"Async{name}")(http_client=http, **options)


def events_of(step):
    """The events of a scripted stream."""
    with FakeLLM(step).anthropic().messages.with_streaming_response.create(**ASK, stream=True) as response:
        return [json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: ")]


async def test_the_stream_helper(claude):
    claude.provider.script(faults.cut_stream(), replies.tool_call("f", {"a": 1}, text="Hi"), faults.cut_stream("Half"))
    client = claude.wrap()
    async with entered(client.messages.stream(**ASK)) as stream:
        assert (await done(stream.get_final_message())).content[1].input == {"a": 1}
    assert len(tryspan.record(stream).attempts) == 2
    with pytest.raises(anthropic.APIConnectionError):
        async with entered(client.messages.stream(**ASK)) as stream:
            await done(stream.get_final_text())


async def test_with_options_does_not_bring_the_sdks_retries_back(claude):
    claude.provider.always(faults.overloaded())
    await claude.record(claude.wrap(retry=Retry(max_attempts=2)).with_options(max_retries=2))
    assert len(claude.provider.requests) == 2


async def test_an_error_event_is_the_sdks_status_error(claude):
    claude.provider.script(faults.error_in_stream("Hi", category="overloaded"))
    with pytest.raises(anthropic.APIStatusError) as caught:
        await claude.ask(claude.wrap(), True)
    assert (caught.value.body["error"]["type"], caught.value.request_id) == ("overloaded_error", "req_1")


@pytest.mark.skipif(not hasattr(anthropic.Anthropic, "open_telemetry"), reason="this release has no span of its own")
async def test_the_sdks_own_span_is_off(claude, monkeypatch):
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", claude.spans.provider)
    claude.provider.always("Hello")
    await claude.ask(claude.bare())
    assert len(claude.spans.spans) == 1
    await claude.ask(claude.wrap().with_options(timeout=5))
    tryspan.instrument(tracer_provider=claude.spans.provider)
    try:
        await claude.ask(claude.bare())
    finally:
        tryspan.uninstrument()
    assert [span.name for span in claude.spans.spans[1:]] == ["attempt", "chat m"] * 2


async def test_server_tools_thinking_and_cached_tokens(claude):
    events = events_of(replies.tool_call("web_search", {"q": "tides"}, text="Looking").replace(reasoning="Hmm"))
    events = json.loads(json.dumps(events).replace('"type": "tool_use"', '"type": "server_tool_use"'))
    events[0]["message"]["usage"] |= {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
    claude.provider.script(replies.http(content=sse(*events)))  # with no event names, which the bare SDK would skip
    heard = []
    record = await claude.record(claude.wrap(), True, heard=heard)
    assert (record.text, "".join(heard), record.tool_calls) == ("Looking", "Looking", ())
    assert record.usage.counts == (130, 2, 100, 20, 0)


async def test_a_second_generation_spliced_into_a_stream_fails(claude):
    events = events_of("one two")
    claude.provider.script(replies.http(content=sse(*events[:3], *events)))
    record = await claude.record(claude.wrap(), True)
    assert (record.category, record.partial_text) == ("protocol", "one ")


def aws_frame(event):
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    named = {b":event-type": b"chunk", b":message-type": b"event", b":content-type": b"application/json"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in named.items()
    )
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def signature_holds(request):
    sent = request.headers["authorization"]
    names = sent.split("SignedHeaders=")[1].split(",")[0].split(";")
    again = AWSRequest("POST", request.url, {name: request.headers[name] for name in names}, request.content)
    again.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials("id", "secret"), "bedrock", "us-east-1")
    return sent.endswith(signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again))


async def test_bedrock_keeps_its_signature_and_its_binary_streams_are_guarded(claude):
    frames = [aws_frame(event) for event in events_of("one two")]
    whole, cut = b"".join(frames), b"".join(frames[:3]) + frames[3][:20]
    claude.provider.script(replies.http(503), replies.http(content=frames[:2]))
    claude.provider.script(replies.http(content=[whole[:50], whole[50:]]), replies.http(content=cut))
    with serve(lambda http: http.play(claude.provider)) as server:
        bare = cloud(
            claude,
            "AnthropicBedrock",
            aws_access_key="id",
            aws_secret_key="secret",
            aws_region="us-east-1",
            base_url=server.url,
        )
        with pytest.raises(ValueError, match="signs its requests"):
            claude.wrap(bare, keys=KEYS)
        client = claude.wrap(bare, retry=QUICK, clock=None)
        assert await claude.ask(client, True) == "one two"
        assert (await claude.record(client, True)).partial_text == "one "
        await close(client)
    claude.spans.assert_call(provider="aws.bedrock", model="m", categories=["overloaded", "stream_interrupted", None])
    assert list(map(signature_holds, claude.provider.requests)) == [True] * 4


async def test_vertex_refreshes_its_token(claude):
    class Expiring:
        token, expired, count = None, True, 0

        def refresh(self, _request):
            self.count += 1
            self.token = f"token-{self.count}"

    claude.provider.script(faults.cut_stream(), "Hello", "Again")
    with serve(lambda http: http.play(claude.provider)) as server:
        bare = cloud(
            claude, "AnthropicVertex", region="global", project_id="p", credentials=Expiring(), base_url=server.url
        )
        client = claude.wrap(bare, retry=QUICK, clock=None)
        assert [await claude.ask(client, True), await claude.ask(client)] == ["Hello", "Again"]
        await close(client)
    assert claude.keys_used == ["token-1", "token-1", "token-2"]
    claude.spans.assert_call(provider="gcp.vertex_ai", model="m", attempts=2)
    claude.spans.assert_call(provider="gcp.vertex_ai", model="m", attempts=1, output_tokens=1)


async def test_foundry_rotates_both_of_its_key_headers(claude):
    claude.provider.script(faults.auth(), "Hello")
    with serve(lambda http: http.play(claude.provider)) as server:
        client = claude.wrap(
            cloud(claude, "AnthropicFoundry", api_key=OWN_KEY, base_url=server.url), keys=KEYS, clock=None
        )
        assert await claude.ask(client) == "Hello"
        await close(client)
    sent = [{value for value in request.headers.values() if "sk-test" in value} for request in claude.provider.requests]
    assert sent == [{KEYS[0]}, {KEYS[1]}]


async def test_a_credentials_provider_gets_its_one_refresh_after_a_401(claude):
    from anthropic.lib.credentials import AccessToken

    tokens = iter(["token-one", "token-two", "token-three"])
    claude.provider.script(faults.auth(), "Hello", faults.auth(), faults.auth())
    with serve(lambda http: http.play(claude.provider)) as server:
        bare = cloud(claude, "Anthropic", credentials=lambda **_: AccessToken(next(tokens), None), base_url=server.url)
        client = claude.wrap(bare, clock=None)
        assert await claude.ask(client) == "Hello"
        with pytest.raises(anthropic.AuthenticationError) as caught:
            await claude.ask(client)
        await close(client)
    assert claude.keys_used == ["token-one", "token-two", "token-two", "token-three"]
    assert "token-three" not in str(caught.value)
