"""What the seam of an SDK provides, and how a client finds its seam."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib import import_module
from threading import Event
from typing import Any

from ..core.call import Call
from ..core.chain import Chain
from ..core.errors import Error
from ..core.options import needs_extra
from ..core.values import Json
from ..http.proxy import Wiring
from .neutral.api import Api
from .patching import Patch
from .routes import route_of

# The SDK's package, and the name of both the module here that serves it and the extra that installs it.
SEAMS = {"openai": "openai", "anthropic": "anthropic", "google.genai": "gemini"}


class Seam:
    package: str
    apis: tuple[Api, ...]
    """Those that a call can be translated to. The first is the usual one."""
    translates_calls = False
    """Its clients may fall back to those of another SDK."""
    resources: tuple[str, ...] = ()
    """Modules that are slow to import, so that `instrument` patches them only once the SDK has loaded them."""

    other_senders: tuple[str, ...] = ()
    """Modules that send requests in a way of their own, and that the SDK loads on first use."""
    route_of = staticmethod(route_of)

    def check(self, client: Any) -> None:
        """Raise, with the reason, unless every request of this client can be made to pass through a chain."""
        raise NotImplementedError

    def describe(self, client: Any) -> tuple[str, str, str | None]:
        """The client's provider, its base URL, and its key if it has a fixed one."""
        raise NotImplementedError

    def wrapped(self, client: Any, wiring: Wiring) -> Any:
        """A copy of the client that shares its connections and sends through `wiring`."""
        raise NotImplementedError

    def wiring_of(self, client: Any) -> Wiring | None:
        raise NotImplementedError

    def kind_of(self, client: Any) -> str:
        """What a client and its fallbacks must have in common."""
        raise NotImplementedError

    def resend(self, client: Any, call: Call, model: str, edit: Callable[[Json], Json]) -> Any:
        """Have `client`, or with None the one that made `call`, send that request for `model`. Sync or async."""
        raise NotImplementedError

    def post(self, client: Any, call: Call, path: str, body: Json) -> Any:
        """As `resend`, for a translation of `call`. `path` is what follows the API's version."""
        raise NotImplementedError

    def has_own_timeout(self, call: Call) -> bool:
        """Whether its timeout was set for this one call, and not on its client."""
        return False

    def patches(self, chain: Chain, retired: Event) -> Iterator[Patch]:
        """What makes every client of this SDK send through `chain`, until `retired` is set."""
        raise NotImplementedError

    def resource_patches(self, module: Any, chain: Chain, retired: Event) -> Iterator[Patch]:
        """As `patches`, for one of `resources`."""
        raise NotImplementedError

    def error(self, error: Error, httpx: Any, request: Any) -> Error:
        """`error`, made an instance of the SDK's nearest class too."""
        raise NotImplementedError

    def new_client(self, http_client: Callable[[Any, bool], Any], blocking: bool, **options: Any) -> Any:
        """A bare client, on what `http_client` makes of the SDK's httpx package and of `blocking`."""
        raise NotImplementedError

    def senders(self, module: Any) -> Iterator[tuple[type, str]]:
        """The methods that any client, wrapped or not, calls just before it sends a request.

        `module` is the package, or one of `other_senders`.
        """
        raise NotImplementedError

    def sender_of(self, client: Any) -> tuple[Any, str]:
        """The HTTP client and a name, of a client or of the object on which one of `senders` was called."""
        raise NotImplementedError

    def http_clients_of(self, client: Any) -> list[Any]:
        """All that `sender_of` may give for a request of this client."""
        return [self.sender_of(client)[0]]

    def require(self, thing: Any, *names: str) -> None:
        if missing := [name for name in names if not hasattr(thing, name)]:
            version = import_module(self.package).__version__
            name_of_class = (thing if isinstance(thing, type) else type(thing)).__name__
            raise TypeError(
                f"tryspan cannot guard this client: in {self.package} {version}, {name_of_class} has no "
                f"{', '.join(missing)}. Upgrade tryspan, or use a version that its docs/providers.md lists"
            )


def seam_named(package: str) -> Seam:
    with needs_extra(SEAMS[package]):
        seam: Seam = import_module(f"{__package__}.{SEAMS[package]}.seam").SEAM
    return seam


def seam_of(client: Any) -> Seam:
    for kind in type(client).__mro__:
        for package in SEAMS:
            if kind.__module__.startswith(package + "."):
                return seam_named(package)
    given = f"the class {client.__name__}" if isinstance(client, type) else type(client).__name__
    raise TypeError(f"wrap takes a client of {', '.join(SEAMS)}, such as OpenAI(); not {given}")
