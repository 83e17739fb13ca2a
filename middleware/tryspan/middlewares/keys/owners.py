"""Which key's account holds a response, a file or the like. Keys of a pool may belong to different accounts."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from ...core.call import Call, Reply
from ...core.journal import Attempt
from ...core.json_values import as_dict, as_text, loads
from ...core.request import without_ids
from ...core.store import ExpiringTable

_OWNER_SECONDS = 24 * 3600.0
_MOST_NAMES = 4  # each is a look-up, and all that one request names must be in one account
_SMALL_BYTES = 64 * 1024


def names_in(call: Call) -> list[str]:
    """The IDs that the request names, in its body or its path."""
    request = call.request
    if request.body is not None:
        names = [name for name in call.dialect.held_by_account(request.body) if name and type(name) is str]
    else:
        parts = zip(request.path.split("/"), without_ids(request.path).split("/"), strict=True)
        names = [part for part, general in parts if part != general]
    return [_short(name) for name in names[:_MOST_NAMES]]


async def owner_of(call: Call, names: list[str]) -> str | None:
    """The ID of the key that last served one of them."""
    for name in names:
        if owner := await call.store.ask(call, f"response {name}", _read):
            return owner
    return None


def note_owner(call: Call, reply: Reply, attempt: Attempt, names: list[str]) -> None:
    """After a success: this key's account holds what the request named, and what it made."""
    body = call.request.body
    for name in names:
        _write(call, attempt, name)
    if body is not None and call.dialect.stores_reply(body):
        attempt.on_end(lambda _: _write(call, attempt, attempt.outcome.response_id or ""))
    elif body is None and not call.repeatable and len(reply.content) < _SMALL_BYTES:
        with suppress(ValueError):
            made = as_dict(loads(reply.content))
            made = as_dict(made.get("file")) or made
            _write(call, attempt, _short(as_text(made.get("id") or made.get("name"))))


def _short(name: str) -> str:
    """One thing may be named by its ID, by a path or by a URL."""
    return name.rpartition("/")[2][:256]


def _read(table: ExpiringTable) -> str:
    return as_text(table.get("key"))


def _write(call: Call, attempt: Attempt, name: str) -> None:
    if name and (key := attempt.call.credential):
        call.store.tell(
            call, f"response {name}", partial(ExpiringTable.put, name="key", value=key.id, seconds=_OWNER_SECONDS)
        )
