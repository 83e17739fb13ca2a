"""A pool of API keys."""
