"""What a `repo` task is set in: the `[env]` table, the user's repository, and the task's own fields."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import Field, PositiveInt, field_validator
from pydantic_core import from_json

from etude.core.tasks import Task
from etude.envs.repo.actions import ActionError, Changes, apply, is_inside, normal, paths
from etude.envs.repo.parsing import parse
from etude.files.writing import STATE
from etude.sandbox.sandbox import SandboxSettings

MAX_SHOWN = 10_000_000
"""Bytes of the spec, and of each file of a task's context."""

_MAX_FILES = 20_000
_NEVER = {".git", STATE, "__pycache__", "node_modules"}
_BUILT = {"build", "dist"}


class RepoSettings(SandboxSettings):
    repository: Path | None = None
    """The repository of tasks that name none, relative to the project."""
    spec: Path | None = None
    """A text file that opens every prompt."""
    python: Path | None = None
    """An interpreter with pytest. By default the repository's virtual environment, or else Etude's."""
    command: tuple[str, ...] = Field(default=("python", "-m", "pytest"), min_length=1)
    """Any command that runs pytest once."""
    pythonpath: tuple[str, ...] = (".", "src")
    """Folders of the repository to import from first."""
    include: tuple[str, ...] = ()
    """Patterns of ignored files that the tests need."""
    protected: tuple[str, ...] = ()
    """More paths that a reply may not change."""
    max_files: PositiveInt = 20
    """The most files that one reply changes."""
    max_characters: PositiveInt = 200_000
    """The longest reply."""

    @field_validator("command", mode="before")
    @classmethod
    def _split(cls, command: object) -> object:
        return shlex.split(command) if isinstance(command, str) else command

    @field_validator("pythonpath", "include")
    @classmethod
    def _check_inside(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        if any(not path or path.startswith("/") or ".." in path.split("/") for path in paths):
            raise ValueError("give paths inside the repository, relative to it")
        return paths


class Checkout:
    """The user's repository, which is only ever read.

    Its files are those that Git does not ignore or, without Git, those that are not hidden or built.
    """

    def __init__(self, root: Path, *, without: Sequence[Path] = (), include: Sequence[str] = ()) -> None:
        """`without` are folders that hold references. `include` are patterns of ignored files that tests need."""
        if not root.is_dir():
            raise ValueError(f"there is no repository at {root}")
        if root in without:
            raise ValueError(f"tests could read the references in {root}. Give the project a folder of its own")
        self.root = root
        names = {*(_listed_by_git(root) or _walk(root)), *_included(root, include)}
        if len(names) > _MAX_FILES:
            raise ValueError(f"{root} has over {_MAX_FILES:,} files, too many to copy for each attempt")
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


@dataclass(frozen=True, slots=True)
class Problem:
    checkout: Checkout
    tests: tuple[str, ...]
    """pytest's ids. That of a file, class or function stands for every test in it."""
    context: tuple[str, ...]
    editable: tuple[str, ...]
    reference: str
    setup: Changes
    """What makes the task's repository from the checkout, such as blanking a function."""

    @classmethod
    def of(cls, task: Task, checkout: Checkout) -> Self:
        """Raises ValueError for a field that is missing, or that does not fit the repository."""
        tests, context = _names(task, "tests"), tuple(map(normal, _names(task, "context")))
        if not tests:
            raise ValueError('it needs "tests": the ids of those that must pass, such as ["tests/test_a.py::test_b"]')
        problem = cls(checkout, tests, context, _names(task, "editable") or ("*",), str(task.reference or ""), {})
        problem = replace(problem, setup=problem._set_up(str(task.fields.get("setup") or "")))
        for path in checkout.names.intersection(context) - problem.setup.keys():
            if (checkout.root / path).lstat().st_size > MAX_SHOWN:
                raise ValueError(f'{path} is larger than {MAX_SHOWN // 10**6} MB. Take it out of "context"')
        for path in (*problem.test_files, *context):
            if problem.read(path) is None:
                raise ValueError(f"{checkout.root} has no file {path}, or Git ignores it")
        return problem

    @property
    def test_files(self) -> list[str]:
        return list(dict.fromkeys(test.partition("::")[0] for test in self.tests))

    @property
    def to_write(self) -> list[str]:
        """The files in which the solution lies, as far as the task tells."""
        return [*self.setup, *map(normal, paths(parse(self.reference, self.only_file)))] or [*self.context]

    @property
    def only_file(self) -> str | None:
        """What a reply that names no file must mean."""
        return self.context[0] if len(self.context) == 1 else None

    def read(self, path: str) -> str | None:
        return self.setup[path] if path in self.setup else self.checkout.read(path)

    def _set_up(self, setup: str) -> Changes:
        try:
            actions = parse(setup)
            if setup.strip() and not actions:
                raise ActionError("It holds no change.")
            for path in paths(actions):
                if not is_inside(path) or self.checkout.has_link(path):
                    raise ActionError(f"{path} is not inside the repository.")
            return apply(actions, self.checkout.read)
        except ActionError as error:
            raise ValueError(
                f'"setup" does not apply; if the repository has changed, make the tasks again. {error}'
            ) from None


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
        if (count := count + len(files)) > 2 * _MAX_FILES:
            return


def _included(root: Path, patterns: Sequence[str]) -> Iterator[str]:
    return (path.relative_to(root).as_posix() for pattern in patterns for path in root.glob(pattern))


def _names(task: Task, field: str) -> tuple[str, ...]:
    """A list, which a CSV cell spells as JSON or with one item a line."""
    value = task.fields.get(field) or []
    if isinstance(value, str):
        with suppress(ValueError):
            value = from_json(value)
    names = value.splitlines() if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError(f'"{field}" must be a list of texts')
    return tuple(name.strip().removeprefix("./") for name in names if name.strip())
