"""Digests of files and folders."""

import hashlib
from pathlib import Path

from etude.core.line_ends import is_text

_PIECE = 1 << 20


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
