"""What a policy earns that reads no question: it always declines, or always gives the commonest train answer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from etude.core.environment import Environment
from etude.core.interrupts import in_threads
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.core.words import label_list, one_line
from etude.envs.answer.environment import AnswerEnvironment
from etude.envs.builtin import BuiltIn
from etude.project.config import Metric
from etude.rollout.grading import grade_turns
from etude.tasks.table import as_answer, is_empty


@dataclass(frozen=True, slots=True)
class Floor:
    policy: str
    """In words."""
    scores: list[float]
    """One for each task."""
    remedy: str


def floors(environment: Environment, train: Sequence[Task], tasks: Sequence[Task], metric: Metric) -> Iterator[Floor]:
    """Without train tasks it takes the others' commonest answer. Where all have one answer there is nothing to beat."""
    if isinstance(environment, BuiltIn) and environment.declining is not None:
        # Also where declining is right on every task: all that such tasks teach is never to act.
        declined = (grade_turns(environment, task, [Message("assistant", environment.declining)]) for task in tasks)
        scores = [float(verdict.outcome == "pass") for verdict in declined]
        yield Floor("always declining", scores, "Add tasks that must not be declined")

    def accepted(task: Task) -> frozenset[str]:
        """Several labels are one answer, and so is having none."""
        if isinstance(environment, AnswerEnvironment) and environment.settings.match == "set":
            return frozenset([label_list(sorted(environment.labels(task)))])
        return answers_of(task)

    counts = Counter(answer for task in train or tasks for answer in accepted(task))
    answer = min(counts, key=lambda one: (-counts[one], one), default="")
    if counts[answer] < 2 or all(answer in accepted(task) for task in (*train, *tasks)):
        return
    having = (task for task in train or tasks if answer in accepted(task))
    example = min(having, key=lambda task: len(accepted(task)))
    # A judge's opinions cost calls, and a task with several answers may be solved with another one.
    turns = None if environment.judged or len(accepted(example)) > 1 else environment.solve(example)

    def earned(task: Task) -> float:
        verdict = grade_turns(environment, task, turns) if turns else None
        if verdict is None or verdict.outcome == "error":
            return float(answer in accepted(task))
        return verdict.score if metric == "score" and verdict.score is not None else float(verdict.outcome == "pass")

    with in_threads(earned, tasks) as each:
        scores = list(each)
    yield Floor(
        f'always giving the commonest answer, "{one_line(answer)}",', scores, "Add train tasks with other answers"
    )


def answers_of(task: Task) -> frozenset[str]:
    given = task.reference if isinstance(task.reference, list | tuple) else [task.reference]
    return frozenset(as_answer(one) for one in given if not is_empty(one))
