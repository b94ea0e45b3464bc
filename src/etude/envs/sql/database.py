"""A SQLite database that can only be read, and only so much.

For worker processes only: the heap limit set here binds every SQLite connection of the process.
"""

import itertools
import re
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal, Self

from etude.core.attempts import Cause

Value = int | float | str | bytes | None
Row = tuple[Value, ...]
Source = Path | str
"""A database file, or the SQL text that builds a database in memory."""

_HEAP_BYTES = 512 << 20
_RESULT_BYTES = 64 << 20
_VALUE_BYTES = 16 << 20
_STEPS_PER_CHECK = 1000
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_NOT_SQL = ("syntax error", "incomplete input", "unrecognized token", "parser stack overflow")
_ONLY_READ = "The query may only read the database: write one SELECT."
_TOO_LARGE = "The query needs too much memory."


class QueryError(Exception):
    def __init__(self, message: str, cause: Cause, guard: str | None = None) -> None:
        super().__init__(message)
        self.cause: Cause = cause
        self.guard = guard


class Database:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._refused = False
        connection.execute("SELECT count(*) FROM sqlite_master")  # a damaged file must fail here, not in a reply
        connection.execute("PRAGMA query_only = ON")
        connection.set_authorizer(self._authorize)

    @classmethod
    def filled(
        cls, statements: Sequence[str], inserts: Sequence[tuple[str, Sequence[Row]]], repairs: Sequence[str]
    ) -> Self:
        """In memory. The repairs run until they change nothing. Its `arrival()` counts its calls, to break ties."""
        connection = _connect(":memory:")
        connection.create_function("arrival", 0, itertools.count().__next__)
        connection.set_authorizer(_authorize_schema)
        try:
            for statement in statements:
                connection.execute(statement)
            for insert, rows in inserts:
                connection.executemany(insert, (tuple(map(_bindable, row)) for row in rows))
            while sum(connection.execute(repair).rowcount for repair in repairs):
                pass
        except sqlite3.Error:
            connection.close()
            raise
        connection.set_authorizer(None)
        return cls(connection)

    def close(self) -> None:
        self._connection.close()

    def inspect(self, sql: str, *values: Value) -> list[Row]:
        """For Etude's own queries about the tables, which the guards would refuse."""
        self._connection.set_progress_handler(None, 0)
        self._connection.set_authorizer(None)
        try:
            return self._connection.execute(sql, values).fetchall()
        finally:
            self._connection.set_authorizer(self._authorize)

    def query(self, sql: str, *, max_steps: int, max_rows: int) -> list[Row]:
        """Raises QueryError, with words for the query's author, or sqlite3.Error where the database is at fault."""
        checks = itertools.count(1)
        self._connection.set_progress_handler(lambda: next(checks) * _STEPS_PER_CHECK > max_steps, _STEPS_PER_CHECK)
        self._refused = False
        try:
            with closing(self._connection.execute(sql)) as cursor:
                return _fetch(cursor, max_rows)
        except MemoryError:
            raise QueryError(_TOO_LARGE, "guard", "memory") from None
        except (sqlite3.ProgrammingError, UnicodeError) as error:  # several statements, a placeholder or a NUL
            raise QueryError(f"The reply is not one SQL query: {error}", "format") from None
        except sqlite3.Error as error:
            raise self._blame(error) from None

    def _blame(self, error: sqlite3.Error) -> Exception:
        if self._refused:
            return QueryError(_ONLY_READ, "guard", "read_only")
        match getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF:
            case sqlite3.SQLITE_INTERRUPT:
                return QueryError("The query takes too many steps (max_steps).", "timeout")
            case sqlite3.SQLITE_TOOBIG:
                return QueryError(_TOO_LARGE, "guard", "memory")
            case sqlite3.SQLITE_READONLY:
                return QueryError(_ONLY_READ, "guard", "read_only")
            case sqlite3.SQLITE_ERROR | sqlite3.SQLITE_MISMATCH:
                cause: Cause = "format" if any(sign in str(error) for sign in _NOT_SQL) else "wrong"
                return QueryError(f"SQLite says: {str(error)[:300]}", cause)
        return error

    def _authorize(self, action: int, first: str | None, second: str | None, *_: object) -> int:
        allowed = _only_reads(action, first, second)
        self._refused |= not allowed
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY


