"""What each API means, and how each SDK's client is wrapped. No other code imports an SDK."""
