"""Tasks from a tested Python repository: blank one function, and keep the task if tests then fail.

Each run of the tests is a stage in the project's cache, so the same command goes on where it was stopped.
"""

import json
import math
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.interrupts import in_threads
from etude.core.progress import Progress
from etude.envs.repo.actions import ActionError
from etude.envs.repo.functions import Blank, blanks
from etude.envs.repo.guards import is_configuration, is_test
from etude.envs.repo.problem import Checkout, RepoSettings
from etude.envs.repo.runner import Runner
from etude.files.cache import Stage, StageCache, file_digest
from etude.files.writing import STATE, remove_if_empty, saving
from etude.project.config import FILE
from etude.scaffold.starts import path_from

_MAX_FUNCTIONS = 200
_MAX_FILE = 40_000
"""Characters. The model is shown the whole file."""
_SUITE_SECONDS = 600
_FEW_GROUPS = 5
_STAGE, _PRODUCER = "repo-tests", "1"


class _Runs:
    """What runs of the tests found, for as long as the repository's files and its Python's packages are the same."""

    def __init__(self, checkout: Checkout, folder: Path) -> None:
        self.checkout, self._cache = checkout, folder / STATE / "cache"
        self._new = [place for place in (self._cache, *self._cache.parents) if not place.exists()]
        self._stamps = _stamps(checkout)
        self.python = Runner(RepoSettings(), folder).interpreter(checkout)
        packages = (found for place in self.python.readable for found in Path(place).glob("*/*-packages/*-info"))
        files = {name: _content(checkout.root / name) for name in checkout.names}
        self._state = digest(files, str(self.python.path), sorted(package.name for package in packages))

    def once(self, change: object, run: Callable[[], object]) -> Any:
        """The JSON value that `run` gives. It is not kept if the repository was edited meanwhile."""
        found = StageCache(self._cache).run(
            Stage(_STAGE, _PRODUCER, self._state, change),
            lambda artifacts, _: (artifacts / "run.json").write_text(json.dumps(run())),
            lambda artifacts: json.loads((artifacts / "run.json").read_bytes()),
            lambda _: _stamps(self.checkout) == self._stamps,
        )
        return found.value

    def forget(self) -> None:
        """After a failure, whose cure may lie outside the repository. It leaves no folder that it made."""
        shutil.rmtree(self._cache / _STAGE, ignore_errors=True)
        with suppress(OSError):
            for place in self._new:
                remove_if_empty(place)


def repo_files(
    folder: Path, source: Path | None, model: str, progress: Progress
) -> tuple[dict[str, str], Sequence[str]]:
    """The project's files by name, and notes for the user."""
    if source is None:
        raise InputError("--template repo makes its tasks from a repository. Name one with --from DIR")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    source = source.expanduser().resolve()
    if (folder / FILE).exists() and not _is_project_of(folder, source):
        raise InputError(f"{folder / FILE} already exists, and Etude will not overwrite it. Choose another folder")
    try:
        runs = _Runs(Checkout(source, without=[folder]), folder)
    except ValueError as error:
        raise InputError(str(error)) from None
    try:
        with saving(folder):
            return _files(folder, runs, model, progress)
    except InputError:
        runs.forget()
        raise


def _files(folder: Path, runs: _Runs, model: str, progress: Progress) -> tuple[dict[str, str], Sequence[str]]:
    checkout = runs.checkout
    passing, timeout = _baseline(runs, folder)
    functions = sorted(_blanks(checkout), key=lambda blank: (not blank.documented, digest(blank.path, blank.name)))
    tried = sorted(functions[:_MAX_FUNCTIONS], key=lambda blank: (blank.path, blank.name))
    runner = Runner(RepoSettings(timeout=timeout), folder)

    def tests_for(blank: Blank) -> Any:
        change = (blank.path, blank.blanked, passing, timeout)
        return runs.once(change, partial(_tests_for, runner, checkout, passing, blank))

    if not (tasks := _tasks(tried, tests_for, progress)):
        raise InputError(
            f"no test of {checkout.root} fails when one of its {len(tried)} functions is blanked. Add tests"
        )
    files = {
        FILE: _settings(folder, checkout, model, timeout),
        "tasks.jsonl": "".join(json.dumps(task) + "\n" for task in tasks),
    }
    return files, list(_notes(tasks, len(passing), len(tried), len(functions)))


def _is_project_of(folder: Path, repository: Path) -> bool:
    """Any other is refused before the tests run."""
    try:
        named = tomlkit.parse((folder / FILE).read_text(encoding="utf-8")).unwrap()["env"]["repository"]
    except (LookupError, OSError, TypeError, ValueError):
        return False
    return bool(named == path_from(folder, repository))


