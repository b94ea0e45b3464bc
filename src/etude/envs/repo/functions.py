"""The functions and methods of one of the repository's modules."""

import ast
import warnings
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef


def functions(text: str) -> list[tuple[str, Function]]:
    """Each with its name, and its class if it has one. Empty where the text is not Python."""
    if "\r" in text.replace("\r\n", ""):  # Python ends a line there, and an edit does not
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_within(ast.parse(text.removeprefix("\ufeff")).body))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def is_stub(function: Function) -> bool:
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
