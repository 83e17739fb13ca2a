"""A scripted provider, a scripted transport and a fake clock. docs/testing.md shows how to use them."""

from ..providers.routes import call_to
from . import faults, replies
from .clock import FakeClock
from .provider import FakeLLM, UnwrappedClient
from .script import ScriptExhausted
from .step import Received, Step
from .transport import ScriptedTransport

__all__ = [
    "FakeClock",
    "FakeLLM",
    "Received",
    "ScriptExhausted",
    "ScriptedTransport",
    "Step",
    "UnwrappedClient",
    "call_to",
    "faults",
    "replies",
]
