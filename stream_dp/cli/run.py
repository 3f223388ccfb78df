"""`stream-dp run`."""

from __future__ import annotations

from contextlib import closing
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.cli.output import OutputFormat, Printer
from stream_dp.cli.start_up import importing_the_engine
from stream_dp.engine.limits import Limits, memory_size

if TYPE_CHECKING:
    from stream_dp.cli.parquet_output import ParquetPrinter

WITHHELD = 3


class RunFormat(StrEnum):
    """`run` comes to an end, so it can also write a file that must be whole."""

    TABLE = OutputFormat.TABLE.value
    JSONL = OutputFormat.JSONL.value
    CSV = OutputFormat.CSV.value
    PARQUET = "parquet"


def run(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A stream's TOML file.")],
    files: Annotated[list[str], typer.Argument(metavar="FILE…", help="Files, folders or globs; - is standard input.")],
    start: Annotated[
        str, typer.Option("--from", metavar="TIME", help="Where the range starts: 2024-01-31, yesterday, -7d.")
    ],
    end: Annotated[str, typer.Option("--to", metavar="TIME", help="Where it ends: 2024-02-01, today.")],
    metrics: Annotated[
        list[str] | None,
        typer.Option("--metric", metavar="NAME", help="Release only this metric. May be given several times."),
    ] = None,
    form: Annotated[RunFormat, typer.Option("--format", help="How to print releases.")] = RunFormat.TABLE,
    estimates: Annotated[
        bool, typer.Option("--estimates", help="Print estimates of the true values, from these and earlier releases.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the input; spend and show nothing.")] = False,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Skip any number of bad rows.")] = False,
    allow_empty: Annotated[bool, typer.Option("--allow-empty", help="Release even if no row is usable.")] = False,
    require_input: Annotated[
        bool, typer.Option("--require-input", help="Stop if an input has no bytes, even with --allow-empty.")
    ] = False,
    state: options.State = None,
    redis: options.Redis = None,
    storage: options.Storage = None,
    assume_durable: options.AssumeDurable = False,
    new_budget: options.NewBudget = False,
    amend: options.Amend = False,
    ray: options.Ray = None,
    shards: options.Shards = None,
    memory: options.Memory = None,
    max_cells: options.MaxCells = Limits.cells,
) -> None:
    """Release the windows within a range of time, from files. A window is paid for once, however often you run."""
    with importing_the_engine():
        from stream_dp.engine.cluster.actors import Cluster
        from stream_dp.engine.run import job
        from stream_dp.spec.load import load_spec
        from stream_dp.store.ledger.releases import summary_of

    checked, location = load_spec(spec), options.location(state, redis, new_budget, storage, assume_durable)
    limits = Limits(cells=max_cells, memory=memory_size(memory))
    checks = job.Checks(skip_bad_rows, allow_empty, dry_run, limits, require_input, amend)
    printer = _printer(form, [name for metric in checked.metrics.values() for name in metric.by])
    progress, withheld = partial(terminal.progress, "reading"), False
    documents = job.run(
        checked, files, (start, end), location, Cluster(ray, shards), checks, progress, metrics or None, estimates
    )
    with closing(documents):
        for document in documents:
            printer.print(document)
            withheld |= summary_of(document).status == "withheld"
    if not isinstance(printer, Printer):
        printer.finish()
    if withheld:
        raise typer.Exit(WITHHELD)


def _printer(form: RunFormat, key_fields: list[str]) -> Printer | ParquetPrinter:
    if form != RunFormat.PARQUET:
        return Printer(OutputFormat(form), key_fields)
    from stream_dp.cli.parquet_output import ParquetPrinter

    return ParquetPrinter()
