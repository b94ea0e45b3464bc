"""Small databases with a task's tables and other rows, on which a query that was right by chance goes wrong.

A copy keeps what a right query may rely on: the constraints, and also what merely holds in the given rows. A column
without repeats gets none, one without NULLs gets none, and a row that refers to another still finds it.
It does not keep an undeclared rule between two columns, such as a country and its code.
"""

import re
import string
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from graphlib import CycleError, TopologicalSorter
from random import Random

from etude.envs.sql.database import Database, Row, Value
from etude.envs.sql.syntax import Comparison, comparisons, names, quoted
from etude.envs.sql.tables import SAMPLE, Column, Link, Schema, Table

Place = tuple[str, str]
"""A table, and one of its columns."""

_SIZES = (12, 5, 24, 8, 40, 3, 16)
"""Rows of a table, about, in one copy after another."""
_MOST_ROWS = 400
_REDRAWS = 10
_LIMITED = re.compile(r"\b(?:limit|offset)\s+(\d{1,3})\b", re.I)
_COUNTED = re.compile(r"\bcount\s*\([^()]*+\)\s*(?:[<>=]++|between)\s*(\d{1,3})\b", re.I)
_BY_GROUP = re.compile(r"\bgroup\s+by\b|,\s*\(\s*select\b", re.I)
_OF_ABSENCE = ("left", "not", "except")

_LARGEST = 10**15
_ROOM = 100
"""Steps of a number, or days, among which to draw values that must differ."""
_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d{1,6})?")
_DAY = re.compile(r"[12]\d{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])")
_START_OF_DAY = re.compile(r"[12]\d{3}(?:-\d\d){0,2}")
_NUMERIC_TYPE = re.compile("int|real|floa|doub|num|dec|bool")
_REAL_TYPE = re.compile("real|floa|doub")
_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
_SIDES = {">": 1, "<": -1}
_INCLUSIVE = ("<=", ">=", "between")


