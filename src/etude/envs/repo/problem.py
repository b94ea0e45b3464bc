"""A task's fields, as the `repo` environment reads them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from pydantic_core import from_json

from etude.core.tasks import Task
from etude.envs.repo.actions import ActionError, paths
from etude.envs.repo.checkout import Checkout
from etude.envs.repo.edits import Changes, apply, is_inside, normal
from etude.envs.repo.parsing import parse

MAX_SHOWN = 10_000_000
"""Bytes of the spec, and of each file of a task's context."""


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
