"""What the user docs show, an item to a line. `python -m tests.promises.surface` writes it to `surface.txt`."""

import dataclasses
import inspect
import pkgutil
import re
import tempfile
import typing
from pathlib import Path

import typer

import etude
from etude.cli.app import app
from etude.corpus.corpora import Corpora
from etude.envs.loading import BUILT_IN
from etude.project.config import TABLES
from etude.serve import chat, corpora, decisions
from etude.web.app import create_app
from tests.manual import PAGES

PINNED = Path(__file__).with_name("surface.txt")

_SPECIAL = ("__init__", "__enter__", "__aenter__")
_FOR_DEVELOPERS = ("architecture.md", "figures.md", "CONTRIBUTING.md", "CHANGELOG.md")
_CODE = [
    "\n".join(re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.S))
    for page in PAGES
    if page.name not in _FOR_DEVELOPERS
]


def surface():
    return {*_python(), *_commands(), *_settings(), *_routes()}


def commands(command=None, words=("etude",)):
    command = command or typer.main.get_command(app)
    yield " ".join(words), command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, (*words, name))


def _shown(*names):
    """Whether one page of the manual has all of them, as code."""
    return any(all(re.search(rf"(?<![\w/]){re.escape(name)}(?![\w/])", code) for name in names) for code in _CODE)


def _python():
    records = set()
    for name in filter(_shown, etude.__all__):
        kind = getattr(etude, name)
        yield f"python {name}"
        yield from _record(kind, records)
        owners = [base for base in kind.__mro__ if base.__module__.startswith("etude.")]
        for member in sorted({member for owner in owners for member in vars(owner)}):
            is_field = member in getattr(kind, "__dataclass_fields__", ())
            if member in _SPECIAL or not (member.startswith("_") or is_field or not _shown(name, member)):
                yield f"python {name}.{member}"
                if inspect.isfunction(function := getattr(kind, member)) or inspect.ismethod(function):
                    yield from _parameters(name, member, function)
                    yield from _record(inspect.signature(function).return_annotation, records)


def _parameters(owner, member, function):
    name, given = f"python {owner}.{member}", inspect.signature(function).parameters
    given = [one for one in given.values() if one.name != "self"]
    yield f"{name} needs ({', '.join(one.name for one in given if one.default is one.empty)})"
    for place, one in enumerate(given):
        if one.default is not one.empty and _shown(owner if member in _SPECIAL else member, one.name):
            yield f"{name} takes {one.name}={one.default!r}" + ("" if one.kind is one.KEYWORD_ONLY else f" at {place}")


def _record(kind, seen):
    """The fields of what a call returns, which are also the keys that `--json` prints."""
    for inner in typing.get_args(kind):
        yield from _record(inner, seen)
    if isinstance(kind, type) and kind not in seen:
        seen.add(kind)
        fields = {one.name: one.type for one in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
        fields |= {name: one.annotation for name, one in getattr(kind, "model_fields", {}).items()}
        for name in filter(_shown, fields):
            yield f"record {kind.__name__}.{name}"
            yield from _record(fields[name], seen)


def _commands():
    for name, command in commands():
        options = [one for one in command.params if one.param_type_name == "option"]
        arguments = [one for one in command.params if one not in options]
        yield f"command {name} needs ({' '.join(one.name for one in command.params if one.required)})"
        yield from (f"command {name} takes {one.name} at {place}" for place, one in enumerate(arguments))
        yield from (f"command {name} {flag}" for one in options for flag in (*one.opts, *one.secondary_opts))


def settings_tables():
    environments = {name: vars(inspect.getmodule(pkgutil.resolve_name(place))) for name, place in BUILT_IN.items()}
    options = {f"env {name}": names.get(f"{name.title()}Settings") for name, names in environments.items()}
    return TABLES | {name: table for name, table in options.items() if table}


def _settings():
    yield from (f"environment {name}" for name in BUILT_IN)
    yield from (f"setting [{name}] {key}" for name, table in settings_tables().items() for key in table.model_fields)


def _routes():
    with tempfile.TemporaryDirectory() as scratch:
        routers = [chat.router(None), decisions.router(etude.Decider()), corpora.router(Corpora(Path(scratch)))]
    for path, operations in create_app(routers).openapi()["paths"].items():
        yield from (f"route serve {method.upper()} {path}" for method in operations)


def pinned():
    return set(PINNED.read_text().splitlines())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())))
