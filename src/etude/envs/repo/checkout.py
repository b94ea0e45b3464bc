"""The user's repository, which is only ever read, and fresh copies of it."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from etude.envs.repo.actions import ActionError
from etude.envs.repo.edits import Changes
from etude.files.state import STATE

MAX_FILES = 20_000

_NEVER = {".git", STATE, "__pycache__", "node_modules"}
_BUILT = {"build", "dist"}


class Checkout:
    """Its files are those that Git does not ignore or, without Git, those that are not hidden or built."""

    def __init__(self, root: Path, *, without: Sequence[Path] = (), include: Sequence[str] = ()) -> None:
        """`without` are folders that hold references. `include` are patterns of ignored files that tests need."""
        if not root.is_dir():
            raise ValueError(f"there is no repository at {root}")
        if root in without:
            raise ValueError(f"tests could read the references in {root}. Give the project a folder of its own")
        self.root = root
        names = {*(_listed_by_git(root) or _walk(root)), *_included(root, include)}
        if len(names) > MAX_FILES:
            raise ValueError(f"{root} has over {MAX_FILES:,} files, too many to copy for each attempt")
        inside = [folder for folder in without if folder.is_relative_to(root)]
        self.names = frozenset(name for name in names if self._belongs(name, inside))
        self.files = [root / name for name in sorted(self.names) if not (root / name).is_symlink()]

    def read(self, name: str) -> str | None:
        if name not in self.names or self.has_link(name):
            return None
        try:
            return (self.root / name).read_bytes().decode()
        except UnicodeDecodeError:
            raise ActionError(f"{name} is not UTF-8 text.") from None

    def has_link(self, name: str) -> bool:
        path = PurePosixPath(name)
        return any((self.root / step).is_symlink() for step in (path, *path.parents[:-1]))

    def copy(self, target: Path, changes: Changes) -> None:
        """Links are copied as links. No path in `changes` may go through one."""
        kept = self.names - changes.keys()
        written = {name: text for name, text in changes.items() if text is not None}
        folders = {str(parent) for name in (*kept, *written) for parent in PurePosixPath(name).parents}
        if clashes := folders & {*kept, *written}:
            raise ActionError(f"{min(clashes)} would be both a file and a folder.")
        for folder in sorted(folders | {"."}):
            (target / folder).mkdir(parents=True, exist_ok=True)
        for name in kept:
            shutil.copy(self.root / name, target / name, follow_symlinks=False)
        for name, text in written.items():
            (target / name).write_bytes(text.encode(errors="replace"))
            if name in self.names:
                shutil.copymode(self.root / name, target / name)

    def _belongs(self, name: str, without: Sequence[Path]) -> bool:
        path = self.root / name
        if _NEVER.intersection(name.split("/")) or any(map(path.is_relative_to, without)):
            return False
        return path.is_symlink() or (path.is_file() and not self._in_venv(name) and not self.has_link(name))

    def _in_venv(self, name: str) -> bool:
        return (self.root / name.partition("/")[0] / "pyvenv.cfg").exists()


def _listed_by_git(root: Path) -> list[str]:
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    with suppress(OSError, subprocess.CalledProcessError):
        listing = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout
        return [os.fsdecode(name) for name in listing.split(b"\0") if name]
    return []


def _walk(root: Path) -> Iterator[str]:
    count = 0
    for folder, folders, files in os.walk(root):
        here = Path(folder)
        skipped = _NEVER | _BUILT if here == root else _NEVER
        folders[:] = (
            name
            for name in folders
            if name not in skipped and name[0] != "." and not (here / name / "pyvenv.cfg").exists()
        )
        links = [name for name in folders if (here / name).is_symlink()]
        yield from ((here / name).relative_to(root).as_posix() for name in files + links if name[0] != ".")
        if (count := count + len(files)) > 2 * MAX_FILES:
            return


def _included(root: Path, patterns: Sequence[str]) -> Iterator[str]:
    return (path.relative_to(root).as_posix() for pattern in patterns for path in root.glob(pattern))
