"""Translation between APIs by way of one neutral form. Nothing here knows a provider."""
