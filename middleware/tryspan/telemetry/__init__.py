"""Spans, metrics and logs: the layers that write them, and the allowlists of what they may hold."""
