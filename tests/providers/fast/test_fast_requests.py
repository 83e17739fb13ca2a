"""Speed never changes what is sent: the wrapped client against the bare SDK, on odd and invalid data too."""

import asyncio
import datetime
import enum
import json
import sys
from collections import Counter, OrderedDict
from types import MappingProxyType
from typing import Annotated, TypedDict

import openai
import pytest
from google.genai import types
from openai._utils import PropertyInfo
from openai.types.chat import ChatCompletionMessage
from pydantic import BaseModel
from support.sdks import MESSAGES, Sdk, done, httpx

import tryspan
from tryspan.http import templates
from tryspan.providers.openai import fast_walk

LONG = MESSAGES * 30


class Colour(enum.StrEnum):
    RED = "red"


def endless():
    loop = []
    loop.append(loop)
    return loop


def reordered():
    fields = OrderedDict(a=1, b=2)
    fields.move_to_end("a")
    return fields


def nested(depth):
    return [nested(depth - 1)] if depth else []


ODD_VALUES = {
    "scalars": lambda: [None, True, 0, -0.0, 1.0, 0.1, 123456.789, 10**15, "", 'é😀\x00\x1f\x7f\u2028"\\/\n'],
    "exponents": lambda: [1e-10, 1e-4, 1e16, 1.5e300, 10**30],
    "tiny": lambda: 1e-5,
    "tinier": lambda: -2.5e-7,
    "not a number": lambda: float("nan"),
    "half a pair": lambda: "\ud83c",
    "half a pair as a name": lambda: {"\ud83c": 1},
    "other names": lambda: {7: 1, None: 2, 1.5: 3, True: 4},
    "tuple": lambda: (1, 2),
    "set": lambda: {1},
    "bytes": lambda: b"x",
    "enum": lambda: Colour.RED,
    "date": lambda: datetime.datetime(2027, 1, 1),
    "ordered": lambda: OrderedDict(a=1),
    "reordered": reordered,
    "iterator": lambda: iter([1]),
    "model": lambda: ChatCompletionMessage(role="assistant", content="Hi", unknown=1),
    "deep": lambda: nested(260),
    "endless": endless,
}


async def sent_by(sdk, client, send):
    """The request, or the kind of error in its place."""
    try:
        await done(send(client))
    except (TypeError, ValueError, RecursionError) as error:
        return type(error)
    request = sdk.provider.requests[-1]
    return request.url, request.content, list(request.headers.items())


async def assert_sends_alike(sdk, send):
    """Twice, since the second request is made from what the first one taught."""
    sdk.provider.always("Hello")
    bare = sdk.bare()
    wrapped = sdk.wrap(bare)
    first, *others = [await sent_by(sdk, client, send) for client in (bare, wrapped, wrapped)]
    assert others == [first, first]
    return first


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_odd_values_are_sent_or_refused_as_by_the_sdk(api, sync, provider, spans):
    sdk, results = Sdk(api, sync, provider, spans), []

    def send(client, value):
        turns = [*MESSAGES, {"role": "user", "content": [{"type": "text", "text": "Hi", "odd": value()}]}, *MESSAGES]
        fields = {"model": "m", "metadata": {"odd": value()}, "tool_choice": sdk.module.NOT_GIVEN}
        if api == "responses":
            return client.responses.create(input=turns, **fields)
        create = client.messages.create if api == "anthropic" else client.chat.completions.create
        return create(messages=turns, max_tokens=9, **fields)

    for value in ODD_VALUES.values():
        results.append(await assert_sends_alike(sdk, lambda client, value=value: send(client, value)))
    assert 4 <= sum(isinstance(each, type) for each in results) <= len(results) - 6


