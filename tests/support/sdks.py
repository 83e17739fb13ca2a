"""One way to call each API, sync or async, so that every behaviour is tested once for all of them."""

import asyncio
import inspect
import itertools
import json
import ssl

import anthropic
import openai
from google import genai

import tryspan
from tryspan.http.transport import httpx_of
from tryspan.providers.gemini.seam import sdk_httpx

httpx = httpx_of(openai.DefaultHttpxClient)
APIS = ["chat", "responses", "anthropic", "gemini"]
PROMPT = "a private question"
MESSAGES = [{"role": "user", "content": PROMPT}]
KEYS = [f"sk-test-{name}-0123456789" for name in "abcde"]
OWN_KEY = "sk-test-own-0123456789"
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the CA files takes 20 ms for each client


async def done(value):
    return await value if inspect.isawaitable(value) else value


async def step(stream):
    """The next item, or None."""
    return await anext(stream, None) if hasattr(stream, "__anext__") else next(stream, None)


async def items(stream, into=None):
    into = [] if into is None else into
    while (item := await step(stream)) is not None:
        into.append(item)
    return into


async def close(thing):
    await done((getattr(thing, "aclose", None) or thing.close)())


class entered:
    """`with` or `async with`, whichever the manager takes."""

    def __init__(self, manager):
        self.manager = manager
        self.prefix = "__a" if hasattr(manager, "__aenter__") else "__"

    async def __aenter__(self):
        return await done(getattr(self.manager, self.prefix + "enter__")())

    async def __aexit__(self, *error):
        return await done(getattr(self.manager, self.prefix + "exit__")(*error))


async def eventually(condition, seconds=5):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.002)


def sse(*events):
    return [f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n".encode() for each in events]


def chunk(delta=None, reason=None, index=0, **fields):
    delta = {"content": delta} if isinstance(delta, str) else delta or {}
    choices = [{"index": index, "delta": delta, "finish_reason": reason}]
    return {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, **fields}


class Sdk:
    def __init__(self, api, sync, provider, spans):
        self.api, self.sync, self.provider, self.spans = api, sync, provider, spans
        self.package = "openai" if api in ("chat", "responses") else api
        self.module = anthropic if api == "anthropic" else openai
        self.APIError = self.module.APIError
        self.TimeoutError = self.module.APITimeoutError
        self.ConnectionError = self.module.APIConnectionError
        if api == "gemini":
            self.httpx = sdk_httpx()
            self.APIError = genai.errors.APIError
            self.TimeoutError, self.ConnectionError = self.httpx.TimeoutException, self.httpx.TransportError

    def bare(self, **options):
        make = getattr(self.provider, self.package if self.sync or self.api == "gemini" else f"async_{self.package}")
        return make(**{"api_key": OWN_KEY, **options})

    def wrap(self, client=None, **options):
        options = {"clock": self.provider.clock, "tracer_provider": self.spans.provider, **options}
        return tryspan.wrap(client or self.bare(), **options)

    def bare_at(self, url, **options):
        """A client on real sockets."""
        if self.api == "gemini":
            tls = {"verify": NO_TLS}
            http_options = {"base_url": url, "client_args": tls, "async_client_args": tls}
            return genai.Client(**{"api_key": OWN_KEY, "http_options": http_options, **options})
        http = (self.module.DefaultHttpxClient if self.sync else self.module.DefaultAsyncHttpxClient)(verify=NO_TLS)
        kind = type(self.bare())
        return kind(**{"base_url": url, "api_key": OWN_KEY, "http_client": http, **options})

    def wrap_at(self, url, **options):
        return self.wrap(self.bare_at(url), clock=None, **options)

    async def create(self, client, stream=False, model="m", **fields):
        if self.api == "chat":
            return await done(client.chat.completions.create(model=model, messages=MESSAGES, stream=stream, **fields))
        if self.api == "anthropic":
            return await done(
                client.messages.create(model=model, max_tokens=9, messages=MESSAGES, stream=stream, **fields)
            )
        if self.api == "gemini":
            models = (client if self.sync else client.aio).models
            create = models.generate_content_stream if stream else models.generate_content
            return await done(create(model=model, contents=PROMPT, **fields))
        return await done(client.responses.create(model=model, input=PROMPT, stream=stream, **fields))

    async def ask(self, client, stream=False, heard=None, **fields):
        """The text that the caller reads. `heard` gets its pieces, also if the call then fails."""
        reply = await self.create(client, stream, **fields)
        if not stream:
            return self.text_of(reply)
        heard = [] if heard is None else heard
        while (event := await step(reply)) is not None:
            heard.append(self.piece_of(event) or "")
        return "".join(heard)

    async def started(self, client, **fields):
        """A stream that has been read up to its first word."""
        stream = await self.create(client, True, **fields)
        while not self.piece_of(await step(stream)):
            pass
        return stream

    async def record(self, client, stream=False, **fields):
        """The record of one call. The caller gets an exception exactly when it failed."""
        with tryspan.operation() as operation:
            try:
                await self.ask(client, stream, **fields)
                raised = False
            except self.APIError:
                raised = True
        (record,) = operation.calls
        assert raised == (record.state == "failed")
        return record

    async def close(self, client):
        await close(client.aio if self.api == "gemini" and not self.sync else client)

    def text_of(self, reply):
        if self.api == "anthropic":
            return "".join(block.text for block in reply.content if block.type == "text")
        if self.api == "gemini":
            return "".join(part.text or "" for part in reply.candidates[0].content.parts if not part.thought)
        return reply.choices[0].message.content if self.api == "chat" else reply.output_text

    def piece_of(self, event):
        if self.api == "anthropic":
            return event.type == "content_block_delta" and getattr(event.delta, "text", None)
        if self.api == "gemini":
            return self.text_of(event)
        if self.api == "chat":
            return event.choices and event.choices[0].delta.content
        return event.type == "response.output_text.delta" and event.delta

    @property
    def keys_used(self):
        return [KEYS.index(each.key) if each.key in KEYS else each.key for each in self.provider.requests]

    @property
    def gaps(self):
        times = [each.at for each in self.provider.requests]
        return [later - earlier for earlier, later in itertools.pairwise(times)]
