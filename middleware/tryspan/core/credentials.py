"""API keys: checked once, named by an ID that does not reveal them, and scrubbed from what a provider echoes."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache

KEY_HEADERS = ("authorization", "api-key", "x-api-key", "x-goog-api-key")
_NAMES_A_SECRET = re.compile(
    r"auth|(?<!idempotency-)key|token|secret|cookie|password|credential|signature|jwt|organization|project|client-id",
    re.I,
)
_IS_NO_CREDENTIAL = re.compile(
    r"x-stainless-.+|accept.*|content-type|user-agent|\w+-(beta|version)|beta|idempotency-key"
    r"|trace(parent|state)|x-(client-)?(request|correlation)-id",
    re.I,
)
_SHORTEST_SECRET = 6  # anything shorter is a placeholder such as "x", and scrubbing it would garble the message
_SHORTEST_UNIQUE = 12  # a key this long does not turn up inside another word by chance


class Credential:
    def __init__(self, secret: str) -> None:
        self.secret = secret
        self.id = "key_" + hashlib.sha256(b"tryspan:" + secret.encode()).hexdigest()[:10]

    def __repr__(self) -> str:
        return f"<{self.id}>"

    def scrub(self, data: bytes) -> bytes:
        if len(self.secret) < _SHORTEST_SECRET:
            return data
        return self._echo.sub(f"<{self.id}>".encode(), data)

    def scrub_text(self, text: str) -> str:
        if len(text) < len(self.secret):
            return text
        return self.scrub(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    @cached_property
    def _echo(self) -> re.Pattern[bytes]:
        """The key as written, or escaped for JSON, or percent-encoded once or more."""

        def forms(char: str) -> str:
            if char.isalnum():
                return f"(?:{char}|%(?i:{ord(char):02x}))"
            return rf"(?:%(?:25)*(?i:{ord(char):02x})|\\u(?i:{ord(char):04x})|\\?{re.escape(char)})"

        pattern = "".join(map(forms, self.secret))
        if len(self.secret) < _SHORTEST_UNIQUE:
            pattern = rf"(?:(?<!\w)|(?<=%\w\w)){pattern}(?!\w)"
        return re.compile(pattern.encode())


@lru_cache(maxsize=256)
def names_a_secret(name: str) -> bool:
    return bool(_NAMES_A_SECRET.search(name))


def without_keys(headers: Mapping[str, str], *, same_origin: bool) -> dict[str, str]:
    """The headers that another client may send. A gateway's own credentials go no further than that gateway."""
    kept = {name: value for name, value in headers.items() if name.lower() not in KEY_HEADERS}
    return kept if same_origin else {name: value for name, value in kept.items() if not names_a_secret(name)}


def for_another_host(fields: Mapping[str, str]) -> dict[str, str]:
    """Of a call's own headers or query, those that are known to be no credential. A gateway's may have any name."""
    return {name: value for name, value in fields.items() if _IS_NO_CREDENTIAL.fullmatch(name)}


def pool_of(keys: Iterable[str], option: str = "keys") -> tuple[Credential, ...]:
    """The distinct keys, in order, without the white space that files and variables leave around them."""
    if isinstance(keys, str | bytes | Mapping) or not isinstance(keys, Iterable):
        raise TypeError(f"{option} must be a list of keys, not {type(keys).__name__}; for one key, write [key]")
    secrets = []
    for index, key in enumerate(keys):
        if not isinstance(key, str):
            raise TypeError(f"{option}[{index}] must be a string, not {type(key).__name__}")
        secret = key.strip()
        if not secret:
            raise ValueError(f"{option}[{index}] is empty")
        if not re.fullmatch(r"[!-~]+", secret):
            raise ValueError(f"{option}[{index}] has a line break, a space or a non-ASCII character inside")
        secrets.append(secret)
    if not secrets:
        raise ValueError(f"{option} is empty; leave it out to use the client's own key")
    return tuple(map(Credential, dict.fromkeys(secrets)))
