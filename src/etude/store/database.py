"""The connection: WAL mode, transactions, numbered migrations, and errors that a user can act on."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic_core import to_json

from etude.core.errors import EtudeError
from etude.files.writing import STATE

FILE = "etude.db"
NOW = "strftime('%Y-%m-%dT%H:%M:%SZ')"

_BUSY_SECONDS = 60
# A checkpoint waits for the disk, so the log may grow to 16 MB between two, in place of 4.
_PRAGMAS = ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON", "wal_autocheckpoint = 4000")
_RESTORE = "Restore it from a backup, or move it away to start afresh"
_ADVICE = {
    sqlite3.SQLITE_FULL: "Free some disk space and run the command again; finished work is kept",
    sqlite3.SQLITE_IOERR: "Check that the disk has room and works, and run the command again; finished work is kept",
    sqlite3.SQLITE_READONLY: "Make the folder and its files writable",
    sqlite3.SQLITE_CANTOPEN: "Make the folder and its files writable",
    sqlite3.SQLITE_BUSY: "Another program is holding it; close that program and run the command again",
    sqlite3.SQLITE_CORRUPT: _RESTORE,
    sqlite3.SQLITE_NOTADB: _RESTORE,
}


def encode(value: object) -> str:
    """JSON text for a column. Takes records too."""
    return to_json(value).decode()


def storable(text: str) -> str:
    """Text from a file, a tool or a grader can have lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="replace").decode()


@contextmanager
def reading_records() -> Iterator[None]:
    """SQLite does not notice damage within a value, so it shows only where records are made of rows."""
    try:
        yield
    except (ValueError, TypeError, KeyError) as error:
        raise EtudeError(f"a record in the project's database, {STATE}/{FILE}, is damaged. {_RESTORE}") from error


@reading_records()
def decode(text: str | None) -> Any:
    return None if text is None else json.loads(text)


class Database:
    """For one thread at a time. Any number of processes can have the file open."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Switching to WAL does not wait for other connections, so openers take turns.
        with self._explained(), FileLock(path.with_suffix(".lock")):
            self._connection = sqlite3.connect(path, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            for pragma in _PRAGMAS:
                self._connection.execute(f"PRAGMA {pragma}")
            self._migrate()

    def close(self) -> None:
        self._connection.close()

    def execute(self, sql: str, *values: object) -> sqlite3.Row | None:
        """Run a statement to its end, and return its first row."""
        with self._explained():
            rows: Sequence[sqlite3.Row] = self._connection.execute(sql, values).fetchall()
        return rows[0] if rows else None

    def changes(self, sql: str, *values: object) -> int:
        """Run a statement, and return how many rows it wrote."""
        with self._explained():
            return self._connection.execute(sql, values).rowcount

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        row = self.execute(sql, *values)
        return row[0] if row else None

    def rows(self, sql: str, *values: object) -> Iterator[sqlite3.Row]:
        with self._explained():
            cursor = self._connection.execute(sql, values)
            while batch := cursor.fetchmany(256):
                yield from batch

    def copy(self, target: Path) -> None:
        """As it is at one moment, while others go on writing."""
        with self._explained(), closing(sqlite3.connect(self.path)) as source, closing(sqlite3.connect(target)) as copy:
            source.backup(copy)

    @property
    def in_transaction(self) -> bool:
        return self._connection.in_transaction

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Holds the write lock from the start, so what is read inside stays true. Inner transactions join the outer."""
        if self.in_transaction:
            yield
            return
        with self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def _migrate(self) -> None:
        scripts = sorted(files(__package__).joinpath("migrations").iterdir(), key=lambda script: script.name)
        version = self.value("PRAGMA user_version")
        if version > len(scripts):
            raise EtudeError(
                f"{self.path} was written by a newer Etude (format {version}; this one reads up to {len(scripts)}). "
                "Upgrade Etude"
            )
        for number, script in enumerate(scripts[version:], start=version + 1):
            sql = script.read_text(encoding="utf-8")
            self._connection.executescript(f"BEGIN IMMEDIATE; {sql}\nPRAGMA user_version = {number}; COMMIT;")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            advice = _ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
            raise EtudeError(f"cannot use {self.path}: {error}" + (f". {advice}" if advice else "")) from error
