"""A program that forks in the middle of a call. Arguments: the server's URL, its protocol, and the cases."""

import asyncio
import gc
import json
import os
import sys
import threading
import time
import warnings

import openai
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import tryspan

url, protocol, *cases = sys.argv[1:]
PARENT = os.getpid()
warnings.simplefilter("ignore")  # a fork with threads, and the sockets that a child leaves open


def say(*words):
    os.write(1, json.dumps(words).encode() + b"\n")


class Spans(SpanProcessor):
    def on_end(self, span):
        if os.getpid() != PARENT:
            say("the child exported", span.name)


def new_client(kind, http_kind):
    provider = TracerProvider()
    provider.add_span_processor(Spans())
    http = http_kind(http1=protocol == "1", http2=protocol == "2", verify=False)
    return tryspan.wrap(
        kind(base_url=url, api_key="sk-test", http_client=http, max_retries=0), tracer_provider=provider
    )


def ask(client, model):
    return client.chat.completions.create(model=model, messages=[], stream=True)


def text_of(chunks):
    return "".join(each.choices[0].delta.content for each in chunks)


def fork(act, leave=os._exit):
    if (child := os.fork()) == 0:
        act()
        leave(0)
    say("the child left with", os.waitpid(child, 0)[1])


def in_threads(case):
    client, operation, held, heard = new_client(openai.OpenAI, openai.DefaultHttpxClient), tryspan.operation(), [], []
    bound = operation.bind(client)
    if case != "operation before the headers":
        held.append(ask(bound, "paused"))
    reader = threading.Thread(target=lambda: heard.extend(held[0] if held else ask(bound, "late")))
    if case != "collect":
        reader.start()
        time.sleep(0.1)
    acts = {"exit": int, "collect": lambda: (held.clear(), gc.collect()), "stream": lambda: held[0].close()}
    fork({**acts, "client": client.close}.get(case, operation.close), sys.exit if case == "exit" else os._exit)
    text_of(ask(client, "release"))
    reader.run() if case == "collect" else reader.join()
    return text_of(heard), operation.calls[0].state


async def in_tasks():
    client, operation = new_client(openai.AsyncOpenAI, openai.DefaultAsyncHttpxClient), tryspan.operation()
    stream = await ask(operation.bind(client), "paused")

    async def read(chunks):
        return text_of([each async for each in chunks])

    reader = asyncio.create_task(read(stream))
    await asyncio.sleep(0.05)
    fork(lambda: (operation.close(), asyncio.run(stream.close())))
    await read(await ask(client, "release"))
    return await reader, operation.calls[0].state


trace.set_tracer_provider(traced := TracerProvider())
traced.add_span_processor(Spans())
for case in cases:
    with tryspan.operation():  # which a child leaves when it exits
        say(case, *(asyncio.run(in_tasks()) if case == "async" else in_threads(case)))
