"""Tables for notebooks. Every cell is escaped, so a key stays text."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence

from stream_dp.escaping import printable

# A notebook gets this many rows of a table.
MOST_ROWS = 60


def _text(text: str) -> str:
    return html.escape(printable(text))


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int, caption: str = "") -> str:
    """The first `left` columns are text, and the rest numbers."""

    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ["left"] * left + ["right"] * (len(cells) - left)
        each = (
            f'<{tag} style="text-align:{side}">{_text(cell)}</{tag}>' for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr>{''.join(each)}</tr>"

    title = f'<caption style="caption-side:top;text-align:left">{_text(caption)}</caption>' if caption else ""
    return (
        f"<table>{title}<thead>{row('th', header)}</thead><tbody>{''.join(row('td', r) for r in rows)}</tbody></table>"
    )


def html_columns(columns: Mapping[str, Sequence[str]], left: int) -> str:
    return html_table(list(columns), zip(*columns.values(), strict=True), left)


def html_page(title: str, tables: Iterable[str], notes: Iterable[str]) -> str:
    """The classes keep Jupyter from reading a key between dollar signs as a formula."""
    body = "".join([f"<p><b>{_text(title)}</b></p>", *tables, *(f"<p><small>{_text(n)}</small></p>" for n in notes)])
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
