"""Reads what was exported back, each kind of destination with a library of its own."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pyarrow as pa
import pyarrow.dataset
from psycopg.rows import dict_row

from stream_dp.filesystem import open_filesystem


def query(url, text):
    if url.startswith("postgresql"):
        with psycopg.connect(url, row_factory=dict_row) as connection:
            cursor = connection.execute(text)
            return cursor.fetchall() if cursor.description else None
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), detect_types=sqlite3.PARSE_DECLTYPES)) as connection:
        sqlite3.register_converter("JSON", json.loads)
        sqlite3.register_converter("DATETIME", lambda text: datetime.fromisoformat(text.decode()).replace(tzinfo=UTC))
        connection.row_factory = sqlite3.Row
        with connection:
            return list(map(dict, connection.execute(text)))


def is_sql(destination):
    return destination.startswith(("sqlite", "postgresql"))


def exported(destination, metric, stream="s"):
    """A metric's rows, by sequence number and otherwise as they were written."""
    if is_sql(destination):
        rows = query(destination, f'SELECT * FROM "{stream}_{metric}"')
    else:
        filesystem, root = open_filesystem(destination)
        files = pyarrow.dataset.dataset(f"{root}/{stream}/{metric}", filesystem=filesystem)
        schema = pa.unify_schemas([each.physical_schema for each in files.get_fragments()])
        rows = files.replace_schema(schema).to_table().to_pylist()
    return sorted(rows, key=lambda row: row["sequence"])


def withheld(destination):
    if is_sql(destination):
        return query(destination, "SELECT * FROM stream_dp_releases WHERE status = 'withheld' ORDER BY sequence")
    return exported(destination, "_withheld")


def expected(documents, metric):
    """The rows that the manual describes, worked out from the releases' JSON."""
    rows = []
    for document in (each for each in documents if each["metric"] == metric and each["status"] == "published"):
        shared = {"sequence": document["sequence"], "revision": document.get("revision", 1)}
        shared |= {name: datetime.fromisoformat(document[name]) for name in ("start", "end")}
        for level in (document, *document.get("totals", ())):
            for at in range(len(next(iter(level["stats"].values()))["value"])):
                row = shared | {name: level["keys"][name][at] if name in level["keys"] else None
                                for name in document["keys"]}  # fmt: skip
                for stat, columns in level["stats"].items():
                    row[stat] = columns["value"][at]
                    row |= {
                        f"{stat}_{name}": columns[name][at] for name in ("low", "high", "change") if name in columns
                    }
                    row |= {f"{stat}_edges": columns["edges"]} if "edges" in columns else {}
                    row |= {f"{stat}_kept": columns["kept"]} if "kept" in columns else {}
                rows.append(row)
    columns = dict.fromkeys(name for row in rows for name in row)
    return [columns | row for row in rows]
