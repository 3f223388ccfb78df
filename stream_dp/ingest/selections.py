"""Which selections a spec needs. Metrics that select alike share one."""

from __future__ import annotations

from stream_dp.ingest.selection import Selection
from stream_dp.ingest.timed_selection import SightingSelection, StepSelection
from stream_dp.spec.metric import Metric
from stream_dp.spec.metric.decides import Decides, fields_that
from stream_dp.spec.model import Spec
from stream_dp.spec.revisions import sightings_label


def selections_of(spec: Spec, secret: bytes) -> dict[str, Selection]:
    """By the label that the events go under."""
    made: dict[object, Selection] = {}
    found = {}
    for name, metric in spec.metrics.items():
        fields = repr([getattr(metric, each) for each in fields_that(Metric, Decides.SELECTION)])
        kinds: dict[str, type[Selection]] = {name: StepSelection if metric.funnel else Selection}
        if metric.entry:
            kinds[sightings_label(name)] = SightingSelection
        for label, kind in kinds.items():
            alike = kind, fields, spec.key_files.get(name), str(spec.conditions.get(name))
            if alike not in made:
                made[alike] = kind(spec, name, secret)
            found[label] = made[alike]
    return found
