"""Reads a spec, and turns every fault into a message that names file, field and remedy."""

from __future__ import annotations

import csv
import io
import itertools
import os
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from stream_dp.errors import SpecError
from stream_dp.privacy.accounting.cost import as_written
from stream_dp.privacy.accounting.rules import PREPAID_RULES
from stream_dp.spec import fields
from stream_dp.spec.default_bounds import is_automatic_by_default, with_default_bounds
from stream_dp.spec.expressions.mistakes import refuse_mistakes
from stream_dp.spec.expressions.tables import check_uses, read_derived, read_expression, with_tests_read
from stream_dp.spec.fields import FieldError, Table
from stream_dp.spec.metric import Metric
from stream_dp.spec.model import AccessFiles, Budget, Spec, Stream
from stream_dp.spec.text import KEY_SEPARATOR
from stream_dp.spec.times import Span, format_instant, parse_instant

MAX_FILE_BYTES = 64 * 2**20
MAX_METRICS = 256
_MAX_KEYS = 4_000_000

_TABLES = ("stream", "budget", "metrics")
_OPTIONAL_TABLES = ("fields", "access")
_EXAMPLES = {
    "name": 'name = "clicks"',
    "user": 'user = "user_id", the field that identifies whom to protect',
    "epsilon": "epsilon = 1",
    "delta": "delta = 1e-6",
    "period": 'period = "30d", how long the budget must last',
    "window": 'window = "1h"',
    "stats": 'stats = ["count"]',
}
_TYPES = {"bool_type": "must be true or false, without quotes", "string_type": "must be text in quotes"}

T = TypeVar("T", bound=Table)


def load_spec(source: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """Read a spec from a TOML file, or from a dictionary of the same shape."""
    return settle_bounds(load_as_written(source))


def settle_bounds(spec: Spec) -> Spec:
    try:
        metrics = {name: with_default_bounds(name, metric, spec.budget) for name, metric in spec.metrics.items()}
    except FieldError as error:
        raise spec.error(error.path, str(error)) from None
    defaulted = frozenset(name for name in metrics if is_automatic_by_default(spec.metrics[name], spec.budget))
    return replace(spec, metrics=metrics, automatic_by_default=defaulted)


def load_as_written(source: str | os.PathLike[str] | Mapping[str, Any]) -> Spec:
    """A spec in which bounds that are left out are 1. `tune` starts from it; nothing may be published by it."""
    if isinstance(source, Mapping):
        name, folder, document = "spec", Path(), source
    else:
        name, folder = os.fspath(source), Path(source).parent
        try:
            document = tomllib.loads(read_text(Path(source)))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise SpecError(f"{name}: not valid TOML: {error}") from None
        except ValueError as error:
            raise SpecError(f"{name}: {error}") from None
    try:
        return _build(name, folder, document)
    except FieldError as error:
        raise SpecError(f"{name}: {error.path}: {error}") from None


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot be read: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"is larger than {MAX_FILE_BYTES >> 20} MiB")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file in that encoding") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _build(source: str, folder: Path, document: Mapping[str, Any]) -> Spec:
    for name in document:
        if name not in (known := _TABLES + _OPTIONAL_TABLES):
            raise FieldError(str(name), f"unknown table; {fields.suggestion(str(name), known)}")
    for name in _TABLES:
        if not isinstance(document.get(name), dict) or not document[name]:
            heading = "metrics.NAME" if name == "metrics" else name
            raise FieldError(name, f"is missing; add a [{heading}] table")
    _check_dots("stream", document["stream"], ("user", "time", "records"))
    stream = _validate(Stream, "stream", document["stream"])
    budget = _validate(Budget, "budget", _budget_defaults(document["budget"], stream))
    if len(document["metrics"]) > MAX_METRICS:
        raise FieldError("metrics", f"a stream may have {MAX_METRICS} metrics; split it")
    derived, metrics, conditions = read_derived(document.get("fields", {})), {}, {}
    for name, table in document["metrics"].items():
        if isinstance(table, dict) and isinstance(table.get("where"), str):
            conditions[name] = read_expression(f"metrics.{name}.where", table["where"], derived)
            table = {**table, "where": {}}
        if isinstance(table, dict):
            table = with_tests_read(f"metrics.{name}", table, derived)
        metrics[name] = _metric(name, table, stream, budget)
    _check_shapes(metrics)
    if "grace" not in stream.model_fields_set:
        stream = stream.model_copy(update={"grace": _default_grace(metrics)})
    key_files = {}
    for name, metric in metrics.items():
        if metric.keys_file:
            try:
                key_files[name] = _read_keys(folder / metric.keys_file, metric.stated_by)
            except (ValueError, csv.Error) as error:
                raise FieldError(f"metrics.{name}.keys_file", f"{metric.keys_file}: {error}") from None
            if metric.other:
                key_files[name] = _ending_in(
                    key_files[name], KEY_SEPARATOR.join([metric.other] * len(metric.stated_by))
                )
            key_files[name] = _with_given_keys(name, metric, key_files[name])
        elif metric.other and metric.keys:
            keys = {by: _ending_in(values, metric.other) for by, values in metric.keys.items()}
            metrics[name] = metric.model_copy(update={"keys": keys})
    spec = Spec(source, stream, budget, metrics, key_files, _token_files(folder, document), derived, conditions)
    check_uses(spec)
    refuse_mistakes(spec)
    return spec


