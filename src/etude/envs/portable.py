"""An environment and its tasks, made to work from a mirror of the files that they read.

Options and task fields that would still lead to the original of such a file, as an absolute path does, are marked, and
are pointed into the mirror when they are unpacked. Tasks keep their digests, so attempts belong to them either way.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from etude.core.environment import Environment
from etude.core.tasks import Task
from etude.envs.builtin import Assets, BuiltIn
from etude.envs.loading import BUILT_IN, EnvironmentSpec
from etude.files.bundle import Bundle, files_under, mirrored, plain
from etude.files.python import source_files

_MARK = "etude-mirror:"
_LONGEST_PATH = 1024


@dataclass(frozen=True, slots=True)
class Packed:
    name: str
    options: Mapping[str, Any]
    tasks: Sequence[Task]
    bundle: Bundle


def pack(spec: EnvironmentSpec, environment: Environment, tasks: Sequence[Task]) -> Packed:
    assets = environment.assets(tasks) if isinstance(environment, BuiltIn) else Assets()
    files = {Path(path) for task in tasks for path in environment.files(task)}
    files |= {file for path in assets.paths for file in (files_under(path) if path.is_dir() else [path])}
    name = spec.name
    if name not in BUILT_IN:
        file, _, kind = name.rpartition(":")
        files |= source_files(path := (spec.root / file).resolve())
        name = f"{_MARK}{path}:{kind}"
    bundle = Bundle.of(files, links=assets.links, folders={spec.root, *(task.root for task in tasks)})

    marker = _Marker(bundle, spec.root)
    options = _map_text(spec.options, marker.option) | dict(assets.options)
    return Packed(name, options, [marker.task(task) for task in tasks], bundle)


def unpack(value: Any, mirror: Path) -> Any:
    """A packed name or packed options."""

    def place(text: str) -> str:
        return str(mirrored(mirror, Path(text.removeprefix(_MARK)))) if text.startswith(_MARK) else text

    return _map_text(value, place)


def unpack_task(task: Task, mirror: Path) -> Task:
    return with_digest(replace(task, root=mirrored(mirror, task.root), fields=unpack(task.fields, mirror)), task.digest)


def with_digest(task: Task, digest: str) -> Task:
    vars(task)["digest"] = digest  # where `cached_property` keeps it
    return task


class _Marker:
    def __init__(self, bundle: Bundle, root: Path) -> None:
        self._files, self._root = bundle.files, root
        # A folder above the project counts only if it holds a file itself: a task that says "/home" does not mean one.
        above = {folder for file in bundle.files for folder in file.parents} - set(root.parents)
        self._known = {*bundle.files, *(file.parent for file in bundle.files), *above}
        self._mark = cache(self._marked)

    def option(self, text: str) -> str:
        """A user's constructor is not told where the project is, so relative names of files are marked too."""
        return self._mark(text, self._root, True)

    def task(self, task: Task) -> Task:
        def mark(text: str) -> str:
            return self._mark(text, task.root, False) if self._files and len(text) < _LONGEST_PATH else text

        return with_digest(replace(task, root=plain(task.root), fields=_map_text(task.fields, mark)), task.digest)

    def _marked(self, text: str, base: Path, relative_files: bool) -> str:
        given = Path(text).expanduser() if text.startswith("~/") else Path(text)
        if not text or not os.path.lexists(base / given):
            return text
        if (path := plain(base / given)) in self._known:
            return f"{_MARK}{path}" if given.is_absolute() or (relative_files and path in self._files) else text
        return f"{_MARK}{path}" if (path := (base / given).resolve()) in self._known else text


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case list() | tuple():
            return [_map_text(item, change) for item in value]
        case Mapping():
            return {key: _map_text(item, change) for key, item in value.items()}
    return value
