"""The shortcuts in google-genai's `Models`."""

from __future__ import annotations

from collections.abc import Mapping

from ..seam import Hook

MODEL_HOOKS: Mapping[str, Hook] = {}
