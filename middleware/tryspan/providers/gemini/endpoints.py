"""The endpoints of the Gemini API and Vertex AI that are more than a plain request."""

from ..endpoints import Endpoint, Host
from .generate import EmbedContent, GenerateContent
from .interactions import Interaction, ResumedInteraction, leaves_nothing
from .predict import PredictEmbeddings

ENDPOINTS = [
    Endpoint(r"/(?P<model>[^/]+):(generateContent|(?P<stream>streamGenerateContent))$", GenerateContent()),
    Endpoint(r"/(?P<model>[^/]+):(embedContent|batchEmbedContents)$", EmbedContent()),
    Endpoint(r"/models/(?P<model>[^/]*embedding[^/]*):predict$", PredictEmbeddings()),
    Endpoint(r"/interactions$", Interaction(), harmless=leaves_nothing),
    Endpoint(r"/interactions/[^/]+$", ResumedInteraction(), method="GET", query="stream=true"),
    Endpoint(r"/decisions$", Interaction(), harmless=True),
    Endpoint(r":(\w+Tokens|predict|fetchPredictOperation|validate\w+)$", harmless=True),
    Endpoint(r"^(?!.*/publishers/anthropic/).*:rawPredict$", harmless=True),  # that publisher has a table of its own
    Endpoint(r"/auth_tokens$", harmless=True),  # they soon expire
    Endpoint(r"[:/]cancel$", harmless=True),
]
HOSTS = [
    Host("gcp.gemini", "generativelanguage.googleapis.com"),
    Host("gcp.vertex_ai", "aiplatform.googleapis.com"),
]
