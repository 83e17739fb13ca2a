import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.loopback import serve

import tryspan
from tryspan.testing import faults


@pytest.fixture
def instrumented(provider, spans):
    tryspan.instrument(retry=tryspan.Retry(max_attempts=9))
    tryspan.instrument(tracer_provider=spans.provider, clock=provider.clock, retry=tryspan.Retry(max_attempts=2))
    yield
    tryspan.uninstrument()


async def test_every_client_is_guarded_until_uninstrument(sdk, instrumented):
    sdk.provider.script(faults.cut_stream(), "Hello", faults.server_error(), faults.server_error(), "Bare")
    client = sdk.bare()
    assert await sdk.ask(client, True) == "Hello"
    assert len((await sdk.record(client)).attempts) == 2
    tryspan.uninstrument()
    assert await sdk.ask(client) == "Bare"
    assert [len(call.attempts) for call in sdk.spans.calls] == [2, 2]


async def test_a_client_also_wrapped_by_hand_has_one_chain_with_its_own_options(sdk, instrumented):
    sdk.provider.script("Hello")
    sdk.provider.always(faults.server_error())
    bare = sdk.bare()
    await sdk.ask(bare)
    await sdk.record(sdk.wrap(bare, retry=tryspan.Retry(max_attempts=4)))
    assert ([len(call.attempts) for call in sdk.spans.calls], len(sdk.provider.requests)) == ([1, 4], 5)


async def test_no_retries_still_means_one_request(chat, instrumented):
    chat.provider.always(faults.server_error())
    assert len((await chat.record(chat.bare().with_options(max_retries=0))).attempts) == 1


def test_keys_are_not_for_every_client():
    with pytest.raises(TypeError, match="keys belong to one client"):
        tryspan.instrument(keys=["sk-a"])


def test_the_opentelemetry_instrument_command(provider):
    provider.script(faults.cut_stream(), "Hello")
    code = "import sys; print('openai' in sys.modules); import openai; "
    code += "list(openai.responses.create(model='m', input='?', stream=True))"
    with serve(lambda http: http.play(provider)) as server:
        variables = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "x", "OTEL_TRACES_EXPORTER": "console"}
        variables |= {"OTEL_METRICS_EXPORTER": "none", "OTEL_LOGS_EXPORTER": "none"}
        command = [Path(sys.executable).with_name("opentelemetry-instrument"), sys.executable, "-c", code]
        result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("False")
    assert '"tryspan.attempts": 2' in result.stdout