@pytest.mark.parametrize(
    "fields",
    [
        lambda: {"tools": [{"type": "function", "function": {"name": "é", "parameters": {"a": [1.5, None]}}}]},
        lambda: {"messages": [*MESSAGES, ChatCompletionMessage(role="assistant", content="Hi", unknown=1), *MESSAGES]},
        lambda: {"messages": [{"role": "user", "content": "Hi", "name": openai.NOT_GIVEN}] * 3},
        lambda: {"messages": [{"role": "user", "content": iter([{"type": "text", "text": "Hi"}])}, *LONG]},
        lambda: {"messages": (OrderedDict(MESSAGES[0]),), "tools": []},
        lambda: {"extra_body": {"messages": [], "z": 1, "y": openai.NOT_GIVEN}, "timeout": 3},
        lambda: {"extra_headers": {"a": "b", "Accept": "x", "x-stainless-os": openai.Omit()}},
        lambda: {"extra_headers": MappingProxyType({"Cookie": "a=b", "c": openai.NOT_GIVEN})},
        lambda: {"extra_headers": {"Content-Length": "62", "Host": "other.example"}},
        lambda: {"extra_query": {"a": "b"}, "temperature": 0, "timeout": None},
    ],
)
async def test_the_other_arguments_are_sent_as_by_the_sdk(chat, fields):
    sent = await assert_sends_alike(
        chat, lambda client: client.chat.completions.create(**{"model": "m", "messages": LONG, **fields()})
    )
    assert type(sent) is tuple


async def test_gemini_sends_what_the_sdk_would(sync, provider, spans):
    sdk = Sdk("gemini", sync, provider, spans)
    declaration = {"name": "f", "parameters": {"type": "object", "properties": {"_self": {"type": "string"}}}}
    config = {"system_instruction": "Be brief", "temperature": 0, "tools": [{"function_declarations": [declaration]}]}
    contents = [
        {"role": "user", "parts": [{"text": ""}, types.Part.from_bytes(data=b"\xff", mime_type="image/png")]},
        types.ModelContent([types.Part.from_function_call(name="f", args={"a[]": [], "_self": None})]),
        "Go on",
    ]
    sent = await assert_sends_alike(
        sdk,
        lambda client: (client if sync else client.aio).models.generate_content(
            model="m", contents=contents, config=config
        ),
    )
    assert b"Be brief" in sent[1] and b"inlineData" in sent[1]


async def test_geminis_quicker_helpers_serve_a_wrapped_client_alone(sync, provider, spans):
    sdk = Sdk("gemini", sync, provider, spans)
    provider.always("Hello")
    wrapped, bare = sdk.wrap(), sdk.bare()
    ours, theirs = await calls_made_by(lambda: sdk.ask(wrapped)), await calls_made_by(lambda: sdk.ask(bare))
    assert ours["get_value_by_path"] < theirs["get_value_by_path"] / 4
    assert theirs["_remove_extra_fields"] and not ours["_remove_extra_fields"]


async def calls_made_by(ask):
    called = Counter()
    sys.setprofile(lambda frame, event, _: called.update([frame.f_code.co_name] * (event == "call")))
    try:
        await done(ask())
    finally:
        sys.setprofile(None)
    return called


async def steps_of_the_walk(ask):
    called = await calls_made_by(ask)
    return called["_transform_typeddict"] + called["_async_transform_typeddict"]


class Answer(BaseModel):
    a: int


ASKS = {
    "chat": lambda client: client.chat.completions.create(model="m", messages=LONG),
    "chat, parse": lambda client: client.chat.completions.parse(model="m", messages=LONG, response_format=Answer),
    "responses": lambda client: client.responses.create(model="m", input=LONG),
    "responses, parse": lambda client: client.responses.parse(model="m", input=LONG, text_format=Answer),
}


