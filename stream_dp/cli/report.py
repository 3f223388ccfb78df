"""`stream-dp report`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer


def report(spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A stream's TOML file.")]) -> None:
    """Write the guarantee in plain words, as Markdown for a privacy reviewer. Reads no data and spends nothing."""
    from stream_dp.analysis.privacy_report import privacy_report
    from stream_dp.spec.load import load_spec

    print(privacy_report(load_spec(spec)), end="")
