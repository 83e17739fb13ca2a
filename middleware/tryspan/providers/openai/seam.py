"""The OpenAI SDK, with Azure and compatible servers. Private name used: `_api_key_provider`."""

from __future__ import annotations

from typing import Any

import openai

from ...core.errors import Error
from ...core.json_values import as_dict
from ..helpers import guard_helpers
from ..stainless import StainlessSeam

_AZURE_HAS_NO_KEY = "<missing API key>"


class OpenAISeam(StainlessSeam):
    package = "openai"
    resources = "openai.resources.chat.completions.completions", "openai.resources.responses.responses"
    clients = openai.AsyncOpenAI, openai.OpenAI

    def check(self, client: Any) -> None:
        super().check(client)
        if as_dict(getattr(client, "workload_identity", None)).get("type") == "x509":
            raise TypeError("tryspan cannot guard X.509 workload identity: its requests go around the HTTP client")

    def describe(self, client: Any) -> tuple[str, str, str | None]:
        azure = isinstance(client, openai.AzureOpenAI | openai.AsyncAzureOpenAI)
        changes = any(getattr(client, name, None) for name in ("_api_key_provider", "workload_identity"))
        key = None if changes or client.api_key == _AZURE_HAS_NO_KEY else client.api_key
        return "azure.ai.openai" if azure else "openai", str(client.base_url), key or None

    def provider_error(self, error: Error, httpx: Any, request: Any) -> Any:
        detail = error.failure.detail
        return openai.APIError(str(error), request, body=as_dict(detail).get("error", detail))


SEAM = OpenAISeam()
guard_helpers(SEAM, "openai.lib.streaming.chat")  # the helper for Responses checks by itself
