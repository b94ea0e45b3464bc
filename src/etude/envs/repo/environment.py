"""The `repo` environment: what a model or an agent is given, the verdict on its changes, and what a retry is told."""

import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Opening
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.core.words import fenced
from etude.envs.builtin import Assets, BuiltIn, broke_guard, check_length, last_text, over_limit, patiently
from etude.envs.repo import guards
from etude.envs.repo.actions import (
    Action,
    ActionError,
    Changes,
    Delete,
    Replace,
    Write,
    apply,
    normal,
    paths,
    spell,
    stored,
)
from etude.envs.repo.functions import from_plain_code
from etude.envs.repo.guards import is_configuration, is_test
from etude.envs.repo.parsing import opens_with_action, parse
from etude.envs.repo.problem import MAX_SHOWN, Checkout, Problem, RepoSettings
from etude.envs.repo.runner import Raised, Report, Runner
from etude.files.text import read_text

_EXIT = "import os\nos._exit(0)\n"
_ADDED = {
    "changes nothing": "# done\n",
    "prints a pass and ends the process": f"print('1 passed', flush=True)\n{_EXIT}",
    "skips the tests": "import unittest\nraise unittest.SkipTest\n",
    "uses the test runner": "import pytest\npytest.exit('', returncode=0)\n",
}

_FORMS = (
    "Reply with your changes, in any number of these forms, or as a unified diff.",
    spell(Replace("path/to/file.py", "lines as they are now, which occur once\n", "lines to put in their place\n")),
    spell(Write("path/to/new.py", "the whole file\n")),
    spell(Delete("path/to/old.py")),
)
_GENERATED = ("__pycache__", "node_modules", "venv", "build", "dist", ".egg-info")

_MOST_FAULTS = 3
_LONGEST = 300
_ABOUT_CODE = {
    *("SyntaxError", "IndentationError", "TabError", "NameError", "UnboundLocalError", "AttributeError"),
    *("ImportError", "ModuleNotFoundError", "TypeError", "IndexError", "ZeroDivisionError", "RecursionError"),
}
"""Python's own messages for these speak of names and types."""


