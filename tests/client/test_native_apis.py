"""`tryspan.Client` on providers that do not speak chat completions."""

import httpx2
import pytest
from support.failover import TOOLS
from support.sdks import KEYS, MESSAGES, done, items

import tryspan
from tryspan.testing import faults, replies

FILE = f"""
default = "claude"
fallbacks = ["GOOGLE", "main"]
[providers.Claude]
api = "Anthropic"
api_keys = ["{KEYS[0]}", "{KEYS[1]}"]
models = {{ default = "sonnet" }}
[providers.google]
api = "GEMINI"
api_keys = ["{KEYS[2]}"]
models = {{ default = "flash" }}
[providers.main]
api = "OpenAI"
base_url = "https://api.openai.com/v1"
api_keys = ["{KEYS[3]}"]
models = {{ default = "big" }}
[retry]
max_attempts = 1
"""
CALL = {"functionCall": {"name": "tide", "args": {"port": "Cork"}}, "thoughtSignature": "c2lnbmVk"}
SIGNED = replies.http(json={"candidates": [{"content": {"parts": [CALL]}, "finishReason": "STOP"}]})


@pytest.fixture
def load(tmp_path, sync, fake_llm):
    def load(text=FILE, **options):
        (path := tmp_path / "tryspan.toml").write_text(text, encoding="utf-8")
        kind = tryspan.Client if sync else tryspan.AsyncClient
        return kind.from_config(path, http_client=fake_llm.http_client(httpx2, sync), **options)

    return load


@pytest.mark.parametrize(
    ("name", "url", "header"),
    [
        ("Claude", "https://api.anthropic.com/v1/messages", "x-api-key"),
        ("google", "https://generativelanguage.googleapis.com/v1beta/models/flash:", "x-goog-api-key"),
    ],
)
async def test_a_tool_loop_whole_and_streamed(load, fake_llm, llm_spans, name, url, header):
    fake_llm.script(replies.tool_call("tide", {"port": "Cork"}), replies.text("It is high.", usage=(7, 3)))
    client = load(provider=name.upper())
    first = await done(client.chat(MESSAGES, tools=TOOLS["chat"], temperature=0))
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "high"}
    stream = client.stream_chat([*MESSAGES, first.message, result], tools=TOOLS["chat"])
    assert await items(stream) == ["It ", "is ", "high."]
    assert (stream.response.provider, stream.response.usage.input_tokens) == (name, 7)
    for sent in fake_llm.requests:
        assert sent.url.startswith(url) and sent.headers[header] in KEYS and "authorization" not in sent.headers
    assert b"high" in fake_llm.requests[1].content
    llm_spans.assert_call(provider=fake_llm.requests[0].provider, fallback=None, output_tokens=3)


async def test_keys_rotate_and_then_each_fallback_has_its_turn(load, fake_llm):
    fake_llm.script(faults.auth(), faults.overloaded(), faults.invalid_request(), "Hello")
    response = await done(load().chat(MESSAGES, seed=3))
    assert (response.content, response.provider) == ("Hello", "main")
    assert [(each.api, each.key) for each in fake_llm.requests] == list(
        zip(["anthropic", "anthropic", "gemini", "chat"], KEYS, strict=False)
    )
    assert fake_llm.requests[3]["seed"] == 3


async def test_geminis_signature_goes_back_to_gemini_alone(load, fake_llm):
    fake_llm.script(SIGNED, faults.overloaded(), "Hello")
    client = load(provider="google")
    first = await done(client.chat(MESSAGES))
    await done(client.chat([*MESSAGES, first.message, {"role": "tool", "tool_call_id": first.tool_calls[0].id}]))
    assert [(each.api, b"c2lnbmVk" in each.content) for each in fake_llm.requests[1:]] == [
        ("gemini", True),
        ("chat", False),
    ]


async def test_what_cannot_be_translated_is_refused_and_extra_body_is_native(load, fake_llm):
    client = load(provider="google")
    with pytest.raises(tryspan.PermanentError, match="no translation for logprobs"):
        await done(client.chat(MESSAGES, logprobs=True))
    fake_llm.script(faults.overloaded())
    with pytest.raises(tryspan.Error) as caught:
        await done(client.chat(MESSAGES, max_tokens=5, extra_body={"generationConfig": {"stopSequences": ["."]}}))
    assert fake_llm.requests[0]["generationConfig"] == {"maxOutputTokens": 5, "stopSequences": ["."]}
    assert caught.value.record.skipped == ("fallback 1: no translation for extra_body",)


