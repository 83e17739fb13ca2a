"""What a ledger raises."""

from __future__ import annotations

from typing import Any

from ..core.errors import Error


class LedgerError(Error):
    """Base of the ledger's errors."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class StoreError(LedgerError):
    """The store cannot be reached or used. Nothing was run."""


class KeyConflict(LedgerError):
    """The key was first used with other arguments. Nothing was run."""


class OutcomeUnknown(LedgerError):
    """The effect may have happened, and the ledger has no result for it."""


class StillRunning(OutcomeUnknown):
    """Another run has the key, and is not known to be dead."""


class ResultNotStored(OutcomeUnknown):
    """The effect has happened. `result` is what the function returned."""

    result: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__()[:2], {**self.__dict__, "result": None}  # what is not JSON may not pickle either
