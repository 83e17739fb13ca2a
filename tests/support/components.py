"""Starting a real program for a test, and ending it again."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager

import pytest

from .loopback import free_port


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH; see docs/development.md")


def get(url):
    with urllib.request.urlopen(url, timeout=5) as response:
        return response.read()


def until_it_works(action, seconds=30):
    give_up = time.monotonic() + seconds
    while True:
        try:
            return action()
        except (OSError, AssertionError):
            if time.monotonic() > give_up:
                raise
            time.sleep(0.1)


@contextmanager
def running(*command, log=subprocess.DEVNULL, **variables):
    process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=os.environ | variables)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def redis_server(folder, *options, port=None):
    """Valkey or Redis. The process has a `url`, and a client as `admin`."""
    import redis

    server = shutil.which("valkey-server") or shutil.which("redis-server")
    if not server:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("neither valkey-server nor redis-server is on PATH")
    port = port or free_port()
    with running(server, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", folder, *options) as process:
        until_it_works(lambda: socket.create_connection(("127.0.0.1", port)).close())
        process.port, process.url = port, f"redis://127.0.0.1:{port}"
        with redis.from_url(process.url, protocol=2) as process.admin:
            yield process


@contextmanager
def redis_cluster(folder, *, with_replica=False):
    """Three primaries, and then perhaps a replica of the first."""
    with ExitStack() as stack:
        nodes = []
        for number in range(3 + with_replica):
            bus = free_port()
            options = f"--cluster-enabled yes --cluster-port {bus} --cluster-config-file {number}.conf"
            options += " --repl-diskless-sync-delay 0"
            nodes.append(node := stack.enter_context(redis_server(folder, *options.split())))
            node.cluster = lambda *words, node=node: node.admin.execute_command("CLUSTER", *words)
            node.id = node.cluster("MYID").decode()
            node.cluster("SET-CONFIG-EPOCH", number + 1)
            if number < 3:
                node.cluster("ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
            for other in nodes[:-1]:
                other.cluster("MEET", "127.0.0.1", node.port, bus)

        def is_formed():  # with no `assert`, which `python -O` drops outside test modules
            for node in nodes:
                known = str(node.cluster("NODES"))
                if b"cluster_state:ok" not in node.cluster("INFO") or any(other.id not in known for other in nodes):
                    raise ConnectionError("the cluster has not formed")

        until_it_works(is_formed)
        if with_replica:
            nodes[3].cluster("REPLICATE", nodes[0].id)
        yield nodes
