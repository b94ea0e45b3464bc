"""Waiting for a child process's reply, in a way that Ctrl-C can end."""

import select
from typing import IO

from etude.core.halting import await_ready


def await_reply(replies: IO[bytes]) -> None:
    """Until the pipe can be read or is closed. Raises AttemptError when halted; the caller then ends its child."""
    pipe = select.poll()
    pipe.register(replies, select.POLLIN)
    await_ready(lambda seconds: pipe.poll(seconds * 1000))
