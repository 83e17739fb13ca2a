"""The Anthropic SDK, with its cloud clients. Private name used, by `instrument` only: `_tracer`."""

from __future__ import annotations

from collections.abc import Iterator
from threading import Event
from typing import Any

import anthropic

from ...core.chain import Chain
from ...core.errors import Error
from ..helpers import guard_helpers
from ..seam import Patch
from ..stainless import StainlessSeam

_CLOUDS = {"Bedrock": "aws.bedrock", "Vertex": "gcp.vertex_ai"}


class AnthropicSeam(StainlessSeam):
    package = "anthropic"
    clients = anthropic.AsyncAnthropic, anthropic.Anthropic

    def describe(self, client: Any) -> tuple[str, str, str | None]:
        names = " ".join(kind.__name__ for kind in type(client).__mro__)
        provider = next((name for word, name in _CLOUDS.items() if word in names), "anthropic")
        key = getattr(client, "api_key", None) or getattr(client, "auth_token", None)
        return provider, str(client.base_url), key

    def copy(self, client: Any) -> Any:
        """With the SDK's own span off: it has usage too, so backends would count every token twice."""
        return client.copy(open_telemetry=False) if hasattr(client, "open_telemetry") else client.copy()

    def patches(self, chain: Chain, retired: Event) -> Iterator[Patch]:
        yield from super().patches(chain, retired)
        for kind in anthropic.Anthropic.__mro__:
            if "_tracer" in vars(kind):
                yield kind, "_tracer", None

    def provider_error(self, error: Error, httpx: Any, request: Any) -> Any:
        response = httpx.Response(200, request=request)
        return anthropic.APIStatusError(str(error), response=response, body=error.failure.detail)


SEAM = AnthropicSeam()
guard_helpers(SEAM, "anthropic.lib.streaming")
