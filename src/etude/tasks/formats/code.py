"""Benchmarks of Python functions, for the `code` environment: HumanEval and MBPP."""

import ast
import warnings

from etude.core.errors import InputError
from etude.files.rows import Row
from etude.tasks.formats.layout import Published, text_in
from etude.tasks.table import Source, Table, as_json, as_text

_TESTS = ("test_imports", "test_setup_code", "test_list")
"""`challenge_test_list` is no part of the published score."""


def read_humaneval(source: Source) -> Published:
    """The prompt is a function without its body, and the test defines `check(candidate)`."""
    return Published(
        Table.of(source.path, map(_humaneval_task, source.table.rows)),
        fields={"id": "task_id", "reference": "canonical_solution"},
        template="Complete this Python function.\n\n```python\n{starter}\n```",
        notes=("HumanEval's layout: a reply passes when its function passes the task's tests, in the sandbox.",),
        max_tokens=512,
        env="code",
    )


def read_mbpp(source: Source) -> Published:
    """Full or sanitized. Its prompts do not name the function, so the signature is taken from the reference."""
    asks = "text" if source.has("text") else "prompt"
    return Published(
        Table.of(source.path, (_mbpp_task(row, asks) for row in source.table.rows)),
        fields={"id": "task_id", "reference": "code"},
        template=f"{{{asks}}}\n\n```python\n{{starter}}\n```",
        notes=("MBPP's layout: the prompt shows the function's signature, and the tests run in the sandbox.",),
        max_tokens=512,
        env="code",
    )


def _humaneval_task(row: Row) -> Row:
    tests = f"{text_in(row, 'test').rstrip()}\n\ncheck({text_in(row, 'entry_point').strip()})\n"
    others = {key: value for key, value in row.values.items() if key != "test"}
    return Row(others | {"starter": text_in(row, "prompt").strip(), "tests": tests}, row.where)


def _mbpp_task(row: Row, asks: str) -> Row:
    code = text_in(row, "code")
    tests = "\n".join(line for key in _TESTS for line in _lines(row.values.get(key)))
    module = _parse(code, row)
    used = {node.id for node in ast.walk(_parse(tests, row)) if isinstance(node, ast.Name)}
    function = _tested_function(module, used, row)
    tests = "\n".join([*_borrowed_imports(module, used), tests])
    others = {key: value for key, value in row.values.items() if key not in (*_TESTS, "challenge_test_list")}
    made = {"entry_point": function.name, "starter": f"def {function.name}({ast.unparse(function.args)}):"}
    return Row(others | made | {asks: text_in(row, asks).strip(), "code": code, "tests": tests}, row.where)


def _lines(cell: object) -> list[str]:
    items = parsed if isinstance(parsed := as_json(cell), list) else [cell]
    return [line for item in items for line in as_text(item).replace("\r\n", "\n").split("\n") if line]


def _tested_function(code: ast.Module, used: set[str], row: Row) -> ast.FunctionDef:
    for node in reversed(code.body):
        if isinstance(node, ast.FunctionDef) and node.name in used:
            return node
    raise InputError(f'{row.where}: "test_list" calls no function that "code" defines. Mend or remove the row.')


def _borrowed_imports(code: ast.Module, used: set[str]) -> list[str]:
    """Some tests use a module that only the reference imports."""
    imports = (node for node in code.body if isinstance(node, ast.Import))
    return [ast.unparse(node) for node in imports if any((name.asname or name.name) in used for name in node.names)]


def _parse(source: str, row: Row) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):  # many references have escapes such as "\w"
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{row.where}: the code or a test is not Python ({error}). Mend or remove the row.") from None
