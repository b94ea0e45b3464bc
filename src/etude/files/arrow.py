"""Rows from Parquet and Arrow files, with the features that Hugging Face's `datasets` records in them.

Dates, times and decimals become text, and so do bytes: as UTF-8 if they are that, else as Base64.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from etude.core.errors import InputError
from etude.files.rows import Note, Row, named_twice, parsed_row

_BATCH = 1024
_FILE_FORMAT = b"ARROW1"
"""How the format with an index starts. `save_to_disk` writes the other, a stream."""


def read_parquet(stream: BinaryIO, name: str, note: Note) -> Iterator[Row]:
    import pyarrow.parquet

    with _reading(name, "Parquet"):
        table = pyarrow.parquet.ParquetFile(stream)
        yield from _rows(table.schema_arrow, table.iter_batches(batch_size=_BATCH, use_threads=False), name, note)


def read_arrow(stream: BinaryIO, name: str, note: Note) -> Iterator[Row]:
    import pyarrow.ipc

    with _reading(name, "Arrow"):
        indexed = stream.read(len(_FILE_FORMAT)) == _FILE_FORMAT
        stream.seek(0)
        table = pyarrow.ipc.open_file(stream) if indexed else pyarrow.ipc.open_stream(stream)
        batches = map(table.get_batch, range(table.num_record_batches)) if indexed else table
        yield from _rows(table.schema, batches, name, note)


@contextmanager
def _reading(name: str, kind: str) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
        raise InputError(f"{name} cannot be read as {kind} ({error}). Export or download it again.") from None


def _rows(schema: Any, batches: Iterable[Any], name: str, note: Note) -> Iterator[Row]:
    if repeated := [column for column in schema.names if schema.names.count(column) > 1]:
        raise named_twice(repeated[0], name)
    features = _features(schema)
    for column, feature in features.items():
        if '"ClassLabel"' in json.dumps(feature):
            note(f'The numbers in "{column}" are read as the names of their classes.')
    records = (record for batch in batches for record in batch.to_pylist(maps_as_pydicts="strict"))
    for number, record in enumerate(records, 1):
        where = f"{name}, row {number}"
        decoded = {column: _decoded(record[column], feature, where) for column, feature in features.items()}
        yield parsed_row(record | decoded, where)


def _features(schema: Any) -> dict[str, Any]:
    """Those of the columns whose values stand for something else."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        coded = (column for column in schema.names if column in features)
        return {
            column: features[column]
            for column in coded
            if any(kind in json.dumps(features[column]) for kind in ('"ClassLabel"', '"Json"'))
        }
    return {}


def _decoded(value: Any, feature: Any, where: str) -> Any:
    """The value leads, since versions of `datasets` spell a list in four ways, and store one of objects in two."""
    match feature, value:
        case [inner] | {"_type": str(), "feature": inner}, _:
            return _decoded(value, inner, where)
        case _, list():
            return [_decoded(item, feature, where) for item in value]
        case {"_type": "ClassLabel", "names": list(names)}, int():
            if value >= len(names):
                raise InputError(
                    f"{where}: the label is {value}, but the file names only {len(names)} classes. Fix it."
                )
            return names[value] if value >= 0 else None
        case {"_type": "Json"}, str():
            return json.loads(value)
        case dict(), dict():
            return {key: _decoded(item, feature.get(key), where) for key, item in value.items()}
    return value