class Copies:
    def __init__(self, schema: Schema, reference: str) -> None:
        self._schema = schema
        self._links = {(link.table, column): link for link in schema.links for column in link.columns}
        self._order = self._parents_first()
        compared = self._compared(reference)
        self._domains = {
            (table, column): _domain(schema.tables[table].columns[column], compared[table, column])
            for table, column in self._order
        }
        self._limit, self._count = (max(map(int, one.findall(reference)), default=0) for one in (_LIMITED, _COUNTED))
        # A join leaves out a group without rows where a subquery counts 0. That is open unless the reference says.
        self._keeps_children = bool(_BY_GROUP.search(reference)) and names(reference).isdisjoint(_OF_ABSENCE)

    def make(self, number: int, *, loose: bool) -> Database:
        """The same for the same number. A `loose` one keeps only the constraints. Raises sqlite3.Error."""
        cells: dict[Place, list[Value]] = {}
        for table, column in self._order:
            if (table, column) not in cells:
                chance, size = Random(f"{number} {table} {column}"), self._size(table, number)
                if link := self._links.get((table, column)):
                    rows = self._references(link, cells, size, chance, loose)
                    cells |= {(table, name): [row[at] for row in rows] for at, name in enumerate(link.columns)}
                else:
                    cells[table, column] = self._values(table, column, size, number, chance, loose)
        inserts = [self._insert(table, cells, loose) for table in self._schema.tables.values()]
        return Database.filled(self._schema.statements, inserts, [*self._repairs(loose)])

    def _size(self, table: str, number: int) -> int:
        """Some copies have enough rows to pass the reference's LIMIT, or groups as large as it counts.

        A table that others refer to has fewer, so that each is referred to several times.
        """
        size = _SIZES[number % len(_SIZES)]
        if any(link.parent == table != link.table for link in self._schema.links):
            size = size // 3 + 2
        elif self._count and number % 4:
            size = self._count * (1 + number % 4)
        return min(size + Random(f"{number} {table}").randrange(3) + 2 * self._limit * (number % 3), _MOST_ROWS)

    def _values(self, table: str, name: str, size: int, number: int, chance: Random, loose: bool) -> list[Value]:
        """Every fourth copy keeps most of the given rows, for constraints that random values would break."""
        column, kind = self._schema.tables[table].columns[name], self._domains[table, name]
        usual = chance.sample(kind.known, chance.randint(1, len(kind.known) // 2 + 1)) if kind.known else []
        seeded, new = chance.choice((0.2, 0.4, 0.7)) * bool(kind.seeds), 0.5 * (loose or not kind.is_closed)
        nulls = 0.2 * (not column.is_key and (loose or None in column.values))
        usual = usual if column.unique or chance.random() < 0.4 else kind.known

        def draw() -> Value:
            if chance.random() < seeded:
                return chance.choice(kind.seeds)
            if chance.random() < nulls:
                return None
            if loose and chance.random() < 0.2:
                return kind.unusual(chance)
            return kind.new(chance) if not usual or chance.random() < new else chance.choice(usual)

        values: list[Value] = []
        taken: set[Value] = set()
        for at in range(size):
            kept = number % 4 == 3 and at < len(column.values) and chance.random() < 0.8
            value = column.values[at] if kept else draw()
            for redraw in [kind.new] * _REDRAWS + [kind.unusual] * _REDRAWS:
                if value in taken:
                    value = redraw(chance)
            if value in taken:
                break
            if value is not None and (column.is_key or (column.unique and not loose)):
                taken.add(value)
            values.append(value)
        return values

    def _references(
        self, link: Link, cells: dict[Place, list[Value]], size: int, chance: Random, loose: bool
    ) -> list[Row]:
        table = self._schema.tables[link.table]
        parents = [row for row in zip(*(cells[link.parent, key] for key in link.keys), strict=False) if None not in row]
        seeds, null = self._domains[link.table, link.columns[0]].seeds, (None,) * len(link.keys)
        nulls = [null] * (None in seeds or any(None in row for row in table.rows(link.columns)))
        if link.parent == link.table:  # each refers to an earlier row, so a hierarchy has no cycle
            top = parents[:1] if table.size and not nulls else [null]
            return [*top, *(chance.choice(parents[:at] + nulls) for at in range(1, len(parents)))]
        pool = parents + (nulls + self._orphans(link)[:1]) * (len(parents) // 4 + 1)
        if not loose and any(table.columns[name].unique for name in link.columns):
            distinct = [*dict.fromkeys(pool)]
            return chance.sample(distinct, min(size, len(distinct) - (len(distinct) > 2)))
        wanted = [row for row in pool if row[0] in seeds]
        return chance.choices(pool + wanted * (len(pool) // 4), k=size) if pool else []

    def _orphans(self, link: Link) -> list[Row]:
        """Given references that lead nowhere. Real data has some."""
        table, parent = self._schema.tables[link.table], self._schema.tables[link.parent]
        keys = {*parent.rows(link.keys)}
        return [row for row in table.rows(link.columns) if None not in row and row not in keys and parent.size < SAMPLE]

    def _insert(self, table: Table, cells: dict[Place, list[Value]], loose: bool) -> tuple[str, Sequence[Row]]:
        """Where no two given rows refer to the same things, or are the same, no two of these are."""
        rows = list(zip(*(cells[table.name, name] for name in table.columns), strict=False))
        linked = [name for name in table.columns if (table.name, name) in self._links]
        for columns in [] if loose else [[*table.columns], *[linked] * (len(linked) > 1)]:
            if len({*table.rows(columns)}) == table.size:
                places = [[*table.columns].index(name) for name in columns]
                rows = [*{tuple(row[at] for at in places): row for row in rows}.values()]
        spelled, marks = ", ".join(table.quoted(table.columns)), ", ".join("?" * len(table.columns))
        return f"INSERT OR IGNORE INTO {quoted(table.spelled)} ({spelled}) VALUES ({marks})", rows

    def _repairs(self, loose: bool) -> Iterator[str]:
        """A row that a constraint kept out must not be referred to."""
        for link in self._schema.links:
            table, parent = self._schema.tables[link.table], self._schema.tables[link.parent]
            if not self._orphans(link):
                yield _without_match(table, link.columns, parent, link.keys)
            all_have = {*parent.rows(link.keys)} <= {*table.rows(link.columns)} or SAMPLE in (table.size, parent.size)
            if self._keeps_children and all_have and not loose and table is not parent:
                yield _without_match(parent, link.keys, table, link.columns)

    def _parents_first(self) -> list[Place]:
        """Columns that refer to each other in a ring lose a link."""
        places = [(table.name, column) for table in self._schema.tables.values() for column in table.columns]
        while True:
            needs = {place: [(link.parent, key) for key in link.keys] for place, link in self._links.items()}
            try:
                return [*TopologicalSorter({place: needs.get(place, []) for place in places}).static_order()]
            except CycleError as ring:
                dropped = self._links[ring.args[1][0]]
                self._links = {place: link for place, link in self._links.items() if link != dropped}

    def _compared(self, reference: str) -> dict[Place, list[Comparison]]:
        """A literal for a column that refers to another is one for that too."""
        by_name = comparisons(reference, self._schema.columns)
        compared = {place: [*by_name.get(place[1], ())] for place in self._order}
        for table, column in reversed(self._order):
            if link := self._links.get((table, column)):
                own = [one for one in compared[table, column] if one.value is not None]
                compared[link.parent, link.keys[link.columns.index(column)]] += own
        return compared


def _without_match(table: Table, columns: Sequence[str], other: Table, keys: Sequence[str]) -> str:
    own, theirs = table.quoted(columns), other.quoted(keys)
    known = " AND ".join(f"{name} IS NOT NULL" for name in theirs)
    matches = f"SELECT {', '.join(theirs)} FROM {quoted(other.spelled)} WHERE {known}"
    filled = " AND ".join(f"{name} IS NOT NULL" for name in own)
    return f"DELETE FROM {quoted(table.spelled)} WHERE {filled} AND ({', '.join(own)}) NOT IN ({matches})"


class _Texts:
    """A column whose values repeat is a set of categories, and gets no new ones but the reference's."""

    def __init__(self, column: Column, compared: Sequence[Comparison]) -> None:
        self.known: list[Value] = [value for value in dict.fromkeys(column.values) if value is not None]
        self.seeds: list[Value] = [seed for one in compared for seed in self._around(one)]
        self.is_closed = not column.unique and len(self.known) > 1

    def new(self, chance: Random) -> Value:
        """A known value with another character, which keeps the shape of a code or an address."""
        model = chance.choice(self.known) if self.known else "a"
        if isinstance(model, bytes):
            return chance.randbytes(len(model) or 1)
        text = str(model)
        places = [(at, one) for at, letter in enumerate(text) for one in _ALPHABETS if letter in one]
        if not places:
            return f"{text}{chance.randrange(100)}"
        at, alphabet = chance.choice(places)
        return text[:at] + chance.choice(alphabet) + text[at + 1 :]

    def unusual(self, chance: Random) -> Value:
        return "".join(chance.choices(string.ascii_lowercase, k=chance.randrange(40)))

    def _around(self, comparison: Comparison) -> Iterator[Value]:
        value = comparison.value
        if isinstance(value, str) and comparison.operator in ("like", "glob"):
            many, one = "%_" if comparison.operator == "like" else "*?"
            yield from (value.replace(many, filler).replace(one, "x") for filler in ("x", "yz"))
        elif isinstance(value, str):
            yield next((known for known in self.known if str(known).lower() == value.lower()), value)
        elif value is None:
            yield None


class _Numbers:
    """New ones lie in the column's range, with as many decimals. A column of 0 and 1 is a flag, and gets no others."""

    def __init__(self, column: Column, compared: Sequence[Comparison]) -> None:
        self.known: list[Value] = [value for value in dict.fromkeys(column.values) if value is not None]
        self._given = [number for value in self.known for number in self._read(value)]
        literals = [(one.operator, number) for one in compared for number in self._read(one.value)]
        numbers = [*self._given, *(number for _, number in literals)]
        is_real = _REAL_TYPE.match(column.declared) or any(isinstance(one, float) for one in self._given or numbers)
        self._decimals = max([1, *map(_decimals, numbers)]) if is_real else 0
        self._as_text = all(isinstance(value, str) for value in self.known) and bool(self.known)
        self.is_closed = not column.unique and ({*self._given} == {0, 1} or "bool" in column.declared)
        self._low, self._high = self._range(numbers, column.unique)
        self.seeds: list[Value] = [None for one in compared if one.value is None]
        self.seeds += [self._write(near) for operator, number in literals for near in self._around(operator, number)]

    def new(self, chance: Random) -> Value:
        return self._write(chance.uniform(self._low, self._high))

    def unusual(self, chance: Random) -> Value:
        return self._write(chance.uniform(self._low, self._high) * 10 ** chance.randint(-3, 3))

    def _range(self, numbers: Sequence[float], unique: bool) -> tuple[float, float]:
        """It is widened upwards where it has too little room for other values."""
        if self.is_closed:
            return 0, 1
        low, high = min(numbers if self._given else [0, *numbers]), max(numbers, default=0)
        room = _ROOM if unique or not self._given else 10 * (len(self._given) == 1)
        return low, max(high, low + room / 10**self._decimals)

    def _around(self, operator: str, number: float) -> Iterator[float]:
        """The literal and its neighbours. One outside the range must be needed to meet the comparison."""
        is_outside = not self._given or not min(self._given) <= number <= max(self._given)
        for side in (-1, 0, 1):
            near = number + side / 10**self._decimals
            needed = side == _SIDES.get(operator) or (
                is_outside and operator in _INCLUSIVE and (near >= 0 or number < 0)
            )
            if not side or needed or self._low <= near <= self._high:
                yield near

    def _read(self, value: Value) -> Iterator[float]:
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            yield float(value) if "." in value else int(value)
        elif isinstance(value, int | float) and abs(value) < _LARGEST:
            yield value

    def _write(self, number: float) -> Value:
        rounded = round(number, self._decimals) if self._decimals else round(number)
        return str(rounded) if self._as_text else rounded


class _Dates(_Numbers):
    """In ISO's form. They vary by the day, and keep a time of day that the column has."""

    def __init__(self, column: Column, compared: Sequence[Comparison]) -> None:
        self._time = next((str(value)[10:] for value in column.values if value is not None), "")
        super().__init__(column, compared)

    def unusual(self, chance: Random) -> Value:
        return self._write(chance.uniform(self._low - 10_000, self._high + 10_000))

    def _range(self, numbers: Sequence[float], unique: bool) -> tuple[float, float]:
        days = numbers or [date(2020, 1, 1).toordinal()]
        return min(days) - _ROOM, max(days) + _ROOM

    def _read(self, value: Value) -> Iterator[float]:
        """A year or a month stands for its first day."""
        if start := _START_OF_DAY.match(str(value)):
            with suppress(ValueError):
                yield date.fromisoformat(f"{start[0]}-01-01"[:10]).toordinal()

    def _write(self, number: float) -> Value:
        return date.fromordinal(round(number)).isoformat() + self._time


def _domain(column: Column, compared: Sequence[Comparison]) -> _Texts | _Numbers:
    """What a column could hold: the values that it has, those around the reference's literals, and new ones.

    Their kind goes by its values or, in an empty table, by its type and the literals.
    """
    known = [value for value in column.values if value is not None]
    shown = known or [one.value for one in compared if one.value is not None]
    declared = "" if known else column.declared
    if "date" in declared or (shown and all(_DAY.match(str(value)) for value in shown)):
        return _Dates(column, compared)
    numbers = [value for value in shown if isinstance(value, int | float) or _NUMBER.fullmatch(str(value))]
    if _NUMERIC_TYPE.search(declared) or 2 * len(numbers) > len(shown):
        return _Numbers(column, compared)
    return _Texts(column, compared)


def _decimals(number: float) -> int:
    return next((places for places in range(6) if round(number, places) == number), 6)
