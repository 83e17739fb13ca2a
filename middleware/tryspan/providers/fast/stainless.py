"""Where the shortcuts go in the OpenAI and Anthropic SDKs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...http.templates import prepare_url
from ..seam import Hook, hooked, inherited, members_for
from .replies import process_data
from .requests import around_the_encoder, around_the_options, around_the_walk, hints_change_nothing, is_a_body
from .rewiring import rewired

_BY_HINTS, _BY_VALUES = around_the_walk(hints_change_nothing), around_the_walk(is_a_body)
CLIENT_HOOKS: Mapping[str, Hook] = {
    "post": rewired(FinalRequestOptions=around_the_options),
    "_copy_and_prepare": rewired(prepare_request_data=_BY_VALUES, async_prepare_request_data=_BY_VALUES),
    "_build_request": rewired(openapi_dumps=around_the_encoder),
    "_prepare_url": prepare_url,
    "_process_response_data": process_data,
}
RESOURCE_HOOKS: Mapping[str, Hook] = dict.fromkeys(
    ("create", "parse"), rewired(maybe_transform=_BY_HINTS, async_maybe_transform=_BY_HINTS)
)


def _resource_members(base: type) -> Mapping[str, Any]:
    return members_for(base, RESOURCE_HOOKS)


class _OnFirstUse:
    """Hooks a resource when the client makes it, since importing resources is slow. The client then keeps it."""

    def __init__(self, base: type, name: str, part: str | None) -> None:
        self._base, self._name, self._part = base, name, part

    def __get__(self, client: Any, _owner: type | None = None) -> Any:
        found = inherited(self._base, self._name, client)
        resource = getattr(found, self._part, None) if self._part else found
        if type(resource).__module__.startswith("openai."):  # and not a mock
            hooked(resource, _resource_members)
        return found


def client_members(base: type) -> Mapping[str, Any]:
    """What the subclass of a wrapped client adds."""
    parts = {"chat": "completions", "responses": None}
    resources = {name: _OnFirstUse(base, name, part) for name, part in parts.items() if hasattr(base, name)}
    return {**members_for(base, CLIENT_HOOKS), **resources}
