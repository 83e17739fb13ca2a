"""Whether a reply of embeddings is whole."""

from __future__ import annotations

from math import isfinite
from typing import Any

from ..streams.events import Event
from .dialect import unreadable


def flaws_of(vectors: list[Any], inputs: int) -> list[Event]:
    """`inputs` is 0 where the request does not tell."""
    if not vectors:
        return [unreadable("the server answered 200, but with no embeddings")]
    if inputs and len(vectors) != inputs:
        return [unreadable(f"the server answered {inputs} inputs with {len(vectors)} embeddings")]
    return [] if all(map(_is_sound, vectors)) else [unreadable("an embedding is empty, or has holes in it")]


def _is_sound(vector: Any) -> bool:
    if not vector or type(vector) is not list:
        return bool(vector)  # base64, or a sparse vector
    if type(vector[0]) is list:  # one for each token
        return all(map(_is_sound, vector))
    try:
        return isfinite(sum(vector))
    except (TypeError, OverflowError):
        return False
