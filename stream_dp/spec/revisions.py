"""A metric that has been amended has several definitions, each for a range of its windows.

Up to their totals the revisions are separate metrics, each under a label of its own: `visits`, then `visits@2`. So
events that were logged for one are never read by another's rules. Everything else goes by the metric's name: its
schedule, its share, its journal and its releases.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from stream_dp.spec.expressions.tree import FIELD, Node
from stream_dp.spec.metric import Metric
from stream_dp.spec.metric.decides import Decides
from stream_dp.spec.model import Spec
from stream_dp.spec.pins import differ_in, metric_pin

# Past every window that there can be.
NO_END = 2**62
_SIGHTINGS = "@entry"


def label_of(metric: str, number: int) -> str:
    return metric if number == 1 else f"{metric}@{number}"


def sightings_label(label: str) -> str:
    """A metric with `entry` reads rows a second time under this label, to learn who was there and who can enter."""
    return label + _SIGHTINGS


def counted_label(label: str) -> str:
    """The way back from `sightings_label`. Any other label stays."""
    return label.removesuffix(_SIGHTINGS)


def metric_of(label: str) -> str:
    return label.partition("@")[0]


@dataclass(frozen=True)
class Revision:
    """`spec` defines the metric for these `windows`.

    Revisions from `comparable_since` on count the same thing, and the windows from `profiled_from` on measure
    users alike.
    """

    metric: str
    spec: Spec
    number: int = 1
    windows: range = range(NO_END)
    comparable_since: int = 1
    profiled_from: int = 0

    @property
    def label(self) -> str:
        return label_of(self.metric, self.number)

    @property
    def definition(self) -> Metric:
        return self.spec.metrics[self.metric]

    def overlaps(self, windows: range) -> bool:
        return max(self.windows.start, windows.start) < min(self.windows.stop, windows.stop)


def revisions_of(metric: str, specs: Sequence[Spec], edges: Sequence[int]) -> list[Revision]:
    """From each definition that the metric has had, oldest first, and the windows at which the later ones begin."""
    revisions = [Revision(metric, specs[0])]
    for number, (spec, first) in enumerate(zip(specs[1:], edges, strict=True), 2):
        before = revisions.pop()
        both = metric_pin(before.spec, metric), metric_pin(spec, metric)
        comparable = number if differ_in(Decides.MEANING, *both) else before.comparable_since
        profiled = first if differ_in(Decides.PROFILE, *both) else before.profiled_from
        revisions.append(replace(before, windows=range(before.windows.start, first)))
        revisions.append(Revision(metric, spec, number, range(first, NO_END), comparable, profiled))
    return revisions


def by_label(spec: Spec, revisions: Iterable[Revision]) -> Spec:
    """The spec that events are read and bounded by, with these revisions as its metrics."""
    metrics, key_files, conditions, spans, derived = {}, {}, {}, {}, dict(spec.derived)
    for revision in revisions:
        label, name, own = revision.label, revision.metric, revision.spec
        metric = revision.definition
        # An earlier revision may have meant something else by a field's name. It gets a name of its own for that.
        used = [field for field in (*metric.own_by, *metric.where, metric.value) if field]
        names = {field: f"{field} of {label}" for field in used if own.derived.get(field) != spec.derived.get(field)}
        derived |= {new: own.derived.get(field) or Node(FIELD, value=field) for field, new in names.items()}
        metrics[label] = _with_fields_renamed(metric, names) if names else metric
        if name in own.key_files:
            key_files[label] = own.key_files[name]
        if name in own.conditions:
            conditions[label] = own.conditions[name]
        if revision.windows != range(NO_END):
            spans[label] = revision.windows
    return replace(spec, metrics=metrics, key_files=key_files, conditions=conditions, derived=derived, spans=spans)


def _with_fields_renamed(metric: Metric, names: Mapping[str, str]) -> Metric:
    def renamed(fields: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(field, field) for field in fields)

    def table(values: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        return dict(zip(renamed(values), values.values(), strict=True))

    changes = {
        "by": renamed(metric.by),
        "keys": metric.keys and table(metric.keys),
        "where": table(metric.where),
        "value": metric.value and names.get(metric.value, metric.value),
        "discover": renamed(metric.discover) if isinstance(metric.discover, tuple) else metric.discover,
        "totals": metric.totals and tuple(map(renamed, metric.totals)),
    }
    return metric.model_copy(update=changes)
