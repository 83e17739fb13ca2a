"""Keys from a function, and a pool that is not bypassed."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.sdks import KEYS, Sdk, eventually

import tryspan
from tryspan.middlewares.keys import source
from tryspan.testing import faults


class Vault:
    def __init__(self, *keys):
        self.keys, self.threads = list(keys), []

    def __call__(self):
        self.threads.append(threading.current_thread())
        if isinstance(self.keys, Exception):
            raise self.keys
        return self.keys


def only(*good):
    return lambda request: "Hello" if request.key in good else faults.auth()


async def test_a_rotated_key_is_fetched_within_the_call_that_finds_the_old_ones_dead(sdk):
    vault = Vault(*KEYS[:2])
    client = sdk.wrap(keys=vault)
    assert not vault.threads
    for new in (1, 2, 3):
        sdk.provider.always(only(KEYS[new]))
        assert [await sdk.ask(client), await sdk.ask(client)] == ["Hello"] * 2
        vault.keys = [KEYS[0], KEYS[new + 1]]
    assert sdk.keys_used == [0, 1, 1, 1, 2, 2, 2, 3, 3]  # what was known of the first key is kept
    assert len(vault.threads) == 3 and threading.current_thread() not in vault.threads


async def test_it_is_asked_every_few_minutes_and_the_last_list_stands(chat):
    chat.provider.always("Hello")
    vault = Vault(KEYS[0])
    client = chat.wrap(keys=vault)
    for keys in (ConnectionError("down"), [], "a string", [KEYS[1]], [KEYS[2]]):
        await chat.ask(client)
        await chat.ask(tryspan.with_options(client, retry=tryspan.Retry(deadline=9)))
        vault.keys = keys
        chat.provider.clock.advance(301)
    assert (chat.keys_used, len(vault.threads)) == ([0] * 8 + [1] * 2, 5)


async def test_dead_keys_do_not_have_each_call_ask(chat):
    chat.provider.always(faults.auth())
    vault = Vault(*KEYS[:2])
    client = chat.wrap(keys=vault)
    assert {(await chat.record(client)).stop_reason for _ in range(20)} == {"keys_exhausted"}
    assert len(vault.threads) == 2


async def test_with_no_list_yet_the_call_fails_with_the_cause(chat):
    chat.provider.script("Hello")
    vault = Vault()
    vault.keys, client = PermissionError("s3cret"), chat.wrap(keys=vault)
    with pytest.raises(chat.APIError, match=r"keys function failed with PermissionError\n") as caught:
        await chat.ask(client)
    assert caught.value.__cause__ is vault.keys and not chat.provider.requests
    vault.keys = KEYS[:1]
    chat.provider.clock.advance(5)
    assert await chat.ask(client) == "Hello"


async def test_calls_at_once_share_one_load_while_the_loop_runs_on(provider, spans):
    sdk, loop_ran, loads = Sdk("chat", False, provider, spans), threading.Event(), []
    provider.always("Hello")

    def slow():
        loads.append(loop_ran.wait(10))
        return KEYS[:1]

    client = sdk.wrap(keys=slow)
    asyncio.get_running_loop().call_later(0.05, loop_ran.set)
    assert await asyncio.gather(*(sdk.ask(client) for _ in range(10))) == ["Hello"] * 10
    assert loads == [True]


async def test_the_function_may_be_async(chat):
    async def load():
        await asyncio.sleep(0)
        return KEYS[:1]

    chat.provider.script("Hello")
    assert (await chat.ask(chat.wrap(keys=load)), chat.keys_used) == ("Hello", [0])


@pytest.mark.parametrize("api", ["chat", "anthropic"])
async def test_setting_api_key_does_not_bypass_the_pool_in_silence(api, sync, provider, spans):
    sdk = Sdk(api, sync, provider, spans)
    provider.always("Hello")
    client, unpooled = sdk.wrap(keys=KEYS[:2]), sdk.wrap()
    client.api_key = unpooled.api_key = KEYS[4]
    for each in (client, client.with_options(timeout=5)):
        with pytest.raises(ValueError, match="would go around the pool"):
            await sdk.ask(each)
    for each in (unpooled, client.with_options(api_key=KEYS[3]), tryspan.with_options(client, keys=KEYS[2:3])):
        await sdk.ask(each)
    assert sdk.keys_used == [4, 3, 2]


def test_first_calls_from_several_threads_all_wait_for_the_one_load(fake_llm, monkeypatch):
    start = source.KeySource._start
    monkeypatch.setattr(source.KeySource, "_start", lambda *args: time.sleep(0.05) or start(*args))  # a thread switch
    fake_llm.always("Hello")
    vault = Vault(KEYS[0])
    create = tryspan.wrap(fake_llm.openai(), keys=vault).responses.create
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda _: create(model="m", input="Hi").output_text, range(4))) == ["Hello"] * 4
    assert len(vault.threads) == 1


async def test_a_load_that_hung_does_not_bring_old_keys_back(chat, monkeypatch):
    monkeypatch.setattr(source, "_HUNG_SECONDS", 0.2)
    release, threads = threading.Event(), []

    def load():
        threads.append(threading.current_thread())
        return KEYS[1:2] if len(threads) > 1 else release.wait(10) and KEYS[:1]

    chat.provider.always("Hello")
    client = chat.wrap(keys=load)
    assert (await chat.record(client)).stop_reason == "keys_exhausted"
    chat.provider.clock.advance(5)
    await chat.ask(client)
    release.set()
    threads[0].join()
    await chat.ask(client)
    assert chat.keys_used == [1, 1]


def test_a_load_that_ended_with_its_event_loop_is_made_again(provider, spans):
    sdk, seconds = Sdk("chat", False, provider, spans), [0, 60]

    async def load():
        await asyncio.sleep(seconds.pop())
        return KEYS[:1]

    async def leave_early():
        call = asyncio.ensure_future(sdk.ask(client))
        await eventually(lambda: len(seconds) == 1)
        call.cancel()

    provider.always("Hello")
    client = sdk.wrap(keys=load)
    asyncio.run(leave_early())
    assert asyncio.run(sdk.ask(client)) == "Hello"
