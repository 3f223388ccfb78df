"""Our Arrow tables as HTML. Arrow's class cannot be extended, so IPython is told how to show the marked ones."""

from __future__ import annotations

import sys
from datetime import datetime
from typing import Any

from stream_dp.showing.html import MOST_ROWS, html_page, html_table

_TITLE = b"stream-dp.title"


def shown_as(title: str, table: Any) -> Any:
    """The same table, which a notebook shows under this title. A column `note` goes below the rows."""
    if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        formatter = shell.display_formatter.formatters["text/html"]
        if type(table) not in formatter:
            formatter.for_type(type(table), table_html)
    return table.replace_schema_metadata({_TITLE: title})


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value[:8])) + ", …" * (len(value) > 8)
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
    return "" if value is None else str(value)


def table_html(table: Any) -> str | None:
    """None for anyone else's table, which IPython then shows as usual."""
    if (title := (table.schema.metadata or {}).get(_TITLE)) is None:
        return None
    rows = table.slice(0, MOST_ROWS).to_pylist()
    notes = [note for note in dict.fromkeys(row.pop("note", None) for row in rows) if note]
    if len(table) > MOST_ROWS:
        notes.append(f"These are the first {MOST_ROWS} of {len(table):,} rows.")
    header = [name for name in table.column_names if name != "note"]
    return html_page(title.decode(), [html_table(header, ([*map(_text, row.values())] for row in rows), 0)], notes)
