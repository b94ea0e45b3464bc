"""Writes the manual's tables of commands and settings from the code: `make docs`.

A page asks for one with `<!-- generated: NAME -->` and a later `<!-- end -->`. NAME is `commands`, a table such as
`train` or `env sql`, or `other settings`, which gets every table that no page has asked for.
A setting's meaning is its field's description, or else the string below the field.
"""

import ast
import inspect
import json
import re
import sys
from itertools import pairwise

from pydantic import BaseModel

from tests.manual import ROOT
from tests.promises.surface import commands, settings_tables

MARKED = re.compile(r"(<!-- generated: ([\w ]+) -->\n).*?(<!-- end -->)", re.S)
TABLES = settings_tables()


def outdated():
    """The new text of each page whose tables differ from the code."""
    pages = {page: page.read_text() for page in sorted(ROOT.glob("docs/**/*.md"))}
    placed = {found[2] for text in pages.values() for found in MARKED.finditer(text)}

    def fill(found):
        if found[2] == "commands":
            blocks = _commands()
        elif found[2] == "other settings":
            blocks = (part for name in TABLES if name not in placed for part in (f"## `[{name}]`", *_settings(name)))
        else:
            blocks = _settings(found[2])
        return found[1] + "".join(f"\n{block}\n" for block in blocks) + f"\n{found[3]}"

    return {page: new for page, text in pages.items() if (new := MARKED.sub(fill, text)) != text}


def _table(header, rows):
    def line(cells):
        return "|" + "".join(f" {cell} |" if cell else " |" for cell in (one.replace("|", r"\|") for one in cells))

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def _commands():
    """An option that several commands share is explained at the first, and linked from the others."""
    explained = {}
    for name, command in commands():
        if name == "etude" or command.hidden:
            continue
        title = name.removeprefix("etude ")
        arguments = [_usage(one) for one in command.params if one.param_type_name == "argument"]
        yield f"{'#' * len(name.split())} {title}"
        text = _sentence(command.help)
        if arguments:
            text = f"`{name} {' '.join(arguments)}`: {text}"
        rows, links = [], []
        for one in command.params:
            if "--json" in one.opts or one.hidden or (one.param_type_name == "argument" and not one.help):
                continue
            if (row := _option(one)) not in explained:
                explained[row] = title.replace(" ", "-")
                rows.append(row)
            elif one.param_type_name == "option":
                links.append(f"[`{_flags(one)}`](#{explained[row]})")
        yield text + (f" It {'also ' * bool(rows)}takes {', '.join(links)}." if links else "")
        if rows:
            yield _table(("Option", "Meaning"), rows)


def _usage(argument):
    name = argument.metavar or argument.name.upper() + "..." * (argument.nargs == -1)
    return name if argument.required or name.startswith("[") else f"[{name}]"


def _flags(option):
    return "/".join(max(flags, key=len) for flags in (option.opts, option.secondary_opts) if flags)


def _option(one):
    text = _sentence(one.help)
    if one.param_type_name == "argument":
        return f"`{_usage(one).removeprefix('[').removesuffix(']')}`", text
    if one.required:
        text += " Required."
    elif one.default and not one.is_flag:
        text += f" Default: `{one.default}`."
    return f"`{_flags(one)}{f' {one.metavar}' if one.metavar else ''}`", text


def _sentence(text):
    return " ".join((text or "").split()).replace("<", "&lt;")


def _settings(name):
    table = TABLES[name]
    keys, meanings = list(table.model_fields), _meanings(table)
    parent = next(other for other in TABLES if issubclass(table, TABLES[other]))
    if parent != name:
        keys = [] if table is TABLES[parent] else list(inspect.get_annotations(table))
        yield f"`[{name}]` takes the keys of [`[{parent}]`](settings.md#{parent}){', and these' * bool(keys)}."
    rows = []
    for key in (key for key in keys if key in table.model_fields):
        field = table.model_fields[key]
        default = "required" if field.is_required() else _default(field.get_default(call_default_factory=True))
        rows.append((f"`{key}`", default, " ".join((field.description or meanings.get(key, "")).split())))
        if not rows[-1][-1]:
            print(f"[{name}] {key} has no description", file=sys.stderr)
    if rows:
        yield _table(("Key", "Default", "Meaning"), rows)


def _meanings(table):
    meanings = {}
    for base in reversed(table.__mro__):
        if base.__module__.startswith("etude."):
            for field, below in pairwise(ast.parse(inspect.getsource(base)).body[0].body):
                if isinstance(field, ast.AnnAssign) and isinstance(below, ast.Expr):
                    meanings[field.target.id] = below.value.value
    return meanings


def _default(value):
    return "" if value in (None, "", (), [], {}) else f"`{_toml(value)}`"


def _toml(value):
    if isinstance(value, BaseModel):
        return "{" + ", ".join(f"{key}={_toml(inner)}" for key, inner in value) + "}"
    return f"{value:g}" if isinstance(value, float) else json.dumps(value, default=str)


if __name__ == "__main__":
    for page, text in outdated().items():
        page.write_text(text)
        print(f"wrote {page.relative_to(ROOT)}")
