"""The fixtures, in a project of their own with no conftest.py."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tryspan
from tryspan.testing import FakeLLM, ScriptExhausted, faults, replies
from tryspan_exporters import InMemoryExporter, WaterfallExporter

APP = """
import openai, tryspan
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

trace.set_tracer_provider(TracerProvider())
keys = ["sk-first-key", "sk-second-key"]
client = tryspan.wrap(openai.AsyncOpenAI(api_key="x", base_url="http://127.0.0.1:1"), keys=keys)

async def ask():
    try:
        return (await client.responses.create(model="m", input="?")).output_text
    except Exception:
        return None
"""
TESTS = """
import asyncio, pytest, app
from tryspan.testing import faults

@pytest.mark.parametrize("again", range(3))
def test_a_key_benched_in_one_test_is_free_in_the_next(fake_llm, llm_spans, again):
    fake_llm.script(faults.auth(), "Hello")
    assert asyncio.run(app.ask()) == "Hello"
    assert [request.key for request in fake_llm.requests] == app.keys
    assert len(llm_spans.calls) == 1

def test_fails_because_the_script_runs_out(fake_llm):
    assert asyncio.run(app.ask()) is None

def test_fails_with_a_waterfall(fake_llm, llm_spans):
    fake_llm.script(faults.overloaded(), "Hello")
    asyncio.run(app.ask())
    assert len(llm_spans.calls[0].attempts) == 1
"""
UNUSED = """
import sys
def test_nothing():
    assert [name for name in sys.modules if name.startswith(("tryspan", "opentelemetry", "openai"))] == [
        "tryspan_exporters", "tryspan_exporters.pytest_plugin"]
"""


def pytest_in(folder, *arguments):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


def test_a_new_project_under_xdist(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    (tmp_path / "test_app.py").write_text(TESTS)
    shutil.copy(Path(__file__).parents[2] / "examples/test_summarise.py", tmp_path)
    output = pytest_in(tmp_path, "-n", "2")
    assert "2 failed, 6 passed in" in output, output
    assert "no step left for request 1, POST /responses" in output
    assert "| 503 overloaded" in output


def test_the_plugin_imports_next_to_nothing(tmp_path):
    (tmp_path / "test_other.py").write_text(UNUSED)
    assert "1 passed" in pytest_in(tmp_path)


async def test_assert_call_says_what_differs(chat):
    chat.provider.script(faults.overloaded(), "Hello")
    await chat.ask(chat.wrap())
    with pytest.raises(AssertionError, match=r"(?s)attempts is 2, not 1.*#1 \|x.*#2"):
        chat.spans.assert_call(attempts=1, state="completed")
    with pytest.raises(TypeError, match="stat"):
        chat.spans.assert_call(stat="completed")


async def test_the_takeover_ends_with_its_block(chat):
    chat.provider.script("own")
    client = chat.wrap()
    with FakeLLM(replies.text("taken", latency=60)) as other, InMemoryExporter() as spans:
        assert await chat.ask(client) == "taken"
    assert await chat.ask(client) == "own"
    assert (len(spans.calls), len(chat.spans.calls), other.clock.elapsed) == (1, 1, 60)
    assert spans.calls[0].duration >= 60


async def test_a_script_that_runs_out_or_stalls_for_ever_says_so(chat):
    with pytest.raises(ScriptExhausted):
        await chat.ask(chat.wrap())
    chat.provider.script(faults.timeout())
    with pytest.raises(AssertionError, match="for ever"):
        await chat.ask(chat.wrap(), timeout=None)
    with pytest.raises(TypeError, match=r"auth\(\)"):
        chat.provider.script(faults.auth)


async def test_the_console_waterfall_shows_escape_codes_as_text(chat, capsys):
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    chat.spans.provider.add_span_processor(SimpleSpanProcessor(WaterfallExporter()))
    chat.provider.script(faults.overloaded(), "Hello")
    await chat.ask(chat.wrap(), model="m\x1b[2J")
    printed = capsys.readouterr().out
    assert printed == chat.spans.waterfall() + "\n"
    assert printed.startswith(r"chat m\x1b[2J  completed")


def test_a_provider_that_is_down_uses_up_no_step(fake_llm, llm_spans):
    fallback = tryspan.Fallback(fake_llm.gemini(), model="flash")
    client = tryspan.wrap(fake_llm.openai(), fallbacks=[fallback], breaker=None)
    fake_llm.down("OpenAI", faults.connection())
    fake_llm.script("one", "two")
    for _ in range(2):
        client.responses.create(model="m", input="Hi", store=False)
        fake_llm.up("openai")
    assert [each.provider for each in fake_llm.requests] == [*["openai"] * 3, "gcp.gemini", "openai"]
    assert [(call.provider, call.fallback) for call in llm_spans.calls] == [("gcp.gemini", 1), ("openai", None)]
    with pytest.raises(ValueError, match="neither a host's name nor one of anthropic"):
        fake_llm.down("opnai")
