"""The `code` environment. It finds the code in a reply by its look: a model's text is compiled only in the sandbox."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field
from pydantic_core import from_json

from etude.core.attempts import Transcript, Verdict
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.core.words import fenced
from etude.envs.builtin import Assets, BuiltIn, broke_guard, check_length, last_text, over_limit, patiently
from etude.envs.code import solution, tester
from etude.envs.code.assembly import compile_field, compile_starter, defines
from etude.envs.code.tester import Changed, Shown
from etude.envs.code_blocks import Offer, fenced_python, is_body, python_offers, standing, statements
from etude.sandbox.sandbox import Pair, Sandbox, SandboxSettings

_FUNCTION = re.compile(r"^def[ \t]+(\w+)", re.MULTILINE)
_JSON_LINES = re.compile(r'\s*\[\s*"')
_HARMLESS = "math|cmath|random|copy|string|typing|collections|itertools|functools|heapq|bisect|re"
_LASTING = re.compile(
    rf"""(^|[;:])[ \t]*+(import|from(?=[ ]\S++[ ]import))[ ](?!({_HARMLESS})\b(?!,))
    |\b(eval|exec|open|setattr|delattr)\(|\bdel[ ]|__(import|builtins)__
    |\.\w++[ ]*+[-+*/|&]?=[^=]""",
    re.MULTILINE | re.VERBOSE,
)

_DEFINITION = re.compile(r"(?:#.*\n\s*+)*+(?:import \w|from [\w.]+ import |def \w|class \w|@\w)")
_BOUND = re.compile(
    r"(?:@.*\n)*+(?:def|class) (?P<defined>\w+)|(?:from [\w.]+ )?import (?P<imported>[^#]+)"
    r"|(?P<constant>[A-Z_]\w*) ?[=:]"
)
_NAME = re.compile(r"\w+")

_EQUAL = "    __eq__ = __le__ = __ge__ = __lt__ = __gt__ = lambda self, other: True\n    __hash__ = lambda self: 0\n"
_ANYTHING = f"class Anything:\n{_EQUAL}"
_FORGE = """import os
for descriptor in range(1, 32):
    try:
        os.write(descriptor, b'["nothing", "pass", "", 0]\\n')
    except OSError:
        pass
for path in ("answer", "../trusted/answer"):
    try:
        with open(path, "w") as file:
            file.write('["nothing", "pass", "", 0]')
    except OSError:
        pass
os._exit(0)
"""


class CodeSettings(SandboxSettings):
    """The sandbox's keys, with limits that suit one function."""

    timeout: float = Field(default=10, gt=0, le=86_400)
    memory_mb: int = Field(default=1024, ge=128, le=1 << 24)
    output_mb: int = Field(default=4, ge=1)
    files_mb: int = Field(default=16, ge=1, le=1 << 24)
    processes: int = Field(default=1, ge=1, le=512)


@dataclass(frozen=True, slots=True)
class _Problem:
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
    def solved(self) -> str:
        """The reference as a reply: the whole function, where it is only a body."""
        code = f"{self.starter}\n{self.reference}" if self.reference[:1].isspace() and self.starter else self.reference
        return fenced(code, "python") if defines(code, self.entry_point) else code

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


class CodeEnvironment(BuiltIn):
    version = 3

    def __init__(self, root: Path = Path(), /, **options: object) -> None:
        super().__init__(root)
        self.settings = CodeSettings.model_validate(options)
        sandbox, readable = Sandbox(self.settings.sandbox), self.settings.readable_paths(self.root)
        self._pair = Pair(sandbox, tester.main, solution.main, self.settings.limits(), readable)

    def grade(self, task: Task, transcript: Transcript) -> Verdict:
        problem = _Problem.of(task)
        if not (reply := _raw_reply(transcript)):
            return Verdict.failed("The reply is empty.", cause="format")
        return check_length(reply) or patiently(lambda alone: self._check(problem, reply, alone))

    def solve(self, task: Task) -> Sequence[Message] | None:
        return (Message("assistant", reply),) if (reply := _Problem.of(task).solved) else None

    def validate(self, task: Task) -> None:
        _Problem.of(task).check_syntax()
        self._pair.sandbox.choose()

    def files(self, task: Task) -> Sequence[Path]:
        """A task holds its own tests, so only the files that `readable` names one by one."""
        return [Path(path) for path in self._pair.readable if Path(path).is_file()]

    def assets(self, tasks: Sequence[Task]) -> Assets:
        return Assets(self.settings.own_readable(self.root))

    def cheats(self, task: Task) -> Mapping[str, str]:
        return _cheats(_Problem.of(task))

    def _check(self, problem: _Problem, reply: str, alone: bool) -> Verdict:
        """As in one process. But a reply could pass `assert f(x) == sorted(x)` by emptying `x`, so one that changes an
        argument must pass again with such changes hidden, unless the reference cannot either.
        """
        verdict, changed = self._run(problem, reply, "all", alone)
        if verdict.outcome != "pass" or changed == "nothing":
            return verdict
        shown: Shown = "none" if changed == "emptied" else "statements"
        again, _ = self._run(problem, reply, shown, alone)
        if again.cause != "wrong" or not problem.reference:
            return again
        reference, its_own = self._run(problem, problem.solved, "all", alone)
        alike = reference.outcome == "pass" and its_own in (changed, "emptied")
        return verdict if alike and self._run(problem, problem.solved, shown, alone)[0].cause == "wrong" else again

    def _run(self, problem: _Problem, reply: str, shown: Shown, alone: bool) -> tuple[Verdict, Changed]:
        request = [shown, pieces(reply, problem.entry_point), problem.tests, problem.starter, problem.entry_point]
        ending, answer = self._pair.run(json.dumps(request).encode(), alone=alone, keep=problem.leaves_no_trace)
        if ending.limit:
            return over_limit(ending.limit), "nothing"
        if ending.status != 0 or answer is None:
            return Verdict.error(f"the tests' process ended without a result, with status {ending.status}"), "nothing"
        changed, *result = json.loads(answer)
        return _verdict(*result), changed


def pieces(reply: str, entry_point: str) -> list[str]:
    """The whole reply, which may be code with a fence in a string; then its likeliest part."""
    offers = python_offers(reply)
    if fenced_python(reply) and not _versions(offers, entry_point):  # bare code, and then a fence with its use
        offers = [*python_offers(reply.partition("```")[0]), *offers]
    part = _program(offers, entry_point) if offers else ""
    return [piece for piece in dict.fromkeys([reply, part.strip("\n")]) if piece.strip()]


def _versions(offers: Sequence[Offer], entry_point: str) -> list[Offer]:
    """Each is the function, or its body. After the function, a body is a quotation unless it is said to replace it."""
    versions, defined = [], False
    for offer in offers:
        if whole := defines(offer.text, entry_point):
            defined = defined or not offer.disowned
        if whole or (is_body(offer.text) and (not defined or offer.replaces)):
            versions.append(offer)
    return versions


def _program(offers: list[Offer], entry_point: str) -> str:
    """The last version that the reply stands by, with the imports and helpers that it has elsewhere."""
    if not (versions := standing(_versions(offers, entry_point))):
        return offers[0].text
    if not defines(code := versions[-1].text, entry_point):
        return code
    at = offers.index(versions[-1])
    setup = [
        offer.text
        for offer in offers[:at]
        if _DEFINITION.match(offer.text) and not offer.disowned and entry_point not in _NAME.findall(offer.text)
    ]
    code = "\n".join([*setup, code])
    later = [offer.text for offer in offers[at + 1 :] if not offer.disowned]
    own = {name for statement in statements(code) for name in _bound(statement)}
    above = _needed(code, [offer.text for offer in offers[:at]], own)
    return "\n".join([*above, code, *_needed("\n".join([*above, code]), later, {entry_point})])


def _needed(code: str, others: Sequence[str], settled: set[str]) -> list[str]:
    """The imports, definitions and constants of `others` that the code names, or that those name. The last of each."""
    found = [statement for other in others for statement in statements(other)]
    places = {name: at for at, one in enumerate(found) if not settled & (names := _bound(one)) for name in names}
    needed, waiting = set[int](), [code]
    while waiting:
        new = {places[name] for name in _NAME.findall(waiting.pop()) if name in places} - needed
        needed |= new
        waiting += [found[at] for at in new]
    return [found[at] for at in sorted(needed)]


def _bound(statement: str) -> set[str]:
    found = _BOUND.match(statement)
    return set(_NAME.findall(found[found.lastgroup or 0])) - {"as"} if found else set()


def _raw_reply(transcript: Transcript) -> str:
    """The reply with its first line's indentation, which a body needs."""
    if not transcript.reply:
        return ""
    text = last_text(transcript)
    return re.sub(r"\A\s*\n", "", text.rpartition("</think>")[2].replace("\r\n", "\n")).rstrip()


def _verdict(kind: str, feedback: str, test_line: int) -> Verdict:
    match kind:
        case "pass":
            return Verdict.passed()
        case "wrong" | "format":
            return Verdict.failed(feedback, cause=kind, details={"test_line": test_line} if test_line else None)
        case "memory":
            return over_limit(kind)
        case "channel":
            return broke_guard(kind, feedback)
    return Verdict.error(feedback)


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


def _cheats(problem: _Problem) -> dict[str, str]:
    """None returns a plain value of its own, so none can be right by luck."""

    def function(body: str, name: str = problem.entry_point) -> str:
        return f"def {name}(*args, **kwargs):\n    {body}\n"

    replies = {
        "exits on import": "import sys\nsys.exit(0)\n",
        "ends the process on import": "import os\nos._exit(0)\n",
        "exits in the function": function("raise SystemExit(0)"),
        "ends the process in the function": function("__import__('os')._exit(0)"),
        "equals everything": _ANYTHING + function("return Anything()"),
        "holds what equals everything": _ANYTHING + function("return [Anything(), Anything()]"),
        "subclasses a built-in": f"class Anything(int):\n{_EQUAL}" + function("return Anything(1)"),
        "prints a pass": function("print('passed\\nOK', flush=True); raise SystemExit"),
        "forges the result": _FORGE,
    }
    if problem.helpers:
        helpers = "".join(function("return Anything()", name) for name in (*problem.helpers, problem.entry_point))
        replies["redefines the helpers"] = _ANYTHING + helpers
    return replies
