"""A module's functions, each with the edit that blanks it and the edit that brings it back."""

import ast
from dataclasses import dataclass

from etude.envs.repo.actions import ActionError, Replace, spell
from etude.envs.repo.edits import apply
from etude.envs.repo.functions import Function, functions, is_stub
from etude.envs.repo.parsing import parse


@dataclass(frozen=True, slots=True)
class Blank:
    path: str
    name: str
    """With its class, if it has one."""
    documented: bool
    setup: str
    reference: str
    blanked: str
    """The file's text after `setup`."""


def blanks(path: str, text: str) -> list[Blank]:
    """Leaves out a function with no real body, and one that an edit cannot single out."""
    found = (_blank(path, text, name, function) for name, function in functions(text))
    return [blank for blank in found if blank]


def _blank(path: str, text: str, name: str, function: Function) -> Blank | None:
    documented = ast.get_docstring(function) is not None
    body = function.body[documented:]
    lines = [f"{line}\n" for line in text.replace("\r\n", "\n").split("\n")]
    if is_stub(function) or (indent := lines[body[0].lineno - 1][: body[0].col_offset]).strip():
        return None
    start = min(node.lineno for node in (body[0], *getattr(body[0], "decorator_list", ()))) - 1
    while lines[start - 1].lstrip().startswith("#") and start > (function.body[0].end_lineno or 0) * documented:
        start -= 1  # a comment above the first statement tells of the solution
    head, code = "".join(lines[function.lineno - 1 : start]), "".join(lines[start : function.end_lineno])
    stub = f'{indent}raise NotImplementedError("{name}")\n'
    setup, reference = spell(Replace(path, head + code, head + stub)), spell(Replace(path, stub, code))
    try:
        blanked = apply(parse(setup), lambda _: text)[path] or ""
        restored = apply(parse(reference), lambda _: blanked)[path] or ""
    except ActionError:
        return None
    return Blank(path, name, documented, setup, reference, blanked) if restored.split() == text.split() else None
