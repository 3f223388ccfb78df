"""SQLite and PostgreSQL: a table for each metric, and `stream_dp_releases` with a row for each release.

One transaction inserts a release's rows and its row in `stream_dp_releases`, whose key is the stream and the sequence
number. So the highest number there is the position, and a second exporter cannot insert a release again.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql

from stream_dp.errors import ServiceError, UnavailableError, UsageError
from stream_dp.export.rows import kind_of, one_table, rows_of
from stream_dp.export.target import Item, Position

# PostgreSQL cuts longer names short, and an index's name is a little longer than its table's.
_NAME_BYTES = 54
_ROWS_AT_ONCE = 5000
# PostgreSQL's codes for a table, and for its type, that someone else has just created.
_EXISTS = ("42P07", "42710")
# Every table in PostgreSQL has these already. Only a key field can be named so.
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
_TIME = sa.DateTime(timezone=True)
_RELEASES = sa.Table(
    "stream_dp_releases",
    sa.MetaData(),
    sa.Column("stream", sa.Text, primary_key=True),
    sa.Column("sequence", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("metric", sa.Text, nullable=False),
    sa.Column("start", _TIME, nullable=False),
    sa.Column("end", _TIME, nullable=False),
    sa.Column("status", sa.Text, nullable=False),
    sa.Column("reason", sa.Text),
    sa.Column("revision", sa.BigInteger, nullable=False),
    sa.Column("table_name", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False),
)


class SqlTarget:
    def __init__(self, url: str, name: str) -> None:
        self._name = name
        self._tables: dict[str, str] = {}
        try:
            address = sa.make_url(re.sub(r"^postgres(ql)?:", "postgresql+psycopg:", url))
            is_sqlite = address.get_backend_name() == "sqlite"
            if is_sqlite and address.database in (None, "", ":memory:"):
                raise ValueError
            patience = {} if is_sqlite or "connect_timeout" in address.query else {"connect_timeout": 10}
            self._engine = sa.create_engine(address, pool_pre_ping=True, connect_args=patience)
        except (sa.exc.ArgumentError, ValueError):
            raise UsageError("write a database as sqlite:///FILE or postgresql://USER@HOST:PORT/DATABASE") from None

    def position(self) -> Position | None:
        ours = _RELEASES.c.stream == self._name
        with self._transaction() as connection:
            _RELEASES.create(connection, checkfirst=True)
            tables = sa.select(_RELEASES.c.metric, _RELEASES.c.table_name).where(ours).distinct()
            self._tables = {row.metric: row.table_name for row in connection.execute(tables)}
            newest = sa.select(_RELEASES).where(ours).order_by(_RELEASES.c.sequence.desc()).limit(1)
            last = connection.execute(newest).first()
        return None if last is None else Position(last.sequence, last.digest)

    def write(self, items: Sequence[Item]) -> None:
        with self._transaction() as connection:
            for metric in dict.fromkeys(item.release.metric for item in items):
                if metric not in self._tables:
                    self._tables[metric] = self._free_name(connection, metric)
            # This comes first: it makes a second exporter wait, and SQLite's driver begins a transaction only here.
            connection.execute(_RELEASES.insert(), [self._entry(item) for item in items])
            published = [item.release for item in items if item.release.status == "published"]
            for metric in dict.fromkeys(release.metric for release in published):
                rows = one_table(rows_of(release) for release in published if release.metric == metric)
                _insert(connection, _table_for(connection, self._tables[metric], rows.schema), rows)

    def start_over(self) -> str:
        return f"drop its tables and delete the rows of {_RELEASES.name} whose stream is {self._name!r}"

    def close(self) -> None:
        self._engine.dispose()

    def _entry(self, item: Item) -> dict[str, Any]:
        release = item.release
        entry = {name: getattr(release, name) for name in ("sequence", "metric", "start", "end", "status", "reason")}
        entry |= {"stream": self._name, "revision": release.revision}
        return entry | {"table_name": self._tables[release.metric], "digest": item.position.digest}

    def _free_name(self, connection: sa.Connection, metric: str) -> str:
        """`STREAM_METRIC`, unless another metric has that name, or a table that is not ours."""
        name = re.sub(r"\W", "_", f"{self._name}_{metric}").lower()
        taken = {*connection.scalars(sa.select(_RELEASES.c.table_name).distinct()), *self._tables.values()}
        while len(name) > _NAME_BYTES or name in taken or sa.inspect(connection).has_table(name):
            name = _distinct(name, f"{self._name}/{metric}")
        return name

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            is_taken = isinstance(error, sa.exc.IntegrityError) or getattr(error.orig, "sqlstate", "") in _EXISTS
            if is_taken and _RELEASES.name in (error.statement or ""):
                raise UnavailableError("another exporter writes this stream to the same database", 0) from None
            passing = error.connection_invalidated or isinstance(error, sa.exc.OperationalError)
            cause = str(error.orig).partition("\n")[0]
            raise (UnavailableError if passing else ServiceError)(f"the database cannot be used: {cause}") from None


def _distinct(name: str, salt: str = "") -> str:
    """The start of the name, and a digest."""
    digest = hashlib.sha256(f"{name}/{salt}".encode()).hexdigest()[:8]
    return f"{name.encode()[: _NAME_BYTES - 9].decode(errors='ignore')}_{digest}"


def _sql_type(column: pa.DataType) -> sa.types.TypeEngine[Any]:
    if pa.types.is_list(column):
        return sa.JSON(none_as_null=True).with_variant(postgresql.ARRAY(sa.Double, dimensions=1), "postgresql")
    if pa.types.is_timestamp(column):
        return _TIME
    if pa.types.is_boolean(column):
        return sa.Boolean()
    return sa.Text() if pa.types.is_string(column) else sa.BigInteger() if pa.types.is_integer(column) else sa.Double()


def _sql_kind(column: sa.types.TypeEngine[Any]) -> str:
    return "list" if isinstance(column, sa.JSON | sa.ARRAY) else "text" if isinstance(column, sa.String) else "number"


def _table_for(connection: sa.Connection, name: str, schema: pa.Schema) -> sa.Table:
    """Creates the table, or adds the columns that an amended metric has gained. SQLite ignores the case of names."""
    _free_the_names_of_statistics(connection, name, schema)
    inspector = sa.inspect(connection)
    existing = {c["name"].lower(): c for c in inspector.get_columns(name)} if inspector.has_table(name) else {}
    columns: dict[str, sa.Column[Any]] = {}
    for number, field in enumerate(schema):
        title, kind = field.name, kind_of(field.type)
        while True:
            if title in _SYSTEM_COLUMNS and connection.dialect.name == "postgresql":
                title = f"key_{title}"
            elif len(title.encode()) > _NAME_BYTES or title.lower() in columns:
                title = _distinct(title)
            elif (found := existing.get(title.lower())) and _sql_kind(found["type"]) != kind:
                title = f"{title}_{kind}"
            else:
                break
        columns[title.lower()] = sa.Column(found["name"] if found else title, _sql_type(field.type), key=f"c{number}")
    table = sa.Table(name, sa.MetaData(), *columns.values())
    if not existing:
        sa.Index(f"{name}_by_end", columns["end"])
        table.create(connection)
    for column in (column for title, column in columns.items() if existing and title not in existing):
        definition = sa.schema.CreateColumn(column).compile(connection)
        connection.exec_driver_sql(f"ALTER TABLE {connection.dialect.identifier_preparer.quote(name)} ADD {definition}")
    return table


def _free_the_names_of_statistics(connection: sa.Connection, table: str, schema: pa.Schema) -> None:
    """In storage format 2 a key named `Count` kept that name, and the statistic `count` got a digest after its own."""
    keys = [name.removeprefix("key_") for name in schema.names if name.startswith("key_") and not name.islower()]
    if keys and sa.inspect(connection).has_table(table):
        existing = {column["name"] for column in sa.inspect(connection).get_columns(table)}
        quote = connection.dialect.identifier_preparer.quote
        for key in (key for key in keys if {key, _distinct(key.lower())} <= existing):
            for old, new in ((key, f"key_{key}"), (_distinct(key.lower()), key.lower())):
                connection.exec_driver_sql(f"ALTER TABLE {quote(table)} RENAME COLUMN {quote(old)} TO {quote(new)}")


def _insert(connection: sa.Connection, table: sa.Table, rows: pa.Table) -> None:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        cells = zip(*map(_cells, rows.slice(start, _ROWS_AT_ONCE).columns), strict=True)
        if connection.dialect.driver == "psycopg":
            _copy(connection, table, cells)
        else:
            keys = table.columns.keys()
            connection.execute(table.insert(), [dict(zip(keys, row, strict=True)) for row in cells])


def _cells(column: pa.ChunkedArray) -> list[Any]:
    """Arrow is slow to convert a time with a zone, and a window's rows all have the same."""
    if not pa.types.is_timestamp(column.type):
        return list(column.to_pylist())
    coded = column.combine_chunks().dictionary_encode()
    times = coded.dictionary.to_pylist()
    return [times[index] for index in coded.indices.to_pylist()]


def _copy(connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
    """PostgreSQL's bulk load, which SQLAlchemy lacks. It is part of the connection's transaction."""
    import psycopg
    from psycopg.sql import SQL, Identifier

    names = SQL(", ").join(Identifier(column.name) for column in table.columns)
    statement = SQL("COPY {} ({}) FROM STDIN").format(Identifier(table.name), names)
    driver: Any = connection.connection.driver_connection
    try:
        with driver.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:
        raise sa.exc.DBAPIError.instance(None, None, error, psycopg.Error) from None
