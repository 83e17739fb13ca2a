"""The figures in docs/ledger.md."""

import asyncio
import os
import statistics
import tempfile
import threading
import time
import uuid
from collections import Counter

from tryspan.ledger import Ledger

threads = []


def plain():
    threads.append(threading.active_count())


async def coroutine():
    plain()


def new_keys(count):
    return [uuid.uuid4().hex for _ in range(count)]


async def one_at_a_time(ledger, name, function):
    keys = new_keys(500)
    for kind in ("first run", "repeat"):
        times = []
        for key in keys:
            start = time.perf_counter()
            ledger.run(key, function) if name == "run" else await ledger.arun(key, function)
            times.append(time.perf_counter() - start)
        print(f"  {name}, {function.__name__}, {kind}: {statistics.median(times) * 1000:.1f} ms")


async def burst(ledger, name, function, keys):
    threads.clear()
    start = time.perf_counter()
    runs = [
        asyncio.to_thread(ledger.run, key, function) if name == "run" else ledger.arun(key, function) for key in keys
    ]
    errors = Counter(type(each).__name__ for each in await asyncio.gather(*runs, return_exceptions=True) if each)
    outcome = f"{time.perf_counter() - start:.1f} s, {max(threads)} threads, errors: {dict(errors)}"
    print(f"  {len(keys)} of {name} at once, {function.__name__}, {len(set(keys))} keys: {outcome}")


async def main(ledger):
    ways = [("run", plain), ("arun", plain), ("arun", coroutine)]
    for way in ways:
        await one_at_a_time(ledger, *way)
    await burst(ledger, "arun", coroutine, new_keys(1) * 3000)
    for way in ways:
        await burst(ledger, *way, new_keys(3000))


with tempfile.TemporaryDirectory() as folder:
    for store in filter(None, [f"{folder}/tools.db", os.environ.get("TRYSPAN_TEST_POSTGRES")]):
        with Ledger(store) as ledger:
            print(ledger)
            asyncio.run(main(ledger))
