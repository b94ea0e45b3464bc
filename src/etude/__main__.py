"""The `etude` program: the commands, and the faults that can come before or after any of them."""

import gc
import io
import os
import sys


def main() -> None:
    gc.set_threshold(50_000)  # the libraries make millions of objects as they are imported, and none is garbage
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        from etude.cli.app import app

        app(prog_name="etude")
    except KeyboardInterrupt:
        sys.exit(130)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to write what is left once more
        sys.exit(f"Error: cannot print the result: {error.strerror}")


if __name__ == "__main__":
    main()
