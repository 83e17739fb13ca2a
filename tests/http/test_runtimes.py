"""Forks and gevent, each in a program of its own."""

import contextvars
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.http2 import serve_http2
from support.loopback import serve
from support.sdks import Sdk, chunk, httpx, sse

from tryspan import Retry

SUPPORT = Path(__file__).parents[1] / "support"


def serve_http1():
    """With the models of the HTTP/2 server."""
    released = [threading.Event()]

    def answer(http):
        model, release = json.loads(http.content)["model"], released[0]
        if model == "release":
            released[0] = threading.Event()
            release.set()
        waits = {"late": release.wait, "paused": release.wait, "silent": http.hang, "stalled": http.hang}
        if model in ("late", "silent"):
            waits[model]()
        # No idle connections: httpcore 1.0 polls them under a lock, which deadlocks if gevent has patched late.
        http.head(headers={"content-type": "text/event-stream", "connection": "close"})
        http.piece(*sse(chunk("a")))
        if model in ("paused", "stalled"):
            waits[model]()
        http.piece(b"".join(sse(chunk("b", "stop"), "[DONE]")))
        http.piece(b"")

    return serve(answer)


def run(program, protocol, *arguments):
    with serve_http1() if protocol == "1" else serve_http2() as server:
        command = [sys.executable, "-P", SUPPORT / program, server.url, protocol, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, "")
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("protocol", "12")
def test_a_forked_child_leaves_its_parents_calls_alone(protocol):
    cases = ["exit", "collect", "client", "stream", "operation", "operation before the headers", "async"]
    expected = [line for case in cases for line in (["the child left with", 0], [case, "ab", "completed"])]
    assert run("forked.py", protocol, *cases) == expected


@pytest.mark.parametrize(
    ("when", "protocol"), [("first", "2"), ("before wrap", "1"), ("after wrap", "1"), ("after wrap", "2")]
)
def test_each_greenlet_keeps_its_own_deadline(when, protocol):
    assert run("greenlets.py", protocol, when) == [["in time"] * 2 + ["ab"] * 4]


async def test_a_deadline_does_not_follow_a_copy_of_the_context(provider, spans):
    sdk, copies = Sdk("chat", True, provider, spans), []
    provider.always("Hello")
    with serve(lambda http: http.play(provider)) as server, sdk.bare_at(server.url, max_retries=0) as other:
        hooks = {"request": [lambda _: copies.append(contextvars.copy_context())]}
        with sdk.bare_at(server.url, http_client=httpx.Client(event_hooks=hooks, verify=False)) as bare:
            await sdk.record(sdk.wrap(bare, clock=None, retry=Retry(deadline=0.2)))
        time.sleep(0.2)
        assert sdk.text_of(copies[0].run(other.chat.completions.create, model="m", messages=[])) == "Hello"
