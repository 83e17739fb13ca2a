"""The endpoints of Anthropic's API that are more than a plain request, also on Vertex AI and Bedrock."""

from ..endpoints import Endpoint, Host
from .messages import BedrockMessages, Messages

ENDPOINTS = [
    Endpoint(r"/count[_-]tokens(:rawPredict)?$", safe_to_repeat=True),
    Endpoint(r"/v1/messages$", Messages()),
    Endpoint(r"/anthropic/models/(?P<model>[^/]+):(rawPredict|(?P<stream>streamRawPredict))$", Messages()),
    Endpoint(r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?$", BedrockMessages()),
    Endpoint(r"/v1/complete$|/plugin_marketplaces/validate_\w+$", safe_to_repeat=True),
    Endpoint(r"/[^/]+/cancel$", safe_to_repeat=True),
]
HOSTS = [Host("anthropic", "anthropic.com")]
