"""A pool of API keys."""

from .layer import Keys

__all__ = ["Keys"]
