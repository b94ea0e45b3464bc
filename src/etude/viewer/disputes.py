"""The train rows whose label the newest race's winner confidently disputes.

A winner repeats the labels that it was fitted on, so only two kinds of answer count: its own on held-back train, and
those of the race's head on each fold that it was fitted without.
"""

from dataclasses import dataclass

from etude.improve.distill.result import Distilled
from etude.improve.result import Improvement
from etude.store.mistakes import Dispute
from etude.store.runs import Run
from etude.store.store import Store
from etude.store.tasks import StoredTask
from etude.viewer.runs import distillation_of, improvement_of


@dataclass(frozen=True, slots=True)
class Disputed:
    run: Run
    method: str
    rows: list[tuple[Dispute, StoredTask | None]]
    total: int


def disputed(store: Store, limit: int, offset: int = 0) -> Disputed | None:
    """None until a race has had a winner."""
    runs = store.runs.all()
    for run in reversed(runs):
        if (result := improvement_of(run) or distillation_of(run)) and result.ladder and result.method:
            rungs = {rung.method: rung.policy for rung in result.ladder}
            measured = (rungs.get(result.method), "train")
            held_back = [one.id for one in runs if one.kind == "eval" and _subject(one) == measured]
            disputes, total = store.disputes.surest(_head(store, result, rungs.get("head")), held_back, limit, offset)
            return Disputed(run, result.method, [(one, store.tasks.find(one.task_digest)) for one in disputes], total)
    return None


def _subject(run: Run) -> tuple[object, object]:
    return run.settings.get("policy"), run.settings.get("split")


def _head(store: Store, result: Improvement | Distilled, raced: str | None) -> str | None:
    """The candidate has seen the most rows. A head on a tuned encoder has its disputes in the one that it builds on."""
    line = (one.policy.id for start in (result.candidate, raced) if start for one in store.policies.ancestry(start))
    return next(filter(store.disputes.has, line), None)
