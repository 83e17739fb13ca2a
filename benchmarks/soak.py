"""A soak, then sizes and endless replies: `python run.py bench soak [--calls N]`. Linux only."""

import argparse
import asyncio
import ctypes
import gc
import itertools
import json
import math
import os
import random
import resource
import sys
import threading
import time
from array import array
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import anthropic
import openai
import provider
from google import genai
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from provider import Weather, control, words

import tryspan
from tryspan.testing import FakeLLM, Step, faults

ROUNDS, THREADS, TASKS = 10, 8, 1000
MEMORY_CAP = 1024**3
MESSAGES = [{"role": "user", "content": "Hi"}]
WHOLE = tryspan.SpendLimit(cost=1e9)
TENANTS = [tryspan.SpendLimit(tokens=10**12, period=5) for _ in range(50)]
failures = []


def check(holds, claim):
    print(f"{'ok  ' if holds else 'FAIL'} {claim}", flush=True)
    failures.extend([] if holds else [claim])


class Tally(SpanProcessor):
    def __init__(self):
        self.open, self.counts, self.lock = set(), Counter(), threading.RLock()
        self.costs = array("d")  # not a running sum: the garbage collector can end a span in the middle of a `+=`

    def on_start(self, span, parent_context=None):
        self.open.add(span.context.span_id)

    def on_end(self, span):
        with self.lock:
            self.counts["ended twice"] += span.context.span_id not in self.open
            self.open.discard(span.context.span_id)
            self.counts["attempts" if span.name.startswith("attempt") else span.attributes["tryspan.state"]] += 1
            self.counts["by a fallback"] += (
                "tryspan.attempts" in span.attributes and "tryspan.fallback" in span.attributes
            )
            self.costs.extend(filter(None, [span.attributes.get("gen_ai.usage.cost")]))


async def one_call(clients, sync, number):
    """Written once: for sync clients, `tryspan.drive` runs it."""

    async def done(value):
        return value if sync else await value

    chance, (gpt, claude, gemini) = random.Random(number), clients
    stream, models = chance.random() < 0.7, (gemini if sync else gemini.aio).models
    create, fields = chance.choice(
        [
            (gpt.chat.completions.create, {"messages": MESSAGES, "stream": stream}),
            (gpt.responses.create, {"input": "Hi", "store": False, "stream": stream}),
            (claude.messages.create, {"messages": MESSAGES, "max_tokens": 9, "stream": stream}),
            (models.generate_content_stream if stream else models.generate_content, {"contents": "Hi"}),
        ]
    )
    operation = tryspan.operation(spend_limit=TENANTS[number % len(TENANTS)], attributes={"tenant": number % 2000})
    with suppress(openai.APIError, anthropic.APIError, genai.errors.APIError), operation:
        reply = await done(create(model="words-8", **fields))
        fate = chance.choice(["read"] * 7 + ["close", "drop", "drop in a cycle"]) if stream else None
        for _ in range(99 if fate == "read" else 2 if fate else 0):
            if (next(reply, None) if sync else await anext(reply, None)) is None:
                break
        if fate == "close":
            await done((getattr(reply, "aclose", None) or reply.close)())
        elif fate == "drop in a cycle":
            cycle = [reply]
            cycle.append(cycle)
        elif fate != "drop" and tryspan.record(reply).text != words(8):
            failures.append(f"call {number} gave a wrong answer")


def gauges():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or free memory that the allocator keeps would look like a slow leak
    megabytes = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
    return round(megabytes), len(os.listdir("/proc/self/fd")), len(asyncio.all_tasks()), threading.active_count()


