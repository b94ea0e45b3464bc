"""A launched run, from its snapshot to its result."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from etude.core.errors import EtudeError
from etude.core.hashing import plain
from etude.core.progress import Progress
from etude.improve.loop import Improvement, improve_project, stored_improvement
from etude.launch.record import Launch, LaunchFolder, Posting
from etude.project.cluster import on_ray
from etude.project.context import Parts
from etude.project.progress import TerminalProgress
from etude.project.snapshot import Snapshot, SnapshotParts
from etude.store.runs import LAUNCH


class _Log(TerminalProgress):
    def note(self, text: str) -> None:
        super().note(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}")


def work(folder: LaunchFolder, job: str | None) -> None:
    """`job` is the posting, as JSON, of a process that is a Ray job."""
    order, posting = folder.read(), Posting.model_validate_json(job) if job else None
    snapshot, models = Snapshot.load(folder.snapshot), posting.models if posting else {}
    with (
        closing(parts := SnapshotParts(snapshot, folder.mirror, folder.project, _Log(), models)),
        parts.store.runs.working_on(LAUNCH, plain(order), parts.progress.note) as run,
        _last_words(parts.progress),
    ):
        parts.progress.note(f"Working on run {run}, in process {os.getpid()}{' of a Ray job' if posting else ''}.")
        if posting:
            os.chdir(parts.spec.root)
            improvement = _improve(parts, order, "auto" if posting.workers else None)
        elif order.ray:
            from etude.launch.job import run_as_job

            improvement = run_as_job(parts, folder)
        else:
            improvement = _improve(parts, order, None)
        if not posting:
            parts.progress.note(_outcome(improvement))
        parts.store.runs.finish(run, improvement)


def _improve(parts: Parts, order: Launch, ray: str | None) -> Improvement:
    for part in parts.store.runs.parts(order.id):
        if part.kind == "improve" and part.status == "done":  # killed between its end and that of the launch
            return stored_improvement(part)
    order.require_policy(parts.lineage.current())
    with on_ray(parts, ray):
        return improve_project(parts, parts.config.train, order.check, order.seed)


@contextmanager
def _last_words(progress: Progress) -> Iterator[None]:
    """Said while the run still counts as running, so that whoever follows the log sees them."""
    try:
        yield
    except EtudeError as error:
        progress.note(f"Error: {error}")
        raise
    except KeyboardInterrupt:
        progress.note("Stopped. `etude runs resume` goes on from here.")
        raise


def _outcome(improvement: Improvement) -> str:
    if improvement.candidate is None:
        return "Done. Nothing was learned."
    return f"Done. Policy {improvement.candidate} was {'promoted' if improvement.promoted else 'not promoted'}."
