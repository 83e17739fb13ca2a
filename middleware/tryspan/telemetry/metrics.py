"""`Metrics` records the GenAI metrics and tryspan's own, once for each call. It only listens."""

from __future__ import annotations

import threading
import weakref
from collections import defaultdict, deque
from functools import partial
from typing import Any, NamedTuple

from opentelemetry import metrics

from ..core.chain import Chain
from ..core.journal import Attempt, Journal, Listener
from ..core.layer import Layer
from ..core.options import check_type
from ..core.request import BaseCall
from ..core.spans import SCOPE
from ..core.values import State
from . import attributes, gauges
from .costs import Costs

_SECONDS = [0.01 * 2**n for n in range(14)]
_TOKENS = [4**n for n in range(14)]
_PREFIX = "gen_ai.client."
HISTOGRAMS = {
    "inference.duration": "s",
    "embeddings.duration": "s",
    "inference.time_to_first_chunk": "s",
    "inference.time_per_output_chunk": "s",
    "inference.operation.input_tokens": "{token}",
    "inference.operation.output_tokens": "{token}",
    "embeddings.operation.input_tokens": "{token}",
}
_USAGE = [f"{_PREFIX}inference.usage.{name}" for name in attributes.USAGE_NAMES]
# Each with its unit, its description, and the label that it has besides those of the call.
COUNTERS = {
    **{name: ("{token}", "", "" if "reasoning" in name else "gen_ai.token.modality") for name in _USAGE},
    "tryspan.attempts": ("{attempt}", "Requests sent", "tryspan.state"),
    "tryspan.retries": ("{attempt}", "Failed attempts that were retried", "tryspan.error.category"),
    "tryspan.wasted_tokens": ("{token}", "Tokens of attempts that gave no answer", "gen_ai.token.type"),
}
MAX_LABEL_SETS = 100
_MAKING = threading.Lock()
_UNBOUNDED = ("gen_ai.request.model", "gen_ai.response.model", "server.address")


class Metrics(Layer, Listener):
    place = "Metrics"

    def __init__(self, *, meter_provider: metrics.MeterProvider | None = None, cost_by: str | None = None) -> None:
        """`cost_by` names an attribute of operations, by whose values the cost is split."""
        check_type("cost_by", cost_by, str)
        self._cost_by = cost_by
        check_type("meter_provider", meter_provider, metrics.MeterProvider)
        self._provider = meter_provider
        self._later: deque[tuple[Journal, list[Attempt], Attempt | None, float, str | None]] = deque(maxlen=10_000)

    def watch(self, chain: Chain) -> None:
        """Show the health of its targets as gauges, for as long as it lives."""
        gauges.watch(chain, self._provider)
        if provider := self._recording_provider():
            _new_instruments(provider)

    def _recording_provider(self) -> metrics.MeterProvider | None:
        provider = self._provider or metrics.get_meter_provider()  # each time, since it may be set late
        return None if type(provider).__module__.startswith(metrics.__name__) else provider  # the API's own is a stub

    def call_ended(self, journal: Journal) -> None:
        if not (provider := self._recording_provider()):
            return
        ended = journal, journal.attempts, journal.answering, journal.clock.now(), self._cost_by
        if journal.dropped:  # the collector may have stopped this thread inside a lock of the metrics SDK
            self._later.append(ended)
            return
        instruments = _INSTRUMENTS.get(provider) or _new_instruments(provider)
        instruments.record(*ended)
        while self._later:
            instruments.record(*self._later.popleft())


class _Series(NamedTuple):
    """One set of labels, and its counters: by their name and the value of their own label."""

    labels: attributes.Attributes
    sums: defaultdict[tuple[str, str], int]


