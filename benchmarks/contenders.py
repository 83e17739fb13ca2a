"""Who is compared under faults. Each makes streamed calls with 4 attempts, and is given all that it can use."""

import asyncio
import itertools
import logging
import os

import openai
import tenacity
from provider import FALLBACK

import tryspan

MODEL = "words-8"
MESSAGES = [{"role": "user", "content": "Hi"}]


async def read(stream):
    return "".join([choice.delta.content or "" async for chunk in await stream for choice in chunk.choices])


def asker(client):
    return lambda: read(client.chat.completions.create(model=MODEL, messages=MESSAGES, stream=True))


def fallback_url(url):
    return url.replace("127.0.0.1", "localhost") + FALLBACK  # another origin, as a real fallback has


def sdk(url, scenario):
    """It has no pool, so each call takes the next key."""
    asks = [asker(openai.AsyncOpenAI(base_url=url, api_key=key, max_retries=3)) for key in scenario.keys]
    turns = itertools.cycle(asks)
    return lambda: next(turns)()


def with_tenacity(url, scenario):
    """Each attempt takes the next key, an empty answer is retried, and the fallback comes after the last."""
    clients = [openai.AsyncOpenAI(base_url=url, api_key=key, max_retries=0) for key in scenario.keys]
    turns = itertools.cycle(map(asker, clients))
    last_resort = asker(openai.AsyncOpenAI(base_url=fallback_url(url), api_key="x", max_retries=0))

    @tenacity.retry(
        stop=tenacity.stop_after_attempt(4),
        wait=tenacity.wait_random_exponential(0.5, 8),
        retry=tenacity.retry_if_exception_type(openai.APIError) | tenacity.retry_if_result(lambda text: not text),
    )
    async def attempt():
        return await next(turns)()

    async def ask():
        try:
            return await attempt()
        except tenacity.RetryError:
            if scenario.fallback:
                return await last_resort()
            raise

    return ask


def _router(url, scenario, *, cooldowns):
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it goes to the network
    import litellm

    litellm.suppress_debug_info = True
    logging.disable()

    def deployment(name, base, key):
        return {"model_name": name, "litellm_params": {"model": f"openai/{MODEL}", "api_base": base, "api_key": key}}

    # Fallbacks are its only way to retry a stream that dies before any text, so it gets three to the same server.
    again = ["again1", "again2", "again3"] if scenario.weather.dies_early else []
    deployments = [deployment(name, url, key) for name in ("main", *again) for key in scenario.keys]
    deployments.append(deployment("other", fallback_url(url), "x"))
    router = litellm.Router(
        model_list=deployments,
        num_retries=3,
        retry_policy=litellm.RetryPolicy(AuthenticationErrorRetries=3) if len(scenario.keys) > 1 else None,
        fallbacks=[{"main": ["other"] if scenario.fallback else again}] if scenario.fallback or again else [],
        disable_cooldowns=not cooldowns,
    )
    return lambda: read(router.acompletion(model="main", messages=MESSAGES, stream=True))


def _wrapped(kind, url, scenario, **options):
    client = kind(base_url=url, api_key="x")
    fallbacks = [tryspan.Fallback(client.with_options(base_url=fallback_url(url)))] * scenario.fallback
    hedge = tryspan.Hedge() if scenario.weather.stalls else None
    retry = tryspan.Retry(max_attempts=4)
    return tryspan.wrap(client, keys=scenario.keys, retry=retry, fallbacks=fallbacks, hedge=hedge, **options)


def with_tryspan(url, scenario, **options):
    return asker(_wrapped(openai.AsyncOpenAI, url, scenario, **options))


def on_threads(url, scenario):
    client = _wrapped(openai.OpenAI, url, scenario)

    def ask():
        stream = client.chat.completions.create(model=MODEL, messages=MESSAGES, stream=True)
        return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)

    return lambda: asyncio.to_thread(ask)


CONTENDERS = {
    "SDK": sdk,
    "tenacity": with_tenacity,
    "LiteLLM": lambda url, scenario: _router(url, scenario, cooldowns=True),
    "LiteLLM, no cooldowns": lambda url, scenario: _router(url, scenario, cooldowns=False),
    "tryspan": lambda url, scenario: with_tryspan(url, scenario, state=scenario.state),
    "tryspan, sync on threads": on_threads,
    'tryspan, hold="all"': lambda url, scenario: with_tryspan(url, scenario, stream=tryspan.StreamGuard(hold="all")),
    "tryspan, no pacing": lambda url, scenario: with_tryspan(url, scenario, pace=None),
    "tryspan, state not shared": with_tryspan,
}
