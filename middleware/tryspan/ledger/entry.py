"""What the ledger knows about one key."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Final, Literal


class _Verdict(Enum):
    NOT_DONE = "not done"


NOT_DONE: Final = _Verdict.NOT_DONE
"""In place of a result: the effect surely has not happened. Not None, which a forgotten `return` would also give."""

LOST: Final = "lost"
"""The cause of an entry whose run no longer has its lock."""


@dataclass(frozen=True)
class Entry:
    """One row; docs/ledger.md describes the fields."""

    key: str
    state: Literal["running", "done", "unknown"]
    tool: str
    operation_id: str
    cause: str | None
    started_at: float
    updated_at: float
    fingerprint: str = field(repr=False)
    owner: int = field(repr=False)
    missing_since: float | None = field(repr=False)
    result_json: str | None = field(repr=False)

    @property
    def result(self) -> Any:
        return None if self.result_json is None else json.loads(self.result_json)
