"""Edits to a module's functions: blanking one to make a task, and putting a reply's plain Python in its place."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import starmap

from etude.envs.code_blocks import flush, is_body, python_offers, standing, statements
from etude.envs.repo.actions import ActionError, Replace, Write, apply, spell
from etude.envs.repo.parsing import parse

Function = ast.FunctionDef | ast.AsyncFunctionDef

_DEFINITION = re.compile(r"(?P<indent>[ \t]*+)(?:(?:async[ \t]++)?def|class)[ \t]++(?P<name>\w++)")
_SUPPORT = re.compile(r"@|(?:async )?def |class |import |from |[A-Z_]\w* ?[=:]")


@dataclass(frozen=True, slots=True)
class Blank:
    """A function, with the edit that blanks it and the edit that brings it back."""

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
    found = (_blank(path, text, name, function) for name, function in _functions(text))
    return [blank for blank in found if blank]


def from_plain_code(reply: str, files: Mapping[str, str], request: str) -> list[Write]:
    """For a reply that is only Python, as many models write whatever they are asked for: a file, a function or a body.

    It takes the last piece of code that the reply stands by, and that has one clear place in `files`. The code is read
    by its indentation and never parsed, so a mistake in it is for the tests to find.
    """
    files = {path: text.replace("\r\n", "\n") for path, text in files.items()}
    offers = standing(python_offers(reply.replace("\r\n", "\n")))
    bodies: list[str] = []
    for offer in reversed(offers):
        if is_body(offer.text):
            if offer.replaces and not bodies:
                return _with_body(offer.text, files, request)
            bodies.append(offer.text)  # after a whole function, it only quotes a part
        elif writes := _with_definitions(offer.text, files, request):
            return writes
    bodies = bodies or [offer.text for offer in offers[:1] if not _DEFINITION.search(offer.text)]
    return _with_body(bodies[0], files, request) if bodies else []


def _functions(text: str) -> list[tuple[str, Function]]:
    """Each with its name, and its class if it has one. Empty where the text is not Python."""
    if "\r" in text.replace("\r\n", ""):  # Python ends a line there, and an edit does not
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_within(ast.parse(text.removeprefix("\ufeff")).body))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _is_stub(function: Function) -> bool:
    """It has no more than a docstring and a placeholder."""
    return all(
        isinstance(node, ast.Pass | ast.Raise) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
        for node in function.body
    )


def _within(body: list[ast.stmt], owner: str = "") -> Iterator[tuple[str, Function]]:
    for node in body:
        if isinstance(node, Function):
            yield owner + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _within(node.body, f"{owner}{node.name}.")


def _blank(path: str, text: str, name: str, function: Function) -> Blank | None:
    documented = ast.get_docstring(function) is not None
    body = function.body[documented:]
    lines = [f"{line}\n" for line in text.replace("\r\n", "\n").split("\n")]
    if _is_stub(function) or (indent := lines[body[0].lineno - 1][: body[0].col_offset]).strip():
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


def _with_definitions(code: str, files: Mapping[str, str], request: str) -> list[Write]:
    writes = [Write(path, new) for path, text in files.items() if (new := _merged(code, text))]
    writes = [write for write in writes if len(writes) == 1 or _mentions(request, write.path)]
    return writes if len(writes) == 1 else []


def _merged(code: str, text: str) -> str | None:
    """The code must have all of the file's definitions, or just one. With others, its place is a guess."""
    lines, new = text.split("\n"), textwrap.dedent(code).split("\n")
    own = _definitions(lines)
    shared = {name: places for name, places in _definitions(new).items() if name in own}
    if len(shared) == len(own) > 1:
        return code
    if len(shared) == 1:
        [(name, places)] = shared.items()
        if len(own[name]) == 1:
            return _replaced(lines, own[name][0], new, places[0])
    return None


def _with_body(body: str, files: Mapping[str, str], request: str) -> list[Write]:
    """It is for the function that the request names, or else the one that has no body yet."""

    def fit(path: str, name: str, function: Function) -> tuple[bool, ...]:
        named = _mentions(request, function.name)
        return named, _is_stub(function), "." in name and _mentions(request, name), _mentions(request, path)

    places = [(path, name, function) for path, text in files.items() for name, function in _functions(text)]
    best = max(starmap(fit, places), default=None)
    match [place for place in places if fit(*place) == best]:
        case [(path, _, function)]:
            return [Write(path, _filled(files[path].split("\n"), function, body))]
    return []


def _filled(lines: list[str], function: Function, body: str) -> str:
    first = function.body[0]
    start = min(node.lineno for node in (first, *getattr(first, "decorator_list", ()))) - 1
    head = lines[start].encode()[: first.col_offset].decode()
    indent = _indent(lines[function.lineno - 1]) + "    " if head.strip() else head
    signature = [head.rstrip()] if head.strip() else []  # the old body shared its line
    if _indent(body.lstrip("\n")) != indent:
        body = textwrap.indent(flush(body), indent)
    return "\n".join([*lines[:start], *signature, body.strip("\n"), *lines[function.end_lineno :]])


def _mentions(request: str, name: str) -> bool:
    """As a name of its own: `cart.py` does not name a function `cart`."""
    return re.search(rf"(?<!\w){re.escape(name)}(?!\w|\.py\b|/)", request) is not None


def _definitions(lines: list[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        if match := _DEFINITION.match(line):
            found.setdefault(match["name"], []).append(number)
    return found


def _replaced(lines: list[str], start: int, new: list[str], new_start: int) -> str:
    """The file's decorators stay. What the block has above its own, such as imports, goes above the outermost class.

    Of what follows a method, only definitions stay: an example of its use would run inside the class.
    """
    indent = _indent(lines[start])
    end = next((at for at in range(start + 1, len(lines)) if _leaves(lines[at], indent)), len(lines))
    outermost = next((at for at in range(start, 0, -1) if _leaves(lines[at], "")), 0)
    top = _decorated_from(lines, outermost)
    above = "\n".join(new[: _decorated_from(new, new_start)]).strip()
    added = [] if above in "\n".join(lines) else [above]
    own, *below = statements("\n".join(new[new_start:]))
    kept = [statement for statement in below if not indent or _SUPPORT.match(statement)]
    definition = textwrap.indent("\n".join([own, *kept]), indent)
    return "\n".join([*lines[:top], *added, *lines[top:start], definition, *lines[end:]])


def _decorated_from(lines: list[str], start: int) -> int:
    while start and lines[start - 1].lstrip().startswith("@"):
        start -= 1
    return start


def _leaves(line: str, indent: str) -> bool:
    """Whether a statement starts here that is no further in."""
    return line.lstrip()[:1] not in ("", ")", "#") and len(_indent(line)) <= len(indent)


def _indent(line: str) -> str:
    return line.removesuffix(line.lstrip())
