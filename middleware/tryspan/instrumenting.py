"""`instrument` wraps every client that the process uses, with no change to the code that makes them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .core.chain import Chain
from .wrapping import all_options, usual_chain

_lock = threading.RLock()
_undo: list[Callable[[], None]] = []


def instrument(**options: Any) -> None:
    """Takes the options of `wrap`, but for `keys` and `fallbacks`. A client wrapped by hand keeps its own options.

    It imports no SDK: each is patched when the application imports it. Calling it again replaces the options.
    """
    import wrapt

    from .providers.seam import SEAMS

    if for_one := sorted(options.keys() & {"keys", "fallbacks"}):
        raise TypeError(f"{for_one[0]} belong to one client; give them to tryspan.wrap")
    chain, retired = usual_chain(all_options(options), None, False), threading.Event()
    with _lock:
        uninstrument()
        _undo.append(retired.set)
    for package in SEAMS:
        wrapt.register_post_import_hook(partial(_patch_sdk, package, chain, retired), package)


def uninstrument() -> None:
    with _lock:
        while _undo:
            _undo.pop()()


def _patch_sdk(package: str, chain: Chain, retired: threading.Event, _module: object) -> None:
    import wrapt

    from .providers.seam import seam_named

    seam = seam_named(package)
    _apply(seam.patches(chain, retired), retired)

    def patch_resource(module: object) -> None:
        _apply(seam.resource_patches(module, chain, retired), retired)

    for name in seam.resources:
        wrapt.register_post_import_hook(patch_resource, name)


def _apply(patches: Iterable[tuple[type, str, object]], retired: threading.Event) -> None:
    with _lock:
        if not retired.is_set():
            for owner, name, replacement in patches:
                _undo.append(partial(_restore, owner, name, vars(owner)[name], replacement))
                setattr(owner, name, replacement)


def _restore(owner: type, name: str, original: object, ours: object) -> None:
    if vars(owner)[name] is ours:  # under someone else's patch, ours stays and does nothing
        setattr(owner, name, original)
