"""Files from anywhere on this machine, to be copied into a mirror: a folder that holds each under its whole path.

Relative paths among them, `..` included, therefore mean in the mirror what they mean here.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from etude.core.errors import EtudeError

BATCH_BYTES = 16 * 2**20

_PIECE_COST = 1024  # so that a batch of empty files is bounded too


def mirrored(mirror: Path, path: Path) -> Path:
    return mirror.joinpath(*path.parts[1:])


def plain(path: Path) -> Path:
    """Absolute and without `..`. Unlike `resolve`, it keeps links."""
    return Path(os.path.normpath(path.absolute()))


def files_under(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


@dataclass(frozen=True, slots=True)
class Piece:
    path: Path
    offset: int
    content: bytes
    executable: bool


@dataclass(frozen=True, slots=True)
class FileBatch:
    pieces: Iterable[Piece] = ()
    links: Mapping[Path, Path] = field(default_factory=dict)
    folders: Iterable[Path] = ()

    def unpack(self, mirror: Path) -> None:
        """Unpacking it twice does no harm."""
        for folder in self.folders:
            mirrored(mirror, folder).mkdir(parents=True, exist_ok=True)
        for piece in self.pieces:
            (path := mirrored(mirror, piece.path)).parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o700 if piece.executable else 0o600)
            with path.open("r+b") as file:
                file.seek(piece.offset)
                file.write(piece.content)
        for link, target in self.links.items():
            if not os.path.lexists(path := mirrored(mirror, link)):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(target)


@dataclass(frozen=True, slots=True)
class Bundle:
    files: Mapping[Path, tuple[int, int]]
    """With the size and time of change that each had when it was listed."""
    links: Mapping[Path, Path]
    folders: Set[Path]
    """They exist in the mirror even if they hold none of the files."""

    @classmethod
    def of(cls, files: Iterable[Path], *, links: Iterable[Path] = (), folders: Iterable[Path] = ()) -> Self:
        """A link among `files` stands for its content. `links` stay links."""
        return cls(
            {plain(path): _stamp(path) for path in files},
            {plain(link): link.readlink() for link in links},
            {plain(folder) for folder in folders},
        )

    @classmethod
    def whole(cls, folder: Path) -> Self:
        """All that is in it, with links as links."""
        links: list[Path] = []
        others: list[Path] = []
        for path in folder.rglob("*"):
            (links if path.is_symlink() else others).append(path)
        return cls.of(filter(Path.is_file, others), links=links, folders=filter(Path.is_dir, others))

    def __or__(self, other: "Bundle") -> "Bundle":
        return Bundle({**self.files, **other.files}, {**self.links, **other.links}, {*self.folders, *other.folders})

    def without(self, paths: Set[Path]) -> "Bundle":
        return Bundle(
            {path: stamp for path, stamp in self.files.items() if path not in paths}, self.links, self.folders
        )

    def copy(self, mirror: Path) -> None:
        for batch in self.batches():
            batch.unpack(mirror)

    def batches(self) -> Iterator[FileBatch]:
        """Small files travel together and large ones in pieces, so memory stays bounded."""
        pieces: list[Piece] = []
        size = 0
        for piece in self._pieces():
            pieces.append(piece)
            if (size := size + len(piece.content) + _PIECE_COST) >= BATCH_BYTES:
                yield FileBatch(pieces)
                pieces, size = [], 0
        yield FileBatch(pieces, self.links, self.folders)

    def _pieces(self) -> Iterator[Piece]:
        for path, stamp in self.files.items():
            with path.open("rb") as file:
                for offset in range(0, max(stamp[0], 1), BATCH_BYTES):
                    content = file.read(BATCH_BYTES)
                    if _stamp(path) != stamp:
                        raise EtudeError(f"{path} changed while it was in use. Run the command again")
                    yield Piece(path, offset, content, os.access(path, os.X_OK))


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
