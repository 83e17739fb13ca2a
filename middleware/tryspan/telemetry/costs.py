"""The counter of dollars, which can be split by one attribute of operations."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opentelemetry import metrics

from ..core.dialect import MAX_CHARS

MAX_SERIES = 1000
_LABELS = ("gen_ai.provider.name", "gen_ai.request.model")


class Costs:
    def __init__(self, meter: metrics.Meter) -> None:
        self._sums: dict[tuple[tuple[str, Any], ...], float] = {}
        meter.create_observable_counter("tryspan.cost", [self._observe], "USD", "Cost of all attempts")

    def add(self, dollars: float, labels: Mapping[str, Any], split_by: str | None, values: Mapping[str, Any]) -> None:
        """`labels` are bounded already. `values` are the operation's attributes."""
        series = tuple([(name, labels[name]) for name in _LABELS if name in labels])
        if split_by and split_by in values:
            split = *series, (split_by, str(values[split_by])[:MAX_CHARS])
            series = split if split in self._sums or len(self._sums) < MAX_SERIES else (*series, (split_by, "_OTHER"))
        self._sums[series] = self._sums.get(series, 0.0) + dollars

    def _observe(self, _options: metrics.CallbackOptions) -> list[metrics.Observation]:
        return [metrics.Observation(total, dict(series)) for series, total in self._sums.copy().items()]