class _Instruments:
    """Counters are summed here and read at collection, for a twentieth of what the SDK takes for each `add`."""

    def __init__(self, provider: metrics.MeterProvider) -> None:
        meter = provider.get_meter(SCOPE)
        gauges.create(meter, provider)
        self._costs = Costs(meter)
        self._series: dict[tuple[Any, ...], _Series] = {}
        self._lock = threading.Lock()
        self._histograms = {
            name: meter.create_histogram(
                _PREFIX + name, unit, explicit_bucket_boundaries_advisory=_SECONDS if unit == "s" else _TOKENS
            )
            for name, unit in HISTOGRAMS.items()
        }
        for name, (unit, description, label) in COUNTERS.items():
            meter.create_observable_counter(name, [partial(self._observe, name, label)], unit, description)

    def record(
        self, journal: Journal, attempts: list[Attempt], answering: Attempt | None, now: float, cost_by: str | None
    ) -> None:
        series = None
        for attempt in attempts:
            series = self._series_of(attempt.call, attempt.outcome.model)
            with self._lock:
                _count(attempt, series.sums, answered=attempt is answering)
                if dollars := attempt.charge.dollars:
                    self._costs.add(dollars, series.labels, cost_by, journal.attributes)
        if series is None or (answering and answering is not attempts[-1]):
            series = self._series_of(answering.call if answering else journal.opening, journal.outcome.model)
        labels = series.labels
        operation = labels.get("gen_ai.operation.name")
        if not operation:
            return
        histograms, family = self._histograms, "embeddings" if operation == "embeddings" else "inference"
        if answering and answering.first_output is not None:
            histograms["inference.time_to_first_chunk"].record(answering.first_output - journal.started, labels)
            if journal.outcome.chunks > 1:
                mean = (now - answering.first_output) / (journal.outcome.chunks - 1)
                histograms["inference.time_per_output_chunk"].record(mean, labels)
        if journal.failure:
            labels = {**labels, "error.type": "_OTHER" if journal.exception_type else journal.failure.category.value}
        usage = journal.record.usage
        histograms[f"{family}.duration"].record(now - journal.started, labels)
        histograms[f"{family}.operation.input_tokens"].record(usage.input_tokens if usage else 0, labels)
        if family == "inference":
            histograms["inference.operation.output_tokens"].record(usage.output_tokens if usage else 0, labels)

    def _series_of(self, call: BaseCall, served: str | None) -> _Series:
        labels = attributes.identity(call)
        if served:
            labels["gen_ai.response.model"] = served
        key = served, *labels.values()
        if key not in self._series and len(self._series) >= MAX_LABEL_SETS:
            del labels["server.port"]  # a model's name may come straight from a web request
            labels = {name: "_OTHER" if name in _UNBOUNDED else value for name, value in labels.items()}
            key = tuple(labels.items())
        return self._series.get(key) or self._series.setdefault(key, _Series(labels, defaultdict(int)))

    def _observe(self, counter: str, label: str, _options: metrics.CallbackOptions) -> list[metrics.Observation]:
        return [
            metrics.Observation(total, {**labels, label: value} if label else labels)
            for labels, sums in self._series.copy().values()
            for (name, value), total in sums.copy().items()
            if name == counter
        ]


def _count(attempt: Attempt, sums: defaultdict[tuple[str, str], int], answered: bool) -> None:
    state, usage = attempt.outcome.state, attempt.outcome.usage
    sums["tryspan.attempts", str(state)] += 1
    if attempt.failure and attempt.wait is not None:
        sums["tryspan.retries", attempt.failure.category.value] += 1
    if not usage:
        return
    if not answered or state is State.FAILED:
        sums["tryspan.wasted_tokens", "input"] += usage.input_tokens
        sums["tryspan.wasted_tokens", "output"] += usage.output_tokens
    if attempt.call.dialect.operation != "embeddings":
        for name, count in zip(_USAGE, usage.counts, strict=True):
            if count:
                sums[name, "unknown"] += count


# One set for each provider, which would ignore the callbacks of a second.
_INSTRUMENTS: weakref.WeakKeyDictionary[object, _Instruments] = weakref.WeakKeyDictionary()


def _new_instruments(provider: metrics.MeterProvider) -> _Instruments:
    with _MAKING:
        return _INSTRUMENTS.get(provider) or _INSTRUMENTS.setdefault(provider, _Instruments(provider))
