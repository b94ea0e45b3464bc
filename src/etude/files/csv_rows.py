"""Rows from CSV and TSV. Every cell stays text, so "007" keeps its zeros."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from typing import BinaryIO

from etude.core.errors import InputError
from etude.files.csv_layout import find_layout
from etude.files.csv_records import Splitter
from etude.files.encoding import find_encoding
from etude.files.grid import QUOTING, read_grid
from etude.files.header import SAMPLE
from etude.files.rows import MAX_ROW, Note, Row, too_long
from etude.files.text import read_lines


def read_csv(stream: BinaryIO, name: str, note: Note, usual_separator: str = ",") -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))  # one limit for the process, so only ever raise it
    lines = read_lines(stream, name, find_encoding(stream, name, note))
    sample = list(islice(lines, SAMPLE))
    layout = find_layout(sample, usual_separator)
    records = Splitter(chain(sample[layout.skip :], lines), layout.skip, layout.separator, spaced=layout.spaced)
    try:
        yield from read_grid(layout.titles, records, f"{name}, line", note)
    except csv.Error as error:
        where = f"{name}, line {records.line + 1}"
        if "field limit" in str(error):
            raise too_long(where) from None
        raise InputError(f"{where}: a quote opens a cell but does not close it. {QUOTING}") from None
    if records.first_stray is not None:
        note(f"{name}, line {records.first_stray + 1} has a quote that encloses no cell. Such quotes are kept as text.")
