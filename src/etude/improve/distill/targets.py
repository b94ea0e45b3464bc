"""What a student learns from: the teacher's replies in the form that they turn out to have, and recorded fallbacks."""

import json
from collections.abc import Sequence
from dataclasses import replace

from etude.core.errors import EtudeError
from etude.core.messages import Message
from etude.core.statistics import Rate, grouped_rate
from etude.core.tasks import Task, shuffled
from etude.data.trainable import not_asking
from etude.evaluate.judges import require_sound_judge
from etude.models.fallback import job_of
from etude.project.config import FILE, amend_config
from etude.project.context import ProjectContext
from etude.project.teacher import COMPARABLE
from etude.rollout.grading import grade_turns
from etude.tasks.teachers_form import settings_for_replies

_MOST_COMPARED = 200


def settle_form(context: ProjectContext, train: Sequence[Task]) -> None:
    """Where `etude.toml` does not say how replies are graded, write there what the teacher's call for."""
    if _is_open(context):
        said = ((task, context.teachers_replies.to(task)) for task in train)
        if not (texts := [(replies[0].answer, task.prompt) for task, replies in said if replies and replies[0].answer]):
            raise EtudeError("the teacher has given no whole reply to a train task. See `etude runs list`")
        tables = settings_for_replies([reply for reply, _ in texts], [prompt for _, prompt in texts])
        if "max_tokens" in context.config.collect.model_fields_set:
            del tables["collect"]
        amend_config(context.folder, tables | {"tasks": {**tables.get("tasks", {}), "answers": "teacher"}})
        written = ", ".join(
            f"[{name}] {key} = {json.dumps(value)}" for name, keys in tables.items() for key, value in keys.items()
        )
        context.progress.note(f"Wrote to {FILE} what the teacher's replies call for: {written}.")
    context.read_again()


def try_teacher(context: ProjectContext, asked: Sequence[Task]) -> None:
    """Stops before the rest is bought, if its first replies are of no use."""
    said = [(task, replies[0].answer) for task in asked if (replies := context.teachers_replies.to(task))]
    if 2 * len(said) < len(asked):
        raise EtudeError(
            f"the teacher gave whole replies to only {len(said)} of its first {len(asked)} requests. If they were cut "
            "off, raise [collect] max_tokens; `etude stats` shows that. The same command goes on from here"
        )
    texts, prompts = [reply for _, reply in said if reply], [task.prompt for task, reply in said if reply]
    if context.environment.judged or (_is_open(context) and texts and "tasks" in settings_for_replies(texts, prompts)):
        require_sound_judge(context.store, context.judge)


def gradable(context: ProjectContext, tasks: Sequence[Task]) -> list[Task]:
    """With their references, in the same order."""
    by_id = {task.id: task for task in context.tasks}
    return [by_id[task.id] for task in tasks if task.id in by_id]


def with_fallbacks(context: ProjectContext, rows: Sequence[Task], held_out: Sequence[Task]) -> list[Task]:
    """And the requests of the same job that the teacher answered in `serve`, but for those like a held-out one."""
    replies = context.teachers_replies
    if not (context.is_taught and replies.served) or context.config.tasks.env not in COMPARABLE:
        return list(rows)
    jobs = {job_of(request.prompt, request.tools) for request in map(replies.request, rows)}
    known = set(map(replies.key, context.dealt))
    new = {attempts[0].id: (key, attempts[0]) for key, attempts in replies.served.items() if key not in known}
    alike = [one for _, one in new.values() if job_of(one.transcript.prompt, one.transcript.tools) in jobs]
    added = []
    for one in not_asking(held_out, alike):
        task = context.stand_ins.served(one.transcript, one.transcript.turns[-1])
        added += [replace(task, id=f"served-{new[one.id][0]}", group=str(one.task_id), split="train")] if task else []
    if added:
        context.progress.note(f"{len(added):,} requests that went to the teacher in `serve` join train.")
    return shuffled([*rows, *added])


def self_agreement(context: ProjectContext, train: Sequence[Task]) -> Rate | None:
    """How often its second reply to a request passes with the first for a reference."""
    if context.config.tasks.env not in COMPARABLE:
        return None
    twice: list[tuple[Task, list[Message]]] = [(one, context.teachers_replies.to(one)) for one in train]
    results = []
    for task, (first, second, *_) in [one for one in twice if len(one[1]) > 1][:_MOST_COMPARED]:
        if made := context.stand_ins.task(task, first):
            outcome = grade_turns(context.environment, made, [second]).outcome
            results += [(task.group, float(outcome == "pass"))] if outcome != "error" else []
    return grouped_rate(results) if results else None


def _is_open(context: ProjectContext) -> bool:
    return context.is_taught and context.config.tasks.env == "answer" and not context.config.env
