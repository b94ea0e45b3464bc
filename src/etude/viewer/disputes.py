"""The train rows whose label the newest race's winner confidently disputes.

A winner repeats the labels that it was fitted on, so only two kinds of answer count: its own on held-back train, and
those of the race's head on each fold that it was fitted without.
"""

from dataclasses import dataclass
from itertools import chain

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
    examined: bool
    """Whether any answer had a confidence, which a served model's lack."""


def disputed(store: Store, limit: int, offset: int = 0) -> Disputed | None:
    """None until a race has had a winner."""
    results = ((run, improvement_of(run) or distillation_of(run)) for run in reversed(store.runs.all()))
    races = ((run, result) for run, result in results if result and result.ladder)
    for run, result in races:
        if result.method:
            rungs = {rung.method: rung.policy for rung in result.ladder}
            head, policy = _head(store, result, rungs.get("head")), rungs.get(result.method)
            # A race that was run again has taken its measurements from the one before.
            measured = (_held_back(store, one, policy) for one, _ in chain([(run, result)], races))
            held_back = next(filter(None, measured), [])
            disputes, total = store.disputes.surest(head, held_back, limit, offset)
            answers = (one.transcript for part in held_back for one in store.attempts.of_run(part))
            examined = bool(head) or any(one.confidence is not None for one in answers)
            rows = [(one, store.tasks.find(one.task_digest)) for one in disputes]
            return Disputed(run, result.method, rows, total, examined)
    return None


def _held_back(store: Store, race: Run, policy: str | None) -> list[str]:
    evaluations = (one for one in store.runs.parts(race.id) if one.kind == "eval")
    return [one.id for one in evaluations if (one.settings["policy"], one.settings["split"]) == (policy, "train")]


def _head(store: Store, result: Improvement | Distilled, raced: str | None) -> str | None:
    """The candidate has seen the most rows. A head on a tuned encoder has its disputes in the one that it builds on."""
    line = (one.policy.id for start in (result.candidate, raced) if start for one in store.policies.ancestry(start))
    return next(filter(store.disputes.has, line), None)
