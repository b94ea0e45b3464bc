"""Lines to records. Many programs write TSV with no quoting at all, so there a quote may be plain text."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator

from etude.files.header import Record


class Splitter:
    """Iterate over it for the records that are not empty. That raises csv.Error at a quote that is not closed."""

    def __init__(
        self, lines: Iterable[str], first: int, separator: str, *, spaced: bool = False, strict: bool = True
    ) -> None:
        self.line = first
        """Where the record that is being read starts, from 0."""
        self.first_stray: int | None = None
        """The first line whose quotes were kept as text."""
        self._lines, self._separator, self._spaced, self._strict = iter(lines), separator, spaced, strict
        self._taken: list[str] = []
        self._put_back: deque[str] = deque()
        self._tabs = 0

    def __iter__(self) -> Iterator[Record]:
        while (cells := self._next_cells()) is not None:
            record = Record(self.line, self.line + len(self._taken), cells)
            self.line = record.end
            if record.filled:
                yield record

    def _next_cells(self) -> list[str] | None:
        self._taken = []
        reader = csv.reader(self._feed(), delimiter=self._separator, skipinitialspace=self._spaced, strict=self._strict)
        try:
            cells = next(reader, None)
        except csv.Error as error:
            if not self._are_rows(self._taken[:1]) or ("field limit" in str(error) and not self._tabs):
                raise
            return self._unquoted()
        if cells and (self._taken[1:] or len(cells) <= self._tabs) and self._tabs and self._are_rows(self._taken):
            return self._unquoted()
        return cells

    def _feed(self) -> Iterator[str]:
        while (line := self._put_back.popleft() if self._put_back else next(self._lines, None)) is not None:
            self._taken.append(line)
            self._tabs = self._tabs or (line.count("\t") if self._separator == "\t" and not self._taken[1:] else 0)
            yield line

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether each is a whole row of a TSV file. An indented one goes on with the cell before it."""
        whole = all(line.count("\t") == self._tabs for line in lines if line.strip())
        return self._separator == "\t" and whole and not any(line.startswith("\t") for line in lines[1:])

    def _unquoted(self) -> list[str]:
        self._put_back.extendleft(reversed(self._taken[1:]))
        del self._taken[1:]
        self.first_stray = self.line if self.first_stray is None else self.first_stray
        return self._taken[0].removesuffix("\n").split("\t")
