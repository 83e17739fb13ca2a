"""Starting a real program for a test, and ending it again."""

import shutil
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import pytest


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
def running(*command):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
