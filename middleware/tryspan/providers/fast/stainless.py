"""Where the shortcuts go in the OpenAI and Anthropic SDKs."""

from __future__ import annotations

from collections.abc import Mapping

from ...http.templates import prepare_url
from ..seam import Hook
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
