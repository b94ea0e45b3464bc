"""Tasks from a tested Python repository: blank one function, and keep the task if tests then fail."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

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
from etude.project.config import FILE
from etude.scaffold.starts import path_from

_MAX_FUNCTIONS = 200
_MAX_FILE = 40_000
"""Characters. The model is shown the whole file."""
_SUITE_SECONDS = 600
_FEW_GROUPS = 5


def repo_files(
    folder: Path, source: Path | None, model: str, progress: Progress
) -> tuple[dict[str, str], Sequence[str]]:
    """The project's files by name, and notes for the user."""
    if source is None:
        raise InputError("--template repo makes its tasks from a repository. Name one with --from DIR")
    if (folder / FILE).exists():
        raise InputError(f"{folder / FILE} already exists, and Etude will not overwrite it. Choose another folder")
    try:
        checkout = Checkout(source.expanduser().resolve(), without=[folder])
        passing, timeout = _baseline(checkout, folder)
    except ValueError as error:
        raise InputError(str(error)) from None
    functions = sorted(_blanks(checkout), key=lambda blank: (not blank.documented, digest(blank.path, blank.name)))
    tried = sorted(functions[:_MAX_FUNCTIONS], key=lambda blank: (blank.path, blank.name))
    runner = Runner(RepoSettings(timeout=timeout), folder)
    if not (tasks := _tasks(tried, runner, checkout, passing, progress)):
        raise InputError(
            f"no test of {checkout.root} fails when one of its {len(tried)} functions is blanked. Add tests"
        )
    files = {
        FILE: _settings(folder, checkout, model, timeout),
        "tasks.jsonl": "".join(json.dumps(task) + "\n" for task in tasks),
    }
    return files, list(_notes(tasks, len(passing), len(tried), len(functions)))


def _baseline(checkout: Checkout, folder: Path) -> tuple[list[str], int]:
    """The tests that pass twice on the untouched repository, and a time limit that leaves them room."""
    runner = Runner(RepoSettings(timeout=_SUITE_SECONDS), folder)
    began = time.monotonic()
    first, second = (runner.run(checkout, {}) for _ in range(2))
    seconds = (time.monotonic() - began) / 2
    again = set(second.report.passed if second.report else ())
    passed = first.report.passed if first.report else []
    if not (passing := [test for test in passed if test in again and is_test(test.partition("::")[0])]):
        errors = first.report.errors if first.report else ()
        why = f"{errors[0].kind}: {errors[0].message}" if errors else first.ending.output.strip()[-500:]
        raise InputError(
            f"no test of {checkout.root} passes in the sandbox, with {runner.interpreter(checkout).path} -m pytest. "
            f"Give the repository a .venv with all that its tests need. {first.ending.limit or why}"
        )
    return passing, 60 * math.ceil(seconds * 5 / 60)


def _blanks(checkout: Checkout) -> Iterator[Blank]:
    for path in sorted(checkout.names):
        if path.endswith(".py") and not is_test(path) and not is_configuration(path):
            with suppress(ActionError):
                if len(text := checkout.read(path) or "") <= _MAX_FILE:
                    found = blanks(path, text)
                    names = Counter(blank.name for blank in found)  # a property and its setter share one
                    yield from (blank for blank in found if names[blank.name] == 1)


def _tasks(
    tried: Sequence[Blank], runner: Runner, checkout: Checkout, passing: Sequence[str], progress: Progress
) -> list[dict[str, object]]:
    tasks = []
    with (
        in_threads(partial(_tests_for, runner, checkout, passing), tried) as found,
        progress.bar("functions", len(tried)) as advance,
    ):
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
