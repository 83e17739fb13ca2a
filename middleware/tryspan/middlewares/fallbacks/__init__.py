from .fallback import Fallback
from .layer import Fallbacks
from .router import Router

__all__ = ["Fallback", "Fallbacks", "Router"]
