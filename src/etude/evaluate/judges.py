"""Whether a judge deserves to decide: by people's labels, or at the least by replies whose verdict is beyond doubt."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from etude.core.attempts import Transcript, Verdict
from etude.core.errors import EtudeError, InputError
from etude.core.interrupts import in_threads
from etude.core.messages import Message
from etude.core.sampling import Usage
from etude.core.statistics import gain_p, grouped_rate
from etude.core.tasks import Task, task_set, wording
from etude.core.words import percent
from etude.evaluate.tries import ALPHA
from etude.judge.judge import Judge
from etude.models.spending import Forecast, Step, tokens_in
from etude.project.context import ProjectContext
from etude.rollout.grading import grade_turns
from etude.store.store import Store
from etude.tasks.table import Table, as_literal, as_text, as_whole, is_empty

JUDGE_CHECK = "judge-check"

_COLUMNS = {
    "prompt": "prompt|question|input|query|instruction",
    "reply": "reply|response|output|completion|prediction|candidate",
    "label": "label|acceptable|accepted|correct|good|pass(ed)?|verdict|human([ _]label)?",
    "reference": "references?|expected|gold|ideal|answers?",
    "rubric": "rubric",
}
_GOOD = {"true", "yes", "y", "1", "pass", "good", "correct", "acceptable"}
_BAD = {"false", "no", "n", "0", "-1", "fail", "bad", "incorrect", "wrong", "unacceptable"}
_PROBED, _PROBES_RIGHT = 20, 0.9


@dataclass(frozen=True, slots=True)
class JudgeChecked:
    judge: str
    n: int
    agreement: float
    interval: tuple[float, float]
    baseline: float
    """The agreement of always giving the commoner label."""
    p_value: float
    """Of so large a lead over that, by luck."""
    sound: bool
    wrongly_passed: int
    wrongly_failed: int
    errors: int
    usage: list[Usage]


def check_judge(context: ProjectContext, file: Path) -> JudgeChecked:
    """The result is kept, and decides whether the gate accepts this very judge."""
    judge, rows = context.judge, list(_labelled(Table.read(file.expanduser(), context.progress.note)))
    if len({label for _, _, label in rows}) < 2:
        raise InputError(f"{file.name} needs both replies that people accepted and replies that they did not")
    tasks = [task for task, _, _ in rows]
    for task in tasks:
        try:
            judge.validate(task)
        except ValueError as error:
            raise InputError(f"{task.source}: {error}, or a reference") from None

    def grade(row: tuple[Task, str, bool]) -> Verdict:
        return judge.grade(row[0], Transcript(row[0].messages, (Message("assistant", row[1]),)))

    settings = {"judge": judge.version, "tasks": task_set(tasks), "file": file.name}
    with context.store.runs.working_on(JUDGE_CHECK, settings, context.progress.note) as run, judge.budget.capped(None):
        work = Step("judge", len(rows), [judge.call(tokens_in(tasks[0].messages))])
        Forecast(judge.budget, context.progress).begin("judge", lambda: [work])
        verdicts = []
        with in_threads(grade, rows) as graded, context.progress.bar("judge", len(rows)) as advance:
            for verdict in graded:
                verdicts.append(verdict)
                advance()
        context.store.runs.finish(run, result := _summary(judge, rows, verdicts))
    return result


def require_sound_judge(store: Store, judge: Judge) -> None:
    """Refuses one that failed its last check, and the default model until it has passed one."""
    checks = [run for run in store.runs.all() if (run.kind, run.status) == (JUDGE_CHECK, "done")]
    last = max(
        (run for run in checks if run.settings["judge"] == judge.version), key=lambda run: str(run.ended), default=None
    )
    if last and not last.result["sound"]:
        raise InputError(
            f"the judge agreed with {percent(last.result['agreement'])} of the labels in {last.settings['file']}, not "
            f"surely more than the {percent(last.result['baseline'])} of always giving one answer. The gate does not "
            "go by it. Name another under [judge], or run `etude judge check` on more labels"
        )
    if not last and judge.is_default:
        raise InputError(
            "the gate does not go by the default judge unchecked: on some jobs it is no better than one answer to all. "
            "Name a stronger model under [judge], or show that it agrees with your labels: `etude judge check FILE`"
        )


def probe_judge(context: ProjectContext, tasks: Sequence[Task]) -> None:
    """Before it judges agreement, it must pass the teacher's own replies, and fail those to other requests."""
    environment = context.environment
    if not environment.judged:
        return
    require_sound_judge(context.store, context.judge)
    if not context.is_taught:
        return
    some = list({str(task.reference): task for task in tasks}.values())[:_PROBED]
    for wanted, replies in (("pass", some), ("fail", [*some[1:], *some[:1]] if len(some) > 1 else [])):
        probes = zip(some, replies, strict=False)
        verdicts = [grade_turns(environment, task, environment.solve(other) or ()) for task, other in probes]
        if error := next((one for one in verdicts if one.outcome == "error"), None):
            raise EtudeError(f"{error.feedback}. Mend that, and the same command goes on from here")
        if (right := sum(one.outcome == wanted for one in verdicts)) < _PROBES_RIGHT * len(verdicts):
            what = "the teacher's own replies" if wanted == "pass" else "replies to other requests"
            raise InputError(
                f"the judge {wanted}ed only {right} of {len(verdicts)} of {what}, so it cannot tell agreement. "
                "Name a stronger model under [judge], or mend its rubric"
            )


