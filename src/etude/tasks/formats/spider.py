"""Questions with a query and the name of a database, as in Spider and BIRD. Its file or its tables lie beside them."""

from collections import defaultdict
from functools import cached_property
from glob import escape
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.tasks import wording
from etude.envs.sql.syntax import quoted
from etude.files.rows import Row
from etude.files.tables import read_rows
from etude.tasks.formats.layout import Cells, Flags, Found, Layout
from etude.tasks.guess_columns import guess_databases
from etude.tasks.guess_grading import is_sql
from etude.tasks.table import Table, as_label, most

_NAMES = ("db_id", "database_id", "db_name", "database_name", "db", "database")
_PLACES = ("*/{0}/{0}.sqlite", "{0}/{0}.sqlite", "*/{0}.sqlite", "{0}.sqlite")
_TYPES = {"number": "NUMERIC", "integer": "INTEGER", "real": "REAL", "boolean": "BOOLEAN"}


class Databases(Layout):
    names = ("databases",)
    takes = ("database_name",)

    @classmethod
    def find(cls, table: Table, flags: Flags) -> Found | None:
        sample = table.sample()
        name = next((key for key in _NAMES if key in table.columns), None)
        if (
            not name
            or "schema" in guess_databases(table)
            or most(sample.values(name), lambda cell: "." in as_label(cell))
        ):
            return None
        queries = [
            key for key in ([flags.reference] if flags.reference else table.columns) if is_sql(sample.values(key))
        ]
        if len(queries) != 1:
            return None
        note = f"{table.quoted([name])} names each question's database. Questions with one query share a group."
        return Found("databases", {"reference": queries[0], "database_name": name}, note)

    def ask(self, row: Row) -> Cells:
        name = self._name(row)
        if name not in self._found:
            self._found[name] = self._database(name, row)
        return self._found[name]

    def answer(self, row: Row) -> Cells:
        """Such files ask each query in several wordings."""
        group = row.values.get("group") or wording([self._name(row), as_label(row.values.get(self.reference))])
        return super().answer(row) | ({} if "split" in self.table.columns else {"group": group})

    def _name(self, row: Row) -> str:
        return as_label(row.values.get(self.keys.get("database_name", "db_id")))

    def _database(self, name: str, row: Row) -> Cells:
        if not name or Path(name).name != name or name == "..":
            raise InputError(f'{row.where}: "{name}" is not the name of a database. Write one, without a folder.')
        for folder in self._folders:
            places = (place.format(escape(name)) for place in _PLACES)
            patterns = (one for place in places for one in (place, place.removesuffix("sqlite") + "db"))
            if file := next((file for pattern in patterns for file in sorted(folder.glob(pattern))), None):
                return {"database": (file.relative_to(folder) if folder == self._folders[0] else file).as_posix()}
        if name in self._described:
            return {"database": None, "schema": _schema(self._described[name])}
        raise InputError(
            f'{row.where}: there is no database "{name}" in {self._folders[0]}. '
            f"Put it there as database/{name}/{name}.sqlite, or describe it in a tables.json."
        )

    @cached_property
    def _found(self) -> dict[str, Cells]:
        return {}

    @cached_property
    def _folders(self) -> list[Path]:
        """A further file, such as a guard, may lie elsewhere than the project's own."""
        return [self.table.folder, *([self.project.absolute()] if self.project else [])]

    @cached_property
    def _described(self) -> dict[str, Row]:
        files = (file for folder in reversed(self._folders) for file in sorted(folder.glob("*tables.json")))
        return {as_label(row.values.get("db_id")): row for file in files for row in read_rows(file)}


def _schema(described: Row) -> str:
    try:
        return "\n".join(_statements(dict(described.values)))
    except (LookupError, TypeError, ValueError, AttributeError):
        raise InputError(
            f"{described.where}: this does not describe tables as Spider does. Download it again."
        ) from None


def _statements(database: dict[str, Any]) -> list[str]:
    tables, columns = database["table_names_original"], database["column_names_original"]
    lines, keys = defaultdict(list), defaultdict(list)
    for (table, name), kind in zip(columns, database["column_types"], strict=True):
        lines[table].append(f"{quoted(name)} {_TYPES.get(kind, 'TEXT')}")
    for key in database.get("primary_keys", ()):
        for table, name in (columns[column] for column in (key if isinstance(key, list) else [key])):
            keys[table].append(quoted(name))
    for table, names in keys.items():
        lines[table].append(f"PRIMARY KEY ({', '.join(names)})")
    for (table, name), (other, target) in (
        (columns[one], columns[two]) for one, two in database.get("foreign_keys", ())
    ):
        lines[table].append(f"FOREIGN KEY ({quoted(name)}) REFERENCES {quoted(tables[other])} ({quoted(target)})")
    own = ((number, name) for number, name in enumerate(tables) if not name.startswith("sqlite_"))
    return [f"CREATE TABLE {quoted(name)} ({', '.join(lines[number])});" for number, name in own]
