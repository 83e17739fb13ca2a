"""What the ledger's tests run in other processes."""

import asyncio
import itertools
import os
import random
import signal
import threading
import time
from contextlib import suppress

from support.ledger_support import GRACE, on_statement
from tryspan.ledger import Ledger, OutcomeUnknown


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def note(file, line):
    with open(file, "a") as out:
        out.write(f"{line}\n")


def race(where, folder, keys, seed, doomed, reconciling, start):
    """A doomed process dies at a seeded point: around the effect, around any statement, or inside one."""
    chance, points = random.Random(seed), itertools.count()
    last = chance.randrange(4 * len(keys)) if doomed else -1

    def point(*_):
        if next(points) == last:
            threading.Timer(chance.random() / 500, die).start() if seed % 2 else die()

    def effect(key):
        if doomed and chance.random() < 0.3:
            die()
        note(folder / "effects", key)
        if doomed and chance.random() < 0.3:
            die()
        if key.endswith("0"):
            raise TimeoutError("the reply was lost")
        return key.upper()

    def reconcile(key):
        return key.upper() if key in (folder / "effects").read_text().split() else Ledger.NOT_DONE

    with Ledger(where, grace=GRACE, max_runtime=GRACE) as ledger, on_statement(point), on_statement(point, "after"):
        start.wait(60)  # the tables do not exist yet, so they race for those too
        for key in chance.sample(keys, len(keys)):
            with suppress(OutcomeUnknown, TimeoutError):
                result = ledger.run(key, effect, key, reconcile=reconcile if reconciling else None)
                note(folder / "results", f"{key}={result}")
    if doomed:
        die()


def hang(where, pipe, fork):
    """Says when it is inside the effect. A child that it forks there lives until the pipe is closed."""

    def effect():
        if not fork or os.fork() == 0:
            pipe.send("acting")
            with suppress(EOFError):
                pipe.recv()
            os._exit(0)
        time.sleep(60)

    Ledger(where, grace=GRACE).run("k", effect)


def fork_workers(where, file):
    """Children use their parent's ledger, and are forked while one of its threads is writing."""
    ledger, children, stop = Ledger(where), [], threading.Event()

    def work():
        for key in "abcd":
            ledger.run(key, note, file, key)

    def write():
        while not stop.is_set():
            ledger.run(f"busy {time.monotonic_ns()}", int)

    ledger.run("first", int)
    writer = threading.Thread(target=write)
    writer.start()
    for _ in range(4):
        time.sleep(0.003)
        if (child := os.fork()) == 0:
            try:
                work()
                ledger.close()
                os._exit(0)
            finally:
                os._exit(1)
        children.append(child)
    stop.set()
    writer.join()
    failed = [os.waitpid(child, 0)[1] for child in children]
    work()
    os._exit(any(failed))


def fork_in_a_burst(where, file):
    """The child is forked while its parent has every thread in use, and more runs in the queue."""
    ledger, forked = Ledger(where, threads=2), threading.Event()

    def effect(key):
        forked.wait(20)
        note(file, key)

    async def burst():
        runs = asyncio.gather(*[ledger.arun(str(n), effect, n) for n in range(40)])
        await asyncio.sleep(0.01)
        if (child := os.fork()) == 0:
            try:
                asyncio.run(ledger.arun("child", note, file, "child"))
                os._exit(0)
            finally:
                os._exit(1)
        forked.set()
        await runs
        return os.waitpid(child, 0)[1]

    os._exit(bool(asyncio.run(burst())))


def exit_in_a_burst(where, file, plain):
    """`asyncio.run` cancels the runs wherever they are. Plain functions end only after the main thread."""
    ledger, acted = Ledger(where), []

    def slow(key):
        acted.append(note(file, key))
        threading.main_thread().join(20)

    async def quick(key):
        acted.append(note(file, key))

    async def burst():
        tasks = [asyncio.create_task(ledger.arun(str(n), slow if plain else quick, n)) for n in range(300)]
        while len(acted) < 5:
            await asyncio.sleep(0)
        return tasks

    asyncio.run(burst())


def outnumber_the_descriptors(where):
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    ledger, barrier = Ledger(where), asyncio.Barrier(80)

    async def burst():
        await asyncio.gather(*[ledger.arun(str(n), barrier.wait) for n in range(barrier.parties)])

    asyncio.run(burst())


def exit_in_a_child(where):
    """The child unwinds through `run`, while the claim is still its parent's."""
    ledger = Ledger(where)

    def effect():
        if (child := os.fork()) == 0:
            raise SystemExit
        os.waitpid(child, 0)
        return ledger.get("k").state

    ledger.run("k", effect)
