"""Rows from a user's table: a file, a folder of files, or rows that are held in Python.

The suffix names a file's format. To add one, write a reader and list it in `READERS`.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

from etude.core.errors import InputError
from etude.core.tasks import SPLITS, Split
from etude.core.words import some
from etude.files.arrow import read_arrow, read_parquet
from etude.files.conll import is_conll, read_conll
from etude.files.csv_rows import read_csv
from etude.files.json_rows import read_json, read_jsonl
from etude.files.rows import MAX_DEPTH, Note, Part, Row, parsed_row, read_parts, split_named, too_deep, words_in
from etude.files.text import GzipError, open_plain, suffix_of
from etude.files.workbook import read_workbook

Reader = Callable[[BinaryIO, str, Note], Iterator[Row]]
"""Takes the file's bytes, its name for messages, and where to say what it decides."""
READERS: dict[str, Reader] = {
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_json,
    ".csv": read_csv,
    ".tsv": partial(read_csv, usual_separator="\t"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    ".parquet": read_parquet,
    ".arrow": read_arrow,
    **dict.fromkeys((".conll", ".conllu", ".iob", ".iob2", ".bio"), read_conll),
}

_ONE, _SEVERAL = "state.json", "dataset_dict.json"
_DEPTH = 3
_MISSING = ("NAType", "NaTType")
"""The classes of pandas' empty cells."""


def read_rows(path: Path, note: Note = lambda _: None) -> Iterator[Row]:
    """The rows of a file or a folder in order, at least one.

    Whatever is unreadable or ambiguous raises InputError when reached.
    """
    try:
        rows = _read_folder(path, note) if path.is_dir() else _read_file(path, path.name, note)
        first = next(rows, None)
        if first is None:
            raise InputError(f"{_printable(path.name)} has no rows. Add some, or name another file.")
        yield first
        yield from rows
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} does not exist. Check the path.") from None
    except OSError as error:
        what = error.filename or path
        raise InputError(f"{what} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def is_saved_dataset(folder: Path) -> bool:
    return (folder / _SEVERAL).is_file() or ((folder / _ONE).is_file() and any(folder.glob("*.arrow")))


def split_files(folder: Path, suffixes: Collection[str]) -> dict[Path, Split]:
    """The tables whose own name, or that of the folder around them, names a split."""
    return {path: split for path in _tables(folder, suffixes) if (split := split_named(_naming(path, folder).name))}


def records_of(rows: Any) -> list[Mapping[Any, Any]]:
    """From dicts, a DataFrame of pandas or polars, or a `datasets.Dataset`, with their values as they were given."""
    if hasattr(rows, "to_dicts"):
        rows = rows.to_dicts()
    elif hasattr(rows, "iloc") and hasattr(rows, "columns"):
        if not rows.columns.is_unique:
            raise InputError("the DataFrame has two columns of one name. Rename or remove one of the two")
        rows = rows.to_dict("records")
    if isinstance(rows, str | bytes | PathLike | Mapping) or not isinstance(rows, Iterable):
        raise InputError(
            f"rows are a list of dicts, a DataFrame or one datasets.Dataset, not a {type(rows).__name__}. "
            'Give them as in [{"prompt": "..."}]'
        )
    records = list(rows)
    for number, record in enumerate(records, 1):
        if not isinstance(record, Mapping):
            raise InputError(f'row {number} is a {type(record).__name__}. Make it a dict, as in {{"prompt": "..."}}')
    return records


def rows_of(records: Iterable[Mapping[Any, Any]], features: Mapping[str, Any] | None = None) -> Iterator[Row]:
    """As a file would give them. With a data set's `features`, the number of a `ClassLabel` becomes its name."""
    for number, record in enumerate(records, 1):
        where = f"row {number}"
        named = {name: _named(value, (features or {}).get(name)) for name, value in record.items()}
        yield parsed_row(_plain(named, where, MAX_DEPTH), where)


def features_of(rows: Any) -> Mapping[str, Any] | None:
    return features if isinstance(features := getattr(rows, "features", None), Mapping) else None


def _read_file(path: Path, name: str, note: Note) -> Iterator[Row]:
    name = _printable(name)
    try:
        with open_plain(path) as stream:
            if (suffix := ".conll" if is_conll(path) else suffix_of(path)) not in READERS:
                raise InputError(
                    f"{name}: unknown kind of file. Save it as one of {', '.join(READERS)}, or a .gz of one."
                )
            yield from READERS[suffix](stream, name, note)
    except GzipError as error:
        raise InputError(f"{name} {error}") from None


def _read_folder(folder: Path, note: Note) -> Iterator[Row]:
    found = _find_table(folder, READERS)
    names = {path: _printable(path.relative_to(folder).as_posix()) for path in (*found.files, *found.left_out)}
    parts = [Part(names[path], to, partial(_read_file, path, names[path], note)) for path, to in found.files.items()]
    yield from read_parts(parts, _printable(folder.name), note)
    if found.left_out:
        note(f"Left out: {some([names[path] for path in found.left_out])}.")


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()


@dataclass(frozen=True, slots=True)
class _Found:
    files: dict[Path, Split | None]
    left_out: list[Path]


def _find_table(folder: Path, suffixes: Collection[str]) -> _Found:
    """Which files are one table: what `save_to_disk` wrote, files that are named for splits, or shards."""
    if is_saved_dataset(folder):
        return _saved(folder)
    tables, named = list(_tables(folder, suffixes)), split_files(folder, suffixes)
    files: dict[Path, Split | None] = {path: split for split in SPLITS for path in _of_split(split, named, folder)}
    if len(homes := sorted({_naming(path, folder).parent for path in files})) > 1:
        names = some([home.relative_to(folder).as_posix() for home in homes])
        raise InputError(f"{folder} holds several data sets, in {names}. Name the folder of one.")
    if not files and len({(path.parent, suffix_of(path), *_words(path)) for path in tables}) == 1:
        files = dict.fromkeys(tables)
    if not files:
        raise InputError(f"{folder} is a folder with no train, validation or test files. Name one file in it.")
    return _Found(files, [path for path in tables if path not in files])


def _tables(folder: Path, suffixes: Collection[str], depth: int = _DEPTH) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$", "node_modules")):
            continue
        if path.is_dir() and depth > 1 and (split_named(path.name) or os.access(path, os.R_OK | os.X_OK)):
            yield from _tables(path, suffixes, depth - 1)
        elif path.is_file() and suffix_of(path) in suffixes:
            yield path


def _naming(path: Path, folder: Path) -> Path:
    """What names the file's split, if anything does."""
    return path.parent if path.parent != folder and not split_named(path.name) else path


def _words(path: Path) -> list[str]:
    return words_in(path.name.partition(".")[0])


def _of_split(split: Split, named: dict[Path, Split], folder: Path) -> list[Path]:
    """`test.csv` stands alone, whatever `test-predictions.csv` is beside it."""
    paths = [path for path in named if named[path] == split]
    paths = [path for path in paths if len(_words(_naming(path, folder))) == 1] or paths
    if len({suffix_of(path) for path in paths}) > 1:
        names = some([path.relative_to(folder).as_posix() for path in paths])
        raise InputError(f"{folder} has its {split} rows in several formats: {names}. Keep one, or name one file.")
    return paths


def _saved(folder: Path) -> _Found:
    """Beside train and test, a split such as "unsupervised" is left out."""
    if not (folder / _SEVERAL).is_file():
        return _Found(dict.fromkeys(_shards(folder)), [])
    splits: defaultdict[Split | None, list[Path]] = defaultdict(list)
    for name in _listed_in(folder / _SEVERAL, "splits"):
        splits[split_named(str(name))].append(folder / Path(str(name)).name)
    left_out = splits.pop(None, []) if len(splits) > 1 else []
    return _Found(
        {path: split for split, parts in splits.items() for part in parts for path in _shards(part)}, left_out
    )


def _shards(folder: Path) -> list[Path]:
    """Not every Arrow file: `map` leaves its cache among them."""
    shards = _listed_in(folder / _ONE, "_data_files")
    return [folder / Path(str(shard.get("filename") if isinstance(shard, dict) else shard)).name for shard in shards]


def _listed_in(path: Path, key: str) -> list[Any]:
    with suppress(KeyError, RecursionError, TypeError, ValueError):
        return list(json.loads(path.read_bytes())[key])
    raise InputError(f"{path} is damaged. Save the data set again with save_to_disk.")


def _named(value: Any, feature: Any) -> Any:
    if isinstance(value, list) and hasattr(feature, "feature"):
        return [_named(item, feature.feature) for item in value]
    if isinstance(value, int) and hasattr(feature, "int2str"):
        return feature.int2str(value) if value >= 0 else None  # -1 stands for no label
    return value


def _plain(value: Any, where: str, depth_left: int) -> Any:
    """Without the types of NumPy and pandas, and with sets in an order that every process agrees on."""
    if depth_left < 0:
        raise too_deep(where)
    if type(value).__name__ in _MISSING:
        return None
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {key: _plain(item, where, depth_left - 1) for key, item in value.items()}
    if isinstance(value, list | tuple | Set):
        items = [_plain(item, where, depth_left - 1) for item in value]
        return sorted(items, key=repr) if isinstance(value, Set) else items
    return value