@contextmanager
def open_database(source: Source) -> Iterator[Database]:
    """Raises ValueError if the database is broken, whether that shows at once or inside the block."""
    try:
        if isinstance(source, str):
            yield _build(source)
        else:
            # Read-only mode alone leaves two files beside a WAL database, and immutable mode ignores its log.
            mode = "mode=ro" if has_log(source) else "immutable=1&mode=ro"
            with closing(_connect(f"{source.as_uri()}?{mode}")) as connection:
                yield Database(connection)
    except sqlite3.Error as error:
        fault = "the schema does not run" if isinstance(source, str) else f"cannot read the database {source}"
        raise ValueError(f"{fault}: {error}") from None


def check_syntax(statement: str) -> Literal["whole", "unfinished", "broken"]:
    """By SQLite's own parser. Nothing runs, and names are not looked up."""
    try:
        _parser().execute(f"EXPLAIN {statement}")
    except (sqlite3.ProgrammingError, UnicodeError):
        return "broken"
    except sqlite3.Error as error:
        if re.match(r"""incomplete input|unrecognized token: "['"`\[]""", str(error)):
            return "unfinished"
        return "broken" if any(sign in str(error) for sign in _NOT_SQL) else "whole"
    return "whole"


def has_log(path: Path) -> bool:
    return Path(f"{path}-wal").exists()


@lru_cache(maxsize=16)
def _build(schema: str) -> Database:
    connection = _connect(":memory:")
    connection.set_authorizer(_authorize_schema)
    connection.executescript(schema)
    connection.set_authorizer(None)
    return Database(connection)


@cache
def _parser() -> sqlite3.Connection:
    connection = _connect(":memory:")
    connection.set_authorizer(lambda *_: sqlite3.SQLITE_DENY)  # a PRAGMA acts as soon as it is parsed
    return connection


def _bindable(value: Value) -> Value:
    """Text that was not UTF-8 cannot be written back as it was."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) and not value.isascii() else value


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, cached_statements=0)
    connection.text_factory = lambda text: text.decode(errors="surrogateescape")  # real databases hold Latin-1
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _VALUE_BYTES)
    connection.execute(f"PRAGMA hard_heap_limit = {_HEAP_BYTES}")
    connection.execute("PRAGMA temp_store = MEMORY")  # or a huge sort would fill the disk, past the heap limit
    return connection


def _only_reads(action: int, first: str | None, second: str | None) -> bool:
    match action:
        case sqlite3.SQLITE_SELECT | sqlite3.SQLITE_READ | sqlite3.SQLITE_RECURSIVE:
            return True
        case sqlite3.SQLITE_FUNCTION:
            return second not in _UNSAFE_FUNCTIONS
    # SQLite asks for these itself when it opens a virtual table, such as json_each. Neither can change anything.
    return (action, first) in ((sqlite3.SQLITE_UPDATE, "sqlite_master"), (sqlite3.SQLITE_PRAGMA, "data_version"))


def _authorize_schema(action: int, first: str | None, second: str | None, *_: object) -> int:
    if action == sqlite3.SQLITE_PRAGMA and first != "data_version":
        return sqlite3.SQLITE_IGNORE  # dumps begin with one
    unsafe = action == sqlite3.SQLITE_ATTACH or (action == sqlite3.SQLITE_FUNCTION and second in _UNSAFE_FUNCTIONS)
    return sqlite3.SQLITE_DENY if unsafe else sqlite3.SQLITE_OK


def _fetch(cursor: sqlite3.Cursor, max_rows: int) -> list[Row]:
    if cursor.description is None:
        raise QueryError(_ONLY_READ, "guard", "read_only")
    rows: list[Row] = []
    size = 0
    for row in cursor:
        rows.append(row)
        size += sum(map(sys.getsizeof, row))
        if len(rows) > max_rows:
            raise QueryError(f"The query returns more than {max_rows} rows (max_rows).", "guard", "rows")
        if size > _RESULT_BYTES:
            raise QueryError(_TOO_LARGE, "guard", "memory")
    return rows
