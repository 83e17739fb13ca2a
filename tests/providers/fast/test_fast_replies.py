"""Speed never changes what the caller gets: the wrapped client against the bare SDK, on odd and invalid data too."""

import copy
import json
import random

import openai
import pytest
from pydantic import BaseModel
from support.sdks import Sdk, items, sse

import tryspan
from tryspan.providers.fast import replies as building, streams
from tryspan.testing import replies

pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings", "ignore:.*is not a valid")
ANSWER = replies.tool_call("f", {"a": 1}, text="one two three").replace(reasoning="Hmm")
ODD = [None, 12, "12", 1.5, 1.0, True, "", "é\ud83c", [], [None], {}, {"x": 1}, 10**30]
UNASKED = tryspan.StreamGuard(ask_usage=False)


def anatomy(value):
    """All that a caller can tell about a result."""
    if isinstance(value, BaseModel):
        fields = {name: each for name, each in vars(value).items() if name != "sdk_http_response"}
        return (
            type(value),
            anatomy(fields),
            anatomy(value.model_extra),
            value.model_fields_set,
            value.__pydantic_private__,
        )
    if isinstance(value, dict):
        return [(name, anatomy(each)) for name, each in value.items()]
    return [anatomy(each) for each in value] if isinstance(value, list) else (type(value), value)


def bent(data, chance):
    """With one field somewhere added, dropped or given an odd value."""
    data, places = copy.deepcopy(data), []

    def collect(value):
        if isinstance(value, dict):
            places.append(value)
        for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
            collect(each)

    collect(data)
    place = chance.choice(places)
    name = chance.choice([*place, *place, "unknown", "_private", "model_fields"])
    place.pop(name, None) if chance.random() < 0.2 else place.update({name: copy.deepcopy(chance.choice(ODD))})
    return data


async def wire_of(sdk, stream):
    """The scripted answer, as data."""
    heard = []

    async def overhear(call, next):
        reply = await next(call)
        while reply.body and (frame := await reply.body.read()):
            heard.append(frame.partition(b"data: ")[2].strip().decode())
        heard.extend([reply.content.decode()] if reply.content else [])
        return reply

    sdk.provider.script(ANSWER)
    await sdk.ask(sdk.wrap(middleware=[overhear], stream=UNASKED), stream)
    return [each if each == "[DONE]" else json.loads(each) for each in heard]


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_the_caller_gets_the_objects_of_the_slow_path(sdk, stream):
    events, chance, compared = await wire_of(sdk, stream), random.Random(7), 0
    bare = sdk.bare()
    wrapped = sdk.wrap(bare, stream=UNASKED, retry=tryspan.Retry(max_attempts=1), breaker=None)

    async def read(client):
        reply = await sdk.create(client, stream)
        return await items(reply) if stream else [reply]

    for round in range(40 if stream else 80):
        odd = [
            bent(each, chance) if round and each != "[DONE]" and chance.random() < 1.5 / len(events) else each
            for each in events
        ]
        names = [b"event: %b\n" % each["type"].encode() if "type" in each else b"" for each in events]
        content = (
            [name + frame for name, frame in zip(names, sse(*odd), strict=True)]
            if stream
            else json.dumps(odd[0]).encode()
        )
        sdk.provider.always(replies.http(content=content, headers={"x-request-id": "r", "request-id": "r"}))
        try:
            theirs = await read(bare)
        except (ValueError, TypeError, AttributeError):
            continue  # the bare SDK cannot read it
        try:
            ours = await read(wrapped)
        except tryspan.Error:
            continue  # the change broke the answer, and the guard said so
        assert anatomy(ours) == anatomy(theirs)
        assert ours == theirs and [each.model_dump() for each in ours] == [each.model_dump() for each in theirs]
        compared += 1
    assert compared >= 15


async def test_the_shortcuts_are_in_use_with_this_sdk(sdk, monkeypatch):
    """They step aside silently, so this is what tells that an SDK has changed."""
    built, original = [], streams._Events.__init__
    monkeypatch.setattr(streams._Events, "__init__", lambda *args, **kwargs: built.append(original(*args, **kwargs)))
    monkeypatch.setattr(building, "_builders", {})
    sdk.provider.always("one two")
    for stream in (True, False):
        await sdk.ask(sdk.wrap(), stream)
    assert len(built) == 1
    assert sdk.api == "gemini" or sum(bool(build) for _, build in building._builders.values()) >= 2


def test_an_integer_too_big_for_a_float_stays_one(provider):
    times = [1, 2, 10**30]
    whole = {
        "id": "r",
        "object": "response",
        "model": "m",
        "output": [{"type": "reasoning", "id": "t", "summary": []}],
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }
    provider.script(*(replies.http(json={**whole, "created_at": each}) for each in times))
    client = tryspan.wrap(provider.openai())
    assert [client.responses.create(model="m", input="?").created_at for _ in times] == times


def test_a_builder_that_differs_from_the_sdk_is_not_used(monkeypatch):
    monkeypatch.setattr(building, "_builders", {})
    data = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": []}
    kind = openai.types.chat.ChatCompletionChunk

    def changed_sdk(data):
        return kind.construct(**{**data, "model": "renamed"})

    assert [building.build(kind, changed_sdk, data).model for _ in range(2)] == ["renamed"] * 2


def test_a_reply_that_the_sdk_refuses_is_refused(provider):
    """It checks this field before it builds anything."""
    text = {"format": {"type": "json_schema", "name": "n", "schema": {}, "strict": 1}}
    whole = {"id": "r", "object": "response", "created_at": 1, "model": "m", "tools": [], "tool_choice": "auto"}
    whole |= {"parallel_tool_calls": True, "output": [{"type": "reasoning", "id": "t", "summary": []}]}
    odd = {**whole, "output": [{"type": "configuration_update", "id": "c", "text": text}]}

    def results(client):
        for each in (whole, whole, odd):
            provider.script(replies.http(json=each, headers={"x-request-id": "r"}))
            try:
                yield anatomy(client.responses.create(model="m", input="?"))
            except openai.APIResponseValidationError:
                yield "refused"

    assert list(results(tryspan.wrap(provider.openai()))) == list(results(provider.openai()))


async def test_gemini_drops_unknown_fields_and_parses_as_before(sync, provider, spans):
    class Answer(BaseModel):
        a: int

    sdk, config = Sdk("gemini", sync, provider, spans), {"response_schema": Answer}
    candidate = {"content": {"role": "model", "parts": [{"text": '{"a": 1}'}]}, "finishReason": "STOP"}
    for usage in ({"promptTokenCount": 1}, {"promptTokenCount": 1, "newField": 2}):
        provider.always(replies.http(json={"candidates": [candidate], "usageMetadata": usage}))
        ours, theirs = await sdk.create(sdk.wrap(), config=config), await sdk.create(sdk.bare(), config=config)
        assert anatomy(ours) == anatomy(theirs) and ours.parsed == Answer(a=1)
