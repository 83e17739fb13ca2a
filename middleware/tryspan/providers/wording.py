"""An error's own words, apart from those that it quotes from the request."""

from __future__ import annotations

import re
from urllib.parse import unquote

_OWN_CHARS = 400  # further on, a message is most likely quoting
_QUOTE = re.compile(
    r"""(?P<field>["'](?:message|msg|error|code|type|detail)["']\s*:\s*)?"""
    r"""(?<!\w)(?P<mark>["'`])(?P<text>(?:\\.|(?!(?P=mark)(?!\w))[^\\])*)(?:(?P=mark)|\\?\Z)""",
    re.DOTALL,
)
_ECHO = re.compile(r"\b(input( value)?|content|prompt|text|value|got|received|found|messages\S*)\s*[:=].*")
_WAIT = re.compile(r"(?:try again|retry) (?:in|after) ((?:\d+(?:\.\d+)? ?(?:ms|h|m|s)[a-z]* ?)+)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def own_words(message: str) -> str:
    """In lower case, on one line, with spaces for underscores."""
    text = _unquoted(unquote(message))[:_OWN_CHARS]
    return " ".join(text.replace("_", " ").lower().split())


def code_words(code: str) -> str:
    """`BudgetExceeded` and `team:budget-exceeded` are read like a message."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", code).lower()


def before_echo(words: str) -> str:
    """Without what follows a label such as `content:`, which may be the prompt with no quotes around it."""
    return _ECHO.sub("", words)


def wait_in(words: str) -> float | None:
    """The seconds in "try again in 1m2.5s"."""
    match = _WAIT.search(words)
    parts = re.findall(r"([\d.]+) ?(ms|h|m|s)", match[1].replace("milli", "ms")) if match else []
    return sum(float(number) * _SECONDS[unit] for number, unit in parts) if parts else None


def _unquoted(text: str) -> str:
    def kept(quote: re.Match[str]) -> str:
        if quote["field"]:  # a gateway has put another server's error into its message
            return f" {_unquoted(quote['text'])} "
        return quote["text"] if re.fullmatch(r"[\w.\[\]-]+", quote["text"]) and quote["mark"] == "`" else "…"

    return _QUOTE.sub(kept, text)
