"""What the seam of an SDK provides, and how a client finds its seam."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, wraps
from importlib import import_module
from inspect import iscoroutinefunction
from threading import Event
from types import FunctionType, MethodType
from typing import Any

import wrapt

from ..core.call import Call
from ..core.chain import Chain
from ..core.errors import Error
from ..core.options import needs_extra
from ..core.values import Json
from ..http.origins import is_shipped
from ..http.proxy import Guard
from .neutral.api import Api
from .routes import route_of

# The SDK's package, and the name of both the module here that serves it and the extra that installs it.
SEAMS = {"openai": "openai", "anthropic": "anthropic", "google.genai": "gemini"}
HOOKED = "__tryspan_hooked__"
Hook = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Goes around a method: takes the bound original, the instance, and the arguments."""
Patch = tuple[type, str, object]
"""A class, the name of a member, and what to put there."""


class Seam:
    package: str
    apis: tuple[Api, ...]
    """Those that a call can be translated to. The first is the usual one."""
    translates_calls = False
    """Its clients may fall back to those of another SDK."""
    resources: tuple[str, ...] = ()
    """Modules that are slow to import, so that `instrument` patches them only once the SDK has loaded them."""

    route_of = staticmethod(route_of)

    def check(self, client: Any) -> None:
        """Raise, with the reason, unless every request of this client can be made to pass through a chain."""
        raise NotImplementedError

    def describe(self, client: Any) -> tuple[str, str, str | None]:
        """The client's provider, its base URL, and its key if it has a fixed one."""
        raise NotImplementedError

    def guarded(self, client: Any, guard: Guard) -> Any:
        """A copy of the client that shares its connections and sends through `guard`."""
        raise NotImplementedError

    def guard_of(self, client: Any) -> Guard | None:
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

    def resource_patches(self, module: Any, retired: Event) -> Iterator[Patch]:
        """The shortcuts in one of `resources`."""
        raise NotImplementedError

    def error(self, error: Error, httpx: Any, request: Any) -> Error:
        """`error`, made an instance of the SDK's nearest class too."""
        raise NotImplementedError

    def new_client(self, http_client: Callable[[Any, bool], Any], blocking: bool, **options: Any) -> Any:
        """A bare client, on what `http_client` makes of the SDK's httpx package and of `blocking`."""
        raise NotImplementedError

    def senders(self) -> Iterator[tuple[type, str]]:
        """The methods that any client, guarded or not, calls just before it sends a request."""
        raise NotImplementedError

    def sender_of(self, client: Any) -> tuple[Any, str]:
        """The HTTP client and a name, of a client or of the object on which one of `senders` was called."""
        raise NotImplementedError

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


def hooked(instance: Any, members: Callable[[type], Mapping[str, Any]]) -> Any:
    """Give `instance` these methods of its own. Its class stays, since the SDKs treat a subclass differently."""
    if not is_hooked(instance):
        kind: Any = type(instance)
        methods = {name: MethodType(each, instance) for name, each in _members_of(kind, members).items()}
        vars(instance).update(methods, **{HOOKED: True})
    return instance


def subclassed(instance: Any, members: Callable[[type], Mapping[str, Any]]) -> Any:
    """As `hooked`, for special methods, which only a class can have. It keeps the name."""
    if not is_hooked(instance):
        instance.__class__ = _subclass(instance.__class__, members)
    return instance


def is_hooked(instance: Any) -> bool:
    return getattr(instance, HOOKED, False) is True


@cache
def _members_of(kind: type, members: Callable[[type], Mapping[str, Any]]) -> Mapping[str, Any]:
    found = members(kind)
    for each in found.values():
        setattr(each, HOOKED, each)  # itself, since a patch of it copies its attributes
    return found


@cache
def _subclass(base: type, members: Callable[[type], Mapping[str, Any]]) -> type:
    fields = {"__module__": base.__module__, "__doc__": base.__doc__, HOOKED: True, **members(base)}
    return type(base)(base.__name__, (base,), fields)


def inherited(base: type, name: str, instance: Any) -> Any:
    """What `super()` would give, whoever has patched `base` meanwhile, and be it with a mock."""
    member = getattr(base, name)
    return member.__get__(instance, base) if hasattr(type(member), "__get__") else member


def around(base: type, name: str, hook: Hook) -> Any:
    """A method that runs `hook` around the one that `base` has at the time."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return hook(inherited(base, name, self), self, args, kwargs)

    return _looking_like(getattr(base, name), method)


def _looking_like(model: Any, method: Any) -> Any:
    async def awaited(self: Any, *args: Any, **kwargs: Any) -> Any:
        return await method(self, *args, **kwargs)

    made = wraps(model)(awaited if iscoroutinefunction(model) else method)
    made.__wrapped__ = getattr(model, "__wrapped__", model)  # other tools look one level deep for an `async def`
    return made


def members_for(base: type, hooks: Mapping[str, Hook]) -> dict[str, Any]:
    """`around` for each of those methods that `base` has."""
    return {name: around(base, name, hook) for name, hook in hooks.items() if hasattr(base, name)}


def patch(kind: type, name: str, hook: Hook, retired: Event, adopt: Callable[[Any], bool] | None = None) -> Patch:
    """For `instrument`: run `hook` around a method. With `adopt`, only on the unwrapped instances that it accepts."""
    owner = next(each for each in kind.__mro__ if name in vars(each))

    def wrapper(original: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            ours = not retired.is_set() and (adopt is None or (not is_hooked(instance) and adopt(instance)))
        except TypeError as reason:
            ours = False
            warnings.warn(f"{reason}. It works as it did, with no retries or spans from tryspan", stacklevel=1)
        return hook(original, instance, args, kwargs) if ours else original(*args, **kwargs)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrapper(MethodType(member, self), self, args, kwargs)

    member = vars(owner)[name]
    # Someone else's patch must stay visible to the shortcuts, which step aside for it.
    is_plain = type(member) is FunctionType and is_shipped(member)
    return owner, name, _looking_like(member, method) if is_plain else wrapt.FunctionWrapper(member, wrapper)


def patches_of(kinds: Iterable[type], hooks: Mapping[str, Hook], retired: Event) -> Iterator[Patch]:
    """Of those methods that exist, and once for a method that several kinds inherit."""
    made = (patch(kind, name, hook, retired) for kind in kinds for name, hook in hooks.items() if hasattr(kind, name))
    yield from {each[:2]: each for each in made}.values()
