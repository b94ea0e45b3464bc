"""What a candidate that has won on dev must also show. Each check returns its objection, or None."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from etude.core.environment import Environment
from etude.core.halting import in_threads
from etude.core.messages import Message
from etude.core.paired import gain_p
from etude.core.tasks import Task
from etude.core.words import one_line, percent, some
from etude.envs.builtin import BuiltIn
from etude.ingest.cells import as_label, is_empty
from etude.loop.comparison import SideBySide, value
from etude.loop.settings import Metric
from etude.loop.tries import ALPHA
from etude.rollout.grading import grade_turns


@dataclass(frozen=True, slots=True)
class Refusal:
    check: Literal["commonest", "recall", "guard"]
    reason: str


def beats_commonest(environment: Environment, train: Sequence[Task], dev: SideBySide, metric: Metric) -> Refusal | None:
    """Without train tasks it takes dev's commonest answer. Where all tasks have one answer there is nothing to beat."""
    rows = [(task, value(two, metric) or 0) for task, one, two in dev.rows if {one.outcome, two.outcome} != {"error"}]
    tasks = [task for task, _ in rows]
    counts = Counter(answer for task in train or tasks for answer in _answers(task))
    answer = min(counts, key=lambda one: (-counts[one], one), default="")
    if counts[answer] < 2 or all(answer in _answers(task) for task in (*train, *tasks)):
        return None
    example = min((task for task in train or tasks if answer in _answers(task)), key=lambda task: len(_answers(task)))
    # A judge's opinions cost calls, and a task with several answers may be solved with another one.
    turns = None if environment.judged or len(_answers(example)) > 1 else environment.solve(example)

    def earned(task: Task) -> float:
        verdict = grade_turns(environment, task, turns) if turns else None
        if verdict is None or verdict.outcome == "error":
            return answer in _answers(task)
        return verdict.score if metric == "score" and verdict.score is not None else verdict.outcome == "pass"

    with in_threads(earned, tasks) as each:
        floor, own = sum(each) / len(rows), sum(score for _, score in rows) / len(rows)
    if own > floor + 1e-9:
        return None
    return Refusal(
        "commonest",
        f'It scores {percent(own)} on dev, and always giving the commonest answer, "{one_line(answer)}", scores '
        f"{percent(floor)}. Add train tasks with other answers, or start from a stronger model.",
    )


def beats_declining(environment: Environment, dev: SideBySide, metric: Metric) -> Refusal | None:
    """Also where declining is right on every task: all that such tasks teach is never to act."""
    if not isinstance(environment, BuiltIn) or environment.declining is None:
        return None
    rows = [(task, value(two, metric) or 0) for task, one, two in dev.rows if {one.outcome, two.outcome} != {"error"}]
    turns = [Message("assistant", environment.declining)]
    floor = sum(grade_turns(environment, task, turns).outcome == "pass" for task, _ in rows) / len(rows)
    if (own := sum(score for _, score in rows) / len(rows)) > floor + 1e-9:
        return None
    return Refusal(
        "commonest",
        f"It scores {percent(own)} on dev, and always declining scores {percent(floor)}. "
        "Add tasks that must not be declined, or start from a stronger model.",
    )


def keeps_recall(environment: Environment, dev: SideBySide, metric: Metric) -> Refusal | None:
    """Each distinct reference is a label, unless the environment has its own. The labels weigh alike."""
    rows = [
        (label, pair)
        for (task, _, _), pair in zip(dev.rows, dev.paired(metric), strict=True)
        if (label := _label(environment, task)) and (pair.before, pair.after) != (None, None)
    ]
    sizes = Counter(label for label, _ in rows)
    falls = [(pair.group, -pair.least_gain / sizes[label]) for label, pair in rows]
    if (p_value := gain_p(falls)) > ALPHA:
        return None
    lost = 100 * sum(fall for _, fall in falls) / len(sizes)
    return Refusal(
        "recall",
        f"Mean recall over the {len(sizes)} labels fell by {lost:.1f} points (p = {p_value:.2g}): it "
        "gains on common labels and loses on rare ones. Add train tasks with the rare labels.",
    )


def holds_guard(name: str, guard: SideBySide, metric: Metric) -> Refusal | None:
    gains = [(task.id, pair.least_gain) for (task, _, _), pair in zip(guard.rows, guard.paired(metric), strict=True)]
    broken, fixed = [task_id for task_id, gain in gains if gain < 0], sum(gain > 0 for _, gain in gains)
    if len(broken) <= fixed:
        return None
    unknown = sum(None in (pair.before, pair.after) and pair.least_gain < 0 for pair in guard.paired(metric))
    advice = f"{unknown} of those met an error or a crash: mend that, and run the same command again" * bool(unknown)
    return Refusal(
        "guard",
        f"In the guard {name} it broke {len(broken)} tasks ({some(broken)}) and fixed {fixed}. "
        f"{advice or 'Add train tasks like those'}.",
    )


def _label(environment: Environment, task: Task) -> frozenset[str]:
    return frozenset(environment.labels(task) if isinstance(environment, BuiltIn) else ()) or _answers(task)


def _answers(task: Task) -> frozenset[str]:
    given = task.reference if isinstance(task.reference, list | tuple) else [task.reference]
    return frozenset(" ".join(as_label(one).casefold().split()) for one in given if not is_empty(one))
