"""Fixtures and tools for the tests of shared state."""

import json

import pytest

import tryspan
from tryspan.core.clock import SYSTEM_CLOCK
from tryspan.core.shared import chain_store, server as shared_server, store as shared_store
from tryspan.testing import call_to

from .components import redis_server

ORIGIN = "tryspan:2:https://api.openai.com:443"
DURABLE = "tryspan:test:1:"
CALL = call_to("https://x.example/").replace(blocking=True)


@pytest.fixture
def stores(monkeypatch):
    """Each client gets a store of its own, as in another process. These are the stores so far."""
    made = []

    def make(*arguments):
        made.append(shared_store.SharedStore(*arguments))
        return made[-1]

    monkeypatch.setattr(shared_store, "shared_store", make)
    yield made
    for store in made:
        store.close()


@pytest.fixture
def patient(monkeypatch):
    """A busy machine must not pass for a slow server."""
    monkeypatch.setattr(shared_server, "REPLY_SECONDS", 5.0)
    monkeypatch.setattr(shared_store, "_PATIENCE_SECONDS", 5.0)
    monkeypatch.setattr(chain_store, "_FRESH_SECONDS", 5.0)


@pytest.fixture
def server(tmp_path, patient):
    with redis_server(tmp_path) as process:
        yield process


def ask(store, scope, policy):
    return tryspan.drive(store.ask(CALL, scope, policy))


def read(store, scope, name="n"):
    return store.read(SYSTEM_CLOCK, scope, lambda table: table.get(name))


def add_one(table):
    table.put("n", table.get("n", 0) + 1, 60)
    return table.get("n")


def settle(*stores):
    """Wait for the writes in the background."""
    for store in stores:
        store._worker.submit(bool).result()


def stored(node, key):
    return {name.decode(): json.loads(entry)[1] for name, entry in node.admin.hgetall(key).items()}


def add_user(node, *rules):
    """Gives the URL for a user that may only read, write and run scripts, under tryspan's prefix."""
    rules = ("on", ">secret", "~tryspan:*", "+@read", "+@write", "+@scripting", *rules)
    node.admin.execute_command("ACL", "SETUSER", "app", "reset", *rules)
    node.admin.acl_log_reset()
    return node.url.replace("//", "//app:secret@")
