"""Keeping the tasks in the store as a person reads them: their text, their reference, and where they stand."""

import json
from collections import Counter
from collections.abc import Sequence

from etude.core.environment import Environment
from etude.core.tasks import Task, wording
from etude.core.words import one_line
from etude.envs.builtin import BuiltIn
from etude.store.tasks import TEXT, StoredTask, Tasks


def catalog(stored: Tasks, tasks: Sequence[Task], environment: Environment, version: str) -> None:
    """`version` is the environment's. A snapshot's tasks have no subject, and were kept when it was made."""
    known = stored.places(version)
    if not (new := [task for task in tasks if task.subject and (task.digest, task.split, task.source) not in known]):
        return
    shared = Counter(cell for task in tasks for cell in task.subject)
    own = environment if isinstance(environment, BuiltIn) else None

    def entry(task: Task) -> StoredTask:
        # A question names a task better than the passage that it shares, and a chat's last message than its first.
        cells = [cell for cell in reversed(task.subject) if cell]
        text = " · ".join(sorted(cells, key=shared.__getitem__))
        return StoredTask(
            *(task.digest, task.id, one_line(text, TEXT), wording(task.subject)),
            *(_as_text(task.reference), task.split, task.source),
            *((own.labels(task), own.fields(task)) if own else ((), ())),
        )

    stored.add(list(map(entry, new)), version)


def _as_text(reference: object) -> str | None:
    return reference if isinstance(reference, str | None) else json.dumps(reference, ensure_ascii=False, default=str)
