"""A script that calls a user's function with its standard input, and prints what that returns.

Frameworks take seconds to import. So, given a socket, it imports the function's libraries once, and forks for each
connection. The user's own modules are run only in the fork, where they find that attempt's key.
"""

import asyncio
import inspect
import json
import multiprocessing
import os
import pkgutil
import select
import shutil
import signal
import socket
import sys
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path


def call(file: str, name: str) -> None:
    """What the function prints is no part of its reply."""
    prompt, reply = sys.stdin.buffer.read().decode(), os.fdopen(os.dup(1), "w", encoding="utf-8", errors="replace")
    os.dup2(2, 1)
    sys.argv, sys.path[:0] = [file], [str(Path(file).parent)]
    module = type(sys)(Path(file).stem)
    module.__file__, sys.modules[module.__name__] = file, module
    exec(compile(Path(file).read_bytes(), file, "exec"), vars(module))
    if not callable(function := getattr(module, name, None)):
        sys.exit(f"{Path(file).name} has no function {name}")

    async def wait(work: Awaitable[object]) -> object:
        return await work

    result = asyncio.run(wait(result)) if inspect.isawaitable(result := function(prompt)) else result
    if hasattr(result, "model_dump"):
        result = result.model_dump(mode="json")
    with reply:
        reply.write("" if result is None else result if isinstance(result, str) else json.dumps(result, default=str))


def serve(file: str, name: str, listening: str, *libraries: str) -> None:
    """Until its standard input closes. A connection sends a job as a line of JSON, and gets its exit status."""
    for library in ("etude.models.supervisor", *libraries):
        with suppress(Exception, SystemExit):  # the function's own import will tell
            pkgutil.resolve_name(library)
    listener = socket.socket(fileno=int(listening))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in select.select([0, listener.fileno()], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                with suppress(Exception):  # Etude has left, or finds the connection closed
                    _see_through(file, name, connection)
                os._exit(0)
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


def _see_through(file: str, name: str, connection: socket.socket) -> None:
    from etude.models.supervisor import supervise

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with connection.makefile("rb") as lines:
        job = json.loads(lines.readline())

    def run() -> None:
        connection.close()
        os.setpgid(0, 0)
        os.environ.update(job["variables"])
        os.chdir(os.environ["PWD"])
        for number, path in enumerate(job["streams"]):
            os.dup2(os.open(path, os.O_WRONLY if number else os.O_RDONLY), number)
        sys.stdin = open(0, closefd=False)  # noqa: SIM115
        call(file, name)

    def start() -> int:
        (process := multiprocessing.get_context("fork").Process(target=run, name="agent")).start()
        return process.pid or 0

    connection.sendall(b"%d" % supervise(start, lambda: connection.recv(1)))


if __name__ == "__main__":
    (serve if len(sys.argv) > 3 else call)(*sys.argv[1:])
