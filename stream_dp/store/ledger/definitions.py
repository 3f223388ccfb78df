"""Each revision's whole definition: its pin, and beside that what a pin has only a digest of."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from stream_dp.spec.expressions.tables import read_expression, with_tests_read
from stream_dp.spec.metric import Metric
from stream_dp.spec.metric.entry import Entry
from stream_dp.spec.model import Spec
from stream_dp.spec.pins import ENTRY_READS, Pin
from stream_dp.spec.revisions import metric_of
from stream_dp.spec.text import KEY_SEPARATOR
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.latest import latest_published
from stream_dp.store.ledger.ledger import Ledger


@dataclass(frozen=True)
class Definition:
    """`key_file` has the rows of the metric's `keys_file`, if it has one."""

    pin: Pin
    metric: Metric
    key_file: tuple[str, ...]

    @property
    def key_count(self) -> int:
        return len(self.key_file) or self.metric.product_size

    def within(self, spec: Spec, name: str) -> Spec:
        """The stream with this one metric."""
        where = self.pin["where"]
        return replace(
            spec,
            metrics={name: self.metric},
            key_files={name: self.key_file} if self.key_file else {},
            derived={field: read_expression(field, text, {}) for field, text in self.pin.get("fields", {}).items()},
            conditions={name: read_expression("where", where, {})} if isinstance(where, str) else {},
        )


def beside_pin(spec: Spec, name: str) -> str:
    """What is stored beside a pin: the listed keys, and the order of the statistics."""
    metric = spec.metrics[name]
    return json.dumps({"stats": metric.stats, "keys": metric.keys, "key_file": spec.key_files.get(name)})


def stored(ledger: Ledger, stream: str, label: str, pin: Pin, is_kept: bool) -> Definition | None:
    """None if the ledger does not have it. `is_kept` is false for a metric that storage format 1 registered last."""
    if is_kept:
        with ledger.server.commands() as client:
            rest = json.loads(client.hget(StreamKeys(stream).definitions, label) or "null")
    else:
        rest = _from_releases(ledger, stream, metric_of(label), pin)
    if rest is None:
        return None
    table = {key: value for key, value in pin.items() if key not in ("key_counts", "fields", ENTRY_READS)}
    table |= {"stats": rest["stats"], "keys": rest["keys"], "keys_file": rest["key_file"] and "pinned"}
    table |= {"where": {}} if isinstance(pin["where"], str) else {}
    # The pin has the default too, which need not fit a long window as a stated one must.
    if "entry" in pin and pin["entry"]["forget_after"] == str(Entry().forget_after):
        table["entry"] = {name: value for name, value in pin["entry"].items() if name != "forget_after"}
    return Definition(pin, Metric.model_validate(with_tests_read(label, table, {})), tuple(rest["key_file"] or ()))


def _from_releases(ledger: Ledger, stream: str, metric: str, pin: Pin) -> dict[str, Any] | None:
    """Format 1 stored only pins, but each release that it published lists all the keys."""
    release, key_file = latest_published(ledger, stream, metric), None
    if "keys" in pin and pin["by"]:
        if release is None:
            return None
        key_file = list(map(KEY_SEPARATOR.join, release.key_rows))
    return {"stats": list(release.stats if release else pin["stats"]), "keys": None, "key_file": key_file}
