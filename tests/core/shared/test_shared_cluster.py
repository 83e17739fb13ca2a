"""Shared state on a real cluster of Valkey or Redis nodes, under the ACL that the manual gives."""

import pytest
from redis.crc import key_slot
from support.components import redis_cluster, until_it_works
from support.sdks import KEYS
from support.state import DURABLE, add_one, add_user, ask, read, stored

from tryspan.core.shared import store as shared
from tryspan.testing import faults

pytestmark = pytest.mark.usefixtures("patient", "stores")
SCOPES = [f"tenant {number}" for number in range(30)]


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster"), with_replica=True) as nodes:
        for node in nodes:
            node.app_url = add_user(node, "+cluster|slots", "+command", "+asking")
        yield nodes


def scope_on_the_first_node(name):
    scopes = (f"{name} {number}" for number in range(99))
    return next(scope for scope in scopes if key_slot((DURABLE + scope).encode()) < 5000)


def test_any_node_leads_to_every_table(nodes, caplog):
    for number, node in enumerate(nodes, 1):
        store = shared.shared_store(node.app_url + "/0", DURABLE)
        assert [ask(store, scope, add_one) for scope in SCOPES] == [number] * len(SCOPES)
    assert all(node.admin.dbsize() for node in nodes[:3]) and "unavailable" not in caplog.text
    assert [refusal for node in nodes for refusal in node.admin.acl_log()] == []


async def test_a_benched_key_is_shared(chat, nodes):
    keys = [f"{key}-{chat.sync}" for key in KEYS[:2]]
    chat.provider.script(faults.auth(), "one", "two")
    records = [await chat.record(chat.wrap(keys=keys, state=node.app_url)) for node in nodes[1:3]]
    first, second, third = (attempt.key_id for record in records for attempt in record.attempts)
    assert first != second == third


def test_a_table_is_followed_while_its_slot_moves(nodes, caplog):
    (source, target, *_), scope = nodes, scope_on_the_first_node("moving")
    store, slot = shared.shared_store(source.app_url, DURABLE), key_slot((DURABLE + scope).encode())
    ask(store, scope, add_one)
    target.cluster("SETSLOT", slot, "IMPORTING", source.id)
    source.cluster("SETSLOT", slot, "MIGRATING", target.id)
    ask(store, scope, add_one)
    source.admin.migrate("127.0.0.1", target.port, DURABLE + scope, 0, 5000)
    target.admin.script_flush()
    ask(store, scope, add_one)
    for node in nodes[2::-1]:
        node.cluster("SETSLOT", slot, "NODE", target.id)
    ask(store, scope, add_one)
    assert stored(target, DURABLE + scope) == {"n": 4} and "unavailable" not in caplog.text


def test_a_replica_takes_over_from_the_node_in_the_url(nodes, monkeypatch):
    """The last test, as it ends a node."""
    monkeypatch.setattr(shared, "_DOWN_SECONDS", 0)
    scope, primary, replica = scope_on_the_first_node("failing"), nodes[0], nodes[3]
    store = shared.shared_store(primary.app_url, DURABLE)
    ask(store, scope, add_one)

    def is_copied():
        assert replica.admin.keys(DURABLE + scope)

    def is_shared_again():
        assert read(store, scope) == 9

    until_it_works(is_copied)
    primary.kill()
    primary.wait()
    assert read(store, scope) == 1
    replica.cluster("FAILOVER", "TAKEOVER")
    replica.admin.hset(DURABLE + scope, "n", "[2e10,9]")
    until_it_works(is_shared_again)
