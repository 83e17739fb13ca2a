"""The examples, and the code in the README and the docs, run as they are printed."""

import inspect
import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from support.collector import HTTP, Collector, python
from support.loopback import serve
from support.sdks import httpx

import tryspan
from tryspan.testing import FakeLLM, faults, replies
from tryspan_exporters import InMemoryExporter

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        ("demo.py", r"(?s)Your order.*401 auth.*429 rate_limited.*200 stream_interrupted.*200 completed"),
        ("wrap_a_client.py", r"Hello!\n1 rate_limited req_1 key_\w+\n2 completed"),
        ("agent.py", r"(?s)refund ran.*\[completed: main/gpt-4o-mini, 2 attempt.*Order 42 is refunded"),
        ("own_middleware.py", r"completed with 3 output tokens\nsent a cap of 200"),
        ("own_retry.py", r"1 auth key_\w+\n2 overloaded (key_\w+)\n3 completed \1"),
        ("cache.py", r"once. 1 request.*\nOnly asked once. 0 request"),
        ("signer.py", r"^valid\nvalid\n$"),
    ],
)
def test_an_example_prints(monkeypatch, capsys, name, printed):
    monkeypatch.setattr(tryspan.Clock, "block", lambda *_: None)
    run(monkeypatch, name)
    assert re.search(printed, capsys.readouterr().out)


def test_the_demo_can_call_a_server(monkeypatch, capsys, provider):
    provider.script("From the server")
    with serve(lambda http: http.play(provider)) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        run(monkeypatch, "demo.py", "--live", "--model", "local")["client"].close()
    assert "From the server\n\nchat local  completed" in capsys.readouterr().out


async def test_the_web_endpoint(monkeypatch):
    app = run(monkeypatch, "web_endpoint.py")["app"]
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as browser:
        assert (await browser.get("http://test/ask?q=hi")).text == "Streamed word by word."


async def test_the_service(monkeypatch, fake_llm, llm_spans):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(name, "sk-never-sent")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    app = run(monkeypatch, "service.py")["app"]
    look_up = replies.tool_call("order_status", {"order": "42"}, text="One moment. ")
    fake_llm.script(look_up, replies.text("It has shipped.", usage=(0, 1_000_000)))
    fake_llm.down("openai")
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as browser:

        async def ask(tenant):
            return await browser.get("/ask?q=42", headers={"x-tenant": tenant})

        assert (await ask("acme")).text == "One moment. It has shipped."
        assert b"Order 42 has shipped." in fake_llm.requests[-1].content
        assert len({span.context.trace_id for span in llm_spans.spans}) == 1
        assert "execute_tool order_status" in [span.name for span in llm_spans.spans]
        health = (await browser.get("/health")).json()
        assert [(each["provider"], each["breaker"]) for each in health["targets"]] == [
            ("openai", "open"),
            ("anthropic", "closed"),
        ]
        assert health["spent"] == {"acme": pytest.approx(5, abs=0.01), "globex": 0}
        fake_llm.script("Hello")
        assert [(await ask(tenant)).status_code for tenant in ("acme", "globex", "nobody")] == [429, 200, 403]


