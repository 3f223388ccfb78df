"""`stream-dp send`."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Annotated

import typer

from stream_dp.cli import options, terminal
from stream_dp.errors import InputError, StreamDPError


def send(
    stream: Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.")],
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE…]", help="Files, folders or globs. Default: standard input."),
    ] = None,
    url: options.Url = None,
    retry_for: options.RetryFor = 300,
    as_json: options.Json = False,
) -> None:
    """Send events to a running service, in batches that are safe to retry. Follows a pipe that stays open."""
    from stream_dp.client import Client, SendResult
    from stream_dp.ingest.bodies import file_bodies
    from stream_dp.ingest.sources import expand

    paths, result, told = expand(files or ["-"]), SendResult(), 0
    try:
        with Client(url, retry_for=retry_for) as client, terminal.progress("sending", paths) as advance:
            for path in paths:
                for body in file_bodies(path):
                    client._post(stream, "standard input" if str(path) == "-" else str(path), body, result)
                    advance(body.size)
                    for error in result.errors[told:]:
                        field = f"{error['field']}: " if error["field"] else ""
                        terminal.say(
                            f"rejected {error['source']}: line {error['line']}: {field}{error['cause']}",
                            "yellow",
                        )
                    told = len(result.errors)
    except (StreamDPError, terminal.Stopped):
        if result != SendResult():
            terminal.say(f"before stopping: {_summary(asdict(result))}; sending those rows again counts them twice")
        raise
    print(json.dumps(asdict(result)) if as_json else _summary(asdict(result)))
    if missed := result.late + result.partly_late:
        terminal.say(f"warning: {missed:,} rows came after a window of theirs had closed, and are not in it", "yellow")
    if result.rejected:
        raise InputError(f"{result.rejected:,} rows were rejected. The others were taken: send only the mended ones")


def _summary(counts: dict[str, int]) -> str:
    return ", ".join(f"{counts[fate]:,} {fate}" for fate in ("accepted", "late", "skipped", "rejected"))