def _default_grace(metrics: Mapping[str, Metric]) -> Span:
    """A 24th of the shortest step, in whole seconds, from 30 seconds to an hour."""
    seconds = min(metric.step.typical for metric in metrics.values()) // (24 * 10**9)
    return Span.parse(f"{min(max(seconds, 30), 3600)}s")


def _check_dots(path: str, table: Any, settings: tuple[str, ...]) -> None:
    """A name that starts or ends in a dot is a path with a part missing, unless it is a phrase or in quotes."""
    for setting in settings:
        for name in fields.listed(table.get(setting, "a")):
            if isinstance(name, str) and "" in name.split(".") and "." in name and not set(name) & set(' "'):
                raise FieldError(
                    f"{path}.{setting}",
                    f'{name!r} has a dot with no name beside it. Write a nested field as "user.id", and a column '
                    f"that really has this name as '\"{name}\"'",
                )


def _ending_in(keys: tuple[str, ...], last: str) -> tuple[str, ...]:
    return *(key for key in keys if key != last), last


def _with_given_keys(name: str, metric: Metric, in_file: tuple[str, ...]) -> tuple[str, ...]:
    """Each key of a file, with every age and status that `entry` gives."""
    if not metric.given_by:
        return in_file
    if (count := len(in_file) * (metric.key_count(metric.given_by) or 1)) > _MAX_KEYS:
        raise FieldError(f"metrics.{name}.keys_file", f"gives {count:,} keys with those of `entry`; list fewer")
    places = [(*metric.stated_by, *metric.given_by).index(by) for by in metric.listed_by]
    product = itertools.product(in_file, *map(metric.lists.__getitem__, metric.given_by))
    rows = ([*key.split(KEY_SEPARATOR), *given] for key, *given in product)
    return tuple(KEY_SEPARATOR.join(row[place] for place in places) for row in rows)


def _token_files(folder: Path, document: Mapping[str, Any]) -> dict[str, str]:
    """Only `serve` reads the files. A table that names none is refused, since it would protect nothing."""
    if "access" not in document:
        return {}
    table = _validate(AccessFiles, "access", document["access"])
    names = {"ingest": table.ingest_tokens_file, "read": table.read_tokens_file}
    if not any(names.values()):
        raise FieldError("access", 'names no file; add ingest_tokens_file = "…" or read_tokens_file = "…"')
    return {role: str(folder / name) for role, name in names.items() if name}


def _check_shapes(metrics: Mapping[str, Metric]) -> None:
    """A field is read once for all metrics, so they must agree on what it holds."""
    readers: dict[str, str] = {}
    for name, metric in metrics.items():
        first = readers.setdefault(metric.value, name) if metric.value else name
        if metrics[first].dimensions != metric.dimensions:
            raise FieldError(
                f"metrics.{name}.dimensions",
                f"differs from that of metrics.{first}, which reads {metric.value} too; match it, or remove one",
            )