def _labelled(table: Table) -> Iterator[tuple[Task, str, bool]]:
    keys = {
        field: next((key for one in names.split("|") for key in table.columns if re.fullmatch(one, key)), "")
        for field, names in _COLUMNS.items()
    }
    if missing := [field for field in ("prompt", "reply", "label") if not keys[field]]:
        raise InputError(f"{table.path.name} needs a column named {' and one named '.join(missing)}. {table.listing}")
    for number, row in enumerate(table.rows):
        prompt, reply, label, reference, rubric = (row.values.get(key) for key in keys.values())
        if is_empty(label):
            continue
        if (mark := as_whole(label).lower()) not in _GOOD | _BAD:
            raise InputError(f"{row.where}: {mark[:40]!r} is no label. Write yes or no, or true or false")
        asked, fields = (Message("user", as_text(prompt)),), {"rubric": rubric, "reply": reply, "label": mark}
        own = None if is_empty(reference) else as_literal(reference)
        task = Task(str(number), asked, own, fields, wording([as_text(prompt)]), source=row.where)
        yield task, as_text(reply), mark in _GOOD


def _summary(judge: Judge, rows: Sequence[tuple[Task, str, bool]], verdicts: Sequence[Verdict]) -> JudgeChecked:
    """An error is left out of the rates, and counts against the judge in the test."""
    commoner = 2 * sum(label for _, _, label in rows) >= len(rows)
    marks = [(task.group, label, one.outcome) for (task, _, label), one in zip(rows, verdicts, strict=True)]
    if not (judged := [(group, label, outcome == "pass") for group, label, outcome in marks if outcome != "error"]):
        raise EtudeError(f"no row could be judged: {verdicts[0].feedback}")
    rate = grouped_rate([(group, label == said) for group, label, said in judged])
    leads = (
        (group, (outcome == ("pass" if label else "fail")) - (label == commoner)) for group, label, outcome in marks
    )
    return JudgeChecked(
        judge=judge.scorer.name,
        n=rate.n,
        agreement=rate.value,
        interval=rate.interval,
        baseline=sum(label == commoner for _, label, _ in judged) / len(judged),
        p_value=(p_value := gain_p(leads)),
        sound=p_value <= ALPHA,
        wrongly_passed=sum(said and not label for _, label, said in judged),
        wrongly_failed=sum(label and not said for _, label, said in judged),
        errors=len(rows) - len(judged),
        usage=judge.budget.usage,
    )
