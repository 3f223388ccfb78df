"""Writing to a terminal. Results go to stdout and all else to stderr, and no text can steer the terminal."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from stream_dp.escaping import printable

if TYPE_CHECKING:
    from stream_dp.ingest.streams import File

_errors = Console(stderr=True, soft_wrap=True, highlight=False)
_results = Console(soft_wrap=True, highlight=False)


class Stopped(BaseException):
    """Ctrl-C, or a request to terminate."""

    def __init__(self, signal: int) -> None:
        self.signal = signal


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            say(f"{record.levelname.lower()}: {record.getMessage()}", "yellow")
        else:
            say(record.getMessage())


def set_up() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Files and pipes get UTF-8 whatever the locale.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    logger = logging.getLogger("stream_dp")
    logger.handlers, logger.propagate = [_Handler()], False
    logger.setLevel(logging.INFO)


def say(message: str, style: str = "") -> None:
    _errors.print(Text(printable(message), style))


def show(line: str = "", style: str = "") -> None:
    if style and sys.stdout.isatty():
        _results.print(Text(printable(line), style))
    else:
        print(printable(line))


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest numbers. Cells are never cut or wrapped."""
    columns = [_padded(column, number < left) for number, column in enumerate(zip(header, *rows, strict=True))]
    title, *lines = [("  " + "  ".join(cells)).rstrip() for cells in zip(*columns, strict=True)]
    show(title, "dim")
    if lines:
        print("\n".join(lines))


def _padded(column: Sequence[str], left: bool) -> list[str]:
    """Printable cells that all take the same room on a terminal."""
    whole = "".join(column)
    # Most columns need no escape, and have only characters that are one cell wide.
    if whole.isprintable() and whole.replace("±", "").isascii():
        width = max(map(len, column))
        return [cell.ljust(width) for cell in column] if left else [cell.rjust(width) for cell in column]
    cells = [printable(cell) for cell in column]
    width = max(map(cell_len, cells))
    pads = [" " * (width - cell_len(cell)) for cell in cells]
    return [cell + pad if left else pad + cell for cell, pad in zip(cells, pads, strict=True)]


def bar(fraction: float, width: int = 20) -> str:
    filled = round(min(max(fraction, 0), 1) * width)
    return "█" * filled + "░" * (width - filled)


@contextmanager
def progress(label: str, paths: Sequence[File]) -> Iterator[Callable[[int], None]]:
    """A bar over the files' bytes, on a terminal only. Yields the function that moves it on."""
    if not _errors.is_terminal:
        yield lambda size: None
        return
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    total = sum(path.stat().st_size for path in paths) if all(path.is_file() for path in paths) else None
    columns = (label, BarColumn(), DownloadColumn(), TimeRemainingColumn())
    with Progress(*columns, console=_errors, transient=True, redirect_stdout=False) as display:
        task = display.add_task(label, total=total)
        yield lambda size: display.advance(task, size)
