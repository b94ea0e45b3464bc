"""Values that a column could hold: those it has, those around the reference's literals, and new ones of their kind."""

import re
import string
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from random import Random

from etude.envs.sql.database import Value
from etude.envs.sql.mentions import Comparison
from etude.envs.sql.tables import Column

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


class Texts:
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


class Numbers:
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


class Dates(Numbers):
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


def domain(column: Column, compared: Sequence[Comparison]) -> Texts | Numbers:
    """By the column's values or, in an empty table, by its type and the literals."""
    known = [value for value in column.values if value is not None]
    shown = known or [one.value for one in compared if one.value is not None]
    declared = "" if known else column.declared
    if "date" in declared or (shown and all(_DAY.match(str(value)) for value in shown)):
        return Dates(column, compared)
    numbers = [value for value in shown if isinstance(value, int | float) or _NUMBER.fullmatch(str(value))]
    if _NUMERIC_TYPE.search(declared) or 2 * len(numbers) > len(shown):
        return Numbers(column, compared)
    return Texts(column, compared)


def _decimals(number: float) -> int:
    return next((places for places in range(6) if round(number, places) == number), 6)
