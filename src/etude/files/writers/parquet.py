"""Writing Parquet."""

from collections.abc import Iterator, Set
from itertools import islice
from typing import Any, BinaryIO

from etude.files.gzipped import open_plain, suffix_of
from etude.files.writers.extended import Extended, cell_text

_BATCH = 4096


def write_parquet(stream: BinaryIO, table: Extended) -> None:
    """The columns of a Parquet file keep their types. Another file's are numbers, truth values, or else text."""
    import pyarrow.parquet

    batches = _copied(table) if suffix_of(table.source) == ".parquet" else _converted(table)
    first = next(batches)
    with pyarrow.parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def _copied(table: Extended) -> Iterator[Any]:
    import pyarrow.parquet

    with open_plain(table.source) as stream:
        for batch in pyarrow.parquet.ParquetFile(stream).iter_batches(_BATCH, use_threads=False):
            cells = [cell for _, cell in islice(table.rows, len(batch))]
            yield batch.append_column(table.added, pyarrow.array(cells, "string"))


def _converted(table: Extended) -> Iterator[Any]:
    import pyarrow

    types = {name: _type_of(kinds) for name, kinds in table.shape.columns.items()}
    while rows := list(islice(table.rows, _BATCH)):
        columns = {}
        for name, kind in types.items():
            values = [row.values.get(name) for row, _ in rows]
            if kind == "string":
                values = [None if value is None else cell_text(value) for value in values]
            columns[name] = pyarrow.array(values, kind)
        yield pyarrow.record_batch(columns | {table.added: pyarrow.array([cell for _, cell in rows], "string")})


def _type_of(kinds: Set[type]) -> str:
    fitting: dict[str, set[type]] = {"string": {str}, "bool": {bool}, "int64": {int}, "double": {int, float}}
    return next((name for name, held in fitting.items() if kinds <= held), "string")
