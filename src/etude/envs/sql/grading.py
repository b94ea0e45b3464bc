"""What a worker process does for the `sql` environment: run two queries, and compare their rows.

A broken reference or database is a ValueError.
"""

import math
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from etude.core.attempts import Verdict
from etude.core.settings import Settings
from etude.envs.sql.copies import Copies
from etude.envs.sql.database import Database, QueryError, Row, Source, open_database
from etude.envs.sql.replies import find_query
from etude.envs.sql.syntax import Ordering, is_blank, ordering, spell_rows, with_last_sort_key
from etude.envs.sql.tables import read_schema, reads_a_table

_MOST_ARRANGEMENTS = 720
_DEFINITIONS = r"SELECT sql FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
_TRIES_PER_COPY = 4
_STEPS_ON_A_COPY = 1_000_000
_BY_CHANCE = "The query returns the right rows here, but not when the tables hold other rows."


class SqlSettings(Settings):
    database: Path | None = None
    """A file in the project, for tasks without data of their own."""
    show_schema: bool = False
    """Put the CREATE statements before the question."""
    tolerance: NonNegativeFloat = 1e-9
    """How far two floats may differ, absolutely or as a share of the larger."""
    copies: int = Field(default=8, ge=0, le=100)
    """Varied copies of the data, on which a reply must agree with the reference too."""
    max_steps: PositiveInt = 50_000_000
    """The most SQLite instructions for one query."""
    max_rows: PositiveInt = 10_000
    """The most rows of one result."""
    timeout: PositiveFloat = 10
    """Seconds of CPU time for one verdict, which catches what is slow in few steps."""


def grade(source: Source, reference: str, reply: str, settings: SqlSettings) -> Verdict:
    with open_database(source) as database:
        expected = _expected(database, reference, settings)
        if is_blank(query := find_query(reply)):
            return Verdict.failed("The reply holds no SQL. Write one SELECT.", cause="format")
        try:
            rows = _run(database, query, settings)
        except QueryError as error:
            return Verdict.failed(
                str(error), cause=error.cause, details={"guard": error.guard} if error.guard else None
            )
        if not _agree(database, rows, expected, ordering(reference), settings):
            count = "1 row" if len(rows) == 1 else f"{len(rows)} rows"
            return Verdict.failed(f"The query runs and returns {count}, but that is not the result asked for.")
        if query.strip("; \n") != reference.strip("; \n"):
            roomy = SqlSettings(tolerance=settings.tolerance, copies=settings.copies)  # limits are for the given rows
            for copy, wanted in _copies(database, reference, query, expected, roomy):
                if not _agree_on_copy(copy, query, wanted, ordering(reference), roomy):
                    return Verdict.failed(_BY_CHANCE)
    return Verdict.passed()


def describe(source: Source) -> str:
    """The CREATE statements of the tables and views."""
    with open_database(source) as database:
        return "\n".join(f"{sql!s};" for (sql,) in database.query(_DEFINITIONS, max_steps=10**7, max_rows=10**5))


def check(source: Source, reference: str, settings: SqlSettings) -> None:
    with open_database(source) as database:
        _expected(database, reference, settings)


def constant(source: Source, reference: str, settings: SqlSettings) -> str | None:
    """A query that spells out the reference's result. None where the reference reads no table either."""
    with open_database(source) as database:
        return spell_rows(_expected(database, reference, settings)) if reads_a_table(database, reference) else None


def _run(database: Database, query: str, settings: SqlSettings) -> list[Row]:
    return database.query(query, max_steps=settings.max_steps, max_rows=settings.max_rows)


def _expected(database: Database, reference: str, settings: SqlSettings) -> list[Row]:
    try:
        return _run(database, reference, settings)
    except QueryError as error:
        raise ValueError(f"the reference does not run. {error}") from None


def _copies(
    database: Database, reference: str, query: str, given: list[Row], settings: SqlSettings
) -> Iterator[tuple[Database, list[Row]]]:
    """Copies on which the reference has one clear result, each with that result.

    If the usual copies never change it, as when it looks for repeats in a column that has none, loose ones are tried.
    """
    if not settings.copies or not reads_a_table(database, reference):
        return
    copies, tries = Copies(read_schema(database, reference, query), reference), settings.copies * _TRIES_PER_COPY
    brief = settings.model_copy(update={"max_steps": _STEPS_ON_A_COPY})
    used, varied = 0, False
    for number in range(2 * tries):
        if varied and (used >= settings.copies or number == tries):
            return
        # A table may need a collation or a function that only its own program has.
        with suppress(sqlite3.Error), closing(copies.make(number, loose=number >= tries)) as copy:
            if wanted := _clear_result(copy, reference, brief):
                used, varied = used + 1, varied or Counter(wanted) != Counter(given)
                yield copy, wanted


def _clear_result(copy: Database, reference: str, settings: SqlSettings) -> list[Row] | None:
    """Right queries differ where nothing matches (NULL, 0 or no row), and where a tie decides which rows are kept."""
    try:
        rows = _run(copy, reference, settings)
    except QueryError:
        return None
    has_values = any(cell not in (None, 0) for row in rows for cell in row)
    return rows if has_values and not _tied_results(copy, reference, settings) else None


def _tied_results(copy: Database, query: str, settings: SqlSettings) -> list[list[Row]]:
    """Two results of the query, if it has more than one, because it keeps some of the rows that tie in an order."""
    with suppress(QueryError):  # a compound query sorts by its columns alone
        if (first := with_last_sort_key(query, "arrival()")) != query:
            results = [_run(copy, one, settings) for one in (first, with_last_sort_key(query, "-arrival()"))]
            return results if Counter(results[0]) != Counter(results[1]) else []
    return []


