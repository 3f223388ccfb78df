"""One reply to a scrape. Nothing is kept between scrapes, so no figure belongs to one process."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Page:
    def __init__(self) -> None:
        self._families: dict[str, Metric] = {}

    def add(self, name: str, meaning: str, labels: Mapping[str, str], value: float) -> None:
        """A name that ends in `_total` is a counter, and any other a gauge."""
        name = f"stream_dp_{name}"
        if name not in self._families:
            kind = "counter" if name.endswith("_total") else "gauge"
            self._families[name] = Metric(name.removesuffix("_total"), meaning, kind)
        self._families[name].add_sample(name, dict(labels), float(value))

    def collect(self) -> Iterable[Metric]:
        return self._families.values()

    def encode(self) -> bytes:
        return generate_latest(self)
