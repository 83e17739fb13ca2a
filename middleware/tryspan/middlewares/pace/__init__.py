"""Keeping to rate limits, learned and stated."""
