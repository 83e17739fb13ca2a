"""Calls under faults on real sockets, side by side: `python run.py bench faults [--only WORD] [--ours]`."""

import argparse
import asyncio
import multiprocessing
import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace

import provider
from contenders import CONTENDERS
from provider import Weather, control, words

KEYS = [f"sk-benchmark-{n}" for n in range(5)]
PEERS = ("SDK", "tenacity", "LiteLLM", "LiteLLM, no cooldowns", "tryspan")
OURS_TOO = (*PEERS, "tryspan, sync on threads")
FLAKY = Weather(latency=0.05, overloaded=0.10, dies_early=0.15, cut_half_way=0.03)
LIMITED = Weather(latency=0.05, dead_keys=KEYS[:2], rate=20)
DOWN = Weather(latency=0.05, outage=(0, 1e9))
STALLING = Weather(latency=0.05, stalls=0.04)


@dataclass
class Scenario:
    name: str
    weather: Weather
    calls: int = 300
    at_once: int = 30
    keys: tuple[str, ...] = tuple(KEYS[:1])
    fallback: bool = False
    processes: int = 1
    state: str | None = None
    contenders: tuple[str, ...] = PEERS


SCENARIOS = [
    Scenario("flaky", FLAKY, contenders=(*OURS_TOO, 'tryspan, hold="all"')),
    Scenario("keys", LIMITED, keys=KEYS, contenders=(*OURS_TOO, "tryspan, no pacing")),
    Scenario(
        "keys, 4 processes",
        LIMITED,
        at_once=120,
        keys=KEYS,
        processes=4,
        contenders=(*PEERS, "tryspan, state not shared"),
    ),
    Scenario("outage", DOWN, at_once=100, contenders=OURS_TOO),
    Scenario("outage, fallback", DOWN, at_once=100, fallback=True),
    Scenario("20 s outage", replace(DOWN, outage=(1, 21)), 2000, 50, contenders=OURS_TOO),
    Scenario("stalls", STALLING, 400, 10),
]


def work(url, scenario, contender, ready, results):
    """In a new process. Puts how each call ended and how long it took."""

    async def run():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(scenario.at_once))  # for a sync client
        warm = CONTENDERS[contender](url + provider.FALLBACK, replace(scenario, state=None))
        await warm()  # imports and first-use costs are not what is measured
        ask, room = CONTENDERS[contender](url, scenario), asyncio.Semaphore(scenario.at_once // scenario.processes)

        async def one():
            async with room:
                started = time.monotonic()
                try:
                    ending = "right" if await ask() == words(8) else "wrong"
                except Exception:
                    ending = "error"
                return ending, time.monotonic() - started

        ready.wait()
        ready.wait()
        results.put(await asyncio.gather(*(one() for _ in range(scenario.calls // scenario.processes))))

    asyncio.run(run())


def measure(url, scenario, contender):
    spawn = multiprocessing.get_context("spawn")
    ready, results = spawn.Barrier(scenario.processes + 1), spawn.Queue()
    workers = [
        spawn.Process(target=work, args=(url, scenario, contender, ready, results), daemon=True)
        for _ in range(scenario.processes)
    ]
    control(url, Weather())
    for worker in workers:
        worker.start()
    ready.wait(120)
    control(url, scenario.weather)
    ready.wait()
    started = time.monotonic()
    calls = [call for _ in workers for call in results.get(timeout=600)]
    seconds, counts = time.monotonic() - started, control(url)
    for worker in workers:
        worker.kill()
    endings, times = [ending for ending, _ in calls], sorted(took for _, took in calls)
    return {
        "lost": len(calls) - endings.count("right"),
        "wrong": endings.count("wrong"),
        "requests": counts["requests"],
        "seconds": round(seconds, 1),
        "p99": round(times[len(times) * 99 // 100 - 1], 2),
    }


@contextmanager
def shared_state():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    program = shutil.which("valkey-server") or "redis-server"
    with subprocess.Popen(
        [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""], stdout=subprocess.DEVNULL
    ) as server:
        try:
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only scenarios whose name holds this")
    parser.add_argument("--ours", action="store_true", help="leave the peers out")
    args = parser.parse_args()
    print("| scenario | client | lost | of those, wrong | requests | seconds | p99, s |\n|---|---|" + "--:|" * 5)
    with provider.running() as url:
        for scenario in (each for each in SCENARIOS if args.only in each.name):
            for contender in (each for each in scenario.contenders if "tryspan" in each or not args.ours):
                if scenario.processes > 1:
                    with shared_state() as state:
                        row = measure(url, replace(scenario, state=state), contender)
                else:
                    row = measure(url, scenario, contender)
                print(f"| {scenario.name} | {contender} | {' | '.join(map(str, row.values()))} |", flush=True)


if __name__ == "__main__":
    main()
