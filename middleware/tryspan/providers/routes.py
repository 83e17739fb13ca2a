"""From a request's URL to its provider, its dialect and the `Call` that describes it."""

from __future__ import annotations

import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from ..core.call import Call
from ..core.json_values import dumps
from ..core.options import check_type
from ..core.request import Target
from ..core.values import Json
from ..http.route import Route
from .anthropic.messages import BedrockMessages, Messages
from .dialect import Dialect
from .gemini.generate import EmbedContent, GenerateContent
from .openai.chat import Chat, Completions, Embeddings
from .openai.responses import Responses, ResumedResponse
from .other_streams import OtherStream

_OTHER = Dialect()
# A POST to one of these is inference. `model` and `stream` are for APIs that put them in the path.
_INFERENCE: list[tuple[str, Dialect]] = [
    (r"/chat/completions$", Chat()),
    (r"/completions$", Completions()),
    (r"/responses$", Responses()),
    (r"/embeddings$", Embeddings()),
    (r"/v1/messages$", Messages()),
    (r"/anthropic/models/(?!count-tokens)(?P<model>[^/]+):(rawPredict|(?P<stream>streamRawPredict))$", Messages()),
    (r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$", BedrockMessages()),
    (r"/(?P<model>[^/]+):(generateContent|(?P<stream>streamGenerateContent))$", GenerateContent()),
    (r"/(?P<model>[^/]+):(embedContent|batchEmbedContents)$", EmbedContent()),
]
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


def register_dialect(path_pattern: str, dialect: Dialect) -> None:
    """Have every POST whose path matches the regular expression read by `dialect`, before the built-in ones.

    Groups named `model` and `stream` are for an API that has those in its path.
    """
    check_type("path_pattern", path_pattern, str, optional=False)
    check_type("dialect", dialect, Dialect, optional=False)
    if not dialect.operation:
        raise ValueError('dialect must name its operation, as in `operation = "chat"`')
    try:
        re.compile(path_pattern)
    except re.error as error:
        raise ValueError(f"path_pattern is not a regular expression: {error}") from None
    _INFERENCE.insert(0, (path_pattern, dialect))
    route_of.cache_clear()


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
                return Route(method, parts.path, target, dialect, _OTHER, False, model, bool(found.get("stream")))
    resumed = method == "GET" and re.search(r"/responses/[^/]+$", parts.path) and "stream=true" in parts.query
    read_only = method in ("GET", "HEAD") or (method == "POST" and bool(_READ_ONLY.search(parts.path)))
    other = _OTHER_STREAM if method == "POST" and _MAY_STREAM.search(parts.path) else _OTHER
    dialect = _RESUMED if resumed else other
    return Route(method, parts.path, target, dialect, dialect, read_only)


def call_to(url: str, body: Json | None = None, *, method: str = "POST", provider: str = "openai") -> Call:
    """A `Call` for a `Chain` of your own, in the dialect that the URL's path implies."""
    route = route_of(method, url, provider)
    content = dumps(body)
    return route.call(route.body_of(content), content)
