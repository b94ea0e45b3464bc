"""Starting, stopping and resuming the process of a run, and reading its log."""

import codecs
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

from etude.core.errors import EtudeError, InputError
from etude.launch.record import LaunchFolder
from etude.project.context import ProjectContext
from etude.store.runs import LAUNCH, Run
from etude.store.store import Store

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 30


def command(folder: LaunchFolder, python: str = sys.executable) -> list[str]:
    return [python, "-P", "-u", "-m", "etude.launch", str(folder.project), folder.run]


def detach(store: Store, folder: LaunchFolder) -> None:
    """Returns once the new process has taken up the run. It outlives this one, and the terminal."""
    with folder.log.open("ab") as log:
        process = subprocess.Popen(
            command(folder),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder.project,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "PYTHONIOENCODING": "utf-8"},
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()  # or it would linger as a zombie under a notebook
    while store.runs.pid(folder.run) != process.pid:
        if process.returncode is not None and store.runs.pid(folder.run) != process.pid:
            last = folder.log.read_text(encoding="utf-8", errors="replace").strip().rpartition("\n")[2]
            raise EtudeError(f"run {folder.run} ended at once. Its log, {folder.log}, ends with: {last}")
        time.sleep(_POLL_SECONDS)


def stop(context: ProjectContext, name: str) -> Run:
    """Interrupt it as Ctrl-C would, and kill it if that does not end it. A part of a launch stops the launch."""
    runs = context.store.runs
    run = runs.find(name)
    run = next((launch for launch in runs.launches_around(run.id) if launch.status == "running"), run)
    folder = LaunchFolder(context.folder, run.id)
    if run.status == "running":
        _interrupt(context.store, run.id)
    elif run.status == "stopped" or not folder.job.exists():
        raise InputError(f"run {run.id} is not running: it is {run.status}")
    if folder.job.exists():  # a job goes on without the process that follows it
        from etude.launch.job import stop_job

        stop_job(context, folder)
    if runs.find(run.id).status == "interrupted":
        runs.finish(run.id, None, "stopped")
    return runs.find(run.id)


def resume(context: ProjectContext, name: str) -> Run:
    run = _launch_of(context.store, name, "To resume it, give the command that started it again")
    if run.status in ("running", "done"):
        raise InputError(f"run {run.id} is {run.status}, so there is nothing to resume")
    folder = LaunchFolder(context.folder, run.id)
    if not folder.snapshot.is_dir():
        raise InputError(f"the snapshot in {folder.snapshot} is gone. Launch again; finished work is reused")
    detach(context.store, folder)
    return context.store.runs.find(run.id)


def wait(store: Store, name: str, timeout: float | None) -> Run:
    run = store.runs.find(name).id
    _ends(store, run, timeout)
    return store.runs.find(run)


def logs(context: ProjectContext, name: str, follow: bool) -> Iterator[str]:
    run = _launch_of(context.store, name, "Its progress went to the terminal that it ran in")
    if not (folder := LaunchFolder(context.folder, run.id)).log.exists():
        raise InputError(f"the log of run {run.id}, {folder.log}, is gone")
    return _lines(context.store, folder, follow)


def _interrupt(store: Store, run: str) -> None:
    if (process := store.runs.process(run)) is None:
        raise EtudeError(f"run {run} is being worked on by another machine or container. Stop it there")
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGINT)
        if not _ends(store, run, _GRACE_SECONDS):
            process.kill()
            _ends(store, run, _GRACE_SECONDS)


def _lines(store: Store, folder: LaunchFolder, follow: bool) -> Iterator[str]:
    decoder, rest = codecs.getincrementaldecoder("utf-8")("replace"), ""
    with folder.log.open("rb") as file:
        while True:
            going = follow and store.runs.find(folder.run).status == "running"  # asked first, so no line is missed
            while content := file.read(1 << 16):
                *lines, rest = (rest + decoder.decode(content)).split("\n")
                yield from lines
            if not going:
                break
            time.sleep(_POLL_SECONDS)
    if rest:
        yield rest


def _launch_of(store: Store, name: str, otherwise: str) -> Run:
    """The run itself, or the newest launch that it is a part of."""
    run = store.runs.find(name)
    if launches := [run] if run.kind == LAUNCH else store.runs.launches_around(run.id):
        return launches[-1]
    raise InputError(f"run {run.id} was not started by `etude launch`. {otherwise}")


def _ends(store: Store, run: str, seconds: float | None) -> bool:
    start = time.monotonic()
    while store.runs.find(run).status == "running":
        if seconds is not None and time.monotonic() - start > seconds:
            return False
        time.sleep(_POLL_SECONDS)
    return True
