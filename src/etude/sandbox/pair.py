"""A trusted function and an untrusted one, confined apart. The standard output of each is the other's input."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from etude.sandbox.jobs import ANSWER, REQUEST, Ending, Limits, Program
from etude.sandbox.sandbox import Sandbox
from etude.sandbox.scratch import is_unused


@dataclass(frozen=True, slots=True)
class Pair:
    sandbox: Sandbox
    trusted: Callable[[], object]
    """Reads the file `REQUEST` and writes the file `ANSWER`, in a folder that the other cannot reach."""
    untrusted: Callable[[], object]
    limits: Limits
    readable: tuple[str, ...] = ()

    def run(self, request: bytes, *, alone: bool = False, keep: bool = False) -> tuple[Ending, bytes | None]:
        """How it ended, and the answer if there is one. With `keep`, `trusted`'s process may serve other jobs too."""
        self.sandbox.choose()  # which needs a server itself
        with self.sandbox.servers.take(alone=alone) as server:
            own, other = server.folder / "trusted", server.folder / "untrusted"
            for folder in (own, other):
                folder.mkdir(exist_ok=True)
            (own / REQUEST).write_bytes(request)
            programs = (self._program(self.trusted, own), self._program(self.untrusted, other))
            ending = server.run(self.sandbox.job(programs, self.limits, keep=keep))
            answer = _take(own / ANSWER)
            (own / REQUEST).unlink(missing_ok=True)
            if not (is_unused(own) and is_unused(other)):
                server.renew_folder()
        return ending, answer

    def _program(self, function: Callable[[], object], folder: Path) -> Program:
        name = f"{function.__module__}:{function.__name__}"
        return Program((name,), str(folder), readable=self.readable, warm=True)


def _take(path: Path) -> bytes | None:
    if path.is_symlink() or not path.is_file():
        return None
    content = path.read_bytes()
    path.unlink()
    return content
