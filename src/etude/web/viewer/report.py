"""The findings as one file, which needs no server, script or network."""

from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from markupsafe import Markup

from etude.core.errors import InputError
from etude.files.atomic import refuse_existing, write_text
from etude.project.viewing.report import report
from etude.project.viewing.state import State
from etude.web.viewer.rendering import asset, render

_SIGNED = "Written by Etude"


def write_report(folder: Path, file: Path, *, overwrite: bool = False) -> None:
    if file.suffix.lower() not in (".html", ".htm") or file.is_dir():
        raise InputError(f"a report is a file that ends in .html, which {file} is not")
    if not overwrite and not (file.is_file() and _SIGNED.encode() in file.read_bytes()):
        refuse_existing(file)
    state = State(folder)
    with state.store() as store:
        findings = report(store, state.folder)
    made = f"{_SIGNED} {version('etude')} on {datetime.now(UTC):%Y-%m-%d}"
    style = Markup(asset("viewer.css"))
    write_text(
        file, render("report.html", served=False, project=state.folder.name, report=findings, made=made, style=style)
    )