def _agree_on_copy(
    copy: Database, query: str, wanted: list[Row], order: Ordering | None, settings: SqlSettings
) -> bool:
    """A tie that the given data lacks is not held against a query, whether it keeps one of the tied rows or all."""
    try:
        rows = _run(copy, query, settings)
    except QueryError:
        return False
    if _agree(copy, rows, wanted, order, settings):
        return True
    if len({*rows}) == len({*wanted}) == 1:
        return _are_among(rows[:1], wanted[:1], settings.tolerance)
    tied = _tied_results(copy, query, settings)
    return bool(tied) and all(_are_among(result, wanted, settings.tolerance) for result in tied)


def _agree(
    database: Database, rows: list[Row], expected: list[Row], order: Ordering | None, settings: SqlSettings
) -> bool:
    if rows == expected:
        return True
    if len(rows) != len(expected) or len(rows[0]) != len(expected[0]):
        return False
    if order is None:
        return _are_among(rows, expected, settings.tolerance)
    for arranged in _arrangements(rows, expected, settings.tolerance):
        given, wanted = _align(arranged, expected, tolerance=settings.tolerance)
        if given == wanted:
            return True
    return _differ_only_in_ties(database, rows, order, settings)


def _differ_only_in_ties(database: Database, rows: list[Row], order: Ordering, settings: SqlSettings) -> bool:
    """The sort keys need not be among the columns, so ties are found by running the reference with tie-breakers."""
    if order.offset is None:
        return False
    most = order.offset + settings.max_rows

    def broken(direction: str) -> list[Row]:
        terms = "".join(f", {column + 1} COLLATE BINARY {direction}" for column in range(len(rows[0])))
        return database.query(f"{order.head}\n{terms} LIMIT {most}", max_steps=settings.max_steps, max_rows=most)

    try:
        ascending, descending = broken("ASC"), broken("DESC")
    except QueryError:  # too costly without its own LIMIT
        return False
    for arranged in _arrangements(rows, ascending + descending, settings.tolerance):
        given, up, down = _align(arranged, ascending, descending, tolerance=settings.tolerance)
        if fits_ties(given, up, down, order.offset):
            return True
    return False


def fits_ties(rows: Sequence[Row], ascending: Sequence[Row], descending: Sequence[Row], offset: int) -> bool:
    """Whether some way of breaking an ordered query's ties puts `rows` at `offset`.

    `ascending` and `descending` are that query's rows from the first on, with ties broken in opposite directions.
    """
    return all(
        Counter(rows[max(start - offset, 0) : max(end - offset, 0)]) <= Counter(ascending[start:end])
        for start, end in _tied_spans(ascending, descending)
    )


def _tied_spans(ascending: Sequence[Row], descending: Sequence[Row]) -> Iterator[tuple[int, int]]:
    """A run of tied rows ends where both orders have given the same rows so far."""
    surplus: Counter[Row] = Counter()
    start = 0
    for end, pair in enumerate(zip(ascending, descending, strict=True), 1):
        for row, change in zip(pair, (1, -1), strict=True):
            surplus[row] += change
            if not surplus[row]:
                del surplus[row]
        if not surplus or end == len(ascending):
            yield start, end
            start = end


def _are_among(rows: Sequence[Row], others: Sequence[Row], tolerance: float) -> bool:
    """Whether each row is among `others`, at least as often, with its columns in some order."""
    aligned = (_align(arranged, others, tolerance=tolerance) for arranged in _arrangements(rows, others, tolerance))
    return any(Counter(given) <= Counter(wanted) for given, wanted in aligned)


def _arrangements(rows: Sequence[Row], others: Sequence[Row], tolerance: float) -> Iterator[Sequence[Row]]:
    """The rows as they are, and then in each order of their columns that puts every value in a column that has it."""
    if not rows or len(rows[0]) != len(others[0]):
        return
    yield rows
    near = _representatives(tuple(chain(*rows, *others)), tolerance)
    columns = list(zip(*rows, strict=True))
    own, theirs = (
        [{near.get(cell, cell) for cell in one} for one in zip(*some, strict=True)] for some in (rows, others)
    )
    fitting = [[at for at, values in enumerate(own) if values <= place] for place in theirs]

    def orders(taken: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
        if len(taken) == len(columns):
            yield taken
        else:  # of columns that are equal, one stands for all
            for at in {columns[at]: at for at in fitting[len(taken)] if at not in taken}.values():
                yield from orders((*taken, at))

    if all(fitting) and len({*chain(*fitting)}) == len(columns):
        for order in islice(orders(()), _MOST_ARRANGEMENTS):
            yield list(zip(*(columns[at] for at in order), strict=True))


def _align(*results: Sequence[Row], tolerance: float) -> list[list[Row]]:
    """The results, all of one width, with a column's nearly equal numbers made equal. Two integers are never near."""
    columns = [_representatives(column, tolerance) for column in zip(*chain(*results), strict=True)]
    return [
        [tuple(column.get(cell, cell) for column, cell in zip(columns, row, strict=True)) for row in rows]
        for rows in results
    ]


def _representatives(column: Row, tolerance: float) -> dict[object, int | float]:
    """Map each number to the least one that it is near. Rounding instead would part neighbours at a boundary."""
    chosen: dict[object, int | float] = {}
    least: int | float = math.nan
    for number in sorted({cell for cell in column if isinstance(cell, int | float)}):
        integers = isinstance(number, int) and isinstance(least, int)
        if integers or not math.isclose(number, least, rel_tol=tolerance, abs_tol=tolerance):
            least = number
        chosen[number] = least
    return chosen
