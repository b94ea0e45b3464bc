"""Whether an answer is right, apart from its form and from what was retrieved."""

from collections.abc import Callable, Set
from pathlib import Path
from typing import Protocol

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Grader
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.envs.answer.environment import MATCHES, AnswerEnvironment
from etude.envs.search.fields import question_of
from etude.envs.search.markup import Reply
from etude.envs.search.settings import SearchSettings
from etude.judge.cases import references


class Correctness(Protocol):
    def check(self, task: Task, reply: Reply, gold: Set[str]) -> Verdict:
        """A pass or a fail, or an error if it cannot be told."""

    def validate(self, task: Task) -> None:
        """Raise ValueError if the task lacks what `check` needs."""

    def right_answer(self, task: Task) -> str | None:
        """One that passes, if the task spells one out."""


def correctness(root: Path, settings: SearchSettings, judge: Callable[[], Grader]) -> Correctness:
    if settings.match == "judge":
        return ByJudge(judge)
    if settings.match == "sources":
        return BySources()
    if settings.match in MATCHES:
        return ByMatch(root, settings)
    raise ValueError(f"match: one of {', '.join(MATCHES)}, sources, judge, not {settings.match!r}")


class ByMatch:
    """As the `answer` environment compares it with the reference."""

    def __init__(self, root: Path, settings: SearchSettings) -> None:
        self.answers = AnswerEnvironment(root, **settings.model_dump(include={"match", "entailment", "threshold"}))

    def check(self, task: Task, reply: Reply, gold: Set[str]) -> Verdict:
        return self.answers.grade(task, Transcript((), (Message("assistant", reply.answer or reply.prose),)))

    def validate(self, task: Task) -> None:
        if task.reference is None:
            raise ValueError('it has no reference. Add one or, to grade citations alone, set [env] match = "sources"')
        self.answers.validate(task)

    def right_answer(self, task: Task) -> str | None:
        turns = self.answers.solve(task)
        return turns[-1].text if turns else None


class ByJudge:
    """The project's judge sees the question, the answer and the reference or rubric, and none of the searching."""

    def __init__(self, judge: Callable[[], Grader]) -> None:
        self._judge = judge

    def check(self, task: Task, reply: Reply, gold: Set[str]) -> Verdict:
        asked, said = Message("user", question_of(task)), Message("assistant", reply.answer or reply.prose)
        return self._judge().grade(task, Transcript((asked,), (said,)))

    def validate(self, task: Task) -> None:
        self._judge().validate(task)

    def right_answer(self, task: Task) -> str | None:
        return next(iter(references(task)), None)


class BySources:
    """For tasks without answers, as in BEIR: the citations are the answer, and every one must be gold."""

    def check(self, task: Task, reply: Reply, gold: Set[str]) -> Verdict:
        if reply.cited and set(reply.cited) <= gold:
            return Verdict.passed()
        return Verdict.failed("Cite the sources that bear on the question, and no others.")

    def validate(self, task: Task) -> None:
        return

    def right_answer(self, task: Task) -> str:
        return "See the sources."
