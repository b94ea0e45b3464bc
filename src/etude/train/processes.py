"""A job on several GPUs of this machine: a process for each, in a group that accelerate then finds and trains with.

The command's own process trains nothing. It starts the others, and takes their reports. They meet through a file and
talk over loopback, so no port is open to other machines.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any

import torch

from etude.core.attempts import Attempt
from etude.core.errors import EtudeError
from etude.models.loading import import_bitsandbytes, pick_device
from etude.models.machine import most_threads
from etude.train.job import Job, Pass, Report, Step

_PATIENCE = timedelta(days=1)  # one process's attempts can take long, and the command notices one that dies


def run_together(job: Job, each: Pass, report: Report) -> list[Step]:
    """Like `Job.run`. However it ends, no process is left."""
    count = job.settings.processes
    with tempfile.TemporaryDirectory(prefix="etude-") as folder, ExitStack() as started:
        working = dict(started.enter_context(_process(rank, count)) for rank in range(count))
        histories = []
        try:
            for link in working:
                link.send((job, each, Path(folder, "group").as_uri()))
            while working:
                ready = wait(list(working))
                for link in [link for link in working if link in ready]:
                    match link.recv():
                        case Step() | Attempt() as event:
                            report(event)
                            link.send(None)
                        case EtudeError() as error:
                            raise error
                        case history:
                            histories.append(history)
                            del working[link]
        except (EOFError, ConnectionError):
            raise EtudeError(
                f"a training process ended with status {working[link].wait()}. If it printed no error above, the "
                "system may have killed it for lack of memory. The same command goes on from the last checkpoint"
            ) from None
    steps: list[Step] = histories[0]
    return steps


@contextmanager
def _process(rank: int, count: int) -> Iterator[tuple[Connection, subprocess.Popen[bytes]]]:
    loopback = socket.if_indextoname(1)
    variables = {"OMP_NUM_THREADS": str(max(1, most_threads() // count)), **os.environ}
    variables |= dict.fromkeys(("RANK", "LOCAL_RANK"), str(rank))
    variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(count))
    variables |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), loopback)
    ours, theirs = Pipe()
    with theirs:
        command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
        # Standard output is kept for the command's result. Ctrl-C is for the command, which then ends its processes.
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=2, pass_fds=[theirs.fileno()], env=variables, process_group=0
        )
    with ours, process:
        try:
            yield ours, process
        finally:
            process.kill()


def _work(link: Connection) -> None:
    def report(event: Any) -> None:
        link.send(event)
        link.recv()

    import_bitsandbytes()
    job, each, meeting = link.recv()
    rank, on_gpu = int(os.environ["RANK"]), pick_device(job.checkpoint.device) == "cuda"
    if on_gpu:
        torch.cuda.set_device(rank)
    torch.distributed.init_process_group("nccl" if on_gpu else "gloo", meeting, _PATIENCE, job.settings.processes, rank)
    try:
        link.send(job.run(each, report))
    except EtudeError as error:
        link.send(error)
    except OSError as error:
        link.send(EtudeError(str(error)))


def _end_with_the_command() -> None:
    """It holds the other end of standard input until it dies, however it dies."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    watch = threading.Thread(target=_end_with_the_command, daemon=True)
    watch.start()
    _work(Connection(int(sys.argv[1])))
    watch.join()  # to leave first would break the others' calls, and their errors would hide this one's
