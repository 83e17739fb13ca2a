"""No shortcut goes around someone else's patch, mock or override, or outlives it."""

import functools
import inspect
import io
from unittest import mock

import openai
import pytest
import wrapt
from openai._utils import maybe_transform
from openai.resources.chat.completions import Completions, completions
from support.sdks import MESSAGES, Sdk, done, httpx

import tryspan
from tryspan.testing import replies

ASK = {"model": "m", "messages": MESSAGES}


@pytest.mark.parametrize("style", ["function", "wrapt"])
def test_someone_elses_patch_runs_and_sees_the_messages(provider, monkeypatch, style):
    seen, create = [], Completions.create
    patches = {
        "function": lambda self, **given: seen.append(given["messages"]) or create(self, **given),
        "wrapt": wrapt.FunctionWrapper(
            create, lambda run, _, __, given: seen.append(given["messages"]) or run(**given)
        ),
    }
    client = tryspan.wrap(provider.openai())
    provider.always("Hello")
    client.chat.completions.create(model="m", messages=MESSAGES)
    monkeypatch.setattr(Completions, "create", patches[style])
    client.chat.completions.create(model="m", messages=MESSAGES)
    assert seen == [MESSAGES]


async def test_the_sdk_keeps_its_checks(chat):
    with pytest.raises(TypeError, match="Missing required argument"):
        await done(chat.wrap().chat.completions.create(model="m"))


@pytest.mark.parametrize("target", ["resource", "client"])
def test_a_mock_answers_while_it_is_in_place(provider, target):
    provider.script("Hello")
    client = tryspan.wrap(provider.openai())
    with mock.patch.object(*((Completions, "create") if target == "resource" else (openai.OpenAI, "chat"))) as fake:
        expected = (fake if target == "resource" else fake.completions.create).return_value
        assert client.chat.completions.create(**ASK) is expected
    assert client.chat.completions.create(**ASK).choices[0].message.content == "Hello"


def test_async_methods_are_still_coroutine_functions(provider):
    client, gemini = tryspan.wrap(provider.async_openai()), tryspan.wrap(provider.gemini())
    methods = client.responses.create, client.post, client.request, gemini.aio.models.generate_content
    assert all(map(inspect.iscoroutinefunction, methods))


def test_a_patch_of_the_sdks_module_holds_for_as_long_as_it_lasts(provider):
    provider.always("Hello")
    client = tryspan.wrap(provider.openai())
    client.chat.completions.create(**ASK)
    with mock.patch.object(completions, "maybe_transform", lambda *given: {**maybe_transform(*given), "user": "u"}):
        client.chat.completions.create(**ASK)
    client.chat.completions.create(**ASK)
    assert [each.body.get("user") for each in provider.requests] == [None, "u", None]


@pytest.mark.parametrize("name", ["post", "request"])
def test_a_patch_of_the_client_sees_the_messages_where_they_usually_are(provider, monkeypatch, name):
    seen, original = [], getattr(openai.OpenAI, name)

    def watch(client, *args, **kwargs):
        seen.append(kwargs["body"] if name == "post" else [*args, *kwargs.values()][1].json_data)
        return original(client, *args, **kwargs)

    monkeypatch.setattr(openai.OpenAI, name, watch)
    provider.script("Hello")
    tryspan.wrap(provider.openai()).chat.completions.create(**ASK)
    assert seen[0]["messages"] == MESSAGES


def test_a_patch_of_a_streams_iterator_sees_every_event(provider, monkeypatch):
    if not hasattr(openai.Stream, "_iterator"):
        pytest.skip("this release of the SDK makes the iterator with the stream")
    seen, original = [], openai.Stream._iterator.func
    watched = functools.cached_property(lambda stream: (seen.append(each) or each for each in original(stream)))
    watched.__set_name__(openai.Stream, "_iterator")
    monkeypatch.setattr(openai.Stream, "_iterator", watched)
    provider.script("one two")
    assert list(tryspan.wrap(provider.openai()).chat.completions.create(**ASK, stream=True)) == seen != []


def test_a_patch_of_httpx_runs_for_every_request(provider):
    provider.always("Hello")
    client, tenants, build = tryspan.wrap(provider.openai()), iter("ab"), httpx.Client.build_request

    def with_tenant(http, **given):
        return build(http, **{**given, "headers": {"x-tenant": next(tenants), **dict(given["headers"])}})

    with mock.patch.object(httpx.Client, "build_request", with_tenant):
        for _ in range(2):
            client.chat.completions.create(**ASK)
    client.chat.completions.create(**ASK)
    assert [each.headers.get("x-tenant") for each in provider.requests] == ["a", "b", None]


@pytest.mark.parametrize("stream", [False, True])
def test_the_overrides_of_a_subclass_run_for_every_call(provider, spans, stream):
    class Regional(openai.OpenAI):
        region = "eu"

        def _prepare_url(self, url):
            return super()._prepare_url(f"/{self.region}{url}")

        def _process_response_data(self, *, data, **rest):
            redacted = {**data, "model": "redacted"} if self.region == "us" else data
            return super()._process_response_data(data=redacted, **rest)

    provider.always("Hello there")
    client = tryspan.wrap(Regional(api_key="sk-test", http_client=provider.openai()._client))
    for client.region in ("eu", "eu", "us"):
        reply = client.chat.completions.create(**ASK, stream=stream)
        models = {each.model for each in reply} if stream else {reply.model}
    assert models == {"redacted"} and "/us/chat" in provider.requests[-1].url


def test_a_model_of_your_own_is_built_by_the_sdk(provider):
    class Response(openai.BaseModel):
        model_config = {"str_strip_whitespace": True}  # noqa: RUF012
        text: str

    provider.script(*(replies.http(json={"text": each}) for each in ("a", " b ")))
    client = tryspan.wrap(provider.openai())
    assert [client.post("/own", cast_to=Response).text for _ in range(2)] == ["a", " b "]


def test_the_marker_of_another_sdk_is_refused_and_a_file_is_read(provider, spans):
    claude = Sdk("anthropic", True, provider, spans)
    with pytest.raises(TypeError, match="NotGiven"):
        tryspan.wrap(provider.openai()).chat.completions.create(**ASK, temperature=claude.module.NOT_GIVEN)
    provider.always(replies.http(json={}))
    try:
        claude.bare().post("/own", cast_to=object, body={"type": "base64", "data": io.BytesIO(b"x")})
    except TypeError:
        pytest.skip("this release of the SDK reads no files")
    claude.wrap().post("/own", cast_to=object, body={"type": "base64", "data": io.BytesIO(b"x")})
    assert [each.content for each in provider.requests] == [b'{"type":"base64","data":"eA=="}'] * 2
