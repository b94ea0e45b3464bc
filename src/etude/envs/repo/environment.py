"""The `repo` environment."""

import io
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Opening
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.envs.builtin import BuiltIn, Luggage
from etude.envs.guards import broke_guard, over_limit, patiently
from etude.envs.replies import check_length, last_text
from etude.envs.repo import guards
from etude.envs.repo.actions import Action, ActionError, paths, stored
from etude.envs.repo.cheats import cheats
from etude.envs.repo.checkout import Checkout
from etude.envs.repo.edits import Changes, apply
from etude.envs.repo.feedback import explain
from etude.envs.repo.parsing import opens_with_action, parse
from etude.envs.repo.plain_code import from_plain_code
from etude.envs.repo.problem import MAX_SHOWN, Problem
from etude.envs.repo.prompt import write_prompt, write_request
from etude.envs.repo.runner import Runner
from etude.envs.repo.settings import RepoSettings
from etude.envs.repo.workspace import RepoWorkspace
from etude.files.text import read_text


class RepoEnvironment(BuiltIn):
    version = 3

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
            for write in (write_prompt, write_request)
        )
        return Opening(prompt, workspace=RepoWorkspace(problem, request, self.settings.max_characters))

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

    def luggage(self, tasks: Sequence[Task]) -> Luggage:
        """A copy holds only files that belong. A virtual environment cannot be copied, so it is named instead."""
        checkouts = {self._checkout_of(task) for task in tasks}
        python, *others = {str(self._runner.interpreter(checkout).path) for checkout in checkouts}
        if others:
            raise InputError("the repositories have several Pythons, which cannot be copied. Name one in [env] python")
        links = [path for one in checkouts for name in one.names if (path := one.root / name).is_symlink()]
        options = {"include": ["**/*"]} | ({} if python == sys.executable else {"python": python})
        return Luggage(self.settings.own_readable(self.root), links, options)

    def cheats(self, task: Task) -> Mapping[str, str]:
        return cheats(self._problem(task))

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
        run = self._runner.run(problem.checkout, changes, problem.test_files, alone=alone, values=shown)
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
        return Verdict.failed(explain(outcomes, run.report, problem, changes), rewards=rewards)

    def _without_results(self, problem: Problem) -> Verdict:
        """The reply is to blame only if the tests run without it."""
        run = self._runner.run(problem.checkout, problem.setup, problem.test_files)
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


def _reply(transcript: Transcript) -> str:
    """A text that opens with an action has no reasoning, so a `</think>` in it belongs to a file."""
    text = last_text(transcript).strip()
    return text if opens_with_action(text) else transcript.reply


def _plain_code(reply: str, problem: Problem, request: str) -> Sequence[Action]:
    modules = [path for path in problem.context if path.endswith(".py") and not guards.is_test(path)]
    return from_plain_code(reply, {path: problem.read(path) or "" for path in modules}, request)


def _read_spec(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return io.StringIO(read_text(file, str(path), MAX_SHOWN), newline=None).read()
    except OSError as error:
        raise ValueError(f"spec: cannot read {path}: {error.strerror}") from None