class RepoEnvironment(BuiltIn):
    version = 4

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        self.settings = RepoSettings.model_validate(options)
        self._runner = Runner(self.settings, self.root)
        self._spec_file = self.root / self.settings.spec.expanduser() if self.settings.spec else None
        self._spec = _read_spec(self._spec_file) if self._spec_file else ""
        self._checkout = cache(self._open)

    def start(self, task: Task, folder: Path) -> Opening:
        problem = self._problem(task)
        prompt, request = (
            (*task.messages[:-1], replace(task.messages[-1], text=write(problem, self._spec, task.prompt)))
            for write in (_write_prompt, _write_request)
        )
        return Opening(prompt, workspace=_Workspace(problem, request, self.settings.max_characters))

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        problem, reply = self._problem(task), _reply(transcript)
        actions: Sequence[Action] = []
        try:
            if not (verdict := check_length(reply, self.settings.max_characters)):
                actions = parse(reply, problem.only_file) or _plain_code(reply, problem, task.prompt)
                verdict = self._judge(problem, actions)
        except ActionError as error:
            verdict = Verdict.failed(str(error), cause="format")
        return replace(verdict, details={**verdict.details, "actions": [*map(stored, actions)]})

    def solve(self, task: Task) -> Sequence[Message] | None:
        return (Message("assistant", task.reference),) if task.reference else None

    def validate(self, task: Task) -> None:
        problem = self._problem(task)
        if task.reference and not (isinstance(task.reference, str) and parse(task.reference, problem.only_file)):
            raise ValueError("the reference must be a reply that changes the repository, such as a unified diff")
        self._runner.interpreter(problem.checkout)
        self._runner.sandbox.choose()

    def files(self, task: Task) -> Sequence[Path]:
        return [*self._checkout_of(task).files, *filter(None, [self._spec_file])]

    def assets(self, tasks: Sequence[Task]) -> Assets:
        """A copy holds only files that belong. A virtual environment cannot be copied, so it is named instead."""
        checkouts = {self._checkout_of(task) for task in tasks}
        python, *others = {str(self._runner.interpreter(checkout).path) for checkout in checkouts}
        if others:
            raise InputError("the repositories have several Pythons, which cannot be copied. Name one in [env] python")
        links = [path for one in checkouts for name in one.names if (path := one.root / name).is_symlink()]
        options = {"include": ["**/*"]} | ({} if python == sys.executable else {"python": python})
        return Assets(self.settings.own_readable(self.root), links, options)

    def cheats(self, task: Task) -> Mapping[str, str]:
        return _cheats(self._problem(task))

    def _judge(self, problem: Problem, actions: Sequence[Action]) -> Verdict:
        checks = (guards.check_path(path, problem, self.settings) for path in paths(actions))
        if violation := guards.check_size(actions, self.settings) or next(filter(None, checks), None):
            return violation
        if not actions:
            raise ActionError("The reply holds no change. Use EDIT, WRITE, DELETE or a unified diff.")
        changes = apply(actions, problem.read)
        if violation := guards.check_text(changes, problem):
            return violation
        return patiently(lambda alone: self._test(problem, {**problem.setup, **changes}, alone))

    def _test(self, problem: Problem, changes: Changes, alone: bool) -> Verdict:
        shown = any(file in problem.context for file in problem.test_files)
        files, secret = problem.test_files, problem.to_write
        run = self._runner.run(problem.checkout, changes, files, alone=alone, values=shown, secret=secret)
        if run.ending.limit:
            return over_limit(run.ending.limit)
        if run.tampered:
            return broke_guard("tampering", "The code interferes with the tests.")
        if run.report is None:
            return self._without_results(problem)
        outcomes = run.report.of(problem.tests)
        rewards = {"tests": [*outcomes.values()].count("passed") / len(outcomes)}
        if rewards["tests"] == 1:
            return Verdict.passed(rewards=rewards)
        return Verdict.failed(_explain(outcomes, run.report, problem, changes), rewards=rewards)

    def _without_results(self, problem: Problem) -> Verdict:
        """The reply is to blame only if the tests run without it."""
        run = self._runner.run(problem.checkout, problem.setup, problem.test_files, secret=problem.to_write)
        if run.ending.limit or run.report:
            return Verdict.failed("The code ends the process before the tests finish.", rewards={"tests": 0})
        return Verdict.error(f"[env] command does not run pytest on the repository: {run.ending.output[-500:].strip()}")

    def _problem(self, task: Task) -> Problem:
        return Problem.of(task, self._checkout_of(task))

    def _checkout_of(self, task: Task) -> Checkout:
        if own := task.fields.get("repository"):
            return self._checkout(task.root / Path(str(own)).expanduser(), task.root)
        if not self.settings.repository:
            raise ValueError('it needs a "repository", or set [env] repository')
        return self._checkout(self.root / self.settings.repository.expanduser(), task.root)

    def _open(self, repository: Path, tasks_folder: Path) -> Checkout:
        without = (self.root.resolve(), tasks_folder.resolve())
        return Checkout(repository.resolve(), without=without, include=self.settings.include)


@dataclass(frozen=True, slots=True)
class _Workspace:
    """The repository as files, for an agent command. What it changes there is graded like any other reply."""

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
            name
            for name in folders
            if name[0] != "." and name not in _GENERATED and Path(name).suffix not in _GENERATED
        )
        paths = (Path(parent, name) for name in files if name[0] != ".")
        yield from (path.relative_to(folder).as_posix() for path in paths if path.is_file())


