"""Where the shortcuts go in the OpenAI and Anthropic SDKs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ..base import Hook, hooked, members_for
from .replies import process_data
from .requests import around_the_encoder, around_the_options, around_the_walk, hints_change_nothing, is_a_body
from .rewiring import rewired
from .templates import prepare_url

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


def client_members(base: type) -> Mapping[str, Any]:
    """What the subclass of a wrapped client adds. Resources are hooked on first use, since importing them is slow."""

    def chat(client: Any) -> Any:
        resource = base.chat.func(client)  # type: ignore[attr-defined]
        hooked(resource.completions, _resource_members)
        return resource

    def responses(client: Any) -> Any:
        return hooked(base.responses.func(client), _resource_members)  # type: ignore[attr-defined]

    members = members_for(base, CLIENT_HOOKS)
    for make in (chat, responses):
        if isinstance(getattr(base, make.__name__, None), cached_property):
            members[make.__name__] = cached_property(make)
    return members
