"""The detached process: `python -m etude.launch PROJECT RUN [JOB]`. What it prints is the run's log."""

import signal
import sys
from pathlib import Path

from etude.core.errors import EtudeError
from etude.launch.record import LaunchFolder
from etude.launch.work import work


def main(project: str, run: str, job: str | None = None) -> int:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background commands ignore it
    try:
        work(LaunchFolder(Path(project), run), job)
    except EtudeError:  # the log has it already
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