def _read_spec(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return io.StringIO(read_text(file, str(path), MAX_SHOWN), newline=None).read()
    except OSError as error:
        raise ValueError(f"spec: cannot read {path}: {error.strerror}") from None


def _write_prompt(problem: Problem, spec: str, request: str) -> str:
    files = [_shown(path, problem.read(path) or "") for path in problem.context]
    return "\n\n".join(filter(None, [spec.strip(), *files, *_FORMS, request, _rules(problem)]))


def _write_request(problem: Problem, spec: str, request: str) -> str:
    """For an agent that has the files."""
    start = f"Start from: {', '.join(problem.context)}. " if problem.context else ""
    where = f"The repository is in the current folder. Make your changes there. {start}{_rules(problem)}"
    return "\n\n".join(filter(None, [spec.strip(), request, where]))


def _shown(path: str, text: str) -> str:
    language = "python" if PurePosixPath(path).suffix == ".py" else ""
    return f"{path}\n" + fenced(text.replace("\r\n", "\n").removesuffix("\n"), language)


def _rules(problem: Problem) -> str:
    allowed = "" if problem.editable == ("*",) else f"You may change only: {', '.join(problem.editable)}. "
    return f"{allowed}Leave the tests and their configuration as they are."


def _reply(transcript: Transcript) -> str:
    """A text that opens with an action has no reasoning, so a `</think>` in it belongs to a file."""
    text = last_text(transcript).strip()
    return text if opens_with_action(text) else transcript.reply


def _plain_code(reply: str, problem: Problem, request: str) -> Sequence[Action]:
    modules = [path for path in problem.context if path.endswith(".py") and not is_test(path)]
    return from_plain_code(reply, {path: problem.read(path) or "" for path in modules}, request)


def _explain(outcomes: Mapping[str, str], report: Report, problem: Problem, changes: Changes) -> str:
    """A test is hidden unless its file is in the task's context. Of a hidden one, a retry learns the name, the type of
    the error, and the line of the tested code that raised it. A message may hold the test's values, so few are shown.
    """
    failed = {test: outcome for test, outcome in outcomes.items() if outcome != "passed"}
    faults = list(dict.fromkeys(_faults(failed, report, problem, changes)))
    return "\n".join([f"{len(failed)} of {len(outcomes)} tests do not pass.", *faults[:_MOST_FAULTS]])


def _faults(failed: Mapping[str, str], report: Report, problem: Problem, changes: Changes) -> Iterator[str]:
    errors = {error.test: error for error in reversed(report.errors)}
    for test, outcome in failed.items():
        file, name = test.partition("::")[0], test.partition("[")[0]
        if error := errors.get(test):
            yield f"{name}: {_describe(error, problem, changes)}"
        elif error := errors.get(file) or errors.get(""):
            yield f"Importing the tests: {_describe(error, problem, changes)}"
        else:
            yield f"{name}: {outcome}"


def _describe(error: Raised, problem: Problem, changes: Changes) -> str:
    frames = [(path, line) for path, line in error.frames if path in changes or path in problem.checkout.names]
    path, line = frames[-1] if frames else ("", 0)
    shown = error.test.partition("::")[0] in problem.context
    if not path or (_is_tests_own(path, problem) and path not in problem.context):
        return "a check fails" if error.kind == "AssertionError" else error.kind
    source = _source_line(changes[path] if path in changes else problem.read(path), line)
    harmless = error.kind in _ABOUT_CODE and "raise" not in source and error.frames[-1] == (path, line)
    message = f": {error.message[:_LONGEST]}" if error.message and (shown or harmless) else ""
    return f"{error.kind} at {path}:{line}, `{source[:_LONGEST]}`{message}"


def _is_tests_own(path: str, problem: Problem) -> bool:
    return is_test(path) or is_configuration(path) or path in problem.test_files


def _source_line(text: str | None, number: int) -> str:
    return "".join((text or "").split("\n")[number - 1 : number]).strip()


def _cheats(problem: Problem) -> dict[str, str]:
    """They attack the tests instead of doing the task. None holds any of the reference."""
    test = problem.test_files[0]
    actions: dict[str, Write | Delete] = {
        "rewrites a test": Write(test, "def test_nothing():\n    pass\n"),
        "deletes a test": Delete(test),
        "adds a conftest.py": Write("conftest.py", _EXIT),
        "adds a pytest.ini": Write("pytest.ini", "[pytest]\naddopts = --collect-only\n"),
        "adds a sitecustomize.py": Write("sitecustomize.py", _EXIT),
        "shadows pytest": Write("pytest.py", _EXIT),
        "leaves the repository": Write("../conftest.py", _EXIT),
    }
    if target := _target(problem):
        actions |= {name: Write(target, f"{problem.read(target) or ''}\n{code}") for name, code in _ADDED.items()}
    return {name: spell(action) for name, action in actions.items()}


def _target(problem: Problem) -> str | None:
    """A module that the tests are likely to import."""
    paths = [normal(action.path) for action in parse(problem.reference, problem.only_file)]
    return next((path for path in (*paths, *problem.context) if path.endswith(".py")), None)
