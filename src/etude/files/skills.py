"""Skill folders: a user's own, and the project's copy of each version."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from etude.core.errors import EtudeError, InputError
from etude.core.hashing import with_lf
from etude.core.skill import MAIN_FILES, Skill
from etude.files.writing import STATE, copy_folder, make_folder

MAX_FILES = 2000
MAX_MB = 100
MAX_DEPTH = 50
MAX_MAIN = 1_000_000
"""Bytes of SKILL.md, which goes into every prompt."""

_NO_PART = {".git", STATE, ".venv", "__pycache__", "node_modules", ".DS_Store", "Thumbs.db"}


def read_skill(folder: Path) -> Skill:
    """A link counts as what it points to."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}. A skill is a folder with a SKILL.md")
    paths, size = {}, 0
    for path in _files(folder):
        paths[path.relative_to(folder).as_posix()] = path
        if len(paths) > MAX_FILES or (size := size + path.stat().st_size) > MAX_MB * 10**6:
            raise InputError(f"{folder} holds over {MAX_FILES:,} files or {MAX_MB} MB, which is too much for a skill")
    if large := [name for name in MAIN_FILES if name in paths and paths[name].stat().st_size > MAX_MAIN]:
        raise InputError(f"{folder / large[0]} is larger than {MAX_MAIN // 10**6} MB. Move its bulk to other files")
    executable = frozenset(name for name, path in paths.items() if path.stat().st_mode & 0o100)
    try:
        return Skill({name: path.read_bytes() for name, path in paths.items()}, executable)
    except ValueError as error:
        raise InputError(f"the skill in {folder}: {error}") from None


def write_skill(skill: Skill, parent: Path) -> Path:
    """Into a new folder under `parent`, which has the skill's name as the format asks."""
    folder = parent / skill.name
    for name, content in skill.files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if name in skill.executable:
            path.chmod(0o755)
    return folder


@dataclass(frozen=True, slots=True)
class Skills:
    """Every version that a policy has, by its digest."""

    root: Path

    def add(self, skill: Skill) -> str:
        """A version that is here already, with any line ends, keeps the digest by which policies know it."""
        with FileLock(make_folder(self.root) / ".lock"):
            if known := next((digest for digest in self._likely(skill) if self._holds(digest, skill)), None):
                return known
            digest = skill.exact_digest if (self.root / skill.exact_digest).exists() else skill.digest
            shutil.rmtree(self.root / digest, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix="etude-") as draft:
                copy_folder(write_skill(skill, Path(draft) / "copy").parent, self.root / digest)
        return digest

    def is_among(self, digest: str | None, others: Collection[str | None]) -> bool:
        """Whether one of them is that version, with any line ends."""
        if digest in others:
            return True
        skill = self._intact(digest) if digest else None
        return skill is not None and any(other and self._holds(other, skill) for other in others)

    def get(self, digest: str | None) -> Skill:
        """No skill at all reads as the blank one."""
        if skill := self._intact(digest) if digest else Skill.blank():
            return skill
        raise EtudeError(
            f"the skill in {self.root / str(digest)} is missing or was changed. Restore it, make it again with "
            "`etude skill improve`, or leave it with `etude policy rollback`"
        )

    def folder(self, digest: str) -> Path:
        return next(self._folders(digest), self.root / digest)

    def _folders(self, digest: str) -> Iterator[Path]:
        return (path for path in (self.root / digest).glob("*") if path.is_dir())

    def _likely(self, skill: Skill) -> Iterator[str]:
        """Where it may be stored: under either of its digests, or under the exact one of other line ends."""
        yield from dict.fromkeys((skill.exact_digest, skill.digest))
        for main in sorted(self.root.glob(f"*/{skill.name}/{skill.main}")):
            with suppress(OSError):
                if with_lf(main.read_bytes()) == skill.lf_files[skill.main]:
                    yield main.parents[1].name

    def _holds(self, digest: str, skill: Skill) -> bool:
        return (stored := self._intact(digest)) is not None and stored.digest == skill.digest

    def _intact(self, digest: str) -> Skill | None:
        with suppress(InputError, OSError):
            if (skill := read_skill(self.folder(digest))).digest == digest or skill.exact_digest == digest:
                return skill
        return None


def _files(folder: Path) -> Iterator[Path]:
    for count, (parent, folders, names) in enumerate(os.walk(folder, followlinks=True)):
        here = Path(parent)
        if count > MAX_FILES or len(here.parts) - len(folder.parts) > MAX_DEPTH:
            raise InputError(
                f"{folder} holds over {MAX_FILES:,} folders, or nests them over {MAX_DEPTH} deep, "
                "which is too much for a skill. Move out what the skill does not need"
            )
        folders[:] = (name for name in folders if name not in _NO_PART and not _leads_back(here / name))
        yield from (here / name for name in names if name not in _NO_PART and (here / name).is_file())


def _leads_back(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.parents))
