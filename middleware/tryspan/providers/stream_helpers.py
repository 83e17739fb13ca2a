"""The SDKs' stream helpers, whose `get_final_*` would hand over the part that came before a failure as the answer."""

from __future__ import annotations

from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

import wrapt

from ..core.delivery import error_of_unfinished
from ..core.journal import Journal
from ..core.records import RESPONSE_ATTRIBUTES, source_of
from ..http.proxy import error_for_sdk
from .seam import Seam


def check_final_answers(seam: Seam, module: str) -> None:
    """On the classes, since the SDK makes a helper out of our sight. Those of a bare client do as they did."""

    def patch(loaded: Any) -> None:
        for name, kind in vars(loaded).items():
            if name.endswith(("MessageStream", "CompletionStream")) and "until_done" in vars(kind):
                kind.until_done = _checked(seam, kind.until_done)

    wrapt.register_post_import_hook(patch, module)


def _checked(seam: Seam, until_done: Any) -> Any:
    def check(helper: Any) -> None:
        journal = source_of(helper)
        if isinstance(journal, Journal) and (error := error_of_unfinished(journal)):
            request = next(getattr(helper, name) for name in RESPONSE_ATTRIBUTES if hasattr(helper, name)).request
            raise error_for_sdk(seam, request, error)

    def wait(helper: Any) -> Any:
        result = until_done(helper)
        check(helper)
        return result

    async def wait_async(helper: Any) -> Any:
        result = await until_done(helper)
        check(helper)
        return result

    return wraps(until_done)(wait_async if iscoroutinefunction(until_done) else wait)
