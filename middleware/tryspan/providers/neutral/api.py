"""What an API provides so that calls can be translated from it and to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ...core.request import Target
from ...core.values import Json
from .conversation import Conversation

OUR_MARK = "tryspan_"
"""In each ID that is made up for a translated answer, so that it is known when the caller sends it back."""
SIGNATURE = OUR_MARK + "signature"
"""Where a tool call's `extra` has what the model that made it wants back."""


class Api(NamedTuple):
    name: str
    write: Callable[[Conversation, str], Json]
    """The body for this provider, with no model. It takes from `hints` those that it sends, or raises `Skipped`."""
    address: Callable[[Json, str, bool, Target], tuple[str, Json]]
    """From a body, the model, whether to stream and the target: the path after the version, and the whole body."""
    base_url: str
    root: Callable[[str], str]
    """From the path of a base URL as a user may write it, what goes before the path of `address`."""
    key_headers: Callable[[str], Mapping[str, str]]
    provider: str
    """Who speaks it, where the host does not tell."""
    headers: Mapping[str, str] = {}
    to_be_stateless: str = ""
    """What a caller can do so that no later request names this one's answer."""
    without_translated: Callable[[Json, bytes], Json | None] = lambda body, content: None
    """The body with what its own provider would refuse of translated turns taken out. None if there is nothing."""
    stores_unasked: bool = False
    """It keeps every answer by default, so one that is kept is seldom named later."""


def model_in_body(path: str) -> Callable[[Json, str, bool, Target], tuple[str, Json]]:
    def address(body: Json, model: str, stream: bool, _target: Target) -> tuple[str, Json]:
        return path, {"model": model, **body, **({"stream": True} if stream else {})}

    return address
