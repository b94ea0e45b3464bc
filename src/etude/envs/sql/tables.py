"""The tables that some queries read: their definitions, a sample of their rows, and how they refer to each other."""

import re
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, product

from etude.envs.sql.database import Database, Row, Value
from etude.envs.sql.syntax import equated, names, quoted

SAMPLE = 200
"""Rows that are read of each table, however large it is."""
_SHORTENED = "iif(length({0}) > 1000, substr({0}, 1, 1000), {0})"

_DEFINITIONS = r"""SELECT type, name, tbl_name, sql FROM sqlite_master
WHERE name NOT LIKE 'sqlite\_%' ESCAPE '\' AND (type IN ('table', 'view') OR sql LIKE 'CREATE UNIQUE INDEX%')"""
_KEYS = """SELECT min(part.name) FROM pragma_index_list(?) AS list, pragma_index_info(list.name) AS part
WHERE list."unique" AND NOT list.partial GROUP BY list.name HAVING count(*) = 1"""
_FOREIGN_KEYS = 'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'


@dataclass(frozen=True, slots=True)
class Column:
    name: str
    """In lower case, like its type and every name here."""
    spelled: str
    declared: str
    values: Sequence[Value]
    unique: bool
    """By a constraint, or in the sample."""
    is_key: bool
    """Unique by a constraint."""


@dataclass(frozen=True, slots=True)
class Table:
    name: str
    spelled: str
    """As it was declared."""
    columns: Mapping[str, Column]
    primary_key: Sequence[str]
    size: int
    """Of the sample."""

    def quoted(self, columns: Iterable[str]) -> list[str]:
        return [quoted(self.columns[name].spelled) for name in columns]

    def rows(self, columns: Sequence[str]) -> list[Row]:
        return list(zip(*(self.columns[name].values for name in columns), strict=True))


@dataclass(frozen=True, slots=True)
class Link:
    """A foreign key, declared or not."""

    table: str
    columns: tuple[str, ...]
    parent: str
    keys: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Schema:
    statements: Sequence[str]
    """They create the tables, their unique indexes, and the views."""
    tables: Mapping[str, Table]
    links: Sequence[Link]

    @property
    def columns(self) -> set[str]:
        return {name for table in self.tables.values() for name in table.columns}


def reads_a_table(database: Database, query: str) -> bool:
    return not names(query).isdisjoint(str(name).lower() for _, name, _, _ in database.inspect(_DEFINITIONS))


def read_schema(database: Database, reference: str, query: str) -> Schema:
    """Of the tables that the two name, also through views."""
    definitions = [tuple(map(str, row)) for row in database.inspect(_DEFINITIONS)]
    named = names(reference) | names(query)
    for kind, name, _, sql in definitions[::-1] * 2:  # a view mostly comes after those that it reads
        if kind == "view" and name.lower() in named:
            named |= names(sql)
    wanted = [definition for definition in definitions if definition[2].lower() in named]
    tables = {}
    for name in (name for kind, name, _, _ in wanted if kind == "table"):
        with suppress(sqlite3.OperationalError):  # a virtual table whose module is missing, which no query can read
            tables[name.lower()] = _table(database, name)
    links: list[Link] = []
    for link in (*_declared(database, tables), *_undeclared(tables, reference)):
        if not any(_conflict(link, other) for other in links):
            links.append(link)
    return Schema([sql for kind, _, table, sql in wanted if kind == "view" or table.lower() in tables], tables, links)


def _table(database: Database, name: str) -> Table:
    described = database.inspect("SELECT name, lower(type), pk FROM pragma_table_info(?) ORDER BY pk", name)
    primary_key = [str(column).lower() for column, _, place in described if place]
    keys = {str(column).lower() for (column,) in database.inspect(_KEYS, name)}
    keys.update(primary_key if len(primary_key) == 1 else ())
    cells = ", ".join(_SHORTENED.format(quoted(str(column))) for column, _, _ in described)
    rows = database.inspect(f"SELECT {cells} FROM {quoted(name)} LIMIT {SAMPLE}")
    columns = {}
    for at, (spelled, declared, _) in enumerate(described):
        own, values = str(spelled).lower(), [row[at] for row in rows]
        known = [value for value in values if value is not None]
        unique = len({*known}) == len(known) if known else own == "id" or _is_named_for(own, name.lower(), "id")
        columns[own] = Column(own, str(spelled), str(declared), values, unique or own in keys, own in keys)
    return Table(name.lower(), name, columns, primary_key, len(rows))


def _declared(database: Database, tables: Mapping[str, Table]) -> Iterator[Link]:
    for table in tables.values():
        for _, group in groupby(database.inspect(_FOREIGN_KEYS, table.spelled), key=lambda row: row[0]):
            parts = [[str(cell or "").lower() for cell in row[1:]] for row in group]
            if parent := tables.get(parts[0][0]):
                keys = tuple(key for _, _, key in parts if key) or tuple(parent.primary_key)
                columns = tuple(column for _, column, _ in parts)
                if len(keys) == len(columns) and {*keys} <= {*parent.columns} and {*columns} <= {*table.columns}:
                    yield Link(table.name, columns, parent.name, keys)


def _undeclared(tables: Mapping[str, Table], reference: str) -> list[Link]:
    """Likeliest first: to a unique column that the reference joins on, or that the other is named for."""
    places = [(table, column) for table in tables.values() for column in table.columns.values()]
    joined = {frozenset(pair) for pair in equated(reference, {column.name for _, column in places})}
    words = {name for pair in joined for name in pair}
    keys = [(table, one) for table, one in places if one.unique and (one.is_key or one.name in words or _is_id(one))]
    ranked = {
        Link(table.name, (column.name,), parent.name, (key.name,)): (
            _is_named_for(column.name, parent.name, key.name),
            table is not parent,
            key.is_key and not column.is_key,
            parent.size,
        )
        for (table, column), (parent, key) in product(places, keys)
        if column is not key and _refers(table, column, parent, key, joined) and _meet(column, key)
    }
    return sorted(ranked, key=ranked.__getitem__, reverse=True)


def _refers(table: Table, column: Column, parent: Table, key: Column, joined: Set[frozenset[str]]) -> bool:
    if column.name == "id" and key.name != "id":
        return False
    if frozenset((column.name, key.name)) in joined or _is_named_for(column.name, parent.name, key.name):
        return table is not parent or not column.is_key
    return column.name == key.name != "id" and (key.is_key or _is_id(column))


def _is_id(column: Column) -> bool:
    return column.name.endswith(("id", "code"))


def _is_named_for(column: str, table: str, key: str) -> bool:
    """As `city_id` is for the `id` of `cities`."""
    stem = re.escape(re.sub(r"(?:ie|e)?s$", "", table))
    return column.endswith(key) and re.fullmatch(rf"{stem}(?:y|e|s|es|ies)?_?{re.escape(key)}", column) is not None


def _meet(column: Column, key: Column) -> bool:
    """A sample that is only a part of its table can show no lack."""
    own, keys = {*column.values} - {None}, {*key.values}
    return not own or SAMPLE in (len(key.values), len(column.values)) or 2 * len(own & keys) >= len(own)


def _conflict(link: Link, other: Link) -> bool:
    """A column has one parent, which is not its child."""
    own = link.table == other.table and not {*link.columns}.isdisjoint(other.columns)
    return own or link == Link(other.parent, other.keys, other.table, other.columns)
