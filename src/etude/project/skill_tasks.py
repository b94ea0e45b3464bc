"""Drafting a task file from imported logs, so that an edit that was learned from logs can be gated."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from etude.core.budget import BudgetSpent, Usage
from etude.core.errors import InputError
from etude.core.hashing import digest, short_id
from etude.core.tasks import SPLITS, Split
from etude.files.atomic import write_text
from etude.project.imports import split_conversations
from etude.project.parts import Parts
from etude.project.skill import imported, own_skill
from etude.skills.asking import Asker
from etude.skills.drafts import draft_tasks
from etude.skills.episodes import Episode, is_correction, never_used, split


@dataclass(frozen=True, slots=True)
class DraftedTasks:
    path: str | None
    """None where no task was written."""
    teacher: str
    requests: int
    tasks: int
    splits: dict[Split, int]
    dropped: dict[str, int]
    model_calls: int
    usage: list[Usage]
    budget_spent: bool


def tasks_from_logs(parts: Parts, out: Path, count: int, limit: int | None, seed: int) -> DraftedTasks:
    """A task keeps its conversation's group and split, so the gate never sees what an edit was learned from."""
    engines, path = parts.engines, parts.folder / out.expanduser()
    if count < 1:
        raise InputError(f"count is a number of requests, not {count}")
    _check_free(path)
    table, episodes = parts.config.teacher or parts.config.model, _requests(parts, seed)[:count]
    policy = engines.policy(table.model_copy(update={"skill": None}))
    teacher = Asker(engines, policy, engines.skills.root, parts.config.skill.max_tokens)
    budget = engines.budget
    try:
        with budget.capped(limit), teacher:
            drafted = draft_tasks(teacher, episodes, seed)
    except BudgetSpent:
        return DraftedTasks(None, table.name, len(episodes), 0, {}, {}, budget.calls, budget.usage, budget_spent=True)

    runs = {episode.attempt.run for episode in episodes}
    splits = {group: one for run in runs for group, one in split_conversations(parts.store, run, parts.shares).items()}
    rows = [
        {"id": short_id(draft.prompt), **draft.model_dump(), "group": (group := episode.attempt.task_id or "")}
        | {"split": splits[group], "origin": "model-written", "teacher": table.name}
        for episode, draft in drafted.drafts
    ]
    if rows:
        _check_free(path)
        write_text(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    sizes = Counter(row["split"] for row in rows)
    counts = (len(episodes), len(rows), {name: sizes[name] for name in SPLITS}, drafted.dropped)
    return DraftedTasks(
        str(path) if rows else None, table.name, *counts, budget.calls, budget.usage, budget_spent=False
    )


def _check_free(path: Path) -> None:
    if path.suffix.lower() != ".jsonl":
        raise InputError(f"tasks are written as JSON Lines, which {path} is not. Name a .jsonl file with --out")
    if path.exists():
        raise InputError(f"{path} exists, and Etude will not overwrite it. Name another with --out")


def _requests(parts: Parts, seed: int) -> list[Episode]:
    """Without corrections. Every conversation's first comes before any second, since the gate counts groups."""
    skill, conversations = own_skill(parts), imported(parts)
    if not conversations:
        raise InputError("no logs have been imported. Run `etude logs import PATH` first")
    places = [
        ((number, digest(seed, conversation.id)), episode)
        for conversation in conversations
        for number, episode in enumerate(one for one in split(conversation, skill) if _stands_first(one))
    ]
    if not places:
        raise InputError(never_used(skill) if skill else "the logs hold no request")
    return [episode for _, episode in sorted(places, key=lambda place: place[0])]


def _stands_first(episode: Episode) -> bool:
    prompt = episode.attempt.transcript.prompt
    return len(prompt) == 1 or not (prompt and is_correction(prompt[-1].text))
