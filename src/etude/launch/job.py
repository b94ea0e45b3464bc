"""A launch as a Ray job. The job works on a copy of the store; a process here follows it and copies its work back.

The job does not depend on that process. One that is started later finds the job again, and catches up.
"""

import secrets
import shlex
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field

from etude.core.errors import EtudeError
from etude.evaluate.gate import Gate
from etude.files.bundle import BATCH_BYTES, Bundle, files_under, mirrored
from etude.files.writing import STATE, write_text, writing_folder
from etude.improve.result import Improvement, stored_improvement
from etude.launch.control import command
from etude.launch.record import JobOptions, Launch, LaunchFolder
from etude.project.cluster import mirrored_models, model_files
from etude.project.context import ProjectContext
from etude.rollout.ray.connection import connected, gist, live_nodes, start_actor
from etude.rollout.ray.worker import FileReceiver
from etude.store.database import FILE
from etude.store.runs import Run
from etude.store.store import Bookmark, Store, StoreDelta

_OVERTAKEN = "It won in the Ray job, but since the launch the current policy has changed or has faced other tests."
_POLL_SECONDS = 1.0
_NODE_LABEL = "ray.io/node-id"
_QUIET_STOP = "RAY_DISABLE_FAILURE_SIGNAL_HANDLER=1"  # or a stop would leave a stack dump in the log


def run_as_job(context: ProjectContext, folder: LaunchFolder) -> Improvement:
    with _connected_job(context, folder) as job:
        job.start()
        improvement = regate(context, folder.read(), job.follow())
        job.clear()
    return improvement


def stop_job(context: ProjectContext, folder: LaunchFolder) -> None:
    with _connected_job(context, folder) as job, folder.log.open("a", encoding="utf-8") as job.log:
        if job.find():
            job.stop()


def regate(context: ProjectContext, launch: Launch, improvement: Improvement) -> Improvement:
    """Decide the gate and the promotion again, from the job's attempts, in the project's own store.

    Only there is it known how many tests the baseline has faced by now.
    """
    if improvement.candidate is None or improvement.gate is None:
        return improvement
    lineage, gate = context.lineage, Gate.of(context)
    baseline, candidate = lineage.find(improvement.baseline), lineage.find(improvement.candidate)
    result = gate.record(baseline, candidate, improvement.gate)
    with context.store.transaction():
        current = lineage.current()
        if result.decision == "better" and current.id == launch.policy:
            lineage.promote(candidate, over=current)
        promoted = result.decision == "better" and lineage.current() == candidate
        advice = [] if promoted else improvement.advice or [_OVERTAKEN]
        adapter, skill = context.provider.adapter_folder(candidate), context.provider.skill_folder(candidate)
        improvement = replace(improvement, promoted=promoted, gate=result, adapter=adapter, skill=skill, advice=advice)
        context.store.runs.finish(improvement.run, improvement)
    return improvement


class JobSync(FileReceiver):
    """The actor on the job's node, through which its files are sent and its work is read back."""

    def __init__(self, token: str, project: Path) -> None:
        super().__init__(token)
        self._state = mirrored(self._mirror, project) / STATE

    def python(self) -> str:
        return sys.executable

    def has_store(self) -> bool:
        return (self._state / FILE).exists()

    def install_store(self, sent: Path) -> None:
        mirrored(self._mirror, sent).rename(self._state / FILE)

    def delta(self, run: str, since: Bookmark) -> tuple[StoreDelta, Run | None]:
        with closing(Store(self._state)) as store:
            return store.transfer.delta(run, since), store.runs.get(run)

    def file_names(self, place: Path) -> list[str]:
        """In a folder of the project's state."""
        return [path.relative_to(self._state / place).as_posix() for path in files_under(self._state / place)]

    def read(self, place: Path, offset: int) -> bytes:
        with (self._state / place).open("rb") as file:
            file.seek(offset)
            return file.read(BATCH_BYTES)


class _State(BaseModel):
    """Saved after every step, in the launch's folder."""

    node: str
    token: str
    gpus: int
    options: JobOptions = Field(validation_alias=AliasChoices("options", "posting"))  # the key in older files
    bookmark: dict[str, int]
    """How far the job's store has been read."""
    submission: str | None = None
    logged: int = 0


