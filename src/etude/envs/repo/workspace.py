"""A task's repository as files, for an agent command. What it changes there is graded like any other reply."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from etude.core.messages import Message
from etude.envs.repo.actions import Delete, Write, spell
from etude.envs.repo.guards import is_test
from etude.envs.repo.problem import Problem

_LITTER = ("__pycache__", "node_modules", "venv", "build", "dist", ".egg-info")


@dataclass(frozen=True, slots=True)
class RepoWorkspace:
    problem: Problem
    request: Sequence[Message]
    max_characters: int
    """Reading stops once the reply is longer, since grading refuses it then."""

    def lay_out(self, folder: Path) -> None:
        self.problem.checkout.copy(folder, {**self.problem.setup, **dict.fromkeys(self._hidden)})

    def reply(self, folder: Path, without: Path) -> str:
        """New files count unless they are hidden, built or tests: an agent may write tests for its own use."""
        problem = self.problem
        given = {name for name in {*problem.checkout.names, *problem.setup} if problem.setup.get(name, "") is not None}
        names = (given - self._hidden) | {name for name in _visible(folder) if not is_test(name)} - self._hidden
        own = (name for name in sorted(names) if not (folder / name).is_relative_to(without))
        parts, length = [], 0
        for action in (action for name in own for action in self._change(folder, name)):
            parts.append(spell(action))
            if (length := length + len(parts[-1])) > self.max_characters:
                break
        return "\n\n".join(parts)

    @property
    def _hidden(self) -> set[str]:
        return set(self.problem.test_files) - set(self.problem.context)

    def _change(self, folder: Path, name: str) -> Iterator[Write | Delete]:
        """Links, binary files and unprintable names have no form in a reply, so they stay as they were."""
        path = folder.resolve() / name
        if "`" in name or not name.isprintable():
            return
        if self.problem.checkout.has_link(name) or os.path.realpath(path) != str(path):
            return
        if not path.is_file():
            yield Delete(name)
            return
        with suppress(ValueError), path.open(encoding="utf-8", newline="") as file:  # not UTF-8, before or after
            before = self.problem.read(name)
            if (text := file.read(max(len(before or ""), self.max_characters) + 1)) != before:
                yield Write(name, text)


def _visible(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = (
            name for name in folders if name[0] != "." and name not in _LITTER and Path(name).suffix not in _LITTER
        )
        paths = (Path(parent, name) for name in files if name[0] != ".")
        yield from (path.relative_to(folder).as_posix() for path in paths if path.is_file())
