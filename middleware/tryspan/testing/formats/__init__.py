"""How a step of a script looks on the wire, for each API."""

from __future__ import annotations

from ...core.dialect import BaseDialect
from ...providers.anthropic.messages import Messages
from ...providers.gemini.generate import EmbedContent, GenerateContent
from ...providers.openai.chat import Chat, Completions, Embeddings
from ...providers.openai.responses import Responses
from .anthropic import MessagesFormat
from .base import Format
from .gemini import GeminiEmbeddingsFormat, GeminiFormat
from .openai import ChatFormat, CompletionsFormat, EmbeddingsFormat, ResponsesFormat

FORMATS: dict[type[BaseDialect], type[Format]] = {
    Chat: ChatFormat,
    Completions: CompletionsFormat,
    Responses: ResponsesFormat,
    Embeddings: EmbeddingsFormat,
    Messages: MessagesFormat,
    GenerateContent: GeminiFormat,
    EmbedContent: GeminiEmbeddingsFormat,
}
