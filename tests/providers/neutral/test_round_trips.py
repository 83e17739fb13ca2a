"""Seeded properties: a request or an answer keeps its meaning through any API, and no JSON crashes a reader."""

import copy
import json
import random
from itertools import product

import pytest

from tryspan.core.errors import Skipped
from tryspan.core.json_values import as_object, dumps, loads
from tryspan.core.prompt import Function, FunctionCall, FunctionResult, JsonOutput, Media, Message, Prompt, Text
from tryspan.core.values import Outcome, State, ToolCall, Usage
from tryspan.providers.anthropic.messages import Messages
from tryspan.providers.anthropic.requests import MAX_TOKENS
from tryspan.providers.gemini.generate import GenerateContent
from tryspan.providers.neutral.conversation import Conversation
from tryspan.providers.openai.chat import Chat
from tryspan.providers.openai.responses import Responses
from tryspan.streams.events import Kind
from tryspan.streams.reader import StreamReader
from tryspan.streams.sse import Framing

DIALECTS = [Chat(), Responses(), Messages(), GenerateContent()]
PAIRS = list(product(DIALECTS, DIALECTS))
WORDS = ["tide", "Größe", "潮", "😀", 'a "b"', "line\nbreak", "\\", "{}", "data: x"]


def words(chance):
    return " ".join(chance.choices(WORDS, k=chance.randint(1, 4)))


def schema(chance):
    properties = {name: {"type": chance.choice(["string", "integer"])} for name in chance.sample(WORDS, 2)}
    properties["minimum"] = {"type": "array", "items": {"type": "string"}}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def said(chance, media):
    makers = [
        lambda: Media("", True, "image/png", data="aGk="),
        lambda: Media("", True, "image/jpeg", url="https://images.example/a.jpg?size=2"),
        lambda: Media("", False, "application/pdf", data="JVBERg=="),
    ]
    return [Text(words(chance)), *([chance.choice(makers)()] if chance.random() < media else [])]


def random_prompt(chance):
    strict, messages = chance.random() < 0.3, [Message("user", said(chance, 0.4))]
    tools = [Function(f"f{n}", words(chance), schema(chance), strict) for n in range(chance.randint(0, 3))]
    for _ in range(chance.randint(0, 4)):
        ids = chance.sample(["a", "b", "x.1", "x:1", "long" * 15], chance.randint(0, len(tools)))
        calls = [FunctionCall(each, chance.choice(tools).name, {words(chance): [1, None, 2**70]}) for each in ids]
        results = [FunctionResult(each, said(chance, 0.1), chance.random() < 0.2) for each in ids]
        chance.shuffle(results)
        messages.append(Message("assistant", [Text(words(chance))] * (not calls or chance.random() < 0.5) + calls))
        messages.append(Message("user", results + said(chance, 0.2) * (not calls or chance.random() < 0.3)))
    choice = chance.choice(["auto", "none", "required"]) if tools else "auto"
    return Prompt(
        [Text(words(chance)) for _ in range(chance.randint(0, 2))],
        messages,
        tools,
        choice,
        tools[0].name if choice == "required" and chance.random() < 0.5 else "",
        chance.random() < 0.15,
        chance.choice([None, None, None, JsonOutput(), JsonOutput(schema(chance), True)]),
        chance.choice([None, 50]),
        ["END"] * (chance.random() < 0.15),
    )


def meaning(prompt):
    """All that the model is told, without what the APIs spell differently."""

    def part(each):
        if isinstance(each, FunctionCall):
            return each.name, as_object(each.arguments)
        return each.text if isinstance(each, Text) else (each.mime_type, each.data, each.url)

    def result(each):
        first, *rest = map(part, each.parts)
        return each.name, "Error: " * each.is_error + first, rest

    read = Conversation(copy.deepcopy(prompt))
    turns = [(turn.by_user, list(map(result, turn.results)), list(map(part, turn.parts))) for turn in read.turns]
    strictness_shows = prompt.tool_choice == "auto"  # Gemini's other modes have no such choice
    tools = [(each.name, each.description, each.parameters, each.strict and strictness_shows) for each in prompt.tools]
    options = prompt.tool_choice, prompt.forced_tool, read.single_call, prompt.output, prompt.stops
    return "\n\n".join(read.instructions), turns, tools, options, prompt.max_tokens or MAX_TOKENS


