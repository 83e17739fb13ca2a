from support.state import patient, server, stores

__all__ = ["patient", "server", "stores"]
