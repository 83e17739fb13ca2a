"""Embeddings on Vertex AI, from the models that answer at `:predict`."""

from __future__ import annotations

from ...core.json_values import as_count, as_dict, as_dicts, dig
from ...core.values import Json, Usage
from ...streams.events import Event
from ..dialect import Dialect, started, usage_events
from ..vectors import flaws_of


class PredictEmbeddings(Dialect):
    operation = "embeddings"

    def whole_events(self, data: Json) -> list[Event]:
        counts = [dig(each, "embeddings.statistics.token_count") for each in as_dicts(data.get("predictions"))]
        return [started(data), *usage_events({"token_counts": counts} if any(counts) else None)]

    def flaws(self, data: Json, body: Json) -> list[Event]:
        # The multimodal model has no `embeddings`, but a field for each kind of input.
        given = as_dicts(data.get("predictions"))
        vectors = [as_dict(each["embeddings"]).get("values") if "embeddings" in each else each for each in given]
        return flaws_of(vectors, len(as_dicts(body.get("instances"))))

    def usage(self, raw: Json) -> Usage | None:
        return Usage(sum(map(as_count, raw["token_counts"])), raw=raw)
