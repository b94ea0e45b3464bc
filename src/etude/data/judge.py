"""Judging a project's attempts, and turning its graded attempts into rows that a judge can be fitted on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from etude.core.attempts import Attempt
from etude.core.errors import InputError
from etude.core.sampling import Usage
from etude.core.tasks import SPLITS, Task
from etude.data.imports import BLITZ, IMPORT, split_conversations
from etude.data.trainable import Trainable
from etude.judge.rules import apply_rules
from etude.judge.scoring import Scoring, announce_scoring, case_of, score_attempts
from etude.models.spending import Forecast
from etude.project.context import ProjectContext
from etude.store.runs import PROBE, ROUTED, TEACH, Run

if TYPE_CHECKING:
    from etude.decide.labelled import Labelled


@dataclass(frozen=True, slots=True)
class Judged:
    runs: list[str]
    attempts: int
    scorers: dict[str, int]
    """How many attempts each rule, and the model, scored."""
    cached: int
    """Scores of the model that were there already."""
    model_calls: int
    """Made by this call. Attempts that read alike share one."""
    mean: dict[str, float]
    """The mean score of those that passed, that failed, and that have no verdict: `pass`, `fail`, `ungraded`."""
    ranked: int
    """Prompts whose passing attempts do not all tie."""
    shortened: int
    environment_faults: int
    errors: int
    first_error: str | None
    usage: list[Usage]


def judge(context: ProjectContext, run_id: str | None) -> Judged:
    store = context.store
    runs = (
        [store.runs.find(run_id)]
        if run_id
        else [run for run in store.runs.all() if run.kind not in ("eval", PROBE, TEACH, ROUTED)]
    )
    sizes = {run.id: size for run in runs if (size := store.tallies.totals(run.id).attempts)}
    if not sizes:
        raise InputError(
            f"{f'run {runs[0].id} has' if run_id else 'there are'} no attempts to judge. "
            "Make some with `etude collect` or `etude logs import`, or name a run that has some"
        )
    tasks = context.read_tasks if any("grader" in run.settings for run in runs if run.id in sizes) else []

    def attempts() -> Iterator[Attempt]:
        return (one for run in sizes for one in store.attempts.of_run(run))

    budget = context.judge.budget
    announce_scoring(Forecast(budget, context.progress), context.judge, attempts(), tasks, store.scores)
    with budget.capped(None), context.progress.bar("judge", sum(sizes.values())) as advance:
        scoring = score_attempts(context.judge, attempts(), tasks, store.scores, advance)
    scores = scoring.scores.values()
    return Judged(
        runs=list(sizes),
        attempts=sum(sizes.values()),
        scorers=dict(Counter(score.scorer for score in scores).most_common()),
        cached=scoring.cached,
        model_calls=budget.calls,
        mean=_means(context, list(sizes), scoring),
        ranked=len({score.judging for score in scores if score.rank == 2}),
        shortened=sum(score.shortened for score in scores),
        environment_faults=sum(score.environment_fault for score in scores),
        errors=len(scoring.errors),
        first_error=next(iter(scoring.errors.values()), None),
        usage=budget.usage,
    )


def labelled_attempts(context: ProjectContext, run_ids: Sequence[str], split: str) -> list[Labelled]:
    """The split's attempts that have a verdict and that no rule scores. Those that read alike count once.

    Without `run_ids` they come from every import, and from every run that today's grader graded.
    """
    from etude.judge.decision import labelled

    if split not in SPLITS:
        raise InputError(f"a split is train, dev or test, not {split!r}")
    settings, store = context.judge.settings, context.store
    runs = [store.runs.find(run_id) for run_id in run_ids] or [run for run in store.runs.all() if _graded(context, run)]
    rows = {}
    for attempt, task in _in_split(context, runs, split):
        if attempt.verdict and not apply_rules(attempt.transcript, attempt.verdict):
            case = case_of(attempt, settings.rubric, task)
            group = task.group if task else attempt.task_id or attempt.id
            rows[case.key, attempt.outcome] = labelled(case, attempt.outcome == "pass", group, settings.max_chars)
    if not rows:
        raise InputError(
            f"there are no graded attempts on the {split} split. Make some with `etude collect --split {split}`, "
            "or name a table of labelled rows"
        )
    return list(rows.values())


def _graded(context: ProjectContext, run: Run) -> bool:
    own = run.kind in ("collect", "eval") and context.configured
    return run.settings["grader"] == context.collector.grader if own else run.kind in (IMPORT, BLITZ)


def _in_split(context: ProjectContext, runs: Sequence[Run], split: str) -> Iterator[tuple[Attempt, Task | None]]:
    tasks = {task.digest: task for task in context.tasks} if context.configured else {}
    trainable = Trainable(context)
    for run in runs:
        conversations = split_conversations(context.store, run.id, context.shares) if run.kind == IMPORT else {}
        for attempt in context.store.attempts.of_run(run.id):
            task = tasks.get(attempt.task_digest or "")
            held_out_in = task.split if task else conversations.get(attempt.task_id or "")
            if (trainable.why_not(attempt) is None) if split == "train" else held_out_in == split:
                yield attempt, task


def _means(context: ProjectContext, runs: Sequence[str], scoring: Scoring) -> dict[str, float]:
    values: dict[str, list[float]] = {"pass": [], "fail": [], "ungraded": []}
    for summary in (summary for run in runs for summary in context.store.attempts.summaries(run)):
        if (score := scoring.scores.get(summary.id)) and score.value is not None:
            values[summary.outcome or "ungraded"].append(score.value)
    return {outcome: sum(found) / len(found) for outcome, found in values.items() if found}
