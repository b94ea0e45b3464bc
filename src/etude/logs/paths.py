"""From the paths that a user names to files. Nothing else is ever read."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from etude.core.errors import InputError
from etude.files.gzipped import suffix_of

SUMMARY = "etude-export.json"
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")


def find_files(paths: Sequence[str | os.PathLike[str]], base: Path = Path()) -> list[Path]:
    """Each file once. A named file is taken whatever its suffix; a folder gives the JSON files below it."""
    found: dict[Path, Path] = {}
    for path in paths:
        files = [file for match in _matches(os.fspath(path), base) for file in _files(match)]
        if not files:
            raise InputError(f"{path} holds no {', '.join(_SUFFIXES)} file. Name files of another suffix one by one")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _matches(path: str, base: Path) -> list[Path]:
    path = os.path.expanduser(path)  # noqa: PTH111 - Path.expanduser raises for a file named ~x
    if path and (base / path).exists():
        return [base / path]
    if matches := sorted(glob.glob(path, root_dir=base, recursive=True)):  # noqa: PTH207 - it can be absolute
        return [base / match for match in matches]
    raise InputError(f"{path!r} is no file or folder, and matches none. Check the path")


def _is_log(file: Path) -> bool:
    return suffix_of(file) in _SUFFIXES and file.name != SUMMARY and file.is_file()


def _files(path: Path) -> Iterator[Path]:
    if path.is_dir():
        yield from sorted(filter(_is_log, path.rglob("*")))
    elif path.is_file():
        yield path
    else:
        raise InputError(f"{path} is a pipe, a device or a broken link. Save its content as a file first")
