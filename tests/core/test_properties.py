"""Seeded properties, most of them on a `Chain` with no SDK."""

import asyncio
import itertools
import json
import random
from collections import Counter
from math import inf

import pytest
from support.sdks import KEYS, Sdk

import tryspan
from tryspan import Chain, Classify, Keys, Retry, StreamGuard, drive
from tryspan.testing import FakeClock, ScriptedTransport, call_to, faults, replies

URLS = {
    "chat": "https://api.openai.com/v1/chat/completions",
    "responses": "https://api.openai.com/v1/responses",
    "anthropic": "https://api.anthropic.com/v1/messages",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent",
}
# The frame that says that the answer is over.
FINISH = (b'"finish_reason":"tool_calls"', b"response.completed", b'"stop_reason":"tool_use"', b"finishReason")
ANSWER = replies.tool_call("note", '{"text": "東京 🌊"}', text="Größe zwei 🌊\u2028 drei")


def play(url, transport, layers, stream=True):
    """The record, and the bytes that reached the caller."""
    read = b""
    with tryspan.operation(id="x") as operation:
        try:
            reply = Chain(layers, transport, clock=transport.clock).run_sync(
                call_to(url, {"model": "m", "stream": stream})
            )
            while reply.body and (data := drive(reply.body.read())):
                read += data
            raised = False
        except tryspan.Error:
            raised = True
    assert raised == (operation.calls[0].state == "failed")
    assert transport.open_replies == 0
    return operation.calls[0], read


def guarded(url, pieces, **changes):
    step = replies.http(content=[piece for piece in pieces if piece]).replace(**changes)
    return play(url, ScriptedTransport(step), [StreamGuard(ask_usage=False), Classify()])


def wire_of(url):
    return play(url, ScriptedTransport(ANSWER), [])[1]


@pytest.mark.parametrize("url", URLS.values(), ids=URLS)
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_any_split_gives_the_same_record(url, newline):
    plain = wire_of(url)
    wire, chance = plain.replace(b"\n", newline), random.Random(1)
    expected = guarded(url, [plain])
    assert (expected[0].text, expected[1]) == (ANSWER.text, plain)
    assert json.loads(expected[0].tool_calls[0].arguments) == {"text": "東京 🌊"}
    for count in [len(wire) - 1, *(chance.randrange(1, 200) for _ in range(25))]:
        cuts = [0, *sorted(chance.sample(range(1, len(wire)), count)), len(wire)]
        assert guarded(url, [wire[start:end] for start, end in itertools.pairwise(cuts)]) == expected


@pytest.mark.parametrize("url", URLS.values(), ids=URLS)
def test_a_stream_cut_at_any_byte_before_its_finish_fails(url):
    wire, chance = wire_of(url), random.Random(2)
    finish = wire.index(b"}\n\n", max(wire.find(mark) for mark in FINISH)) + 1
    for length in range(finish):
        record, _ = guarded(url, [wire[:length]], breaks=chance.choice([None, None, "reset", "stall"]))
        assert record.state == "failed", wire[:length]
        assert (record.text, record.tool_calls) == (None, ())
        assert record.category in ("stream_interrupted", "timeout")
        assert ANSWER.text.startswith(record.partial_text)
    assert guarded(url, [wire[:finish]])[0].state == "completed"


def any_step(chance):
    text = chance.choice(["", "", "", "some text"])
    return chance.choice(
        [
            faults.rate_limited(chance.choice([None, 0, 1, 30, 500])),
            faults.rate_limited(chance.random() * 10),
            faults.overloaded(chance.choice([None, 2])),
            faults.auth(),
            faults.permission(),
            faults.quota_exhausted(),
            faults.timeout(),
            faults.connection(sent=chance.random() < 0.5),
            faults.cut_stream(text),
            faults.stalled_stream(text),
            faults.keep_alives(text),
            faults.error_in_stream(text, category=chance.choice(["rate_limited", "auth", "server_error"])),
            replies.text("fine", latency=chance.random() * 20, interval=chance.random() * 5),
        ]
    )


def test_no_fault_sequence_passes_the_bound_on_requests_or_the_deadline():
    at_the_bound = 0
    for seed in range(400):
        chance = random.Random(seed)
        attempts, keys, deadline = chance.randint(1, 5), KEYS[: chance.randint(1, 5)], chance.choice([1, 10, 60, 300])
        transport = ScriptedTransport(clock=FakeClock(seed))
        transport.always(lambda _, chance=chance: any_step(chance))
        retry = Retry(max_attempts=attempts, deadline=deadline, attempt_timeout=chance.choice([None, 7]))
        chain = Chain([retry, Keys(keys), StreamGuard(idle_timeout=12), Classify()], transport, clock=transport.clock)
        for _ in range(4):  # later calls meet the benches that earlier ones left
            sent, start = len(transport.requests), transport.clock.now()
            with tryspan.operation() as operation:
                try:
                    reply = chain.run_sync(call_to(URLS["chat"], {"model": "m", "stream": chance.random() < 0.5}))
                    while reply.body and drive(reply.body.read()):
                        pass
                except tryspan.Error as error:
                    assert error.stop_reason, seed
            made = operation.calls[0].attempts
            assert 1 <= len(made) == len(transport.requests) - sent <= attempts + len(keys) - 1, seed
            assert transport.clock.now() - start <= deadline + 1e-6, seed
            for index, attempt in enumerate(made):
                if attempt.category in ("auth", "permission", "quota_exhausted"):
                    assert attempt.key_id not in [later.key_id for later in made[index + 1 :]], seed
            at_the_bound += len(made) == attempts + len(keys) - 1 > attempts
        assert transport.open_replies == 0
    assert at_the_bound > 10


@pytest.mark.parametrize("seed", range(40))
async def test_the_bounds_hold_with_every_layer_and_calls_at_once(provider, spans, seed):
    chance, sdk = random.Random(seed), Sdk("chat", False, provider, spans)
    attempts, keys, deadline = chance.randint(1, 4), KEYS[: chance.randint(1, 4)], chance.choice([None, 10, 60, 300])
    provider.always(lambda _: any_step(chance))
    hedge = chance.choice([None, None, tryspan.Hedge(after=3, share=1)])
    client = sdk.wrap(
        keys=keys,
        retry=Retry(
            max_attempts=attempts,
            deadline=deadline,
            attempt_timeout=None if deadline else 99,
            budget=chance.choice([3, 100]),
        ),
        stream=StreamGuard(idle_timeout=12),
        pace=tryspan.Pace(max_concurrent=chance.choice([None, 3]), requests_per_minute=chance.choice([None, 30])),
        breaker=tryspan.Breaker(failures=chance.choice([None, 2])),
        fallbacks=[tryspan.Fallback(model=model) for model in "bc"[: chance.randint(0, 2)]],
        hedge=hedge,
    )

    async def calls():
        for _ in range(2):
            start = provider.clock.now()
            record = await sdk.record(client, chance.random() < 0.5)
            assert provider.clock.now() - start <= (deadline or inf) + 0.01
            assert record.state != "failed" or record.stop_reason
            to_each = Counter(attempt.target for attempt in record.attempts)
            assert max(to_each.values(), default=0) <= attempts + len(keys) - 1 + bool(hedge)

    await asyncio.gather(*(calls() for _ in range(8)))
    assert provider.open_replies == 0
