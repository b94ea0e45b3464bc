"""tantivy's failures as Etude's errors. It raises ValueError whatever the cause, and damage can make it panic."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etude.core.errors import EtudeError

_NO_ACCESS = ("PermissionDenied", "ReadOnlyFilesystem")


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """`folder` is the corpus's."""
    try:
        yield
    except BaseException as error:
        if not (_is_tantivys(error) or isinstance(error, FileNotFoundError)):
            raise
        if any(kind in str(error) for kind in _NO_ACCESS):
            advice = "Make the folder writable: a search takes a lock in it too"
        else:
            advice = f"Run `etude corpus delete {folder.name}`, and ingest again"
        raise EtudeError(f"the index in {folder} cannot be read ({error}). {advice}") from None


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if not _is_tantivys(error):
            raise
        raise EtudeError(
            f"the index in {folder} cannot be written ({error}). It stays as at its last commit. "
            "Check that the disk has room and the folder is writable, and try again"
        ) from None


def _is_tantivys(error: BaseException) -> bool:
    return isinstance(error, ValueError) or type(error).__name__ == "PanicException"  # which cannot be imported
