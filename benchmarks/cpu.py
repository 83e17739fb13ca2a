"""Client CPU for each call, as a ratio to the bare SDK: `python run.py bench cpu [--only WORD] [--peers]`.

Each contender has a process of its own, since instrumentors patch the SDK. Rounds of the contender and of the bare SDK
alternate, and the figure is the median of the ratios of neighbouring rounds. Spans and metrics are on: spans go through
a batch processor to an exporter that drops them.
"""

import argparse
import asyncio
import inspect
import itertools
import logging
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from importlib import import_module

import provider
from provider import Weather, control, words

INSTRUMENTORS = {
    "official OTel": "opentelemetry.instrumentation.genai.openai:OpenAIInstrumentor",
    "OpenLLMetry": "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
    "OpenInference": "openinference.instrumentation.openai:OpenAIInstrumentor",
}
PEERS = [*INSTRUMENTORS, "LiteLLM Router"]
INSTRUMENTED = "tryspan.instrument()"
ROUND_SECONDS = 0.06


def conversation(messages):
    def turn(n):
        call = {"id": f"call_{n}", "type": "function", "function": {"name": "tool_1", "arguments": '{"city": "Cork"}'}}
        return [
            {"role": "user", "content": words(40)},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": words(60)},
        ]

    return [{"role": "system", "content": words(200)}, *(each for n in range(messages // 3) for each in turn(n))]


def functions(count):
    properties = {name: {"type": "string", "description": words(8)} for name in ("city", "date", "unit")}
    schema = {"type": "object", "properties": properties, "required": ["city"]}
    return [{"name": f"tool_{n}", "description": words(20), "parameters": schema} for n in range(count)]


@dataclass
class Workload:
    api: str
    model: str
    stream: bool = False
    messages: int = 1
    tools: int = 0
    weather: Weather = field(default_factory=Weather)
    peers: bool = False
    at_once: int = 1
    """More than 1 is for async clients only."""
    way: str = ""
    """How the client is set up or called, if not by `wrap(client)` and `create`."""
    to: str = ""
    """The API of a fallback that takes the calls, while the first provider is down."""


LIVE = Weather(gap=0.005)
DOWN = Weather(outage=(0, 1e9))
BUSY_HEADERS = Weather(rate=1e6, burst=1e6, cookie=True)
WAYS = (
    "instrument()", "Azure", "3 keys", "a deadline", "hedged", "bound to an operation",
    "parse()", "with_raw_response", "with_options()", "a new header each time",
    "a price", "a spend limit", "keys from a function", "in a tool span", "and status()",
)  # fmt: skip
WORKLOADS = {
    "live chat stream: 100 chunks, 5 ms apart": Workload("chat", "words-100", True, weather=LIVE, peers=True),
    "small chat call": Workload("chat", "words-8", peers=True),
    "agent request: 121 messages, 20 tools": Workload("chat", "words-8", messages=121, tools=20, peers=True),
    "chat stream, 400 chunks": Workload("chat", "words-400", True, peers=True),
    "Responses stream, 400 events": Workload("responses", "words-400", True, peers=True),
    "agent request, 10 times the size": Workload("chat", "words-8", messages=1210, tools=200),
    "chat stream, 4000 chunks": Workload("chat", "words-4000", True),
    "Responses stream, 4000 events": Workload("responses", "words-4000", True),
    "live Responses stream": Workload("responses", "words-100", True, weather=LIVE),
    "live Anthropic stream": Workload("anthropic", "words-100", True, weather=LIVE),
    "chat stream, 8 chunks": Workload("chat", "words-8", True),
    "tool-call stream, 400 chunks": Workload("chat", "tool-400", True),
    "small chat calls, 1,000 at once": Workload("chat", "words-8", weather=Weather(latency=0.5), at_once=1000),
    "small Responses call": Workload("responses", "words-8"),
    "Responses agent request": Workload("responses", "words-8", messages=121, tools=20),
    "embeddings, 16 of 1536": Workload("embeddings", "vectors-1536"),
    "small chat call, with rate-limit headers and a cookie": Workload("chat", "words-8", weather=BUSY_HEADERS),
    **{f"small chat call, {way}": Workload("chat", "words-8", way=way) for way in WAYS},
    "agent request, instrument()": Workload("chat", "words-8", messages=121, tools=20, way="instrument()"),
    "agent request, Azure": Workload("chat", "words-8", messages=121, tools=20, way="Azure"),
    "agent request with no tools, parse()": Workload("chat", "words-8", messages=121, way="parse()"),
    "chat stream, instrument()": Workload("chat", "words-400", True, way="instrument()"),
    "chat stream, stream()": Workload("chat", "words-400", True, way="stream()"),
    "Anthropic small call": Workload("anthropic", "words-8"),
    "Anthropic agent request": Workload("anthropic", "words-8", messages=121, tools=20),
    "Anthropic stream, 400 events": Workload("anthropic", "words-400", True),
    "Gemini small call": Workload("gemini", "words-8"),
    "Gemini agent request": Workload("gemini", "words-8", messages=121, tools=20),
    "Gemini stream, 400 chunks": Workload("gemini", "words-400", True),
    "neutral client, small call": Workload("neutral", "words-8"),
    "neutral client, agent request": Workload("neutral", "words-8", messages=121, tools=20),
    "neutral client, stream": Workload("neutral", "words-400", True),
    **{
        f"{name}, with an unused fallback to {to}": Workload("chat", "words-8", to=to, **size)
        for name, size in (("small chat call", {}), ("agent request", {"messages": 121, "tools": 20}))
        for to in ("chat", "anthropic")
    },
    **{
        f"translated {name}, {api} to {to}": Workload(api, model, weather=DOWN, to=to, **size)
        for api, to in (("chat", "anthropic"), ("chat", "gemini"), ("responses", "anthropic"), ("anthropic", "chat"))
        for name, model, size in (
            ("small call", "words-8", {}),
            ("agent request", "words-8", {"messages": 121, "tools": 20}),
            ("stream of 400", "words-400", {"stream": True}),
        )
    },
}


def turn_telemetry_on(contender):
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    class Counted(SpanExporter):
        spans = 0

        def export(self, spans):
            self.spans += len(spans)

    exporter, tracers = Counted(), TracerProvider()
    tracers.add_span_processor(BatchSpanProcessor(exporter))
    trace.set_tracer_provider(tracers)
    metrics.set_meter_provider(MeterProvider([InMemoryMetricReader()]))
    if contender in INSTRUMENTORS:
        module, name = INSTRUMENTORS[contender].split(":")
        getattr(import_module(module), name)().instrument()
    if contender == INSTRUMENTED:
        import_module("tryspan").instrument()
    return lambda: tracers.force_flush() and exporter.spans


def fallbacks(work, sync, url):
    if not work.to:
        return []
    url += provider.FALLBACK
    if work.to == "gemini":
        client = import_module("google.genai").Client(api_key="sk-benchmark", http_options={"base_url": url})
    else:
        module, name = ("openai", "OpenAI") if work.to == "chat" else ("anthropic", "Anthropic")
        client = getattr(import_module(module), name if sync else f"Async{name}")(base_url=url, api_key="sk-benchmark")
    return [import_module("tryspan").Fallback(client, model=work.model, assume_stateless=True)]


def chat_caller(contender, work, sync, url, ask):
    import openai

    tryspan, way = import_module("tryspan") if contender.startswith("tryspan") else None, work.way
    if way == "Azure":
        kind = openai.AzureOpenAI if sync else openai.AsyncAzureOpenAI
        client = kind(azure_endpoint=url, api_key="sk-benchmark", api_version="2024-10-21")
    else:
        client = (openai.OpenAI if sync else openai.AsyncOpenAI)(base_url=url, api_key="sk-benchmark")
    if tryspan and way != "instrument()":
        options = {
            "3 keys": {"keys": [f"sk-benchmark-{n}" for n in range(3)]},
            "a deadline": {"retry": tryspan.Retry(deadline=30)},
            "hedged": {"hedge": tryspan.Hedge()},
            "a price": (priced := {"prices": {ask["model"]: tryspan.Price(input=1, output=5)}}),
            "a spend limit": {**priced, "spend_limit": tryspan.SpendLimit(cost=1e9)},
            "keys from a function": {"keys": lambda: ["sk-benchmark-0", "sk-benchmark-1"]},
        }
        client = tryspan.wrap(client, fallbacks=fallbacks(work, sync, url), **options.get(way, {}))
        client = tryspan.operation("benchmark").bind(client) if way == "bound to an operation" else client
    chat, numbers = client.chat.completions, itertools.count()
    unstreamed = {name: value for name, value in ask.items() if name != "stream"}

    async def raw():
        return (await done(chat.with_raw_response.create(**ask))).parse()

    async def helper():
        if sync:
            with chat.stream(**unstreamed) as stream:
                return stream.get_final_completion()
        async with chat.stream(**unstreamed) as stream:
            return await stream.get_final_completion()

    async def in_a_tool():
        with tryspan.tool("benchmark") if tryspan else nullcontext():
            return await done(chat.create(**ask))

    def with_status():
        _ = tryspan and tryspan.status(client)
        return chat.create(**ask)

    return {
        "in a tool span": in_a_tool,
        "and status()": with_status,
        "parse()": lambda: chat.parse(**unstreamed),
        "stream()": helper,
        "with_raw_response": raw,
        "with_options()": lambda: client.with_options(timeout=30).chat.completions.create(**ask),
        "a new header each time": lambda: chat.create(**ask, extra_headers={"x-number": str(next(numbers))}),
    }.get(way, lambda: client.chat.completions.create(**ask))


def caller(contender, work, sync, url):
    """A function that makes one call."""
    import openai

    def wrap(client):
        is_ours = contender == "tryspan"
        return import_module("tryspan").wrap(client, fallbacks=fallbacks(work, sync, url)) if is_ours else client

    url += provider.FALLBACK if contender == "bare" and work.to else ""
    chat = conversation(work.messages) if work.messages > 1 else [{"role": "user", "content": "Hi"}]
    plain = [{"role": ("user", "assistant")[n % 2], "content": each["content"] or "ok"} for n, each in enumerate(chat)]
    tools, ask = functions(work.tools), {"model": work.model, "stream": work.stream}
    chat_ask = {
        **ask,
        "messages": chat,
        **({"tools": [{"type": "function", "function": each} for each in tools]} if tools else {}),
    }
    if contender == "LiteLLM Router":
        os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        settings = {"model": f"openai/{work.model}", "api_base": url, "api_key": "sk-benchmark"}
        router = import_module("litellm").Router(model_list=[{"model_name": work.model, "litellm_params": settings}])
        if work.api == "responses":
            return lambda: (router.responses if sync else router.aresponses)(**ask, input=plain)
        return lambda: (router.completion if sync else router.acompletion)(**chat_ask)
    if work.api == "neutral" and contender == "tryspan":
        neutral = getattr(import_module("tryspan"), "Client" if sync else "AsyncClient")(
            base_url=url, api_keys=["sk-benchmark"]
        )
        return lambda: (neutral.stream_chat if work.stream else neutral.chat)(**chat_ask)
    if work.api == "anthropic":
        claude = wrap(
            getattr(import_module("anthropic"), "Anthropic" if sync else "AsyncAnthropic")(
                base_url=url, api_key="sk-benchmark"
            )
        )
        schemas = [
            {"name": each["name"], "description": each["description"], "input_schema": each["parameters"]}
            for each in tools
        ]
        return lambda: claude.messages.create(**ask, max_tokens=99, messages=plain, tools=schemas)
    if work.api == "gemini":
        gemini = wrap(import_module("google.genai").Client(api_key="sk-benchmark", http_options={"base_url": url}))
        models = (gemini if sync else gemini.aio).models
        contents = [
            {"role": ("user", "model")[n % 2], "parts": [{"text": each["content"]}]} for n, each in enumerate(plain)
        ]
        config = {
            "tools": [{"function_declarations": tools}] if tools else None,
            "automatic_function_calling": {"disable": True},
        }
        create = models.generate_content_stream if work.stream else models.generate_content
        return lambda: create(model=work.model, contents=contents, config=config) if gemini else None
    if work.api in ("chat", "neutral"):
        return chat_caller(contender, work, sync, url, chat_ask)
    client = wrap((openai.OpenAI if sync else openai.AsyncOpenAI)(base_url=url, api_key="sk-benchmark"))
    if work.api == "responses":
        return lambda: client.responses.create(
            **ask, input=plain, tools=[{"type": "function", **each} for each in tools]
        )
    return lambda: client.embeddings.create(model=work.model, input=[words(50)] * 16)


async def done(result):
    return await result if inspect.isawaitable(result) else result


async def run(call, work, sync, count):
    """CPU seconds for each of `count` calls, all threads included."""
    stream, started = work.stream and work.way != "stream()", time.process_time()  # `helper` reads its own
    if work.at_once > 1:
        await asyncio.gather(*(call() for _ in range(work.at_once)))
        return (time.process_time() - started) / work.at_once
    for _ in range(count):
        reply = await done(call())
        if stream and not sync:
            async for _ in reply:
                pass
        elif stream:
            for _ in reply:
                pass
    return (time.process_time() - started) / count


async def serve(contender, url):
    """In a contender's process: each line of input asks for one round."""
    spans = turn_telemetry_on(contender) if contender not in ("bare", "LiteLLM Router") else None
    calls = {}
    logging.disable()  # one instrumentor logs a line for each attribute past the limit
    for line in sys.stdin:
        name, mode, count = line.strip().split("|")
        if (name, mode) not in calls:
            before = spans and spans()
            calls[name, mode] = caller(contender, WORKLOADS[name], mode == "sync", url)
            await run(calls[name, mode], WORKLOADS[name], mode == "sync", 3)  # which also opens a breaker
            if spans and spans() == before:
                print("untraced", flush=True)
                continue
        print(await run(calls[name, mode], WORKLOADS[name], mode == "sync", int(count)), flush=True)


def start(stack, contender, url):
    command = [sys.executable, "-W", "ignore", __file__, "--serve", contender, url]
    process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
    stack.callback(process.kill)

    def one_round(name, mode, count):
        print(name, mode, count, sep="|", file=process.stdin, flush=True)
        answer = process.stdout.readline().strip()
        return None if answer == "untraced" else float(answer)

    return one_round


def ratio(bare, contender, name, mode, rounds):
    rounds = rounds if WORKLOADS[name].at_once == 1 else min(rounds, 7)
    count = 1 if WORKLOADS[name].weather.gap else max(round(ROUND_SECONDS / bare(name, mode, 2)), 1)
    if contender(name, mode, count) is None:
        return "no spans"
    return f"{statistics.median(contender(name, mode, count) / bare(name, mode, count) for _ in range(rounds)):.2f}"


def import_milliseconds():
    code = "import time; start = time.perf_counter(); import tryspan; print(time.perf_counter() - start)"
    return 1000 * statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only workloads whose name holds this")
    parser.add_argument("--peers", action="store_true", help="the main workloads, with the peers")
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    names = [*PEERS, "tryspan"] if args.peers else ["tryspan"]
    print(f"| workload (sync / async) | bare SDK, ms | {' | '.join(names)} |\n|---|" + "--:|" * (len(names) + 1))
    with provider.running() as url, ExitStack() as stack:
        bare, *contenders = (start(stack, name, url) for name in ("bare", *names))
        instrumented = start(stack, INSTRUMENTED, url)
        for name, work in WORKLOADS.items():
            if args.only in name and (work.peers or not args.peers):
                control(url, work.weather)
                runners = [instrumented] if work.way == "instrument()" else contenders
                modes = ("sync", "async") if work.at_once == 1 and work.way != "hedged" else ("async",)
                cells = [[ratio(bare, each, name, mode, args.rounds) for mode in modes] for each in runners]
                cells.insert(0, [f"{1000 * min(bare(name, mode, 3) for _ in range(3)):.1f}" for mode in modes])
                print(f"| {name} | {' | '.join(map(' / '.join, cells))} |", flush=True)
    print(f"\n`import tryspan`: {import_milliseconds():.0f} ms")


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[2:])) if sys.argv[1:2] == ["--serve"] else main()
