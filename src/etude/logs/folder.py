"""An export's folder: a JSON Lines file for each split, and a summary, all from one command."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import orjson
from filelock import FileLock

from etude.core.errors import EtudeError, InputError
from etude.core.tasks import SPLITS, Split
from etude.files.atomic import write_text, writing
from etude.logs.paths import SUMMARY

_LOCK = ".etude-export.lock"


def check_target(files: Sequence[Path], out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. An export is a folder, with a file for each split")
    existing = [path for split in SPLITS if (path := out / f"{split}.jsonl").exists()]
    if existing and not (out / SUMMARY).exists():
        raise InputError(f"{existing[0]} exists, and is no earlier export. Name another folder")
    if {path.resolve() for path in existing} & {file.resolve() for file in files}:
        raise InputError(f"{out} is among the logs to read, so the export would replace its own input. Name another")


class Folder:
    """Get one from `exporting`. An earlier export stays as it is until `commit`."""

    def __init__(self, out: Path, drafts: ExitStack) -> None:
        self._out, self._drafts = out, drafts
        self._files: dict[Split, TextIO] = {}

    def add(self, split: Split, row: dict[str, Any]) -> None:
        if split not in self._files:
            self._files[split] = self._drafts.enter_context(writing(self._out / f"{split}.jsonl"))
        self._files[split].write(orjson.dumps(row).decode() + "\n")

    def commit(self, summary: str) -> None:
        """Splits of two exports could share conversations, so none is replaced before all are on the disk."""
        for file in self._files.values():
            file.flush()
            os.fsync(file)
        with FileLock(self._out / _LOCK):
            write_text(self._out / SUMMARY, summary)
            self._drafts.close()
            for split in set(SPLITS) - self._files.keys():
                (self._out / f"{split}.jsonl").unlink(missing_ok=True)


@contextmanager
def exporting(out: Path) -> Iterator[Folder]:
    try:
        with ExitStack() as drafts:
            yield Folder(out, drafts)
    except OSError as error:
        raise EtudeError(
            f"cannot write the export in {out} ({error.strerror}). "
            "Check that the disk has room and the folder is writable, or name another with --out"
        ) from None
