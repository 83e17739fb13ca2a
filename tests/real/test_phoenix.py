"""Calls as Arize Phoenix shows them. It prices them from their tokens, by a table of its own."""

import json
import os
import urllib.request

import pytest
from support.collector import python
from support.components import running, until_it_works
from support.loopback import free_port

pytestmark = pytest.mark.real
SERVE = """
import os, sys
os.environ.update(argument.split("=", 1) for argument in sys.argv[1:])
from phoenix.server import app, grpc_server, main

# Its gRPC receiver would listen on every interface, whatever the host.
app.GrpcServer = lambda *args, **options: grpc_server.GrpcServer(*args, **options | {"disabled": True})
sys.argv[1:] = ["serve"]
main.main()
"""
CALLS = """
import tryspan, tryspan_exporters
from tryspan.testing import FakeLLM, faults, replies

tryspan_exporters.configure()
provider = FakeLLM()
gpt, claude, gemini = (
    tryspan.wrap(client, capture_content=True)
    for client in (provider.openai(), provider.anthropic(), provider.gemini())
)
question = [{"role": "user", "content": "Weather in Oslo?"}]

provider.script(
    faults.server_error(),
    replies.tool_call("weather", {"city": "Oslo"}, id="call_1").replace(usage=(1000, 100)),
    replies.text("It rains.", usage=(2000, 200)),
)
tools = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
with tryspan.operation("forecast"):
    messages = [{"role": "system", "content": "Be brief."}, *question]
    answer = gpt.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools)
    with tryspan.tool("weather", call_id="call_1"):
        messages += [answer.choices[0].message, {"role": "tool", "tool_call_id": "call_1", "content": "rain"}]
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    list(gpt.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=tools, **streamed))

for cache in ("cache_read_input_tokens", "cache_creation_input_tokens"):
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "claude-haiku-4-5"}
    message |= {"content": [{"type": "text", "text": "Rain."}], "stop_reason": "end_turn"}
    provider.script(replies.http(json=message | {"usage": {"input_tokens": 1000, "output_tokens": 100, cache: 8000}}))
    claude.messages.create(model="claude-haiku-4-5", max_tokens=200, messages=question)

provider.script(replies.text("Rain.", usage=(1000, 100)))
gemini.models.generate_content(model="gemini-2.5-flash", contents="Weather in Oslo?")
"""
QUERY = """{ projects { edges { node { spans(first: 100, sort: {col: startTime, dir: asc}) { edges { node {
    name spanKind attributes tokenCountPrompt tokenCountCompletion cumulativeTokenCountTotal
    costSummary { total { cost } }
} } } } } } }"""
# Input tokens, output tokens, and millionths of a dollar at list price.
BILLS = {
    "retried": (1000, 100, 1000 * 0.15 + 100 * 0.6),
    "streamed": (2000, 200, 2000 * 0.15 + 200 * 0.6),
    "cache read": (9000, 100, 1000 * 1 + 8000 * 0.1 + 100 * 5),
    "cache write": (9000, 100, 1000 * 1 + 8000 * 1.25 + 100 * 5),
    "gemini": (1000, 100, 1000 * 0.3 + 100 * 2.5),
}


def spans_in(url):
    body, headers = json.dumps({"query": QUERY}).encode(), {"content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(f"{url}/graphql", body, headers), timeout=30) as response:
        projects = json.load(response)["data"]["projects"]["edges"]
    spans = [edge["node"] for project in projects for edge in project["node"]["spans"]["edges"]]
    return [span | {"attributes": json.loads(span["attributes"])} for span in spans]


@pytest.fixture(scope="module")
def phoenix(tmp_path_factory):
    its_python = os.environ.get("TRYSPAN_TEST_PHOENIX") or pytest.skip("TRYSPAN_TEST_PHOENIX is not set")
    port = free_port()
    settings = {"HOST": "127.0.0.1", "PORT": port, "WORKING_DIR": tmp_path_factory.mktemp("phoenix")}
    settings |= {"ALLOW_EXTERNAL_RESOURCES": False, "TELEMETRY_ENABLED": False, "ALLOWED_SANDBOX_PROVIDERS": "NONE"}
    settings |= {"DISABLE_AGENT_ASSISTANT": True, "ENABLE_MCP_SERVER": False}
    with running(its_python, "-c", SERVE, *(f"PHOENIX_{name}={value}" for name, value in settings.items())):
        until_it_works(lambda: spans_in(f"http://127.0.0.1:{port}"), seconds=120)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def program(phoenix):
    return python("-c", CALLS, OTEL_EXPORTER_OTLP_ENDPOINT=phoenix)


@pytest.fixture(scope="module")
def spans(phoenix, program):
    assert program.returncode == 0, program.stderr

    def priced():
        spans = spans_in(phoenix)
        assert sum(bool(span["costSummary"]) for span in spans) == len(BILLS)
        return spans

    return until_it_works(priced)


@pytest.fixture
def calls(spans):
    return dict(zip(BILLS, (span for span in spans if span["spanKind"] == "llm"), strict=True))


def test_its_refusal_of_metrics_is_not_reported(program):
    assert (program.returncode, program.stderr) == (0, "")


def test_messages_and_tools_show(calls, spans):
    first, second = (calls[name]["attributes"]["llm"] for name in ("retried", "streamed"))
    said = [(each["message"]["role"], each["message"].get("content")) for each in second["input_messages"]]
    assert said == [("system", "Be brief."), ("user", "Weather in Oslo?"), ("assistant", None), ("tool", "rain")]
    assert second["output_messages"][0]["message"]["content"] == "It rains."
    assert "weather" in str(first["tools"][0]["tool"]["json_schema"])
    function = first["output_messages"][0]["message"]["tool_calls"][0]["tool_call"]["function"]
    assert (function["name"], json.loads(function["arguments"])) == ("weather", {"city": "Oslo"})
    assert [span["attributes"]["tool"]["name"] for span in spans if span["spanKind"] == "tool"] == ["weather"]


def test_an_operation_counts_each_token_once(spans):
    assert spans[0]["cumulativeTokenCountTotal"] == 3300


@pytest.mark.parametrize("name", BILLS)
def test_tokens_and_cost_are_right(calls, name):
    call, (*tokens, millionths) = calls[name], BILLS[name]
    assert [call["tokenCountPrompt"], call["tokenCountCompletion"]] == tokens
    assert call["costSummary"]["total"]["cost"] == pytest.approx(millionths / 1e6)
    assert call["attributes"]["gen_ai"]["usage"]["cost"] == pytest.approx(millionths / 1e6)
