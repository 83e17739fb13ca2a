"""Play seeded worlds to the bare SDK and to tryspan, in virtual time, and compare them."""

from __future__ import annotations

import argparse
import logging
import sys
from collections.abc import Iterable
from multiprocessing import Pool

from . import CONTENDERS, CORE, WIDER, Result, compare, harm, world_of

GROUPS = {"core": CORE, "wider": WIDER}
MOST_LOST, MOST_REQUESTS = 0.10, 0.75
Played = dict[tuple[str, int], dict[str, Result]]


def total(played: Played, label: str, field: str) -> int:
    return sum(getattr(results[label], field) for results in played.values())


def harms(played: Played) -> list[str]:
    found = {draw: harm(world_of(*draw), results) for draw, results in played.items()}
    return [f"{name}, seed {seed}: {how}" for (name, seed), how in found.items() if how]


def ratios(played: Played) -> tuple[float, float]:
    """tryspan's avoidable losses and its requests, each as a share of the SDK's."""
    floor = total(played, "tireless", "lost")
    lost = (total(played, "tryspan", "lost") - floor) / max(total(played, "SDK", "lost") - floor, 1)
    return lost, total(played, "tryspan", "requests") / total(played, "SDK", "requests")


def print_table(group: str, played: Played) -> None:
    labels = ["tryspan", *(label for label in CONTENDERS if label != "tryspan")]
    columns = [(label, "lost") for label in labels] + [(label, "requests") for label in labels if label != "tireless"]
    head = [f"{group} family".ljust(20), *(f"{field}: {label}" for label, field in columns), "worlds harmed"]

    def print_row(name: str, cells: Iterable[object]) -> None:
        padded = (str(cell).rjust(len(title)) for cell, title in zip(cells, head[1:], strict=True))
        print("|", " | ".join([name.ljust(len(head[0])), *padded]), "|")

    print_row(head[0], head[1:])
    print_row("-" * len(head[0]), ("-" * (len(title) - 1) + ":" for title in head[1:]))
    rows: dict[str, Played] = {}
    for (name, seed), results in played.items():
        rows.setdefault(name, {})[name, seed] = results
    for name, part in {**rows, "all": played}.items():
        print_row(name, [*(total(part, *column) for column in columns), len(harms(part))])


def seed_range(text: str) -> range:
    first, end = map(int, text.split(":"))
    return range(first, end)


def main() -> int:
    parser = argparse.ArgumentParser(prog="run.py bench arena", description=__doc__)
    parser.add_argument("--group", choices=GROUPS, help="only this group of families")
    parser.add_argument("--family", default="", help="only families whose name holds this text")
    parser.add_argument("--seeds", type=seed_range, default="0:6", help="FIRST:END")
    parser.add_argument("-v", "--verbose", action="store_true", help="name each harmed world")
    args = parser.parse_args()
    chosen = {
        group: draws
        for group, families in GROUPS.items()
        if args.group in (None, group)
        and (draws := [(name, seed) for name in families if args.family in name for seed in args.seeds])
    }
    if not chosen:
        parser.error("no world matches")
    failed = False
    with Pool(2, initializer=logging.disable) as pool:
        for group, draws in chosen.items():
            played = dict(zip(draws, pool.starmap(compare, draws, chunksize=1), strict=True))
            harmed, (lost, requests) = harms(played), ratios(played)
            print_table(group, played)
            print(
                f"\nHarmed in {len(harmed)} of {len(draws)} {group} worlds. Against the SDK: {lost:.2f} of its losses"
                f" beyond the tireless client's, and {requests:.2f} of its requests.\n"
            )
            # The ratios were set for the core families as a whole, and mean nothing for another mix.
            missed = group == "core" and not args.family and (lost > MOST_LOST or requests > MOST_REQUESTS)
            if missed:
                print(f"Missed: the most allowed are {MOST_LOST:.2f} and {MOST_REQUESTS:.2f}.\n")
            if harmed and args.verbose:
                print("".join(f"- {line}\n" for line in harmed))
            sys.stdout.flush()
            failed = failed or missed or bool(harmed)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