async def soak(url, calls):
    tally, tracers = Tally(), TracerProvider()
    tracers.add_span_processor(tally)
    options = {
        "keys": ["sk-soak-dead", "sk-soak-one", "sk-soak-two"],
        "retry": tryspan.Retry(max_attempts=2, initial_backoff=0.001),
        "spend_limit": WHOLE,
        "prices": {"words-8": tryspan.Price(input=1, output=5)},
        "cost_by": "tenant",
        "tracer_provider": tracers,
        "meter_provider": MeterProvider([InMemoryMetricReader()]),
    }
    # With 1,000 connections opening at once, a connect timeout would be an attempt that the server never saw.
    kinds = (openai.OpenAI, anthropic.Anthropic, openai.AsyncOpenAI, anthropic.AsyncAnthropic)
    bare = [kind(base_url=url, api_key="x", timeout=120) for kind in kinds]
    google = genai.Client(api_key="x", http_options={"base_url": url, "timeout": 120_000})
    # Each falls back to the other of its kind and then to Gemini, and Gemini to itself.
    others = [[bare[index ^ 1], google] for index in range(len(bare))] + [[None]]
    *clients, gemini = (
        tryspan.wrap(client, fallbacks=[tryspan.Fallback(each, model="words-8") for each in after], **options)
        for client, after in zip([*bare, google], others, strict=True)
    )
    control(url, Weather(overloaded=0.05, dies_early=0.05, cut_half_way=0.03, dead_keys=["sk-soak-dead"]))
    numbers, share, seen = itertools.count(), calls // ROUNDS // 2, []

    async def task(mine):
        for number in mine:
            await one_call([*clients[2:], gemini], False, number)

    print("| calls | memory, MB | descriptors | tasks | threads |\n|--:|--:|--:|--:|--:|")
    with ThreadPoolExecutor(THREADS) as threads:
        for done in range(1, ROUNDS + 1):
            blocking = partial(one_call, [*clients[:2], gemini], True)
            list(threads.map(tryspan.drive, map(blocking, itertools.islice(numbers, share))))
            mine = itertools.islice(numbers, share)
            await asyncio.gather(*(task(mine) for _ in range(TASKS)))
            gc.collect()
            await asyncio.sleep(0.5)  # for the dropped streams to close
            seen.append(gauges())
            print(f"| {done * share * 2} | {' | '.join(map(str, seen[-1]))} |", flush=True)
    early, late = (list(map(max, zip(*half, strict=True))) for half in (seen[: ROUNDS // 2], seen[ROUNDS // 2 :]))
    check(
        late[0] <= early[0] * 1.05, f"memory is flat: at most {early[0]} MB in the first half, {late[0]} in the second"
    )
    check(late[1] <= early[1] + 2 * THREADS and late[2] == 1, "descriptors and tasks are flat")
    check(not tally.open and not tally.counts.pop("ended twice"), f"every span ended once: {dict(+tally.counts)}")
    requests = control(url)["requests"]
    check(tally.counts["attempts"] == requests, f"attempt spans equal the {requests} requests that the server saw")
    dollars = math.fsum(tally.costs)
    check(math.isclose(WHOLE.spent, dollars), f"the limit has counted ${WHOLE.spent:.6f}, and the spans ${dollars:.6f}")
    for client in (*clients, gemini):
        await (client.close() or asyncio.sleep(0))
    await gemini.aio.aclose()
    await asyncio.sleep(0.5)
    check(control(url)["connections"] == 0, "closing the clients leaves no connection")


def frame(text, reason=None):
    choices = [{"index": 0, "delta": {"content": text}, "finish_reason": reason}]
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}
    return b"data: %b\n\n" % json.dumps(chunk).encode()


def read(step, stream=True):
    """CPU seconds to read this reply, and how the call ended."""
    client, started = tryspan.wrap(FakeLLM(step).openai(max_retries=0)), time.process_time()
    with tryspan.operation() as operation, suppress(openai.APIError):
        for _ in client.chat.completions.create(model="m", messages=MESSAGES, stream=stream):
            pass
    return time.process_time() - started, operation.calls[0].category or operation.calls[0].state


def sizes():
    def many_chunks(scale):
        return [frame("word ")] * 10_000 * scale + [frame("", "stop")]

    def one_frame_in_small_pieces(scale):
        whole = frame("x" * 1_000_000 * scale, "stop")
        return [whole[start : start + 64] for start in range(0, len(whole), 64)]

    for make in (many_chunks, one_frame_in_small_pieces):
        (small, _), (large, state) = (min(read(Step(raw=(200, make(scale)))) for _ in range(3)) for scale in (1, 10))
        check(
            state == "completed" and large < 15 * small,
            f"{make.__name__}: 10 times the size takes {large / small:.1f} times as long",
        )


ENDLESS = {
    "an endless stream of text": lambda: read(Step(raw=(200, itertools.repeat(frame("word " * 10) * 100)))),
    "an endless stream of empty events": lambda: read(Step(raw=(200, itertools.repeat(frame("") * 100)))),
    "an endless frame": lambda: read(faults.limit()),
    "an endless body": lambda: read(faults.limit(), stream=False),
    "an endless error body": lambda: read(Step(raw=(400, itertools.repeat(b"x" * 65536)))),
    "JSON a million levels deep": lambda: read(Step(raw=(200, [b'data: {"a":' + b"[" * 10**6 + b"\n\n"]))),
}


def under_the_cap(name):
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    return ENDLESS[name]()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=100_000)
    calls = parser.parse_args().calls
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with provider.running() as url:
        asyncio.run(soak(url, calls))
    sizes()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as apart:
        for name, (seconds, category) in zip(ENDLESS, apart.map(under_the_cap, ENDLESS), strict=True):
            check(
                category in ("limit", "protocol", "invalid_request") and seconds < 30,
                f"{name}: {category} after {seconds:.1f} s",
            )
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
