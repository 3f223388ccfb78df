"""What the readers are asked for, given a spec."""

from __future__ import annotations

from collections.abc import Iterable

from stream_dp.ingest.wanted import Each, Fields
from stream_dp.spec.expressions.program import Use
from stream_dp.spec.expressions.tables import compiler_for, condition_of, name_of_test
from stream_dp.spec.model import IdRules, Spec


def fields_of(spec: Spec) -> Fields:
    stream, metrics = spec.stream, spec.metrics.values()
    by_row = _for_metrics(spec, None, [("user", stream.user), ("time", stream.time)])
    return Fields(
        user=stream.user,
        time=stream.time,
        texts=by_row.texts,
        numbers=by_row.numbers,
        vectors={m.value: m.dimensions for m in metrics if m.value and m.dimensions},
        time_format=stream.time_format,
        timezone=stream.timezone,
        decimal=stream.decimal,
        program=by_row.program,
        each={name: _for_metrics(spec, name) for name in dict.fromkeys(m.each for m in metrics) if name},
        ids_as_written=spec.id_rules == IdRules.AS_WRITTEN,
        encoding=stream.encoding,
        quoting=stream.quoting,
        records=stream.records,
    )


def _for_metrics(spec: Spec, each: str | None, more: Iterable[tuple[Use, str | None]] = ()) -> Each:
    """What the metrics with this `each` read. Steps and entries go by whole rows."""
    metrics = {name: metric for name, metric in spec.metrics.items() if metric.each == each}
    by_row = {} if each else spec.metrics
    keys = [*(metric.own_by for metric in metrics.values()), *(metric.entry_fields for metric in by_row.values())]
    texts = tuple(dict.fromkeys(name for names in keys for name in names))
    numbers = tuple(dict.fromkeys(m.value for m in metrics.values() if m.value and not m.dimensions))
    uses: list[tuple[Use, str | None]] = [*more]
    uses += [("key", name) for name in texts]
    uses += [("value", name) for name in numbers]
    compiler = compiler_for(spec)
    for use, name in uses:
        if name and name in spec.derived:
            compiler.add(use, name, spec.derived[name])
    for name in metrics:
        if condition := condition_of(spec, name):
            compiler.add("condition", name, condition)
    for name, metric in by_row.items():
        for place, test in metric.row_tests.items():
            compiler.add("condition", name_of_test(name, place), test)
    return Each(texts, numbers, compiler.program())