class _Job:
    _state: _State
    _sync: Any

    def __init__(self, context: ProjectContext, folder: LaunchFolder, address: str) -> None:
        import ray
        from ray.job_submission import JobSubmissionClient

        self._context, self._folder, self._get = context, folder, ray.get
        self.log = sys.stderr
        try:
            self._client = JobSubmissionClient(address)
        except (ValueError, RuntimeError, ConnectionError) as error:
            raise EtudeError(
                f"the cluster at {address} takes no jobs from here: {gist(error)}. Its head needs the dashboard; if "
                "that has another address from this machine, put it in RAY_API_SERVER_ADDRESS"
            ) from error

    def find(self) -> bool:
        """Whether an earlier job's files are still on a live node."""
        if not self._folder.job.exists():
            return False
        self._state = _State.model_validate_json(self._folder.job.read_bytes())
        if self._state.node not in live_nodes():
            return False
        self._call_at(self._state.node, self._state.token)
        return bool(self._ask("has_store"))

    def start(self) -> None:
        """Take up the job that is running, or submit one: on the files of the last, or on new ones."""
        if not self.find():
            self._send()
        elif self._running():
            return self._context.progress.note(f"Following Ray job {self._state.submission} again.")
        elif (run := self._catch_up()) and run.status == "done":
            return None
        state = self._state
        project = mirrored(self._ask("site").mirror, self._folder.project)
        words = command(LaunchFolder(project, self._folder.run), self._ask("python"))
        state.submission, state.logged = f"etude-{self._folder.run}-{secrets.token_hex(3)}", 0
        self._save()
        self._client.submit_job(
            entrypoint=f"exec env {_QUIET_STOP} {shlex.join([*words, state.options.model_dump_json()])}",
            submission_id=state.submission,
            entrypoint_num_gpus=state.gpus or None,
            entrypoint_label_selector={_NODE_LABEL: state.node},
        )
        return self._context.progress.note(f"Submitted Ray job {state.submission}.")

    def follow(self) -> Improvement:
        run = self._until_ended()
        if run and run.status == "done":
            return stored_improvement(run)
        told = run.result["error"] if run and run.status == "failed" else "its process was stopped, or died"
        raise EtudeError(f"Ray job {self._state.submission} failed: {told}")

    def stop(self) -> None:
        if self._running():
            self._client.stop_job(str(self._state.submission))
        self._until_ended()

    def clear(self) -> None:
        self._ask("clear")
        self._folder.job.unlink()

    def _until_ended(self) -> Run | None:
        while self._running():
            self._catch_up()
            time.sleep(_POLL_SECONDS)
        return self._catch_up()

    def _status(self) -> Any:
        """None for a job that Ray never got."""
        try:
            return self._client.get_job_status(self._state.submission) if self._state.submission else None
        except RuntimeError as error:
            if "status code 404" not in str(error):
                raise
            return None

    def _running(self) -> bool:
        return bool((status := self._status()) and not status.is_terminal())

    def _send(self) -> None:
        context, folder, nodes = self._context, self._folder, live_nodes()
        node, gpus, workers = context.config.ray.place_driver(nodes)
        self._call_at(node, token := secrets.token_hex(8))
        (site := self._ask("site")).require_same_etude()

        folder.read().require_policy(current := context.lineage.current())
        own = [current, context.lineage.language_model(current), context.lineage.base]
        policies, train = [*own, *filter(None, map(context.provider.in_process, own))], context.config.train
        if context.config.teacher and (train.repair == "teacher" or train.method in ("auto", "skill")):
            policies.append(context.provider.policy(context.config.teacher))
        bundle, models = model_files(context, dict.fromkeys(policies))
        if train.encoder and (encoder := context.provider.place(train.encoder)).is_dir():
            bundle, models = bundle | Bundle.whole(encoder), {**models, train.encoder: encoder}
        with tempfile.TemporaryDirectory(dir=folder.path) as scratch:
            start = context.store.transfer.copy(store := Path(scratch) / "store")
            for batch in (bundle | Bundle.whole(folder.snapshot) | Bundle.of([folder.record, store])).batches():
                self._ask("receive", batch)
            self._ask("install_store", store)
        options = JobOptions(models=mirrored_models(site.mirror, models), workers=workers)
        self._state = _State(node=node, token=token, gpus=gpus, options=options, bookmark=dict(start))

    def _catch_up(self) -> Run | None:
        """Copy what is new, and return the launch as the job's store has it."""
        state = self._state
        if state.submission and self._status():
            text = self._client.get_job_logs(state.submission)
            print(text[state.logged :], end="", file=self.log, flush=True)
            state.logged = len(text)
        while True:
            delta, run = self._ask("delta", self._folder.run, state.bookmark)
            for policy in delta.policies:
                for folder in self._context.provider.stored_folders(policy):
                    self._fetch(folder)
            self._context.store.transfer.take(delta)
            moved, state.bookmark = delta.bookmark != state.bookmark, dict(delta.bookmark)
            self._save()
            if not moved:
                found: Run | None = run
                return found

    def _fetch(self, folder: Path) -> None:
        place = folder.relative_to(self._context.folder / STATE)
        if folder.exists() or not (names := self._ask("file_names", place)):
            return
        with writing_folder(folder) as draft:
            for name in names:
                (path := draft / name).parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    while content := self._ask("read", place / name, file.tell()):
                        file.write(content)

    def _call_at(self, node: str, token: str) -> None:
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        place = NodeAffinitySchedulingStrategy(node, soft=False)
        self._sync = start_actor(JobSync, token, self._folder.project, num_cpus=0, scheduling_strategy=place)

    def _ask(self, method: str, *arguments: object) -> Any:
        return self._get(getattr(self._sync, method).remote(*arguments))

    def _save(self) -> None:
        write_text(self._folder.job, self._state.model_dump_json(indent=2))


@contextmanager
def _connected_job(context: ProjectContext, folder: LaunchFolder) -> Iterator[_Job]:
    address = str(folder.read().ray)
    with connected(address):
        from ray.exceptions import RayError

        try:
            yield _Job(context, folder, address)
        except (RayError, RuntimeError, ConnectionError) as error:  # the last two are the job client's
            raise EtudeError(
                f"lost touch with the Ray job: {gist(error)}. `etude runs resume` finds it, or starts it again"
            ) from error
