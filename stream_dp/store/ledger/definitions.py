"""What a pin leaves out of a metric, kept so that the metric can go on as it was until an amendment takes effect."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from stream_dp.errors import LedgerError
from stream_dp.spec import pins
from stream_dp.spec.expressions.tables import read_expression
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import Spec
from stream_dp.spec.text import KEY_SEPARATOR
from stream_dp.store.keys import StreamKeys
from stream_dp.store.ledger.latest import latest_published
from stream_dp.store.ledger.ledger import Ledger


def unpinned(spec: Spec, name: str) -> str:
    """The listed keys, of which a pin has only a digest, and the order of the statistics."""
    metric = spec.metrics[name]
    return json.dumps({"stats": metric.stats, "keys": metric.keys, "key_file": spec.key_files.get(name)})


def stored_unpinned(ledger: Ledger, stream: str, label: str) -> str | None:
    with ledger.server.commands() as client:
        found: bytes | None = client.hget(StreamKeys(stream).definitions, label)
    return found.decode() if found else None


def unpinned_from_releases(ledger: Ledger, spec: Spec, name: str, pin: pins.Pin) -> str:
    """Format 1 stored only pins, but each release that it published lists all the keys."""
    release = latest_published(ledger, spec.stream.name, name) or {"stats": pin["stats"]}
    key_file = None
    if "keys" in pin and pin["by"]:
        if "keys" not in release:
            raise spec.error(
                f"metrics.{name}",
                "cannot be amended yet, as the ledger does not know its earlier keys. Register the earlier spec once "
                "with this version (`serve --register-only`), and then amend",
            )
        key_file = list(map(KEY_SEPARATOR.join, zip(*release["keys"].values(), strict=True)))
    return json.dumps({"stats": list(release["stats"]), "keys": None, "key_file": key_file})


def restored(spec: Spec, name: str, pin: pins.Pin, rest: str | None) -> Spec:
    """The stream with one metric, as it was pinned. `rest` is from `unpinned`."""
    if rest is not None:
        stated = json.loads(rest)
        table: dict[str, Any] = {key: value for key, value in pin.items() if key not in ("key_counts", "fields")}
        table |= {"stats": stated["stats"], "keys": stated["keys"], "keys_file": stated["key_file"] and "pinned"}
        conditions = {name: table.pop("where")} if isinstance(table["where"], str) else {}
        earlier = replace(
            spec,
            metrics={name: Metric.model_validate(table)},
            key_files={name: tuple(stated["key_file"])} if stated["key_file"] else {},
            derived={field: read_expression(field, text, {}) for field, text in pin.get("fields", {}).items()},
            conditions={field: read_expression("where", text, {}) for field, text in conditions.items()},
        )
        if pins.metric_pin(earlier, name) == pin:
            return earlier
    raise LedgerError(f"the ledger has lost an earlier definition of {spec.stream.name}/{name}; bring it back")
