"""The figures in docs/ledger.md."""

import os
import statistics
import tempfile
import time
import uuid

from tryspan.ledger import Ledger


def milliseconds(ledger, key):
    start = time.perf_counter()
    ledger.run(key, str.upper, key)
    return (time.perf_counter() - start) * 1000


with tempfile.TemporaryDirectory() as folder:
    for store in filter(None, [f"{folder}/tools.db", os.environ.get("TRYSPAN_TEST_POSTGRES")]):
        with Ledger(store) as ledger:
            keys = [uuid.uuid4().hex for _ in range(500)]
            for kind in ("first run", "repeat"):
                print(ledger, kind, f"{statistics.median(milliseconds(ledger, key) for key in keys):.1f} ms")
