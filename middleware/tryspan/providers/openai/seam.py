"""The OpenAI SDK, with Azure and compatible servers. Private names used: `_api_key_provider`, `_on_call_finished`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property, wraps
from threading import Event
from typing import Any

import openai
import wrapt

from ...core.chain import Chain
from ...core.errors import Error
from ...core.json_values import as_dict
from ...http.exchange import Exchange
from ..fast.encoding import use_fast_parser
from ..patching import Hook, Patch, hooked, is_hooked, members_for, patches_of
from ..stainless import StainlessSeam
from ..stream_helpers import check_final_answers
from . import retries
from .chat_requests import CHAT
from .fast_walk import RESOURCE_HOOKS, use_fast_walk
from .responses_requests import RESPONSES

_OPENLLMETRY = "opentelemetry.instrumentation.openai."
_AZURE_HAS_NO_KEY = "<missing API key>"


class OpenAISeam(StainlessSeam):
    package = "openai"
    apis = CHAT, RESPONSES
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

    def hooks(self, kind: type) -> Mapping[str, Hook]:
        return {**super().hooks(kind), **retries.HOOKS}

    def resource_patches(self, module: Any, chain: Chain, retired: Event) -> Iterator[Patch]:
        kinds = [
            kind for kind in vars(module).values() if isinstance(kind, type) and kind.__module__ == module.__name__
        ]
        return patches_of(kinds, RESOURCE_HOOKS, retired)

    def prepare(self, client: Any, exchange: Exchange, options: Any) -> None:
        if options.url == "/responses" and (resource := vars(client).get("responses")):
            method = getattr(type(resource), "parse" if callable(options.post_parser) else "create", None)
            exchange.tokens_traced_elsewhere = _is_traced_afterwards(method)

    def unobserved(self, client: Any) -> Any:
        if getattr(client, "_on_call_finished", None) is None or (wiring := self.wiring_of(client)) is None:
            return client
        quiet = self.attach(hooked(self.copy(client), self.members), wiring)
        quiet._on_call_finished = None
        return quiet

    def provider_error(self, error: Error, httpx: Any, request: Any) -> Any:
        detail = error.failure.detail
        return openai.APIError(str(error), request, body=as_dict(detail).get("error", detail))


def _is_traced_afterwards(method: Any) -> bool:
    """OpenLLMetry starts its span for a response only when the call has returned, so it is never the current one."""
    while hasattr(method, "__wrapped__"):
        if str(getattr(getattr(method, "_self_wrapper", None), "__module__", "")).startswith(_OPENLLMETRY):
            return True
        method = method.__wrapped__
    return False


def _resource_members(kind: type) -> Mapping[str, Any]:
    return members_for(kind, RESOURCE_HOOKS)


def _hook_on_first_use(member: Any, part: str | None) -> None:
    """Importing resources is slow, so a wrapped client's are hooked when it makes them."""
    if not isinstance(member, cached_property):
        return
    make = member.func

    @wraps(make)
    def make_and_hook(client: Any) -> Any:
        made = make(client)
        if is_hooked(client) and type(made).__module__.startswith("openai."):  # and not a mock
            hooked(getattr(made, part) if part else made, _resource_members)
        return made

    member.func = make_and_hook


SEAM = OpenAISeam()
for _kind in SEAM.clients:
    _hook_on_first_use(vars(_kind).get("chat"), "completions")
    _hook_on_first_use(vars(_kind).get("responses"), None)
for _module in (*SEAM.resources, "openai.lib._chat_completion_resources", "openai.lib._response_resources"):
    wrapt.register_post_import_hook(use_fast_walk, _module)
wrapt.register_post_import_hook(use_fast_parser, "openai._response")
check_final_answers(SEAM, "openai.lib.streaming.chat")  # the helper for Responses checks by itself
