"""A task's fields, as the `code` environment reads them."""

import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from pydantic_core import from_json

from etude.core.tasks import Task
from etude.envs.code.assembly import compile_field, compile_starter

_FUNCTION = re.compile(r"^def[ \t]+(\w+)", re.MULTILINE)
_JSON_LINES = re.compile(r'\s*\[\s*"')
_HARMLESS = "math|cmath|random|copy|string|typing|collections|itertools|functools|heapq|bisect|re"
_LASTING = re.compile(
    rf"""(^|[;:])[ \t]*+(import|from(?=[ ]\S++[ ]import))[ ](?!({_HARMLESS})\b(?!,))
    |\b(eval|exec|open|setattr|delattr)\(|\bdel[ ]|__(import|builtins)__
    |\.\w++[ ]*+[-+*/|&]?=[^=]""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Problem:
    tests: str
    entry_point: str
    starter: str
    """Code that ends in the function's signature, perhaps with a docstring. It may be empty."""
    reference: str

    @classmethod
    def of(cls, task: Task) -> Self:
        """Raises ValueError for a field that is missing or of the wrong type."""
        tests, starter = _code(task.fields.get("tests"), "tests"), _code(task.fields.get("starter"), "starter")
        reference = _code(task.reference, "reference")
        if not tests:
            raise ValueError('it needs "tests": Python that calls the function and asserts, as text or a list of lines')
        named = str(task.fields.get("entry_point") or "").strip() or _last_function(starter or reference, tests)
        if not named.isidentifier():
            raise ValueError('it needs "entry_point", the name of the function that the tests call')
        return cls(tests, named, starter, reference)

    @property
    def helpers(self) -> list[str]:
        """The starter's other functions."""
        return [name for name in _FUNCTION.findall(self.starter) if name != self.entry_point]

    @property
    def leaves_no_trace(self) -> bool:
        """By their look, the tests change nothing that later tests in the same process could notice."""
        return not _LASTING.search(self.tests)

    def check_syntax(self) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                compile_field(self.tests, "tests")
                compile_starter(self.starter)
        except SyntaxError as error:
            field = (error.filename or "<tests>").strip("<>")
            raise ValueError(f'"{field}" is not Python: {error.msg}, in its line {error.lineno}') from None
        except (RecursionError, MemoryError):
            raise ValueError('"tests" or "starter" is nested too deeply for Python to compile') from None


def _last_function(code: str, tests: str) -> str:
    names: list[str] = _FUNCTION.findall(code)
    return next((name for name in reversed(names) if re.search(rf"\b{name}\b", tests)), "")


def _code(value: object, field: str) -> str:
    """Text, or a list of lines, which a CSV cell spells as JSON."""
    if isinstance(value, str) and _JSON_LINES.match(value):
        with suppress(ValueError):
            value = from_json(value)
    lines: list[Any] = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(line, str) for line in lines):
        raise ValueError(f'"{field}" must be Python code, as text or a list of lines')
    return "\n".join(lines).replace("\r\n", "\n").lstrip("\n").rstrip()
