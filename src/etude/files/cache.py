"""The one cache for derived work, and the digests of files by which it tells a change.

A stage's result is a folder of artifacts and a manifest, which is written last. It is reused only if the manifest
matches the request, every artifact matches the manifest, and the artifacts load. Anything else is a miss.
"""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from filelock import FileLock

from etude.core.hashing import digest, is_text
from etude.files.writing import make_folder, write_text

T = TypeVar("T")

_PIECE = 1 << 20
_SCHEMA = 1


@dataclass(frozen=True, slots=True)
class Stage:
    name: str
    producer: str
    """The version of the code that does the work. Change it when the same input would give another result."""
    input: object
    settings: object = None


@dataclass(frozen=True, slots=True)
class StageResult(Generic[T]):
    value: T
    cached: bool
    folder: Path
    """That of the artifacts."""


class StageCache:
    def __init__(self, root: Path) -> None:
        self._root = root

    def run(
        self,
        stage: Stage,
        produce: Callable[[Path, Path], object],
        load: Callable[[Path], T],
        complete: Callable[[T], bool] = lambda _: True,
    ) -> StageResult[T]:
        """Return `load(artifacts)`, after `produce(artifacts, work)` if there is no valid result yet.

        `load` raises if the content is not valid. `work` is a folder for partial results: it outlives a crash and is
        removed on success. A result that is not `complete` is used once, and never reused. Two processes that ask for
        one stage take turns.
        """
        request = {
            "schema": _SCHEMA,
            "stage": stage.name,
            "producer": stage.producer,
            "input": digest(stage.input),
            "settings": digest(stage.settings),
        }
        entry = self._root / stage.name / digest(request)
        manifest, artifacts, work = entry / "manifest.json", entry / "artifacts", entry / "work"

        def description(status: str = "done") -> dict[str, object]:
            return request | {"status": status, "artifacts": folder_digests(artifacts)}

        make_folder(entry)
        with FileLock(entry / "lock"):
            try:
                if json.loads(manifest.read_bytes()) == description():
                    return StageResult(load(artifacts), cached=True, folder=artifacts)
            except Exception:
                pass  # whatever is wrong with a stored result, the cure is to make it again

            manifest.unlink(missing_ok=True)
            shutil.rmtree(artifacts, ignore_errors=True)
            artifacts.mkdir()
            work.mkdir(exist_ok=True)
            produce(artifacts, work)
            value = load(artifacts)
            write_text(manifest, json.dumps(description("done" if complete(value) else "partial"), indent=2))
            shutil.rmtree(work, ignore_errors=True)
            return StageResult(value, cached=False, folder=artifacts)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def source_digest(path: Path) -> str:
    """For a user's file, which Git may check out with other line ends: that of a text with LF, or of exact bytes."""
    content = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(_PIECE):
            piece += file.read(1) if piece.endswith(b"\r") else b""
            if not is_text(piece):
                return file_digest(path)
            content.update(piece.replace(b"\r\n", b"\n"))
    return content.hexdigest()


def folder_digests(folder: Path) -> dict[str, str]:
    """The digest of every file below the folder, by its relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_digest(path) for path in files}
