"""Where the shortcuts go in the OpenAI and Anthropic SDKs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...core.operations import new_id
from ...http.shipped import is_shipped
from ...http.templates import prepare_url
from ..patching import Hook
from .replies import process_data

CLIENT_HOOKS: Mapping[str, Hook] = {"_prepare_url": prepare_url, "_process_response_data": process_data}


def with_cheap_key(client: Any, options: Any) -> None:
    """The SDK makes a UUID for each request, also where it has no header to send it in."""
    is_unsent = getattr(client, "_idempotency_header", True) is None
    if is_unsent and options.idempotency_key is None and is_shipped(getattr(client, "_idempotency_key", None)):
        vars(options)["idempotency_key"] = new_id()
