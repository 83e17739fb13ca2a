"""A few worlds of the fault benchmark, in virtual time. `python run.py bench arena` plays them all."""

import logging

import arena
import pytest
from support.sdks import httpx

pytestmark = pytest.mark.skipif(httpx.__name__ != "httpx2", reason="the arena serves SDKs that are on httpx2")

WORLDS = [
    ("blip", 0),
    ("bad neighbour", 1),
    ("cached prompt", 2),
    ("fixed window", 3),
    ("oversize prompt", 0),
    ("key pool", 1),
    ("with fallback", 2),
    ("random refusals", 0),
    ("poisoned batch", 0),
    ("poor fallback", 1),
    ("impatient callers", 0),
]


@pytest.fixture(autouse=True)
def no_log_of_each_retry(caplog):
    caplog.set_level(logging.ERROR, "tryspan")


@pytest.mark.parametrize(("family", "seed"), WORLDS)
def test_a_world_is_not_harmed(family, seed):
    assert arena.harm(arena.world_of(family, seed), arena.compare(family, seed)) == ""


@pytest.mark.parametrize(("family", "seed"), [("blip", 1), ("request limit", 0), ("token limit", 1)])
def test_nine_in_ten_of_the_sdks_losses_are_saved_with_fewer_requests(family, seed):
    results = arena.compare(family, seed)
    ours, theirs = results["tryspan"], results["SDK"]
    assert 10 * ours.lost < theirs.lost and ours.requests < theirs.requests
