import asyncio
import dataclasses
import traceback

import httpx2
import openai
import pytest
from support.sdks import KEYS, MESSAGES, chunk, close, done, items, sse, step

import tryspan
from tryspan.testing import faults, replies

FILE = """
default = "main"
[providers.main]
base_url = "https://api.openai.com/v1"
api_keys = ["$MAIN_KEYS", "${SPARE_KEY}"]
models = { default = "big", fast = "small" }
[providers.local]
base_url = "http://localhost:11434/v1/"
models = { default = "llama", fast = "tiny" }
[providers.unused]
base_url = "https://unused.example"
api_keys = ["$NOT_SET"]
[retry]
max_attempts = 2
"""


@pytest.fixture
def load(tmp_path, monkeypatch, sync, fake_llm):
    monkeypatch.setenv("MAIN_KEYS", f"{KEYS[0]}, {KEYS[1]},\n")
    monkeypatch.setenv("SPARE_KEY", KEYS[2])
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setattr(
        "tryspan.client.clients.new_http_client", lambda blocking: fake_llm.http_client(httpx2, blocking)
    )

    def load(text=FILE, **options):
        (path := tmp_path / "tryspan.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return (tryspan.Client if sync else tryspan.AsyncClient).from_config(path, **options)

    return load


async def test_chat(load, fake_llm, llm_spans, sync):
    fake_llm.script(faults.auth(), faults.auth(), replies.tool_call("f", {"a": 1}, id="c"))
    client = load()
    with tryspan.operation(id="t", prompt_version="v2"):
        response = await done(client.chat(iter(MESSAGES), model="fast", temperature=0, extra_body={"x": 1}))
    assert isinstance(client, tryspan.ChatClient if sync else tryspan.AsyncChatClient)
    assert (response.content, response.state, response.request_id) == ("", "completed", "req_3")
    assert (response.provider, response.model, response.usage.input_tokens, len(response.attempts)) == (
        "main",
        "small",
        10,
        3,
    )
    assert response.tool_calls == (tryspan.ToolCall("c", "f", '{"a": 1}'),)
    assert [each.body for each in fake_llm.requests] == [
        {"model": "small", "messages": MESSAGES, "temperature": 0, "x": 1}
    ] * 3
    assert [each.key for each in fake_llm.requests] == KEYS[:3]
    llm_spans.assert_call(operation_id="t", prompt_version="v2", attempts=3)
    with pytest.raises(dataclasses.FrozenInstanceError):
        response.content = "other"


async def test_a_provider_gets_only_what_the_file_gives_it(load, fake_llm):
    fake_llm.script("Hello")
    await done(load(provider="local").chat(MESSAGES, model="a-real-name"))
    (request,) = fake_llm.requests
    assert (request.url, request.key, request.model) == (
        "http://localhost:11434/v1/chat/completions",
        None,
        "a-real-name",
    )
    assert "ambient" not in str(request.headers)


async def test_a_stream_has_its_response_only_once_it_has_finished(load, fake_llm):
    fake_llm.script(faults.cut_stream(), replies.tool_call("f", {"a": 1}, text="one two"))
    stream = load().stream_chat(MESSAGES)
    assert await step(stream) == "one "
    with pytest.raises(tryspan.Error, match="not been read to its end"):
        _ = stream.response
    assert await items(stream) == ["two"]
    assert (stream.response.content, stream.response.tool_calls[0].arguments) == ("one two", '{"a": 1}')
    assert tryspan.record(stream) == tryspan.record(stream.response)


async def test_a_stream_that_failed_or_was_closed_has_no_response(load, fake_llm, llm_spans):
    fake_llm.script(faults.cut_stream("Half"), "one two")
    client = load()
    cut, closed = client.stream_chat(MESSAGES), client.stream_chat(MESSAGES)
    with pytest.raises(tryspan.StreamError):
        await items(cut)
    with pytest.raises(tryspan.StreamError):
        _ = cut.response
    await step(closed)
    await close(closed)
    with pytest.raises(tryspan.Error, match="closed before its end"):
        _ = closed.response
    assert ([call.state for call in llm_spans.calls], fake_llm.open_replies) == (["failed", "cancelled"], 0)


async def test_concurrent_streams_keep_their_own_responses(fake_llm):
    fake_llm.always(lambda request: replies.text(f"I am {request.model}", interval=1))
    async with tryspan.AsyncClient(api_keys=KEYS) as client:
        streams = [client.stream_chat(MESSAGES, model=name) for name in "abc"]
        await streams[0]
        await asyncio.gather(*map(items, streams))
    assert [stream.response.content for stream in streams] == ["I am a", "I am b", "I am c"]


async def test_errors_are_tryspans_own(load, fake_llm):
    fake_llm.script(faults.overloaded(), faults.overloaded(), faults.context_length())
    client = load()
    with pytest.raises(tryspan.RetryExhaustedError) as caught:
        await done(client.chat(MESSAGES))
    error = caught.value
    assert (error.category, error.request_id, len(error.attempts)) == ("overloaded", "req_2", 2)
    assert not isinstance(error, openai.APIError)
    with pytest.raises(tryspan.PermanentError, match="context_length"):
        await done(client.chat(MESSAGES))
    with pytest.raises(TypeError, match="stream_chat"):
        await done(client.chat(MESSAGES, stream=True))


async def test_the_message_carries_back_what_providers_want(load, fake_llm):
    call = {
        "id": "",
        "function": {"name": "f", "arguments": "{}"},
        "extra_content": {"google": {"thought_signature": "s"}},
    }
    fake_llm.always(
        replies.http(content=sse(chunk({"reasoning_content": "Hmm"}), chunk({"tool_calls": [call]}, "stop")))
    )
    messages = []
    for host in ("api.openai.com", "api.deepseek.com"):
        stream = load(FILE.replace("api.openai.com", host)).stream_chat(MESSAGES)
        await items(stream)
        messages.append(stream.response.message)
    assert [message.get("reasoning_content") for message in messages] == [None, "Hmm"]
    assert messages[0]["tool_calls"][0]["extra_content"] == call["extra_content"] and messages[0]["tool_calls"][0]["id"]


async def test_fallbacks_and_limits_from_the_file(load, fake_llm):
    text = (
        'fallbacks = [{ provider = "main", model = "fast" }, "local"]'
        + FILE
        + "[providers.local.limits]\nrequests_per_minute = 2"
    )
    fake_llm.always(lambda request: "Hello" if "localhost" in request.url else faults.overloaded())
    client = load(text)
    for model in ("default", "fast"):
        response = await done(client.chat(MESSAGES, model=model, extra_headers={"x-secret": "1"}))
    assert (response.provider, response.model) == ("local", "tiny")
    await done(client.chat(MESSAGES))
    assert [(each.model, each.key) for each in fake_llm.requests[:5:2]] == [
        ("big", KEYS[0]),
        ("small", KEYS[0]),
        ("llama", None),
    ]
    assert "x-secret" not in fake_llm.requests[4].headers
    assert fake_llm.requests[-1].at - fake_llm.requests[4].at == pytest.approx(30)


@pytest.mark.parametrize(
    "text",
    [
        FILE.replace("\n", "\r\n"),
        "\ufeff" + FILE,
        FILE.replace("= 2", '= "2"'),
        FILE.replace("/v1", "/v1/chat/completions ", 1),
    ],
)
async def test_a_file_as_people_save_it(load, fake_llm, text):
    fake_llm.script("Hello")
    await done(load(text).chat(MESSAGES))
    assert (fake_llm.requests[0].url, fake_llm.requests[0].key) == (
        "https://api.openai.com/v1/chat/completions",
        KEYS[0],
    )


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("max_attempts", "max_atempts", "retry.max_atempts: no such setting; did you mean max_attempts"),
        ("max_attempts = 2", "max_attempts = 0", "retry: max_attempts must be 1 or more"),
        ("max_attempts = 2", "max_attempts = true", "retry.max_attempts: Input should be a valid integer"),
        ("max_attempts = 2", 'default = "x"', "retry.default: belongs elsewhere"),
        (
            'api_keys = ["$MAIN',
            'api_key = ["sk-secret", "$MAIN',
            "providers.main.api_key: no such setting; did you mean api_keys",
        ),
        ("$MAIN_KEYS", "$MISSING", r"providers.main.api_keys\[0\]: the environment variable MISSING is not set"),
        ("$MAIN_KEYS", "$sk-secret", r"api_keys\[0\]: a variable must be the whole value"),
        ("$MAIN_KEYS", "sk-secret one", r"api_keys\[0\].* a space"),
        ("$MAIN_KEYS", "", r"api_keys\[0\]: has no key"),
        ('"$MAIN_KEYS"', "sk-secret", r"not valid TOML.*line 5"),
        ('"$MAIN_KEYS"', '["sk-secret"]', r"api_keys\[0\]: Input should be a valid string"),
        (
            'default = "main"',
            'default = "mian"',
            "default: there is no provider 'mian'; the file has main, local, unused",
        ),
        ('default = "main"', "", "default: must name one of the providers"),
        ('default = "main"', 'default = "main"\nfallbacks = ["x"]', r"fallbacks\[0\]: there is no provider 'x'"),
        ("https://api.openai", "sk-secret.openai", "providers.main.base_url: must be a URL"),
    ],
)
def test_a_mistake_names_the_file_and_the_setting_and_no_key(load, old, new, said):
    text = FILE.replace(old, new, 1)
    with pytest.raises(tryspan.ConfigError, match=rf"tryspan\.toml: .*{said}") as caught:
        load(text)
    assert "secret" not in "".join(traceback.format_exception(caught.value))