@pytest.mark.parametrize(
    ("first", "extra"), [("claude", {"temperature": 0}), ("google", {"generationConfig": {"temperature": 0}})]
)
async def test_hints_in_extra_body_do_not_stop_a_fail_over(load, fake_llm, llm_spans, first, extra):
    fake_llm.script(faults.overloaded(), "Hello")
    assert (await done(load(provider=first).chat(MESSAGES, extra_body=extra))).content == "Hello"
    assert [b"temperature" in each.content for each in fake_llm.requests] == [True, False]
    assert llm_spans.calls[0].attempts[1].dropped == ("temperature",)


async def test_a_middleware_sees_chat_messages_whatever_the_api(load, fake_llm):
    async def redact(call, next):
        return await next(
            call.with_body(messages=[{**each, "content": "***"} for each in call.request.body["messages"]])
        )

    fake_llm.script("Hello")
    await done(load(provider="google", middleware=[redact]).chat(MESSAGES))
    assert fake_llm.requests[0]["contents"] == [{"role": "user", "parts": [{"text": "***"}]}]


@pytest.mark.parametrize(
    ("api", "given", "sent"),
    [
        ("anthropic", "/v1/", "/v1/messages"),
        ("anthropic", "/v1/messages", "/v1/messages"),
        ("anthropic", "/v1/team/anthropic", "/v1/team/anthropic/v1/messages"),
        ("gemini", "/v1beta/openai/", "/v1beta/models/m:generateContent"),
        ("gemini", "/v1", "/v1/models/m:generateContent"),
        ("gemini", "/v1/projects/p/locations/l", "/v1/projects/p/locations/l/models/m:generateContent"),
        ("responses", "/v1", "/v1/responses"),
    ],
)
def test_a_base_url_as_people_write_it(fake_llm, api, given, sent):
    fake_llm.script("Hello")
    with tryspan.Client(api=api, base_url=f"https://gateway.example{given}", model="m") as client:
        assert client.chat(MESSAGES).content == "Hello"
    assert fake_llm.requests[0].url == f"https://gateway.example{sent}"


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ('"GEMINI"', '"palm"', r"providers\.google\.api: must be one of chat, responses, anthropic, gemini"),
        ("[providers.main]", "[providers.Google]", "'GOOGLE' could be google or Google"),
        ('base_url = "https://api.openai.com/v1"', "", r"providers\.main\.base_url"),
    ],
)
def test_a_mistake_is_named(load, old, new, said):
    with pytest.raises(tryspan.ConfigError, match=said):
        load(FILE.replace(old, new))


async def test_extra_body_is_seen_by_a_middleware_joined_with_the_rest_and_checked(load, fake_llm):
    async def look(call, next):
        seen.append(call.request.body["extra_body"])
        return await next(call)

    seen, extra = [], {"tools": [{"type": "web_search_20250305"}], "thinking": {"type": "enabled"}, "container": "c"}
    fake_llm.always(faults.rate_limited())
    client = load(middleware=[look], fallbacks=[tryspan.Fallback(model="other")])
    made = {"id": "toolu_1", "type": "function", "function": {"name": "tide", "arguments": "{}"}}
    history = [*MESSAGES, {"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "toolu_1"}]
    with pytest.raises(tryspan.Error) as caught:
        await done(client.chat(history, tools=TOOLS["chat"], extra_body=extra))
    assert (seen, caught.value.record.skipped) == ([extra], ("fallback 1: the request may act outside its answer",))
    assert (len(fake_llm.requests[0]["tools"]), fake_llm.requests[0]["thinking"]) == (2, {"type": "disabled"})


async def test_another_vendor_is_not_sent_the_first_ones_model(load, fake_llm):
    fake_llm.script(faults.overloaded(), "Hello")
    client = load(
        FILE.replace('models = { default = "sonnet" }', "").replace('"GOOGLE"', '"claude"'), provider="google"
    )
    assert [each.target for each in (await done(client.chat(MESSAGES))).attempts] == [0, 2]
