"""SIGTERM loses no telemetry, and a process stops as it would have without `configure()`."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from textwrap import dedent

import pytest
from support.collector import HTTP, Collector, python
from support.components import get, until_it_works
from support.loopback import free_port

pytestmark = pytest.mark.skipif(os.name != "posix", reason="SIGTERM cannot be caught")
KILLED = -signal.SIGTERM
NOT_ON_A_TIMER = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
PRELUDE = """
import asyncio, atexit, os, signal, sys, threading, time
from signal import SIG_DFL, SIGTERM, signal as imported_early
from opentelemetry import metrics, trace
from tryspan_exporters import configure

def work(name):
    trace.get_tracer("test").start_span(name).end()
    metrics.get_meter("test").create_counter(name).add(1)

def terminate():
    work("before")
    os.kill(os.getpid(), SIGTERM)

def die(*_):
    work("after")
    signal.signal(SIGTERM, SIG_DFL)
    signal.raise_signal(SIGTERM)
"""
# A program that ends on its own says "after" once the signal has come.
PROGRAMS = {
    "no handler": ("configure(); configure(); atexit.register(work, 'hook'); terminate(); work('never')", KILLED, []),
    "ignored": ("signal.signal(SIGTERM, signal.SIG_IGN); configure(); terminate(); work('after')", 0, ["after"]),
    "exits": ("signal.signal(SIGTERM, lambda *_: sys.exit(3)); configure(); terminate()", 3, []),
    "raises it again, set first": ("signal.signal(SIGTERM, die); configure(); terminate()", KILLED, ["after"]),
    "raises it again, set later": ("configure(); signal.signal(SIGTERM, die); terminate()", KILLED, ["after"]),
    "configured in a thread": (
        "signal.signal(SIGTERM, die); (t := threading.Thread(target=configure)).start(); t.join(); terminate()",
        KILLED,
        ["after"],
    ),
    "chains": (
        """
        configure()
        assert signal.getsignal(SIGTERM) is SIG_DFL
        previous = signal.signal(SIGTERM, lambda *args: die() if previous is SIG_DFL else previous(*args))
        terminate()
        """,
        KILLED,
        ["after"],
    ),
    "chains and goes on": (
        """
        configure()
        previous = imported_early(SIGTERM, lambda *args: callable(previous) and previous(*args))
        terminate()
        work("after")
        """,
        0,
        ["after"],
    ),
    "asyncio": (
        """
        async def main():
            asyncio.get_running_loop().add_signal_handler(SIGTERM, (stop := asyncio.Event()).set)
            configure()
            terminate()
            await stop.wait()
            work("after")
        asyncio.run(main())
        """,
        0,
        ["after"],
    ),
    "during exit": (
        """
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as Exporter
        def slowly(*args, export=Exporter.export):
            os.kill(os.getpid(), SIGTERM)
            time.sleep(0.2)
            return export(*args)
        Exporter.export = slowly
        configure()
        work("before")
        """,
        KILLED,
        [],
    ),
}


@pytest.mark.parametrize(("code", "status", "later"), PROGRAMS.values(), ids=PROGRAMS)
def test_a_program_ends_as_it_would_have_and_its_telemetry_arrives(code, status, later):
    with Collector(HTTP).started() as collector:
        process = python("-c", PRELUDE + dedent(code), **collector.variables, **NOT_ON_A_TIMER)
    assert (process.returncode, process.stderr) == (status, "")
    assert [span.name for span in collector.spans] == list(collector.metrics) == ["before", *later]


def test_a_silent_collector_delays_the_end_little():
    with Collector(HTTP, "silence", "silence").started() as collector:
        code = "configure(); print(time.time(), flush=True); terminate()"
        process = python("-c", PRELUDE + code, **collector.variables)
        assert time.time() - float(process.stdout) < 3.8
    assert (process.returncode, process.stderr.count("not done 2 s after")) == (KILLED, 1)


def test_a_forked_child_dies_at_once_whether_it_has_just_started_or_is_deep_in_c():
    code = """
        import hashlib, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        configure()
        for pause in [0] * 20 + [0.2]:
            if not (child := os.fork()):
                signal.alarm(5)
                hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
            if pause:
                time.sleep(pause)
            os.kill(child, SIGTERM)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -SIGTERM
        terminate()
    """
    with Collector(HTTP).started() as collector:
        process = python("-c", PRELUDE + dedent(code), **collector.variables, **NOT_ON_A_TIMER)
    assert (process.returncode, process.stderr, len(collector.spans)) == (KILLED, "", 1)


APP = """
from pathlib import Path

if os.environ["CONFIGURE_AT"] == "import":
    configure()

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        if os.environ["CONFIGURE_AT"] == "startup":
            configure()
        await send({"type": "lifespan.startup.complete"})
        Path(f"{os.getpid()}.worker").touch()
        await receive()
        work("shutdown")
        await send({"type": "lifespan.shutdown.complete"})
    else:
        Path("begun.request").touch()
        while not Path("finish").exists():
            await asyncio.sleep(0.01)
        work("request")
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"whole"})
"""


@pytest.mark.parametrize(("workers", "at", "status"), [(1, "import", KILLED), (1, "startup", KILLED), (2, "import", 0)])
def test_uvicorn_finishes_its_requests_and_the_last_spans_arrive(tmp_path, workers, at, status):
    def there_are(count, pattern):
        assert len(list(tmp_path.glob(pattern))) == count

    def is_draining():
        assert "Waiting for connections to close" in log.read_text()

    (tmp_path / "service.py").write_text(PRELUDE + APP)
    port, log = free_port(), tmp_path / "log"
    command = [sys.executable, "-m", "uvicorn", "service:app", "--host=127.0.0.1", f"--port={port}"]
    with Collector(HTTP).started() as collector, ThreadPoolExecutor() as threads, log.open("w") as errors:
        variables = os.environ | collector.variables | NOT_ON_A_TIMER | {"CONFIGURE_AT": at}
        server = subprocess.Popen(
            [*command, f"--workers={workers}"], cwd=tmp_path, env=variables, stderr=errors, start_new_session=True
        )
        try:
            until_it_works(lambda: there_are(workers, "*.worker"))
            answer = threads.submit(until_it_works, lambda: get(f"http://127.0.0.1:{port}"), 5)
            until_it_works(lambda: there_are(1, "*.request"))
            server.terminate()
            until_it_works(is_draining)
            (tmp_path / "finish").touch()
            assert (answer.result(), server.wait(30)) == (b"whole", status)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
    assert sorted(span.name for span in collector.spans) == ["request", *["shutdown"] * workers]
    assert set(collector.metrics) == {"request", "shutdown"}
    assert "Traceback" not in log.read_text()