def _validate(model: type[T], path: str, table: object) -> T:
    try:
        return model.model_validate(table)
    except ValidationError as invalid:
        first = invalid.errors()[0]
    where = [path, *map(str, first["loc"])]
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, FieldError):
        where.append(cause.path)
    if first["type"] == "missing":
        cause = f"is missing; add {_EXAMPLES.get(where[-1], 'it')}"
    raise FieldError(".".join(where), str(cause or _TYPES.get(first["type"], first["msg"])))


def _budget_defaults(table: dict[str, Any], stream: Stream) -> dict[str, Any]:
    delta = table.get("delta")
    tenth = float(as_written(delta) / 10) if isinstance(delta, float) and 1e-29 <= delta < 1 else 0.0
    composition = "basic" if delta == 0 else "gaussian"
    filled = {"name": stream.name, "composition": composition, "threshold_delta": tenth, **table}
    if "start" in table:
        try:
            filled["start"] = parse_instant(table["start"], stream.timezone)
        except ValueError as error:
            raise FieldError("budget.start", str(error)) from None
    return filled


def _with_dates_in_utc(path: str, table: object, timezone: str) -> object:
    if not isinstance(table, dict):
        return table
    dates = {}
    for name in (name for name in ("start", "end") if name in table):
        try:
            dates[name] = format_instant(parse_instant(table[name], timezone))
        except ValueError as error:
            raise FieldError(f"{path}.{name}", str(error)) from None
    return table | dates


def _metric(name: str, table: object, stream: Stream, budget: Budget) -> Metric:
    try:
        path = f"metrics.{fields.check_name(name)}"
    except ValueError as error:
        raise FieldError("metrics", str(error)) from None
    if budget.delta == 0 and isinstance(table, dict):
        table = {"noise": "laplace", **table}
    metric = _validate(Metric, path, _with_dates_in_utc(path, table, stream.timezone))
    if metric.end is not None and metric.start is None and budget.start is None:
        raise FieldError(f"{path}.start", "is missing; `end` needs it, or budget.start, to count the windows from")
    _check_dots(path, table, ("by", "value", "each"))
    if budget.delta == 0 and metric.noise == "gaussian":
        raise FieldError(f"{path}.noise", 'Gaussian noise needs a budget with delta above 0; use "laplace"')
    if metric.discover and budget.threshold_delta == 0:
        raise FieldError(f"{path}.discover", "needs budget.threshold_delta above 0; remove that setting")
    if metric.mode and budget.composition not in PREPAID_RULES:
        raise FieldError(f"{path}.{metric.mode_field}", 'needs budget.composition "gaussian" or "zcdp"')
    # A month or a year of mean length is up to a tenth longer than the shortest real one.
    slack = 1.1 if bool(metric.window.months) != bool(budget.period.months) else 1
    if metric.window.typical > budget.period.typical * slack:
        raise FieldError(f"{path}.window", f"is longer than budget.period ({budget.period}); shorten it")
    if stream.user in (*metric.own_by, *metric.entry_fields) and metric.discover:
        raise FieldError(f"{path}.by", "holds the user field, and one user's key is never shown; remove it")
    return metric


def _read_keys(path: Path, by: tuple[str, ...]) -> tuple[str, ...]:
    """A CSV file with a column for each field of `by`, and one key a row."""
    text = read_text(path)
    wanted = [name.casefold() for name in by]
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True)
        header = [name.strip().casefold() for name in next((row for row in reader if any(row)), [])]
        if set(wanted) <= set(header):
            break
    else:
        raise ValueError(f"the first line must be a header that names {', '.join(by)}")
    columns = [header.index(name) for name in wanted]
    keys = []
    for row in reader:
        if not any(cell.strip() for cell in row):
            continue
        try:
            if len(row) != len(header):
                raise ValueError(f"has {len(row)} cells where the header has {len(header)}")
            keys.append(KEY_SEPARATOR.join(fields.key_text(row[column]) for column in columns))
        except ValueError as error:
            raise ValueError(f"line {reader.line_num}: {error}") from None
    if not keys:
        raise ValueError("lists no key; add one a line, below the header")
    if (twice := fields.first_repeat(keys)) is not None:
        raise ValueError(f"{twice.replace(KEY_SEPARATOR, ', ')!r} is listed twice; remove one")
    return tuple(keys)
