"""`stream-dp init`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from stream_dp.cli import terminal
from stream_dp.errors import InputError, UsageError
from stream_dp.spec.tracker_templates import Tracker, tracker_template


def init(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="A sample of your events. Only its field names are used.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="SPEC", help="Write here. Default: standard output.")
    ] = None,
    encoding: Annotated[str, typer.Option(metavar="NAME", help="The sample's text encoding.")] = "utf-8",
    tracker: Annotated[
        Tracker | None, typer.Option("--template", help="Product analytics, for this tracking client's events.")
    ] = None,
) -> None:
    """Write a commented spec to start from. Keys and ranges are left to you: from data, they would leak it."""
    from stream_dp.spec.template import names_a_person, template
    from stream_dp.spec.text import codec_name

    if tracker and file is not None:
        raise UsageError("--template knows its client's fields, and takes no sample; pass only one")
    try:
        name, fields, encoding = "events", [], codec_name(encoding)
    except ValueError as error:
        raise UsageError(f"--encoding: {error}") from None
    if file is not None:
        from stream_dp.ingest.sources.inputs import expand, field_names

        path = expand([file])[0]
        name, fields = path.name.partition(".")[0], field_names(path, encoding)
        if len(fields) == 1 and len(fields[0].split()) > 1 and not names_a_person(fields[0]):
            raise InputError(
                f"{path}: has a single field, with spaces in its name. If the spaces separate fields, that is not a "
                "format that can be read: convert the file to CSV or TSV"
            )
    text = tracker_template(tracker) if tracker else template(name, fields, encoding)
    if output is None:
        sys.stdout.write(text)
    else:
        try:
            with output.open("x", encoding="utf-8") as spec:
                spec.write(text)
        except OSError as error:
            raise UsageError(f"cannot write {output}: {error.strerror}; choose another --output") from None
    terminal.say(f"Check `user`, fill in what is marked FILL IN, then: stream-dp plan {output or 'SPEC'}")