def test_a_file_that_is_missing_or_not_utf8(load):
    with pytest.raises(tryspan.ConfigError, match="saved as UTF-8"):
        load(FILE.encode("utf-16"))
    with pytest.raises(tryspan.ConfigError, match=r"nowhere\.toml: No such file"):
        tryspan.Client.from_config("nowhere.toml")


async def test_a_fallback_client_uses_its_own_connection(provider):
    provider.script(faults.auth(), "Hello")
    mine, theirs = (provider.http_client(httpx2, True) for _ in range(2))
    mine.headers["x-gateway-token"] = "secret"
    other = tryspan.Client(base_url="https://other.example", model="o", http_client=theirs)
    assert tryspan.Client(model="m", http_client=mine, fallbacks=[tryspan.Fallback(other)]).chat(MESSAGES).model == "o"
    assert ["x-gateway-token" in request.headers for request in provider.requests] == [True, False]


async def test_an_async_stream_remembers_a_failure_and_a_close(fake_llm):
    fake_llm.script(faults.not_found(), replies.text("Hello", latency=5))
    async with tryspan.AsyncClient(model="m") as client:
        failed, closed = client.stream_chat(MESSAGES), client.stream_chat(MESSAGES)
        for use in (failed, items(failed)):
            with pytest.raises(tryspan.PermanentError):
                await use
        reading = asyncio.create_task(items(closed))
        await fake_llm.clock.pause(1)
        await closed.aclose()
        assert (await reading, fake_llm.open_replies, len(fake_llm.requests)) == ([], 0, 2)
