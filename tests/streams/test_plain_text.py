"""The short way for plain text, in an event or a whole reply, gives what the long way gives."""

import json
import random

import pytest

import tryspan
from tryspan import Chain, Classify, StreamGuard, drive
from tryspan.providers import dialect
from tryspan.providers.routes import route_of
from tryspan.streams.reader import StreamReader
from tryspan.testing import ScriptedTransport, call_to, replies

PATHS = ["/chat/completions", "/responses", "/v1/messages"]
NAMES = ["error", "usage", "index", "finish_reason", "type", "object", "refusal", "content", "text", "delta", "x_groq"]
VALUES = [None, 0, 1, "", "stop", "error", "length", {"message": "no"}, {"prompt_tokens": 3}, [], ["x"]]


def play(path, step, layers):
    transport, read = ScriptedTransport(step), []
    with tryspan.operation(id="x") as operation:
        try:
            reply = Chain(layers, transport, clock=transport.clock).run_sync(
                call_to(f"http://x{path}", {"stream": True})
            )
            while data := drive(reply.body.read()):
                read.append(data)
        except tryspan.Error as error:
            read.append(str(error))
    return operation.calls[0], read


def bent(frame, chance, names=NAMES):
    head, brace, rest = frame.partition(b"{")
    root = place = json.loads(brace + rest)
    while chance.random() < 0.6:
        inner = [each for each in place.values() if type(each) is dict] + place.get(
            "choices", place.get("candidates", [])
        )
        place = chance.choice(inner or [place])
    place[chance.choice(names)] = chance.choice(VALUES)
    return head + json.dumps(root).encode() + b"\n\n"


@pytest.mark.parametrize("path", PATHS)
def test_both_ways_agree_on_odd_events_and_at_the_limits(path, monkeypatch):
    frames, chance = play(path, "one two three four five", [])[1], random.Random(path)
    texts = [place for place, frame in enumerate(frames) if b'"three "' in frame or b'"four "' in frame]
    taken, short_way = [], StreamReader._pass_text
    for _ in range(150):
        odd, place = list(frames), chance.choice(texts)
        odd[place] = bent(odd[place], chance)
        step = replies.http(content=odd if chance.random() < 0.5 else b"".join(odd))
        layers = [StreamGuard(**chance.choice([{}, {}, {"max_text_chars": 15}, {"max_events": 5}])), Classify()]
        monkeypatch.setattr(StreamReader, "_pass_text", lambda *given: taken.append(short_way(*given)) or taken[-1])
        quickly = play(path, step, layers)
        monkeypatch.setattr(StreamReader, "_pass_text", lambda *_: False)
        assert quickly == play(path, step, layers), odd[place]
    assert sum(taken) > 150


@pytest.mark.parametrize("path", ["/chat/completions", "/v1/messages", "/v1beta/models/m:generateContent"])
def test_both_ways_agree_on_odd_whole_replies(path, monkeypatch):
    url, chance = f"http://x{path}", random.Random(path)
    content = Chain([Classify()], ScriptedTransport("one two")).run_sync(call_to(url, {})).content
    read, taken, short_way = route_of("POST", url, "").dialect.read_whole, [], dialect.plain_outcome
    for _ in range(400):
        odd = bent(
            content, chance, [*NAMES, "id", "model", "stop_reason", "finishReason", "input_tokens", "prompt_tokens"]
        )
        body = chance.choice([{}, {}, {"n": 2, "generationConfig": {"candidateCount": 2}}])
        monkeypatch.setattr(dialect, "plain_outcome", lambda *given: taken.append(short_way(*given)) or taken[-1])
        quickly = read(odd, body)
        monkeypatch.setattr(dialect, "plain_outcome", lambda *_: None)
        slowly = read(odd, body)
        assert quickly == slowly and getattr(quickly[0].usage, "raw", None) == getattr(slowly[0].usage, "raw", None), (
            odd
        )
    assert sum(map(bool, taken)) > 100
