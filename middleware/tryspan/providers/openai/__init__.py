"""OpenAI's APIs and SDK, with Azure and compatible servers."""
