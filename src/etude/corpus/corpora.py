"""The corpora of one project, each in a folder under its name."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from etude.core.errors import EtudeError, InputError
from etude.corpus.chunks import Busy, NameTaken, NotFound
from etude.corpus.corpus import Corpus
from etude.corpus.index import changing, create_index
from etude.corpus.settings import FILE, INDEX, CorpusInfo, CorpusSettings, Manifest, revision_of
from etude.files.writing import STATE, keep_private, make_folder

WAIT_SECONDS = 30.0

_NAME = re.compile(r"[^\W_][\w.-]{0,59}")


class Corpora:
    """Safe across threads and processes. A corpus is named by its id, or by its name in any letter case."""

    def __init__(self, project: Path) -> None:
        self.project = project.expanduser().resolve()
        self._root = self.project / STATE / "corpora"
        self._opened: dict[Path, Corpus] = {}
        keep_private(self._root.parent)

    def all(self) -> list[CorpusInfo]:
        return [self._open(folder).info for folder in self._folders()]

    def open(self, name: str) -> Corpus:
        """As it is now. Later changes do not show in it."""
        return self._open(self._find(name))

    def create(self, name: str, settings: CorpusSettings) -> Corpus:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{name[:80]!r} cannot name a corpus. Use 1 to 60 letters, digits, dots, dashes and underscores, "
                "starting with a letter or a digit"
            )
        folder = self._root / name.lower()
        with self._lock(folder), self._scratch(folder) as draft:
            if folder.exists() or self._with_id(name):
                raise NameTaken(f"there is a corpus named {name!r} already. Use it, delete it, or choose another name")
            with changing(folder):
                create_index(draft / INDEX)
            Manifest(id=uuid.uuid4().hex, name=name, settings=settings).write(draft)
            draft.rename(folder)
        return self._open(folder)

    def delete(self, name: str) -> None:
        """Works on a damaged corpus too."""
        with self._lock(folder := self._find(name)), self._scratch(folder) as trash:
            self._find(name).rename(trash)
        self._opened.pop(folder, None)

    @contextmanager
    def locked(self, name: str) -> Iterator[Corpus]:
        """The corpus, which nobody else changes during the block. Raises Busy if that cannot be had soon."""
        with self._lock(self._find(name)):
            yield self.open(name)

    def _open(self, folder: Path) -> Corpus:
        corpus = self._opened.get(folder)
        try:
            if corpus is None or corpus.info.revision != revision_of(folder):
                corpus = self._opened[folder] = Corpus(folder)
        except FileNotFoundError:
            raise NotFound(f"the corpus {folder.name!r} is gone, or partly so. Delete it, and ingest again") from None
        return corpus

    def _find(self, name: str) -> Path:
        if _NAME.fullmatch(name) and (self._root / name.lower()).is_dir():
            return self._root / name.lower()
        if found := self._with_id(name):
            return found
        names = ", ".join(folder.name for folder in self._folders())
        advice = f"There are: {names}" if names else "Make one with `etude corpus ingest NAME PATH`"
        raise NotFound(f"there is no corpus {name[:80]!r}. {advice}")

    def _with_id(self, corpus_id: str) -> Path | None:
        for folder in self._folders():
            with suppress(EtudeError, FileNotFoundError):  # a damaged corpus must not hide the others
                if Manifest.read(folder).id == corpus_id:
                    return folder
        return None

    def _folders(self) -> list[Path]:
        return sorted(path.parent for path in self._root.glob(f"[!.]*/{FILE}"))

    @contextmanager
    def _lock(self, folder: Path) -> Iterator[None]:
        try:
            make_folder(self._root)
            with FileLock(self._root / f".{folder.name}.lock", timeout=WAIT_SECONDS):
                yield
        except Timeout:
            raise Busy(f"the corpus {folder.name!r} is being written. Try again when that has ended") from None
        except OSError as error:
            raise EtudeError(
                f"the corpus {folder.name!r} cannot be changed ({error}). "
                "Check that the disk has room and the folder is writable, and try again"
            ) from None

    @contextmanager
    def _scratch(self, folder: Path) -> Iterator[Path]:
        """A free path beside the folder, so that a corpus appears and goes by one rename."""
        scratch = self._root / f".{folder.name}.part"
        shutil.rmtree(scratch, ignore_errors=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
