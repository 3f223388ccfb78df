"""`stream-dp tune`."""

from __future__ import annotations

import json
import sys
from collections import defaultdict
from contextlib import redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_dp.cli import options, terminal
from stream_dp.errors import InputError, UsageError
from stream_dp.showing.numbers import rounded

if TYPE_CHECKING:
    from stream_dp.ingest.columns import Columns
    from stream_dp.privacy.bounding.batch import Batch
    from stream_dp.spec.metric import Metric
    from stream_dp.spec.model import Spec
    from stream_dp.tuning.search import Trial, Tuning

CAUTION = (
    "tune reads exact data, and nothing that it prints is private. The sample must be public, synthetic, or from "
    "other users than those to be protected."
)
# Hashes only tell users and keys apart here. A fixed key makes two runs agree.
_SECRET = bytes(16)


def tune(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A stream's TOML file.")],
    files: Annotated[
        list[str], typer.Argument(metavar="SAMPLE…", help="Files, folders or globs; - is standard input.")
    ],
    scale: Annotated[
        float, typer.Option(metavar="N", help="The real stream has N times as many users as the sample.")
    ] = 1,
    time: Annotated[
        str | None, typer.Option(metavar="FIELD", help="The sample's field of times. Default: the spec's.")
    ] = None,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Go on past unreadable rows.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print the spec with the bounds that give the least error on a sample. Spends nothing.

    The sample must be public, synthetic, or from other users than those to be protected.
    """
    from stream_dp.analysis.plan import make_plan
    from stream_dp.privacy.spending import spending_for
    from stream_dp.spec.default_bounds import is_automatic_by_default
    from stream_dp.spec.load import load_as_written, read_text
    from stream_dp.tuning import search
    from stream_dp.tuning.rewrite import rewritten

    if not 1e-6 <= scale <= 1e9:
        raise UsageError("--scale must be between 1e-6 and 1e9; for a sample of 1% of users, pass 100")
    if spec.exists() and not spec.is_file():
        raise UsageError(f"{spec}: is not a regular file; save the spec to one")
    checked = load_as_written(spec)
    text = read_text(spec)
    for warning in (CAUTION, *make_plan(checked).warnings):
        terminal.say(f"warning: {warning}", "yellow")
    if time:
        checked = replace(checked, stream=checked.stream.model_copy(update={"time": time}))
    elif not checked.stream.time:
        terminal.say(
            "warning: the spec has no stream.time, so the whole sample is taken as one window. If it has a field of "
            "times, pass --time FIELD",
            "yellow",
        )
    checked, events = _events(checked, _read(checked, files, skip_bad_rows))
    for name in checked.metrics:
        if not spending_for(checked.metrics[name]).has_stated_bounds:
            advice = 'to tune fixed bounds, remove bounds = "auto"'
            terminal.say(f"warning: metrics.{name} chooses its own bounds, and is left as it is; {advice}", "yellow")
        elif checked.metrics[name].funnel or checked.metrics[name].entry:
            terminal.say(f"warning: metrics.{name} follows users over time, and is left as it is", "yellow")
        elif name not in events:
            terminal.say(f"warning: metrics.{name} has no event in the sample, and is left as it is", "yellow")
        elif is_automatic_by_default(checked.metrics[name], checked.budget):
            advice = 'to keep them automatic, state bounds = "auto"'
            terminal.say(f"warning: metrics.{name} has automatic bounds, and gets fixed ones here; {advice}", "yellow")

    tunings = search.tune(checked, events, scale)
    text = rewritten(text, search.changes(checked, tunings))
    if as_json:
        metrics = {name: asdict(tuning) for name, tuning in tunings.items()}
        print(json.dumps({"warning": CAUTION, "scale": scale, "metrics": metrics, "spec": text}, indent=2))
        return
    with redirect_stdout(sys.stderr):
        for name, tuning in tunings.items():
            _show(name, tuning, checked.metrics[name])
        terminal.show()
    print(text, end="")


def _read(spec: Spec, files: list[str], skip_bad_rows: bool) -> list[Columns]:
    from stream_dp.engine.run.input_check import describe
    from stream_dp.ingest.from_spec import fields_of
    from stream_dp.ingest.rows import read_pieces
    from stream_dp.ingest.sources.inputs import expand, file_pieces

    paths, fields, pieces = expand(files), fields_of(spec), []
    with terminal.progress("reading", paths) as advance:
        for piece in (piece for path in paths for piece in file_pieces(path, fields.wanted)):
            for columns in read_pieces([piece], fields):
                if columns.errors and not skip_bad_rows:
                    raise InputError(f"{describe(piece.source, columns.errors[0])}. To go on, pass --skip-bad-rows")
                pieces.append(columns)
            advance(piece.size)
    return pieces


def _events(spec: Spec, pieces: list[Columns]) -> tuple[Spec, dict[str, Batch]]:
    """The spec with a start, and each metric's events, whenever they happened."""
    from stream_dp.engine.run.input_check import check_input
    from stream_dp.ingest.events import EventReader
    from stream_dp.ingest.report import Report
    from stream_dp.ingest.timing import Admission
    from stream_dp.privacy.bounding.batch import Batch
    from stream_dp.privacy.schedule import Grid
    from stream_dp.spec.times import Span, parse_instant
    from stream_dp.tuning.sample import first_instant

    zone = spec.stream.timezone
    first = first_instant([each.time for each in pieces if each.time is not None], spec.budget.period.typical)
    days = Grid(parse_instant("2000-01-01", zone), Span(days=1), zone)
    spec = spec.starting_by(days.start(days.index(first)))
    # A budget that renews has windows for all time, on the same grid.
    # A metric with its own dates is tuned before them, so it takes the sample whenever that is from.
    undated = {name: each.model_copy(update={"start": None, "end": None}) for name, each in spec.metrics.items()}
    reader = EventReader(replace(spec, metrics=undated, budget=spec.budget.model_copy(update={"renew": True})), _SECRET)
    admission = Admission(first, reader.end, None if spec.stream.time else first)
    report, batches = Report(), defaultdict(list)
    while pieces:
        read, fates = reader.read(pieces.pop(), admission)
        report.add(fates)
        for name, batch in read.items():
            batches[name].append(batch)
    check_input(spec, reader.fields.wanted, report, allow_empty=True, dry_run=True, is_first=False)
    if not batches:
        raise InputError("the sample has no event for any metric; check its fields and keys against the spec")
    return spec, {name: Batch.concatenate(each) for name, each in batches.items()}


def _show(name: str, tuning: Tuning, metric: Metric) -> None:
    from stream_dp.spec.default_bounds import missing_bounds

    stats = list(tuning.best.errors)
    causes = ["clipping", "noise", *(["hidden"] if metric.discover else []), "total"]

    def rows(label: str, trial: Trial) -> list[list[str]]:
        lead = [label, *(_bound(trial.bounds[bound]) for bound in tuning.searched)]
        return [
            [
                *(lead if stat == stats[0] else [""] * len(lead)),
                stat,
                *(rounded(getattr(error, cause), tuning.best.errors[stat].total / 10 or 1) for cause in causes),
            ]
            for stat, error in trial.errors.items()
        ]

    terminal.show()
    terminal.show(f"{name}: {tuning.events:,} events in {tuning.windows:,} windows", "bold")
    table = rows("  from" if missing_bounds(metric) else "  as it is", tuning.current) + rows("▶ best", tuning.best)
    table += [row for trial in tuning.neighbours for row in rows("  near", trial)]
    terminal.show_table(["", *tuning.searched, "error of", *causes], table)
    aim = "the total" if len(stats) == 1 else "the geometric mean of the totals"
    terminal.show(f"  Root mean square errors against the unbounded sample. The search minimises {aim}.", "dim")
    for note in tuning.notes:
        terminal.show(f"  Note: {note}.")


def _bound(value: Any) -> str:
    from stream_dp.tuning.rewrite import plain

    return "none" if value is None else str(plain(value))
