"""A fallback's own client makes the request, up to `send`, with its URL, headers and signature."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from ..core.call import Call
from ..core.errors import Skipped
from ..core.request import Target
from ..http.proxy import CAPTURING, Captured, Wiring
from ..middlewares.fallbacks import Fallback
from ..middlewares.fallbacks.fallback import require_no_lost_middleware
from .neutral.api import Api
from .neutral.router import TranslatingRouter, dialect_of, translate, without_our_marks
from .neutral.streams import reframed_reply
from .seam import Seam, seam_of


class _FallbackClient(NamedTuple):
    seam: Seam
    client: Any
    """None: the one that made the call."""
    place: Target
    model: str | None
    api: Api | None
    """None: the caller's, whichever that is."""


class SdkRouter(TranslatingRouter):
    def __init__(self, first: Any, options: Mapping[str, Any]) -> None:
        self._first, self._seam, self._options = first, seam_of(first), options
        self._targets: dict[int, _FallbackClient] = {}
        self._may_translate = False

    def add(self, fallback: Fallback, wiring_for: Callable[[Any, bool], Wiring]) -> None:
        """Raises, with the reason, for a fallback that could never work."""
        client = self._first if fallback.client is None else fallback.client
        seam = seam_of(client)
        seam.check(client)
        is_foreign = seam is not self._seam
        if is_foreign and not self._seam.translates_calls:
            raise TypeError(f"a fallback must be a client of {self._seam.package} too: its calls are not translated")
        if (not is_foreign or seam.translates_calls) and seam.kind_of(client) != self._seam.kind_of(self._first):
            raise TypeError(f"a fallback must be {self._seam.kind_of(self._first)}, like the wrapped client")
        if fallback.client is not None and (own := seam.wiring_of(client)):
            require_no_lost_middleware(own.options, self._options)
        provider, base_url, _ = seam.describe(client)
        deployment = next(iter(re.findall("/deployments/([^/]+)", base_url)), None)
        if deployment and fallback.model not in (None, deployment):
            raise TypeError("this client's URL names a deployment, which model= cannot change; use a client for each")
        if is_foreign and not (fallback.model or deployment):
            raise TypeError(f"a fallback to {provider} needs model=, since it does not have the first one's models")
        wiring, api = wiring_for(client, bool(fallback.pool)), _api_named(seam, fallback.api, is_foreign)
        self._may_translate |= api is not None
        self._targets[id(fallback)] = _FallbackClient(
            seam,
            None if fallback.client is None else seam.wrapped(client, wiring),
            seam.route_of("GET", base_url, provider).target,
            fallback.model or (deployment if is_foreign else None),
            api,
        )

    def first(self, call: Call) -> Call:
        if not self._may_translate:
            return call
        return without_our_marks(call, self._seam.apis) if call.request.body is None else super().first(call)

    def api_of(self, call: Call, fallback: Fallback) -> tuple[Api | None, Target]:
        target, own = self._targets[id(fallback)], dialect_of(call).api
        is_native = target.seam is self._seam and own in (None, target.api)
        return None if is_native else target.api, target.place

    async def move(self, call: Call, fallback: Fallback) -> Call:
        target = self._targets[id(fallback)]
        api, model = self.api_of(call, fallback)[0], target.model or call.model or ""
        if api is None:
            resend = partial(target.seam.resend, target.client, self.first(call), model, fallback.edited)
            fresh = await _captured(call, resend)
            is_alike = dialect_of(fresh).framing.is_sse == dialect_of(call).framing.is_sse
            return fresh if is_alike else fresh.replace(for_caller=partial(reframed_reply, call))
        translation = translate(call, api, target.place, model)
        body = fallback.edited(translation.body)
        fresh = await _captured(call, partial(target.seam.post, target.client, call, translation.path, body))
        _share_timeouts(call, fresh, is_the_calls_own=self._seam.has_own_timeout(call))
        return translation.sent_as(fresh)


def _api_named(seam: Seam, name: str | None, is_foreign: bool) -> Api | None:
    if name is None:
        return seam.apis[0] if is_foreign else None
    by_name = {api.name: api for api in seam.apis}
    if name.lower() not in by_name:
        raise ValueError(f"api must be {' or '.join(map(repr, by_name))} for a client of {seam.package}, not {name!r}")
    return by_name[name.lower()]


async def _captured(call: Call, send: Callable[[], Any]) -> Call:
    token = CAPTURING.set(True)
    try:
        sending = send()
        if not call.blocking:
            await sending
    except Captured as captured:
        return captured.call
    except Skipped:
        raise
    except Exception as error:  # such as a lack of credentials, which must not hide the first target's error
        raise Skipped(f"its client failed with {type(error).__name__} before sending") from None
    finally:
        CAPTURING.reset(token)
    raise Skipped("its client answered without sending a request")


def _share_timeouts(call: Call, fresh: Call, *, is_the_calls_own: bool) -> None:
    """Use the caller's timeouts where the target's client has none, or where this call set shorter ones."""
    ours, theirs = (each.request.native.request.extensions.setdefault("timeout", {}) for each in (call, fresh))
    for kind, seconds in ours.items():
        if theirs.get(kind) is None or (is_the_calls_own and seconds is not None and seconds < theirs[kind]):
            theirs[kind] = seconds
