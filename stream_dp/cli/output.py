"""Releases as a table, JSON lines or CSV."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from enum import StrEnum

from stream_dp.cli import terminal
from stream_dp.escaping import json_printable
from stream_dp.release import Release
from stream_dp.release_csv import csv_header, csv_rows
from stream_dp.showing import levels

# A terminal gets this many keys of a release. A file or pipe gets all.
_TERMINAL_KEYS = 25


class OutputFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


class Printer:
    """`key_fields` are the key columns of CSV; without them, those of the first published release."""

    def __init__(self, form: OutputFormat, key_fields: Sequence[str] | None = None) -> None:
        self._form = form
        self._key_fields = key_fields
        self._header: str | None = None

    def print(self, release: Release | bytes) -> None:
        """A stored document is written out as it is, where it can be."""
        if self._form == OutputFormat.JSONL:
            print(json_printable(release.decode() if isinstance(release, bytes) else release.to_json()))
        else:
            release = Release.from_json(release) if isinstance(release, bytes) else release
            if self._form == OutputFormat.CSV:
                self._csv(release)
            else:
                _table(release)
        sys.stdout.flush()

    def _csv(self, release: Release) -> None:
        fields = list(dict.fromkeys([*(self._key_fields or ()), *release.keys]))
        self._key_fields, header = fields, csv_header(fields, release.trial)
        if header != self._header:
            sys.stdout.write(header)
            self._header = header
        sys.stdout.write(csv_rows(release, fields))


def _level(level: Release) -> None:
    keys = levels.key_count(level)
    shown = min(keys, _TERMINAL_KEYS) if sys.stdout.isatty() else keys
    if keys:
        terminal.show_table(*levels.table(level, shown))
    else:
        terminal.show("  no key passed the threshold", "dim")
    if shown < keys:
        terminal.show(f"  … and {keys - shown:,} more keys; --format csv has them all", "dim")


def _table(release: Release) -> None:
    is_published = release.status == "published"
    terminal.show(levels.title(release), "bold" if is_published else "bold yellow")
    if is_published:
        if release.note:
            terminal.show(f"  {release.note}", "dim")
        _level(release)
        for level in release.totals:
            terminal.show(f"  {levels.level_title(level)}", "dim")
            _level(level)
        for warning in levels.warnings(release):
            terminal.show(f"  {warning}", "yellow")
    if budget := release.budget:
        left = budget["fraction_left"]
        spent = f"ε {budget['epsilon_spent']:.3g} of {budget['epsilon']:g} spent"
        terminal.show(f"  budget {terminal.bar(left)} {left:.1%} left, {spent}", "cyan")
    terminal.show()
