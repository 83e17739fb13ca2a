"""Does tryspan, with its defaults, ever do worse than the client that it wraps? See docs/development.md."""

from .clients import CONTENDERS, sdk_client, send
from .judging import FAMILIES, Result, compare, harm, play, world_of
from .wider_worlds import WIDER
from .worlds import CORE, World

__all__ = [
    "CONTENDERS",
    "CORE",
    "FAMILIES",
    "WIDER",
    "Result",
    "World",
    "compare",
    "harm",
    "play",
    "sdk_client",
    "send",
    "world_of",
]
