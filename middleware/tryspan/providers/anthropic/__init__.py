"""Anthropic's API and SDK, with its cloud clients."""
