"""What a finish reason that no dialect lists means, by the words in it. Servers invent and respell these freely."""

from __future__ import annotations

import re

from ..core.values import Category, State

# Searched in the letters alone, so that case and separators do not matter. The first match counts.
_WORDS: list[tuple[str, State | Category]] = [
    ("ratelimit|throttl", Category.RATE_LIMITED),
    ("overload|capacity|unavailable|resource", Category.OVERLOADED),
    (
        "(?<!no)error|fail|abort|cancel|timeout|timedout|expired|malformed|invalid|interrupt|exception|crash"
        "|disconnect|network|connection|killed",
        Category.SERVER_ERROR,
    ),
    (
        "filter|safety|unsafe|refus|sensitive|blocked|blocklist|blacklist|prohibited|recitation|moderat|guardrail"
        "|censor|policy|violation|spii",
        State.REFUSED,
    ),
    (
        "length|(?<!de)limit|max|exceed|exhaust|overflow|toomany|toolong|budget|context|truncat|cutoff|repetit"
        "|incomplete|unfinished|partial|pause|continuation",
        State.TRUNCATED,
    ),
]


def meaning_of(reason: str) -> State | Category:
    letters = re.sub("[^a-z]", "", reason.lower())
    return next((meaning for words, meaning in _WORDS if re.search(words, letters)), State.COMPLETED)
