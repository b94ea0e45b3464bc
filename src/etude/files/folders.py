"""Which files of a folder are one table: what `save_to_disk` wrote, files that are named for splits, or shards."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from etude.core.errors import InputError
from etude.core.tasks import SPLITS, Split
from etude.files.gzipped import suffix_of
from etude.files.splits import listed, split_named, words_in

_ONE, _SEVERAL = "state.json", "dataset_dict.json"
_DEPTH = 3


@dataclass(frozen=True, slots=True)
class Found:
    files: dict[Path, Split | None]
    left_out: list[Path]


def is_saved_dataset(folder: Path) -> bool:
    return (folder / _SEVERAL).is_file() or ((folder / _ONE).is_file() and any(folder.glob("*.arrow")))


def split_files(folder: Path, suffixes: Collection[str]) -> dict[Path, Split]:
    """The tables whose own name, or that of the folder around them, names a split."""
    return {path: split for path in _tables(folder, suffixes) if (split := split_named(_naming(path, folder).name))}


def find_table(folder: Path, suffixes: Collection[str]) -> Found:
    if is_saved_dataset(folder):
        return _saved(folder)
    tables, named = list(_tables(folder, suffixes)), split_files(folder, suffixes)
    files: dict[Path, Split | None] = {path: split for split in SPLITS for path in _of_split(split, named, folder)}
    if len(homes := sorted({_naming(path, folder).parent for path in files})) > 1:
        names = listed([home.relative_to(folder).as_posix() for home in homes])
        raise InputError(f"{folder} holds several data sets, in {names}. Name the folder of one.")
    if not files and len({(path.parent, suffix_of(path), *_words(path)) for path in tables}) == 1:
        files = dict.fromkeys(tables)
    if not files:
        raise InputError(f"{folder} is a folder with no train, validation or test files. Name one file in it.")
    return Found(files, [path for path in tables if path not in files])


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
        names = listed([path.relative_to(folder).as_posix() for path in paths])
        raise InputError(f"{folder} has its {split} rows in several formats: {names}. Keep one, or name one file.")
    return paths


def _saved(folder: Path) -> Found:
    """Beside train and test, a split such as "unsupervised" is left out."""
    if not (folder / _SEVERAL).is_file():
        return Found(dict.fromkeys(_shards(folder)), [])
    splits: defaultdict[Split | None, list[Path]] = defaultdict(list)
    for name in _listed_in(folder / _SEVERAL, "splits"):
        splits[split_named(str(name))].append(folder / Path(str(name)).name)
    left_out = splits.pop(None, []) if len(splits) > 1 else []
    return Found({path: split for split, parts in splits.items() for part in parts for path in _shards(part)}, left_out)


def _shards(folder: Path) -> list[Path]:
    """Not every Arrow file: `map` leaves its cache among them."""
    shards = _listed_in(folder / _ONE, "_data_files")
    return [folder / Path(str(shard.get("filename") if isinstance(shard, dict) else shard)).name for shard in shards]


def _listed_in(path: Path, key: str) -> list[Any]:
    with suppress(KeyError, RecursionError, TypeError, ValueError):
        return list(json.loads(path.read_bytes())[key])
    raise InputError(f"{path} is damaged. Save the data set again with save_to_disk.")
