"""The TOML file of `tryspan.Client`. An error names the file and the setting, and never shows a value."""

from __future__ import annotations

import dataclasses
import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, create_model

from ..core.credentials import pool_of
from ..core.errors import ConfigError
from ..middlewares.pace.layer import Pace
from ..middlewares.retry import Retry
from ..middlewares.stream_guard import StreamGuard
from .provider import Provider

_NO_BOOL = BeforeValidator(lambda given: str(given) if isinstance(given, bool) else given)


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


def _options(kind: Any) -> Any:
    """A table with the settings of an option class, which becomes an instance of it."""
    hints = get_type_hints(kind)
    fields: dict[str, Any] = {}
    for field in dataclasses.fields(kind):
        hint = hints[field.name]
        # A number in quotes is clear enough, but `true` for a number is not.
        fields[field.name] = hint if bool in (hint, *get_args(hint)) else Annotated[hint, _NO_BOOL], field.default
    model = create_model(kind.__name__, __config__=ConfigDict(extra="forbid"), **fields)
    return Annotated[model, AfterValidator(lambda table: kind(**dict(table)))] | None


class _Provider(_Table):
    base_url: str | None = None
    api: str = "chat"
    api_keys: Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)] = []
    models: dict[str, str] = {}
    limits: _options(Pace) = None  # type: ignore[valid-type]


class _Fallback(_Table):
    provider: str
    model: str | None = None
    on_context_length: bool = False


class _File(_Table):
    providers: dict[str, _Provider]
    default: str | None = None
    fallbacks: list[
        Annotated[_Fallback, BeforeValidator(lambda given: {"provider": given} if isinstance(given, str) else given)]
    ] = []
    state: str | None = None
    retry: _options(Retry) = None  # type: ignore[valid-type]
    stream: _options(StreamGuard) = None  # type: ignore[valid-type]


_NAMES = {
    *(name for table in (_File, _Provider, _Fallback) for name in table.model_fields),
    *(field.name for kind in (Retry, StreamGuard, Pace) for field in dataclasses.fields(kind)),
}


def load(path: str | os.PathLike[str], provider: str | None) -> tuple[Provider, list[dict[str, Any]], dict[str, Any]]:
    """The chosen provider, the arguments of its fallbacks, and the options of its chain."""
    try:
        file = _File.model_validate(tomllib.loads(Path(path).expanduser().read_text(encoding="utf-8-sig")))
        name = provider or file.default or (next(iter(file.providers)) if len(file.providers) == 1 else None)
        if name is None:
            raise ValueError(f"default: must name one of the providers ({', '.join(file.providers)})")
        name = _known(file, name, "provider" if provider else "default")
        for index, each in enumerate(file.fallbacks):
            each.provider = _known(file, each.provider, f"fallbacks[{index}]")
        first = _provider(file, name)
        fallbacks = [
            {
                "client": first if each.provider == name else _provider(file, each.provider),
                "pace": file.providers[each.provider].limits,
                **each.model_dump(exclude={"provider"}),
            }
            for each in file.fallbacks
            if each.provider != name or each.model
        ]
        options = {"retry": file.retry, "stream": file.stream, "pace": file.providers[name].limits}
        options["state"] = file.state and _expand(file.state, "state")
        if options["state"] and "://" not in options["state"]:
            raise ValueError("state: must be a URL such as redis://host:6379/0")
        return first, fallbacks, {option: value for option, value in options.items() if value}
    except ValidationError as error:
        problem = "; ".join(map(_describe, error.errors(include_input=False)))
    except UnicodeDecodeError:
        problem = "a TOML file must be saved as UTF-8"
    except OSError as error:
        problem = str(error.strerror)
    except tomllib.TOMLDecodeError as error:
        problem = f"not valid TOML: {error}"
    except ValueError as error:
        problem = str(error)
    raise ConfigError(f"{os.fspath(path)}: {problem}")  # outside the handlers, whose errors hold the file's text


def _known(file: _File, name: str, setting: str) -> str:
    """The provider's name as its table spells it."""
    alike = [each for each in file.providers if each.casefold() == name.strip().casefold()]
    if name in alike or len(alike) == 1:
        return name if name in alike else alike[0]
    if alike:
        raise ValueError(f"{setting}: {name!r} could be {' or '.join(alike)}; write it as its table does")
    raise ValueError(f"{setting}: there is no provider {name!r}; the file has {', '.join(file.providers) or 'none'}")


def _provider(file: _File, name: str) -> Provider:
    """Variables are read only for a provider that is used, so one file can serve machines with different keys."""
    table, where = file.providers[name], f"providers.{name}"
    keys = []
    for index, given in enumerate(table.api_keys):
        entry = f"{where}.api_keys[{index}]"
        found = [key for part in _split(given) for key in _split(_expand(part, entry))]
        if not found:
            raise ValueError(f"{entry}: has no key; for a server that needs none, leave api_keys out")
        keys += [key.secret for key in pool_of(found, entry)]
    base_url = table.base_url and _expand(table.base_url, f"{where}.base_url")
    try:
        provider = Provider(base_url, keys or None, table.models, name, table.api)
        if base_url is None and provider.speaks_chat:  # many servers do, and the keys are for one of them
            raise ValueError('base_url: Field required, unless api is "anthropic" or "gemini"')
        return provider
    except ValueError as error:
        raise ValueError(f"{where}.{error}") from None


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _expand(text: str, setting: str) -> str:
    text = text.strip()
    if not text.startswith("$"):
        return text
    match = re.fullmatch(r"\$(\w+)|\$\{(\w+)\}", text, re.ASCII)
    if not match:
        raise ValueError(f"{setting}: a variable must be the whole value, written $NAME or ${{NAME}}")
    name = match[1] or match[2]
    if not os.environ.get(name, "").strip():
        # In lower case it may be a key that was pasted after the dollar sign.
        shown = name if name.isupper() else "that it names"
        raise ValueError(f"{setting}: the environment variable {shown} is not set, or is empty")
    return os.environ[name].strip()


def _describe(error: Any) -> str:
    setting = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in error["loc"]).lstrip(".")
    if error["type"] != "extra_forbidden":
        message = "must be a table" if error["type"] == "model_type" else error["msg"].removeprefix("Value error, ")
        return f"{setting}: {message}"
    name = error["loc"][-1]
    if name == "model":
        return f"{setting}: write models = {{ default = ... }} under the provider"
    if name in _NAMES:
        return f"{setting}: belongs elsewhere; a setting goes with the [table] above it"
    close = get_close_matches(name.lower(), sorted(_NAMES), 1)
    return f"{setting}: no such setting" + (f"; did you mean {close[0]}?" if close else "")
