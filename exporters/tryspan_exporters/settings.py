"""Which exporters the OTEL_* variables and `configure`'s keywords ask for. The SDK reads the rest itself."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from .notices import warn_once
from .sdk_logs import diverted

HTTP, GRPC = "http/protobuf", "grpc"
_DEFAULT_ENDPOINTS = {HTTP: "http://localhost:4318", GRPC: "http://localhost:4317"}
_EXPORTERS = {HTTP: "otlp_proto_http", GRPC: "otlp_proto_grpc"}
_PROTOCOLS = {name: protocol for protocol, name in _EXPORTERS.items()}


@dataclass(frozen=True)
class Destination:
    signal: str
    exporter: str  # the name of its entry point
    label: str  # for messages: of a URL, only the host and port are safe to show
    options: dict[str, Any] = field(default_factory=dict, repr=False)
    optional: bool = False  # metrics that only follow the traces, to a backend that may take none

    @property
    def purpose(self) -> str:
        return f"{'OTLP' if self.exporter in _PROTOCOLS else self.exporter} {self.signal}"


@dataclass(frozen=True)
class Keywords:
    """A bad keyword is a mistake in the program, and raises. A bad variable only warns."""

    console: bool = False
    endpoint: str | None = field(default=None, repr=False)
    protocol: str | None = None
    headers: Mapping[str, str] | None = field(default=None, repr=False)

    def destinations(self, signal: str) -> list[Destination]:
        names = [each.strip() for each in _variable(f"OTEL_{signal.upper()}_EXPORTER").lower().split(",")]
        found = [
            self._otlp(signal, name)
            if name == "otlp" or name in _PROTOCOLS
            else Destination(signal, name, f"the {name} exporter")
            for name in list(filter(None, names)) or ["otlp"]
            if name != "none"
        ]
        return list(filter(None, found))

    def _otlp(self, signal: str, exporter: str) -> Destination | None:
        source, url = _setting(signal, "endpoint", self.endpoint)
        if self.console and not url:
            return None
        protocol = _PROTOCOLS.get(exporter) or self._protocol(signal)
        url, own = url or _DEFAULT_ENDPOINTS[protocol], signal.upper() in source
        if not (address := _address(url, protocol)):
            hint = ", with any credentials in headers" if protocol == GRPC else ""
            _refuse(source, f"a URL such as {_DEFAULT_ENDPOINTS[protocol]}{hint}", "Nothing is sent there.")
            return None
        if protocol == HTTP and not own:
            parts = urlsplit(url)
            url = parts._replace(path=f"{parts.path.rstrip('/')}/v1/{signal}").geturl()
        options: dict[str, Any] = {"endpoint": url}
        if protocol == GRPC and url.lower().startswith("http://"):
            options["insecure"] = True
        if self.headers:  # most releases of the exporters would drop the variable's
            with diverted(relay=True):
                inherited = parse_env_headers(_setting(signal, "headers")[1], liberal=True)
            options["headers"] = {**inherited, **{name.lower(): value for name, value in self.headers.items()}}
        label = f"the collector at {address} over {protocol}"
        return Destination(signal, _EXPORTERS[protocol], label, options, optional=signal == "metrics" and not own)

    def _protocol(self, signal: str) -> str:
        source, value = _setting(signal, "protocol", self.protocol)
        if (protocol := value.lower() or HTTP) in _EXPORTERS:
            return protocol
        _refuse(source, f"{HTTP} or {GRPC}, not {value!r}", f"Using {HTTP}.")
        return HTTP


def disabled() -> bool:
    value = _variable("OTEL_SDK_DISABLED")
    if value.lower() not in ("", "false", "true"):
        _refuse("OTEL_SDK_DISABLED", f"false or true, not {value!r}", "Telemetry stays on.")
    return value.lower() == "true"


@contextmanager
def tidy_variables() -> Iterator[None]:
    """Hides outer spaces and empty variables, which mean nothing, but on which parts of the SDK raise."""
    ours = {name: os.environ[name] for name in os.environ if name.startswith("OTEL_")}
    untidy = {name: value for name, value in ours.items() if not value or value != value.strip()}
    for name, value in untidy.items():
        if value.strip():
            os.environ[name] = value.strip()
        else:
            os.environ.pop(name, None)
    try:
        yield
    finally:
        os.environ.update(untidy)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _setting(signal: str, option: str, keyword: str | None = None) -> tuple[str, str]:
    """The name of the keyword or variable that wins, and its value."""
    if keyword and keyword.strip():
        return option, keyword.strip()
    own = f"OTEL_EXPORTER_OTLP_{signal}_{option}".upper()
    name = own if _variable(own) else f"OTEL_EXPORTER_OTLP_{option}".upper()
    return name, _variable(name)


def _refuse(source: str, expected: str, consequence: str) -> None:
    if not source.startswith("OTEL_"):
        raise ValueError(f"{source} must be {expected}")
    warn_once(source, f"{source} must be {expected}. {consequence}")


def _address(url: str, protocol: str) -> str | None:
    with suppress(ValueError):  # its message can quote a password
        parts = urlsplit(f"http://{url}" if protocol == GRPC and "://" not in url else url)
        if protocol == GRPC and parts.username is not None:
            return None  # gRPC would take the user for part of the host name
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    return None
