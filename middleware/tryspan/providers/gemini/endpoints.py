"""The endpoints of the Gemini API and Vertex AI that are more than a plain request."""

from ..endpoints import Endpoint, Host
from .generate import EmbedContent, GenerateContent
from .interactions import Interaction, ResumedInteraction, leaves_nothing
from .predict import PredictEmbeddings

ENDPOINTS = [
    Endpoint(r"/(?P<model>[^/]+):(generateContent|(?P<stream>streamGenerateContent))$", GenerateContent()),
    Endpoint(r"/(?P<model>[^/]+):(embedContent|batchEmbedContents)$", EmbedContent()),
    Endpoint(r"/models/(?P<model>[^/]*embedding[^/]*):predict$", PredictEmbeddings()),
    Endpoint(r"/interactions$", Interaction(), safe_to_repeat=leaves_nothing),
    Endpoint(r"/interactions/[^/]+$", ResumedInteraction(), method="GET", query="stream=true"),
    Endpoint(r"/decisions$", Interaction(), safe_to_repeat=True),
    Endpoint(r":(\w+Tokens|predict|fetchPredictOperation|validate\w+)$", safe_to_repeat=True),
    # That publisher has a table of its own.
    Endpoint(r"^(?!.*/publishers/anthropic/).*:rawPredict$", safe_to_repeat=True),
    Endpoint(r"/auth_tokens$", safe_to_repeat=True),  # they soon expire
    Endpoint(r"[:/]cancel$", safe_to_repeat=True),
]
HOSTS = [
    Host("gcp.gemini", "generativelanguage.googleapis.com"),
    Host("gcp.vertex_ai", "aiplatform.googleapis.com"),
]
