"""Catching a client that is neither wrapped nor scripted, before it sends a real request."""

from __future__ import annotations

from functools import cache, partial
from threading import Event
from typing import Any

import wrapt

from ..core import takeover
from ..providers.patching import patch
from ..providers.seam import SEAMS, Seam, seam_named

_NEVER = Event()


@cache
def watch_senders() -> None:
    """Once, and for good: outside a `FakeLLM` block the patches do nothing. No SDK is imported for it."""
    for package in SEAMS:
        wrapt.register_post_import_hook(partial(_watch_sdk, package), package)


def _watch_sdk(package: str, module: object) -> None:
    seam = seam_named(package)
    _patch(seam, module)
    for name in seam.other_senders:
        wrapt.register_post_import_hook(partial(_patch, seam), name)


def _patch(seam: Seam, module: object) -> None:
    for kind, name in seam.senders(module):
        setattr(*patch(kind, name, partial(_checked, seam), _NEVER))


def _checked(seam: Seam, original: Any, sender: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if check := takeover.current.check_sender:
        check(*seam.sender_of(sender))
    return original(*args, **kwargs)
