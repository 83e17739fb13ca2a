"""From a request's URL to its provider, its dialect and the `Call` that describes it."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic_core import to_json

from ..core.call import Call, Request, Target
from ..core.json_values import as_text, loads
from ..core.values import Json
from .anthropic.messages import BedrockMessages, Messages
from .dialect import Dialect
from .gemini.generate import EmbedContent, GenerateContent
from .openai.chat import Chat, Completions, Embeddings
from .openai.responses import Responses, ResumedResponse
from .other_streams import OtherStream

_OTHER = Dialect()
# A POST to one of these is inference. `model` and `stream` are for APIs that put them in the path.
_INFERENCE: tuple[tuple[str, Dialect], ...] = (
    (r"/chat/completions$", Chat()),
    (r"/completions$", Completions()),
    (r"/responses$", Responses()),
    (r"/embeddings$", Embeddings()),
    (r"/v1/messages$", Messages()),
    (r"/anthropic/models/(?!count-tokens)(?P<model>[^/]+):(rawPredict|(?P<stream>streamRawPredict))$", Messages()),
    (r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$", BedrockMessages()),
    (r"/(?P<model>[^/]+):(generateContent|(?P<stream>streamGenerateContent))$", GenerateContent()),
    (r"/(?P<model>[^/]+):(embedContent|batchEmbedContents)$", EmbedContent()),
)
_RESUMED = ResumedResponse()
_OTHER_STREAM = OtherStream()
_MAY_STREAM = re.compile(r"/(images/\w+|audio/\w+|threads/(.+/)?runs(/.+/submit_tool_outputs)?|interactions)$")
# These change nothing at the provider, though they are POSTs.
_READ_ONLY = re.compile(
    r"/(moderations|count[_-]tokens|input_tokens|search|speech|images/generations|compact)$|:(\w+Tokens|predict|rawPredict)$"
)
_PROVIDERS = {
    "openai.com": "openai",
    **dict.fromkeys(("openai.azure.com", "cognitiveservices.azure.com", "azure.us"), "azure.ai.openai"),
    "anthropic.com": "anthropic",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    "deepseek.com": "deepseek",
    "groq.com": "groq",
    "mistral.ai": "mistral",
    "ollama.com": "ollama",
    "openrouter.ai": "openrouter",
    "perplexity.ai": "perplexity",
    "x.ai": "x_ai",
}
_OLLAMA_PORT = 11434


class Route(NamedTuple):
    target: Target
    dialect: Dialect
    path: str
    read_only: bool
    model: str | None = None
    stream: bool = False

    def body_of(self, content: bytes) -> Json | None:
        try:
            body = loads(content) if self.dialect.operation else None
        except ValueError:
            return None
        return body if type(body) is dict else None

    def call(self, request: Request, *, stream: bool = False, **fields: Any) -> Call:
        """`stream` counts only for an endpoint that is not inference: the others say it themselves."""
        dialect, body = self.dialect, request.body
        if body is None:
            dialect = _OTHER if dialect.operation else dialect
            return Call(request, dialect, stream=stream, repeatable=self.read_only, **fields)
        model = self.model or as_text(body.get("model")) or None
        stream = dialect.guarded and (self.stream or body.get("stream") is True)
        return Call(
            request, dialect, model=model, stream=stream, repeatable=not dialect.has_side_effects(body), **fields
        )


@lru_cache(maxsize=512)
def route_of(method: str, url: str, default_provider: str) -> Route:
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    known = next(
        (name for domain, name in _PROVIDERS.items() if re.search(rf"(^|[.-]){re.escape(domain)}$", host)), None
    )
    provider = known or ("ollama" if port == _OLLAMA_PORT else default_provider)
    origin = f"{parts.scheme}://{host}:{port}"
    target = Target(provider, origin, host, port, usage_on_request=known in ("openai", "azure.ai.openai"))
    if method == "POST":
        for pattern, dialect in _INFERENCE:
            if match := re.search(pattern, parts.path):
                found = match.groupdict()
                model = unquote(found["model"]) if found.get("model") else None
                return Route(target, dialect, parts.path, False, model, bool(found.get("stream")))
    resumed = method == "GET" and re.search(r"/responses/[^/]+$", parts.path) and "stream=true" in parts.query
    read_only = method in ("GET", "HEAD") or (method == "POST" and bool(_READ_ONLY.search(parts.path)))
    other = _OTHER_STREAM if method == "POST" and _MAY_STREAM.search(parts.path) else _OTHER
    return Route(target, _RESUMED if resumed else other, parts.path, read_only)


def call_to(url: str, body: Json | None = None, *, method: str = "POST", provider: str = "openai") -> Call:
    """A `Call` for a `Chain` of your own, in the dialect that the URL's path implies."""
    route = route_of(method, url, provider)
    return route.call(
        Request(method, route.path, body if route.dialect.operation else None, content=to_json(body)),
        target=route.target,
    )