def test_the_batch_job_goes_on_after_ctrl_c(tmp_path, provider):
    def answer(http):
        if b"document 25" in http.content and len(runs) == 1:
            runs[0].send_signal(signal.SIGINT)
            http.hang()
        else:
            http.play(provider)

    def finish():
        runs.append(subprocess.Popen(command, env=os.environ | variables, stdout=-1, stderr=-1, text=True))
        return runs[-1].communicate(timeout=60)

    for number in range(10, 40):
        (tmp_path / f"{number}.txt").write_text(f"document {number}")
    provider.always(lambda request: faults.context_length() if "33" in request["input"] else "Short.")
    command, runs = [sys.executable, ROOT / "examples/batch_job.py", tmp_path, tmp_path / "out"], []
    with serve(answer) as server:
        variables = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-local"}
        first = int(re.search(r"(\d+) of 30 done for \$", finish()[0])[1])
        sent = len(server.requests)
        report, progress = finish()
    assert first < 29 and len(server.requests) - sent <= 30 - first + 10
    assert re.search(rf"33.txt: failed.*\n{29 - first} of {30 - first} done.*failures: 1 context_length", report)
    assert "100%" in progress and [each.read_text() for each in (tmp_path / "out").iterdir()] == ["Short."] * 29


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def run_page(page, folder, monkeypatch):
    """The Python of a page runs as one program, and its test functions with fresh fixtures."""
    for name in ("OPENAI_API_KEY", "OPENAI_BACKUP_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "DEEPSEEK_API_KEY"):
        monkeypatch.setenv(name, f"sk-{name.lower()}")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    monkeypatch.chdir(folder)
    Path("tryspan.toml").write_text("".join(blocks(page, "toml")[:1]), encoding="utf-8")
    program = {"__name__": "page"}
    try:
        with FakeLLM() as provider:
            provider.always('{"city": "Cork"}')
            for block in blocks(page, "python"):
                exec(compile(block, page.name, "exec", optimize=0), program)
    finally:
        tryspan.uninstrument()
    for name, test in program.items():
        if name.startswith("test_"):
            with FakeLLM() as provider, InMemoryExporter() as spans:
                if not inspect.signature(test).parameters:  # it would call a real provider
                    provider.always("Scripted")
                fixtures = {"fake_llm": provider, "llm_spans": spans}
                test(*(fixtures[each] for each in inspect.signature(test).parameters))
    return program


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page.name not in ("frameworks.md", "jaeger.md")],
    ids=lambda page: page.name,
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    run_page(page, tmp_path, monkeypatch)


def test_the_recipes_of_the_cookbook_do_what_they_say(tmp_path, monkeypatch, capsys):
    recipes = run_page(ROOT / "docs/cookbook.md", tmp_path, monkeypatch)
    loading = replies.http(400, json={"error": {"message": "model is loading"}})
    with FakeLLM(faults.connection(), loading, "Hello", replies.http(501), faults.auth()) as provider:
        create = tryspan.with_options(
            recipes["client"], middleware=[recipes["redact"]], classify=recipes["my_rules"]
        ).responses.create
        assert create(model="m", input=[{"role": "user", "content": "To ann@example.com"}]).output_text == "Hello"
        assert provider.requests[-1]["input"][0]["content"] == "To [email]"
        assert "attempt 2 failed as overloaded; retrying in" in capsys.readouterr().out
        with pytest.raises(openai.InternalServerError):
            create(model="m", input="Hi")
        assert (len(provider.requests), recipes["health"]()[1]) == (4, 200)
        with pytest.raises(openai.AuthenticationError):
            create(model="m", input="Hi")
        assert recipes["health"]()[1] == 503

        provider.script(replies.text("Dear", usage=(0, 1_000_000)), "Cheap")
        answers = [recipes["ask"](tenant, "Hi") for tenant in ("acme", "acme", "globex")]
        assert [answer.split(":")[0] for answer in answers] == ["Dear", "Not sent", "Cheap"]


def test_the_readme_shows_what_the_demo_prints(monkeypatch, capsys):
    def without_times(text):
        """And without the cost, which needs an extra that the demo does not install."""
        return re.sub(r"\d\.\d\ds|\|.*\||  \$[\d.]+", "", text)

    monkeypatch.setattr(tryspan.Clock, "block", lambda *_: None)
    run(monkeypatch, "demo.py")
    assert without_times(capsys.readouterr().out) in without_times(PAGES[0].read_text(encoding="utf-8"))


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_code_of_the_jaeger_page_runs():
    """In a process of its own, since it sets the global providers."""
    code = "".join(blocks(ROOT / "docs/jaeger.md", "python")) + "import tryspan\nwith tryspan.operation(): pass"
    collector = Collector(HTTP)
    with collector.started():
        python("-c", code, **collector.variables)
    assert collector.services("traces") == {"support-bot"}
