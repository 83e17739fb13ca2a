"""The endpoints of OpenAI's API that are more than a plain request, and the hosts that speak it."""

from ..endpoints import Endpoint, Host
from .chat import Chat, Completions, Embeddings
from .responses import Responses, ResumedResponse
from .sessions import Session, SessionEvents
from .work import AssistantRun, Metered

ENDPOINTS = [
    Endpoint(r"/chat/completions$", Chat()),
    Endpoint(r"/completions$", Completions()),
    Endpoint(r"/responses$", Responses()),
    Endpoint(r"/embeddings$", Embeddings()),
    Endpoint(r"/responses/[^/]+$", ResumedResponse(), method="GET", query="stream=true"),
    Endpoint(r"/images/(generations|edits|variations)$", Metered(), safe_to_repeat=True),
    Endpoint(r"/audio/(speech|transcriptions|translations)$", Metered(), safe_to_repeat=True),
    Endpoint(r"/(decisions|compact)$", Metered(), safe_to_repeat=True),
    Endpoint(r"/threads/([^/]+/)?runs(/[^/]+/submit_tool_outputs)?$", AssistantRun()),
    Endpoint(r"/agents/sessions$", Session()),
    Endpoint(r"/agents/sessions/[^/]+/events$", SessionEvents(), method="GET"),
    Endpoint(
        r"/(moderations|input_tokens|search|content_provenance_checks|graders/(run|validate))$", safe_to_repeat=True
    ),
    Endpoint(r"/(rerank|tokenize|detokenize)$", safe_to_repeat=True),  # of compatible servers
    # These make tokens that soon expire.
    Endpoint(r"/realtime/(.*client_secrets|(transcription_)?sessions)$", safe_to_repeat=True),
    Endpoint(r"/[^/]+/cancel$", safe_to_repeat=True),
]
HOSTS = [
    Host("openai", "openai.com", usage_on_request=True),
    Host("azure.ai.openai", "openai.azure.com", usage_on_request=True),
    Host("azure.ai.openai", "cognitiveservices.azure.com", usage_on_request=True),
    Host("azure.ai.openai", "azure.us", usage_on_request=True),
    Host("deepseek", "deepseek.com"),
    Host("groq", "groq.com"),
    Host("mistral", "mistral.ai"),
    Host("ollama", "ollama.com", port=11434),
    Host("openrouter", "openrouter.ai"),
    Host("perplexity", "perplexity.ai"),
    Host("x_ai", "x.ai"),
]
