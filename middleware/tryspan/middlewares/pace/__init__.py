"""Keeping to rate limits, learned and stated."""

from .layer import Pace

__all__ = ["Pace"]