def _content(path: Path) -> object:
    return str(path.readlink()) if path.is_symlink() else (file_digest(path), os.access(path, os.X_OK))


def _stamps(checkout: Checkout) -> list[int] | None:
    try:
        return [path.stat().st_ctime_ns for path in checkout.files]
    except OSError:
        return None


def _baseline(runs: _Runs, folder: Path) -> tuple[list[str], int]:
    """The tests that pass twice on the untouched repository, and a time limit that leaves them room."""
    run = partial(_untouched, Runner(RepoSettings(timeout=_SUITE_SECONDS), folder), runs.checkout)
    first, second = (runs.once(turn, run) for turn in range(2))
    again = set(second["passed"])
    if not (passing := [test for test in first["passed"] if test in again and is_test(test.partition("::")[0])]):
        raise InputError(
            f"no test of {runs.checkout.root} passes in the sandbox, with {runs.python.path} -m pytest. "
            f"Give the repository a .venv with all that its tests need. {first['fault']}"
        )
    seconds = (first["seconds"] + second["seconds"]) / 2
    return passing, 60 * math.ceil(seconds * 5 / 60)


def _untouched(runner: Runner, checkout: Checkout) -> dict[str, object]:
    began = time.monotonic()
    run = runner.run(checkout, {})
    errors = run.report.errors if run.report else ()
    why = f"{errors[0].kind}: {errors[0].message}" if errors else run.ending.output.strip()[-500:]
    passed = run.report.passed if run.report else []
    return {"passed": passed, "fault": run.ending.limit or why, "seconds": time.monotonic() - began}


def _blanks(checkout: Checkout) -> Iterator[Blank]:
    for path in sorted(checkout.names):
        if path.endswith(".py") and not is_test(path) and not is_configuration(path):
            with suppress(ActionError):
                if len(text := checkout.read(path) or "") <= _MAX_FILE:
                    found = blanks(path, text)
                    names = Counter(blank.name for blank in found)  # a property and its setter share one
                    yield from (blank for blank in found if names[blank.name] == 1)


def _tasks(
    tried: Sequence[Blank], tests_for: Callable[[Blank], list[str]], progress: Progress
) -> list[dict[str, object]]:
    tasks = []
    with in_threads(tests_for, tried) as found, progress.bar("functions", len(tried)) as advance:
        for blank, tests in zip(tried, found, strict=True):
            if tests:
                tasks.append(_task(blank, tests))
            advance()
    return tasks


def _tests_for(runner: Runner, checkout: Checkout, passing: Sequence[str], blank: Blank) -> list[str]:
    """Those that passed before, in every file where one now fails. The others there guard the rest of the module."""
    run = runner.run(checkout, {blank.path: blank.blanked})
    if run.ending.limit or not run.report:
        return []
    files = {test.partition("::")[0] for test, outcome in run.report.of(passing).items() if outcome != "passed"}
    return [test for test in passing if test.partition("::")[0] in files]


def _task(blank: Blank, tests: Sequence[str]) -> dict[str, object]:
    return {
        "id": f"{blank.path}:{blank.name}",
        "group": blank.path,  # a task's context shows the references of the file's other tasks
        "prompt": f"Write the body of `{blank.name}` in {blank.path}, in place of its `raise NotImplementedError`.",
        "context": [blank.path],
        "editable": [blank.path],
        "setup": blank.setup,
        "reference": blank.reference,
        "tests": tests,
    }


def _settings(folder: Path, checkout: Checkout, model: str, timeout: int) -> str:
    return tomlkit.dumps(
        {
            "model": {"name": model},
            "tasks": {"path": "tasks.jsonl", "env": "repo"},
            "env": {"repository": path_from(folder, checkout.root), "timeout": timeout},
            "collect": {"k": 4, "retries": 1, "max_tokens": 1024},
        }
    )


def _notes(tasks: Sequence[dict[str, object]], tests: int, tried: int, functions: int) -> Iterator[str]:
    yield f"{tests:,} tests pass in the sandbox. Blanking {len(tasks)} of {tried} functions makes some of them fail."
    if functions > tried:
        yield f"{functions - tried:,} more functions were not tried; those with a docstring came first."
    if (groups := len({task["group"] for task in tasks})) < _FEW_GROUPS:
        yield f"A file's tasks stay in one split, and there are only {groups} file(s): dev or test may be empty."
