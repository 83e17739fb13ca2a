"""Where the shortcuts go in the OpenAI and Anthropic SDKs."""

from __future__ import annotations

from collections.abc import Mapping

from ...http.templates import prepare_url
from ..patching import Hook
from .replies import process_data

CLIENT_HOOKS: Mapping[str, Hook] = {"_prepare_url": prepare_url, "_process_response_data": process_data}
