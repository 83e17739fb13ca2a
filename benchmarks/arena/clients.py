"""The four clients that each world is played to."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anthropic
import httpx2
import openai

import tryspan

from .provider import Job, Server
from .worlds import World

Ask = Callable[[Job], Awaitable[object]]
"""Returns if the job was answered, and raises if not."""
Contender = Callable[[World, Server, Server | None], Ask]


def sdk_client(world: World, server: Server, key: str, host: str, **options: Any) -> Any:
    async def handle(request: httpx2.Request) -> httpx2.Response:
        job = world.jobs[int(re.search(rb"job (\d+):", request.content)[1])]
        sent_key = request.headers.get("x-api-key") or request.headers["authorization"].removeprefix("Bearer ")
        try:
            status, headers, body = await asyncio.wait_for(
                server.answer(job, sent_key), request.extensions["timeout"].get("read")
            )
        except TimeoutError:
            raise httpx2.ReadTimeout("no reply in time") from None
        if not status:
            raise httpx2.ConnectError("connection refused")
        return httpx2.Response(status, headers=headers, **{"text" if isinstance(body, str) else "json": body})

    kind = anthropic.AsyncAnthropic if world.provider.style == "anthropic" else openai.AsyncOpenAI
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(handle), trust_env=False)
    return kind(api_key=key, base_url=f"http://{host}.invalid", http_client=http, timeout=world.patience, **options)


def send(client: Any, job: Job) -> Awaitable[object]:
    messages = [{"role": "user", "content": f"job {job.id}: " + job.token_text * job.tokens}]
    more: dict[str, Any] = {"timeout": job.timeout} if job.timeout else {}
    if job.cached:
        more["system"] = [{"type": "text", "text": "the " * job.cached, "cache_control": {"type": "ephemeral"}}]
    api = client.chat.completions if hasattr(client, "chat") else client.messages
    return api.create(model="m", messages=messages, max_tokens=job.max_tokens, **more)


def sdk(world: World, main: Server, spare: Server | None, retries: int = 2) -> Ask:
    """As people write it by hand: the good keys in turn, and a fallback in an `except`."""
    good = [key for key in world.keys if key not in world.provider.dead_keys]
    clients = [sdk_client(world, main, key, "main", max_retries=retries) for key in good]
    second = spare and sdk_client(world, spare, good[0], "spare", max_retries=retries)

    async def ask(job: Job) -> object:
        try:
            return await send(clients[job.id % len(clients)], job)
        except Exception:
            if not second:
                raise
            return await send(second, job)

    return ask


def stubborn_sdk(world: World, main: Server, spare: Server | None) -> Ask:
    return sdk(world, main, spare, retries=8)


def wrapped(world: World, main: Server, spare: Server | None) -> Ask:
    options: dict[str, Any] = {"keys": world.keys} if len(world.keys) > 1 else {}
    if spare:
        options["fallbacks"] = [tryspan.Fallback(sdk_client(world, spare, world.keys[0], "spare"))]
    client = tryspan.wrap(sdk_client(world, main, world.keys[0], "main"), **options)
    return lambda job: send(client, job)


def tireless(world: World, main: Server, spare: Server | None) -> Ask:
    """Asks everywhere, again and again, which only a simulation allows. It shows about what can be had."""
    places = [(main, key) for key in world.keys if key not in world.provider.dead_keys]
    places += [(spare, world.keys[0])] if spare else []

    async def ask(job: Job) -> None:
        while job.answerable:
            for server, key in places:
                with suppress(TimeoutError):  # like any client, it learns of a hang only at its timeout
                    async with asyncio.timeout(world.patience):
                        if (await server.answer(job, key)).status == 200:
                            return
            await asyncio.sleep(0.5)

    return ask


CONTENDERS = {"SDK": sdk, "SDK, 8 retries": stubborn_sdk, "tryspan": wrapped, "tireless": tireless}
