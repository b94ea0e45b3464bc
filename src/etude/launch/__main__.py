"""The detached process, `python -m etude.launch PROJECT RUN [JOB]`. What it prints is the run's log."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from etude.core.errors import EtudeError
from etude.core.hashing import plain
from etude.core.progress import Progress
from etude.improve.loop import Scope, improve, search_for
from etude.improve.result import Improvement, stored_improvement
from etude.launch.record import JobOptions, Launch, LaunchFolder
from etude.methods.method import Options
from etude.project.cluster import on_ray
from etude.project.context import ProjectContext
from etude.project.progress import TerminalProgress
from etude.project.snapshot import Snapshot, SnapshotContext
from etude.store.runs import LAUNCH


def main(project: str, run: str, job: str | None = None) -> int:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background commands ignore it
    try:
        _work(LaunchFolder(Path(project), run), job)
    except EtudeError:  # the log has it already
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


class _Log(TerminalProgress):
    def note(self, text: str) -> None:
        super().note(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}")


def _work(folder: LaunchFolder, job: str | None) -> None:
    """`job` holds the options, as JSON, of a process that is a Ray job."""
    launch, options = folder.read(), JobOptions.model_validate_json(job) if job else None
    snapshot, models = Snapshot.load(folder.snapshot), options.models if options else {}
    with (
        closing(context := SnapshotContext(snapshot, folder.mirror, folder.project, _Log(), models)),
        context.store.runs.working_on(LAUNCH, plain(launch), context.progress.note) as run,
        _ending_logged(context.progress),
    ):
        context.progress.note(f"Working on run {run}, in process {os.getpid()}{' of a Ray job' if options else ''}.")
        if options:
            os.chdir(context.spec.root)
            improvement = _improve(context, launch, "auto" if options.workers else None)
        elif launch.ray:
            from etude.launch.job import run_as_job

            improvement = run_as_job(context, folder)
        else:
            improvement = _improve(context, launch, None)
        if not options:
            context.progress.note(_outcome(improvement))
        context.store.runs.finish(run, improvement)


def _improve(context: ProjectContext, launch: Launch, ray: str | None) -> Improvement:
    for part in context.store.runs.parts(launch.id):
        if part.kind == "improve" and part.status == "done":  # killed between its end and that of the launch
            return stored_improvement(part)
    launch.require_policy(current := context.lineage.current())
    with on_ray(context, ray):
        return improve(
            context, search_for(context, Options(seed=launch.seed)), Scope(launch.check), launch.seed, current
        )


@contextmanager
def _ending_logged(progress: Progress) -> Iterator[None]:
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


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
