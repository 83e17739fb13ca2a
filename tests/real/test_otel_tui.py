"""otel-tui embeds the collector's own OTLP receiver. It draws what it takes, so it runs in a tmux of its own."""

import os
import signal
import socket
import subprocess

import pytest
from support.collector import EXAMPLE, GRPC, HTTP, PROTOCOLS, python
from support.components import program, until_it_works
from support.loopback import free_port

pytestmark = pytest.mark.real


@pytest.fixture
def tmux(tmp_path):
    command = [program("tmux"), "-S", tmp_path / "s", "-f", "/dev/null"]

    def run(*arguments):
        return subprocess.check_output([*command, *map(str, arguments)], text=True)

    yield run
    # otel-tui would outlive `kill-server`. This way tmux ends with it.
    os.kill(int(run("list-panes", "-a", "-F", "#{pane_pid}")), signal.SIGKILL)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_it_takes_the_examples_traces_and_metrics(tmux, protocol):
    ports = {HTTP: free_port(), GRPC: free_port()}
    options = f"--host 127.0.0.1 --http {ports[HTTP]} --grpc {ports[GRPC]} --disable-internal-metrics".split()
    tmux("new-session", "-d", "-x", 200, "-y", 50, program("otel-tui"), *options)
    until_it_works(lambda: socket.create_connection(("127.0.0.1", ports[protocol])).close())

    def shows(*texts):
        screen = tmux("capture-pane", "-p")
        assert all(text in screen for text in texts), screen

    url = f"http://127.0.0.1:{ports[protocol]}"
    example = python(EXAMPLE, OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_EXPORTER_OTLP_PROTOCOL=protocol)
    assert (example.returncode, example.stderr) == (0, "")
    until_it_works(lambda: shows("support-bot", "span count: 6", "[!]"))
    tmux("send-keys", "Tab")
    until_it_works(lambda: shows("tryspan.attempts", "gen_ai.client.inference.duration"))