def through(dialect, prompt):
    body = dialect.api.write(Conversation(copy.deepcopy(prompt)), "openai")
    return dialect.prompt(loads(dumps(body)))


@pytest.mark.parametrize(("caller", "target"), PAIRS, ids=repr)
def test_a_request_keeps_its_meaning_there_and_back(caller, target):
    translated = 0
    for seed in range(120):
        prompt = random_prompt(random.Random(seed))
        try:
            there = through(target, through(caller, prompt))
        except Skipped:
            continue
        assert meaning(there) == meaning(through(caller, there)) == meaning(prompt), seed
        translated += 1
    assert translated > 50


def random_outcome(chance):
    state = chance.choice([State.COMPLETED] * 3 + [State.TRUNCATED, State.REFUSED])
    count = chance.randint(0, 3) if state is State.COMPLETED else 0
    calls = tuple(ToolCall(f"id{n}", "tide", json.dumps({words(chance): n})) for n in range(count))
    usage = Usage(100, 20, chance.choice([0, 60]), 0, chance.choice([0, 8]))
    return Outcome(state, words(chance) * (not calls or chance.random() < 0.5), calls, usage)


def whole(dialect, outcome, _chance):
    read, failure = dialect.read_whole(dumps(dialect.writer({}, "1", "m", 1).write(outcome)))
    assert failure is None
    return read


def streamed(dialect, outcome, chance):
    writer = dialect.writer({"stream_options": {"include_usage": True}}, "1", "m", 1)
    blocks = [(Kind.TEXT, "", "", outcome.text)] * bool(outcome.text)
    events = list(writer.start())
    for kind, id, name, text in blocks + [(Kind.TOOL, c.id, c.name, c.arguments) for c in outcome.tool_calls]:
        cut = chance.randint(1, len(text))
        events += [*writer.open(kind, id, name), *writer.add(text[:cut]), *writer.add(text[cut:])]
    events += writer.finish(outcome.state, outcome.usage)
    machine = dialect.machine({}, require_reason=True, max_chars=10**6)
    reader = StreamReader(dialect, machine, max_events=1000, hide_usage=False, scrub=bytes)
    reader.feed(b"".join(map(Framing.encode, events)))
    while reader.blocks:
        reader.step()
    reader.end()
    return machine.outcome()


@pytest.mark.parametrize(("caller", "target"), PAIRS, ids=repr)
def test_an_answer_keeps_its_meaning_there_and_back(caller, target):
    def told(outcome):
        calls = [(each.id, each.name, json.loads(each.arguments)) for each in outcome.tool_calls]
        return outcome.state, outcome.text, calls, outcome.usage

    for seed in range(60):
        chance = random.Random(seed)
        outcome = first = random_outcome(chance)
        for dialect in (target, caller, target):
            outcome = chance.choice([whole, streamed])(dialect, outcome, chance)
            assert told(outcome) == told(first), seed


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize("caller", DIALECTS, ids=repr)
def test_any_json_is_translated_or_skipped(caller):
    junk = [None, True, 0, 1.5, "", "x", [], [[]], [None], ["x"], [{}], {}, {"type": []}, {"type": "function"}]
    for seed in range(400):
        chance = random.Random(seed)
        try:
            body = loads(dumps(caller.api.write(Conversation(random_prompt(chance)), "openai")))
        except Skipped:
            continue
        for holder, key in chance.sample(list(places_in(body)), 2):
            holder[key] = copy.deepcopy(chance.choice(junk))
        caller.api.without_translated({**body, "thinking": {"type": "enabled"}}, b"tryspan_")
        for target in DIALECTS:
            try:
                assert dumps(target.api.write(Conversation(caller.prompt(body)), "openai")), seed
            except Skipped as reason:
                assert not any(word in str(reason) for word in WORDS[1:]), seed