@pytest.mark.parametrize("way", ["wrap", "instrument"])
@pytest.mark.parametrize("ask", ASKS.values(), ids=ASKS)
async def test_the_shortcut_is_in_use_with_this_sdk_and_sends_the_same(chat, ask, way, request):
    """It steps aside silently, so this is what tells that an SDK has changed."""
    chat.provider.always('{"a": 1}')
    by_bare = await steps_of_the_walk(lambda: ask(chat.bare()))
    if way == "instrument":
        request.addfinalizer(tryspan.uninstrument)
        tryspan.instrument()
    client = chat.wrap() if way == "wrap" else chat.bare()
    await done(ask(client))
    assert await steps_of_the_walk(lambda: ask(client)) < 10 < len(LONG) <= by_bare
    assert len({each.content for each in chat.provider.requests}) == 1


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
async def test_the_shortcuts_for_options_and_json_are_in_use_with_this_sdk(api, sync, provider, spans):
    sdk = Sdk(api, sync, provider, spans)
    provider.always("Hello")
    wrapped, bare = sdk.wrap(), sdk.bare()
    for client in (wrapped, bare):
        await sdk.ask(client)
    ours, theirs = await calls_made_by(lambda: sdk.ask(wrapped)), await calls_made_by(lambda: sdk.ask(bare))
    # Older releases leave the JSON to httpx.
    skipped = ["model_construct", *filter(theirs.get, ("openapi_dumps", "parse_response_json"))]
    assert [name for name in skipped if ours[name] >= theirs[name]] == []


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"timeout": 3},
        {"extra_headers": {"a": "b", "c": openai.NOT_GIVEN}, "extra_query": {}, "extra_body": {"a": 1}},
    ],
)
def test_the_options_are_those_that_the_sdk_makes(provider, monkeypatch, fields):
    seen, request = [], openai.OpenAI.request
    monkeypatch.setattr(openai.OpenAI, "request", lambda *args, **rest: seen.append(args[2]) or request(*args, **rest))
    provider.always("Hello")
    bare = provider.openai()
    for client in (bare, tryspan.wrap(bare), tryspan.wrap(bare)):
        client.chat.completions.create(model="m", messages=MESSAGES, **fields)
    theirs, ours, again = ({**vars(each), "post_parser": None} for each in seen)
    assert repr(ours) == repr(theirs) and seen[0].model_fields_set == seen[1].model_fields_set
    assert ours["params"] is not again["params"]


def test_a_field_that_the_walk_renames_is_left_to_it():
    class Inner(TypedDict):
        name: Annotated[str, PropertyInfo(alias="other")]

    class Streamed(TypedDict):
        renamed: list[Inner]
        plain: list[str]

    class Whole(Streamed):
        pass

    assert [fast_walk._is_sent_as_given(Streamed | Whole, name) for name in ("renamed", "plain")] == [False, True]


async def test_messages_that_change_while_a_call_waits_are_sent_as_they_were(provider):
    async def slow_key():
        await asyncio.sleep(0)
        return "sk-test"

    provider.script("Hello")
    client, messages = tryspan.wrap(provider.async_openai(api_key=slow_key)), [dict(each) for each in LONG]
    call = asyncio.ensure_future(client.chat.completions.create(model="m", messages=messages))
    await asyncio.sleep(0)
    messages[0]["content"] = "changed"
    messages.append(messages[0])
    await call
    assert json.loads(provider.requests[0].content)["messages"] == LONG


async def test_a_client_that_is_changed_between_calls_is_followed(chat):
    chat.provider.always("Hello")
    bare = chat.bare()
    client = chat.wrap(bare)
    await chat.ask(client)
    client.base_url, client.api_key = "https://other.example/v2", "sk-new"
    await chat.ask(client)
    bare._client.headers["x-late"] = "1"
    await chat.ask(client)
    bare._client.cookies.set("a", "b")
    await chat.ask(client, user="a longer body")
    _, moved, with_header, with_cookie = chat.provider.requests
    assert (moved.url, moved.key) == ("https://other.example/v2/chat/completions", "sk-new")
    assert (with_header.headers["x-late"], with_cookie.headers["cookie"]) == ("1", "a=b")


@pytest.mark.parametrize("cookies", [{}, {"a": "b"}])
def test_a_template_gives_the_request_that_httpx_builds(cookies):
    def anatomy(request):
        return request.url, request.headers.raw, request.content, request.extensions

    with httpx.Client(headers={"x-own": "1"}, cookies=cookies, base_url="https://y.example") as http:
        for url in ("https://x.example/a", "/a"):
            for number, content in enumerate((b"{}", "a longer body é", b"[]")):
                given = {"method": "POST", "url": url, "headers": {"a": str(number)}, "content": content}
                given |= {"timeout": number} if number else {}
                assert anatomy(templates.build_request(http, httpx, given)) == anatomy(http.build_request(**given))
                http.base_url = f"https://{number}.example"
