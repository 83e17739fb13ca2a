"""A real llama-server. TRYSPAN_TEST_MODEL names the file that make_model.py wrote."""

import os
import re
import signal

import pytest
from support.collector import ROOT, python
from support.components import get, program, running, until_it_works
from support.failover import PAIRS
from support.loopback import free_port
from support.sdks import Sdk, close, items

import tryspan

pytestmark = pytest.mark.real
KEY = "the-right-key"


@pytest.fixture
def llama():
    model = os.environ.get("TRYSPAN_TEST_MODEL") or pytest.skip("TRYSPAN_TEST_MODEL is not set")
    port = free_port()
    options = f"-a smol --host 127.0.0.1 --port {port} --api-key {KEY} -c 1024 -np 1 -t 1 --offline --no-ui".split()
    with running(program("llama-server"), "-m", model, *options) as server:
        server.url = f"http://127.0.0.1:{port}"
        until_it_works(lambda: get(server.url + "/health"))
        yield server


async def test_it_streams_past_a_wrong_key(llama, chat):
    guard = tryspan.StreamGuard(ask_usage=True)
    client, heard = chat.wrap_at(llama.url + "/v1", keys=["the-wrong-key", KEY], stream=guard), []
    record = await chat.record(client, True, heard=heard, max_tokens=6, extra_body={"ignore_eos": True})
    assert [attempt.category for attempt in record.attempts] == ["auth", None]
    assert (record.state, record.text, record.usage.output_tokens) == ("truncated", "".join(heard), 6)
    assert (
        await chat.record(client, extra_body={"messages": [{"role": "user", "content": "a b " * 999}]})
    ).category == "context_length"
    await close(client)


async def test_the_anthropic_client_streams_from_it(llama, sync, provider, spans):
    sdk, heard = Sdk("anthropic", sync, provider, spans), []
    client = sdk.wrap_at(llama.url, keys=["the-wrong-key", KEY])
    record = await sdk.record(client, True, heard=heard)
    assert [attempt.category for attempt in record.attempts] == ["auth", None]
    assert record.text == "".join(heard) != "" and record.usage.input_tokens > 0
    await close(client)


@pytest.mark.parametrize(("caller", "target"), [pair for pair in PAIRS if pair[1] != "gemini"])
async def test_each_caller_gets_a_streamed_answer_through_each_other_api(llama, sync, provider, spans, caller, target):
    sdk, heard = Sdk(caller, sync, provider, spans), []
    second = Sdk(target, sync, provider, spans).bare_at(llama.url + "/v1" * (target != "anthropic"), api_key=KEY)
    fallback = tryspan.Fallback(second, model="smol", api=target, assume_stateless=True)
    client = sdk.wrap_at(f"http://127.0.0.1:{free_port()}", retry=tryspan.Retry(max_attempts=1), fallbacks=[fallback])
    limit = {"chat": {"max_tokens": 9}, "responses": {"max_output_tokens": 9}, "anthropic": {}}[caller]
    record = await sdk.record(client, True, heard=heard, **limit)
    assert (record.target, record.text) == (1, "".join(heard))
    assert len(list(filter(None, heard))) > 1 and record.usage.input_tokens > 0
    for each in (client, second):
        await close(each)


def test_the_example_agent_answers_with_only_the_file_changed(llama, tmp_path):
    config = tmp_path / "llama.toml"
    config.write_text(f'''[providers.local]
base_url = "{llama.url}/v1"
api_keys = ["$LLAMA_KEY"]
models = {{ default = "smol" }}
''')
    result = python(ROOT / "examples/agent.py", config, LLAMA_KEY=KEY)
    assert re.search(r"(?s)\w.*\n\[(completed|truncated): local/smol, 1 attempt", result.stdout), result


@pytest.mark.parametrize(("fate", "category"), [("SIGKILL", "stream_interrupted"), ("SIGSTOP", "timeout")])
async def test_a_server_that_dies_or_stalls_in_mid_answer_is_reported(llama, chat, fate, category):
    client = chat.wrap_at(
        llama.url + "/v1", keys=[KEY], stream=tryspan.StreamGuard(first_token_timeout=30, idle_timeout=2)
    )
    stream = await chat.started(client, max_tokens=500, extra_body={"ignore_eos": True})
    llama.send_signal(getattr(signal, fate))
    with pytest.raises(tryspan.StreamError) as caught:
        await items(stream)
    assert (caught.value.category, len(caught.value.attempts)) == (category, 1)
    assert caught.value.partial_text
    await close(client)
