"""A wrapped client inside agent frameworks. `pip install -e ".[test,frameworks]"` brings them."""

import asyncio
import gc
import os
from pathlib import Path

import pydantic
import pytest
from support.sdks import MESSAGES, eventually
from test_examples import run_page

import tryspan
from tryspan.testing import faults, replies

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false")


class Tide(pydantic.BaseModel):
    port: str


def tide(port: str) -> str:
    """The tide in a port."""
    return f"high in {port}"


class Agents:
    package, model = "agents", "OpenAIResponsesModel"

    def __init__(self, client):
        import agents

        self.sdk, self.model = agents, getattr(agents, self.model)("m", client)

    async def stream(self, heard):
        agent = self.sdk.Agent(name="a", model=self.model, tools=[self.sdk.function_tool(tide)])
        run = self.sdk.Runner.run_streamed(agent, "?")
        try:
            async for event in run.stream_events():
                if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                    heard.append(event.data.delta)
        finally:
            run.cancel()

    async def structured(self):
        return (
            await self.sdk.Runner.run(self.sdk.Agent(name="a", model=self.model, output_type=Tide), "?")
        ).final_output


class AgentsOnChat(Agents):
    model = "OpenAIChatCompletionsModel"


class PydanticAI:
    package = "pydantic_ai"

    def __init__(self, client):
        import pydantic_ai
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        self.sdk, self.model = pydantic_ai, OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))

    async def stream(self, heard):
        async with self.sdk.Agent(self.model, tools=[tide]).run_stream("?") as run:
            async for text in run.stream_text(delta=True, debounce_by=None):
                heard.append(text)

    async def structured(self):
        return (await self.sdk.Agent(self.model, output_type=self.sdk.NativeOutput(Tide)).run("?")).output


class LangChain:
    package = "langchain_openai"

    def __init__(self, client):
        from langchain_openai import ChatOpenAI

        self.model = ChatOpenAI(model="m", api_key="x", root_async_client=client, async_client=client.chat.completions)

    async def stream(self, heard):
        messages = list(MESSAGES)
        while True:
            answer = None
            async for chunk in self.model.bind_tools([tide]).astream(messages):
                answer = chunk if answer is None else answer + chunk
                heard.append(chunk.content)
            if not answer.tool_calls:
                return
            messages += [
                answer,
                *({"role": "tool", "tool_call_id": c["id"], "content": tide(**c["args"])} for c in answer.tool_calls),
            ]

    async def structured(self):
        return await self.model.with_structured_output(Tide).ainvoke("?")


@pytest.fixture(params=[Agents, AgentsOnChat, PydanticAI, LangChain])
def framework(request, fake_llm):
    pytest.importorskip(request.param.package)
    return request.param(tryspan.wrap(fake_llm.async_openai()))


def caused_by_a_cut(error):
    return tryspan.record(getattr(error, "exceptions", [error])[0]).category == "stream_interrupted"


async def test_a_streamed_tool_loop(framework, fake_llm, llm_spans):
    fake_llm.script(
        faults.cut_stream(), replies.tool_call("tide", {"port": "Cork"}), faults.overloaded(), "It is high."
    )
    heard = []
    with tryspan.operation(id="loop"):
        await framework.stream(heard)
    assert "".join(heard) == "It is high."
    assert b"high in Cork" in fake_llm.requests[-1].content
    assert [(call.state, len(call.attempts), call.operation_id) for call in llm_spans.calls] == [
        ("completed", 2, "loop")
    ] * 2


@pytest.mark.parametrize("kind", [Agents, AgentsOnChat, PydanticAI, LangChain])
@pytest.mark.parametrize("target", ["async_anthropic", "gemini"])
@pytest.mark.parametrize("first_is_down", [(True, False, True), (False, True, False)])
async def test_a_tool_loop_changes_provider_at_each_turn(kind, target, first_is_down, fake_llm, llm_spans):
    pytest.importorskip(kind.package)
    fallback = tryspan.Fallback(getattr(fake_llm, target)(), model="spare", assume_stateless=True)
    client = tryspan.wrap(fake_llm.async_openai(), retry=tryspan.Retry(max_attempts=1), fallbacks=[fallback])
    answers = replies.tool_call("tide", {"port": "Cork"}), replies.tool_call("tide", {"port": "Leith"}), "Both high."
    for answer, is_down in zip(answers, first_is_down, strict=True):
        fake_llm.script(*[faults.overloaded()] * is_down, answer)
    heard = []
    await kind(client).stream(heard)
    assert "".join(heard) == "Both high."
    assert tuple(bool(call.fallback) for call in llm_spans.calls) == first_is_down
    last = fake_llm.requests[-1].content
    assert b"high in Cork" in last and b"high in Leith" in last and b"tryspan_" not in last
    fake_llm.script(faults.overloaded(), '{"port": "Cork"}')
    assert await kind(client).structured() == Tide(port="Cork")


async def test_structured_output(framework, fake_llm, llm_spans):
    fake_llm.script(faults.rate_limited(), '{"port": "Cork"}')
    assert await framework.structured() == Tide(port="Cork")
    llm_spans.assert_call(state="completed", attempts=2)


async def test_a_cut_stream_is_an_error(framework, fake_llm, llm_spans):
    fake_llm.script(faults.cut_stream("Half an"))
    with pytest.raises(Exception, check=caused_by_a_cut):  # noqa: B017 - each framework has its own
        await framework.stream([])
    llm_spans.assert_call(state="failed", attempts=1)


async def cancelled_half_way(reading, fake_llm, llm_spans):
    task = asyncio.create_task(reading)
    while not fake_llm.open_replies:
        await asyncio.sleep(0)
    await fake_llm.clock.pause(10)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    del task, reading
    gc.collect()
    await eventually(lambda: fake_llm.open_replies == 0)
    assert [call.state for call in llm_spans.calls] == ["cancelled"]


async def test_cancellation(framework, fake_llm, llm_spans):
    fake_llm.script(replies.text("word " * 500, interval=1))
    await cancelled_half_way(framework.stream([]), fake_llm, llm_spans)


async def test_instructor(fake_llm, llm_spans):
    """Its loop is to ask again, with the validation error, after a tool call that does not fit."""
    client = pytest.importorskip("instructor").from_openai(tryspan.wrap(fake_llm.async_openai()))
    ask, heard = {"model": "m", "response_model": Tide, "messages": list(MESSAGES)}, []
    good = replies.tool_call("Tide", {"port": "Cork"})

    async def stream():
        async for partial in client.create_partial(**ask):
            heard.append(partial)

    fake_llm.script(replies.tool_call("Tide", {"wrong": 1}), faults.overloaded(), good, faults.cut_stream(), good)
    assert (await client.create(**ask)).port == "Cork"
    await stream()
    assert heard[-1].port == "Cork"
    fake_llm.script(faults.cut_stream("Half"))
    with pytest.raises(Exception, check=caused_by_a_cut):  # noqa: B017 - each framework has its own
        await stream()
    assert [(call.state, len(call.attempts)) for call in llm_spans.calls] == [
        ("completed", 1),
        ("completed", 2),
        ("completed", 2),
        ("failed", 1),
    ]
    llm_spans.clear()
    fake_llm.script(good.replace(text="word " * 500, interval=1))
    await cancelled_half_way(stream(), fake_llm, llm_spans)


def test_the_code_of_the_docs_page_runs(tmp_path, monkeypatch):
    for package in ("agents", "pydantic_ai", "langchain_openai", "instructor"):
        pytest.importorskip(package)
    run_page(Path(__file__).parents[2] / "docs/frameworks.md", tmp_path, monkeypatch)
