"""`etude view` and `etude report`."""

import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from etude.cli.options import Json, Overwrite
from etude.cli.output import emit, working


def view(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser, if run from a terminal.")] = True,
    json: Json = False,
) -> None:
    """Read the results, and review pairs and repairs, on a local web page."""
    with working(json):
        from etude.web.listener import Listener
        from etude.web.viewer.app import viewer_app

        app = viewer_app(context.obj)
        access = app.state.access
        listener = Listener("127.0.0.1", port, access)
    url = access.link(listener.url)
    emit(json, {"url": url, "token": access.token}, [f"The viewer is at {url}", "Ctrl-C stops it."])
    if browser and sys.stdout.isatty():  # in a thread, since some browsers return only when they are closed
        threading.Thread(target=webbrowser.open, args=(access.single_use_link(listener.url),), daemon=True).start()
    with working(False), suppress(KeyboardInterrupt):
        listener.serve(app)


def report(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE.html")],
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Write the findings as one file to send to a colleague."""
    with working(json):
        from etude.web.viewer.report import write_report

        write_report(context.obj, file, overwrite=overwrite)
    emit(json, {"file": file}, [f"Wrote {file}. It quotes prompts and replies, so read it before you send it."])
