"""What calls cost the server for shared state, as it counts them. Writes in the background are included."""

import json
import time

import pytest
from support.sdks import Sdk
from support.state import ORIGIN, settle

from tryspan import Fallback, Pace
from tryspan.core.credentials import Credential
from tryspan.core.limits import Limits
from tryspan.core.store import ExpiringTable
from tryspan.middlewares.pace.stated import StatedRates
from tryspan.testing import call_to, replies

POOL = [f"sk-test-pool-{number}" for number in range(300)]
SETUPS = {
    "one key": {},
    "one key, no pacing": {"pace": None},
    "a pool": {"keys": POOL[:2]},
    "a large pool": {"keys": POOL},
    "a pool and a fallback": {"keys": POOL, "fallbacks": [Fallback(model="b")]},
    "a pool and a stated rate": {"keys": POOL, "pace": Pace(requests_per_minute=10**6)},
}


@pytest.fixture
def chat(provider, spans):
    provider.always(replies.text("Hello").replace(headers={"x-ratelimit-remaining-requests": "499"}))
    return Sdk("chat", True, provider, spans)


@pytest.fixture
def cost(server, stores):
    async def of_a_call(sdk, client):
        """Round trips and bytes."""
        server.admin.config_resetstat()
        await sdk.ask(client)
        settle(*stores)
        stats = server.admin.info("stats")
        return stats["total_writes_processed"] - 1, stats["total_net_input_bytes"] + stats["total_net_output_bytes"]

    return of_a_call


@pytest.mark.parametrize("processes", [1, 3])
@pytest.mark.parametrize("setup", SETUPS)
async def test_a_healthy_call_takes_two_round_trips_and_4_kb_at_most(chat, server, cost, setup, processes):
    clients = [chat.wrap(state=server.url, **SETUPS[setup]) for _ in range(processes)]
    costs = [await cost(chat, client) for client in clients * 4][processes:]
    assert all(1 <= trips <= 2 and size < 4000 for trips, size in costs), costs


async def test_other_tenants_add_nothing(chat, server, cost):
    client = chat.wrap(state=server.url, keys=POOL[:2])
    alone = [await cost(chat, client) for _ in range(2)][-1]
    server.admin.hset(ORIGIN, mapping={f"rate key_{number} m": "[2e10,[0]]" for number in range(5000)})
    assert await cost(chat, client) == pytest.approx(alone, rel=0.05)


async def test_a_busy_minute_under_a_token_limit_adds_little(chat, server, cost):
    limits, table = {"tokens_per_minute": 10**7}, ExpiringTable()
    rates = StatedRates(call_to("https://x.example/", {"model": "m"}), Limits(**limits))
    for ago in range(60, 0, -1):
        table.now = time.time() - ago
        rates.charge(table, Credential(POOL[0]).id)
    server.admin.hset(ORIGIN, mapping={name: json.dumps(entry) for name, entry in table.entries.items()})
    client = chat.wrap(state=server.url, keys=POOL[:1], pace=Pace(**limits))
    (_, first), (trips, size) = [await cost(chat, client) for _ in range(2)]
    assert trips == 2 and size < 4000 < first


@pytest.mark.parametrize("entry", ["fault {}", "limited {} m", "rate {} m"])
async def test_a_search_through_a_large_pool_takes_few_round_trips(chat, server, cost, entry):
    later = time.time() + 50
    value = json.dumps([later, [1, 0, later, 1, *[0] * 13]])
    server.admin.hset(ORIGIN, mapping={entry.format(Credential(key).id): value for key in POOL[:-1]})
    trips, _ = await cost(chat, chat.wrap(state=server.url, keys=POOL))
    assert trips < 20 and chat.spans.calls[0].attempts[0].key_id == Credential(POOL[-1]).id
