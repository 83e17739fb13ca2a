"""How a step of a script looks on the wire, for each API."""

from __future__ import annotations

from ...dialects.anthropic import Messages
from ...dialects.base import Dialect
from ...dialects.chat import Chat, Completions, Embeddings
from ...dialects.gemini import EmbedContent, GenerateContent
from ...dialects.responses import Responses
from .anthropic import MessagesFormat
from .base import Format
from .gemini import GeminiEmbeddingsFormat, GeminiFormat
from .openai import ChatFormat, CompletionsFormat, EmbeddingsFormat, ResponsesFormat

FORMATS: dict[type[Dialect], type[Format]] = {
    Chat: ChatFormat,
    Completions: CompletionsFormat,
    Responses: ResponsesFormat,
    Embeddings: EmbeddingsFormat,
    Messages: MessagesFormat,
    GenerateContent: GeminiFormat,
    EmbedContent: GeminiEmbeddingsFormat,
}
