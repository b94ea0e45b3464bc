"""The tests' process. It runs the task's own code only, and writes the result out of the solution's reach."""

import builtins
import dis
import json
import marshal
import os
import random
import sys
import traceback
import warnings
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Literal, NoReturn

from etude.envs.code.assembly import assemble, compile_field, compile_starter
from etude.envs.code.channel import TOO_DEEP, Channel, NotPlainError, containers, pack, unpack
from etude.sandbox.jobs import ANSWER, REQUEST

Result = tuple[str, str, int]
"""Its kind, its feedback, and the line of the test that failed or 0."""
Shown = Literal["all", "statements", "none"]
"""The calls whose changes to their arguments the tests see. A statement's result is dropped, or must be None."""
Changed = Literal["nothing", "emptied", "other"]
"""What the calls did to their arguments. `emptied` is where they did nothing else."""

_PLAIN = "Only plain values pass between the tests and the function: numbers, text, lists, tuples, sets and dicts."
_LIBRARY_TYPES = {"Match", "generator", "dict_keys", "dict_values", "dict_items", "ndarray", "function"}
_LEFT = ("wrong", "The code ends its process before the tests finish.")
_MEDDLED = ("channel", "The code writes to the grader's channel, or returns a value of over 64 MB.")
_FILENAME = "<tests>"
_LONGEST_FEEDBACK = 500


def main() -> None:
    os.dup2(nowhere := os.open(os.devnull, os.O_WRONLY), 2)  # what a test prints must not reach the server's memory
    os.close(nowhere)
    warnings.simplefilter("ignore")
    random.seed(0)
    answer = Path(ANSWER).absolute()
    shown, *request = json.loads(Path(REQUEST).read_bytes())
    with closing(Channel()) as channel:
        kind, feedback, line = _check(solution := _FunctionProxy(channel, shown), *request)
    answer.write_text(json.dumps([solution.changed, kind, feedback[:_LONGEST_FEEDBACK], line]))


class _Fault(BaseException):
    """Ends the tests."""


class _FunctionProxy:
    """What the tests call in place of the function.

    Once the solution has been given an input, no text of its choosing enters the feedback: it could be the input.
    """

    def __init__(self, channel: Channel, shown: Shown) -> None:
        self._channel, self._shown = channel, shown
        self._source = ""
        self.calls = 0
        self.changed: Changed = "nothing"
        self.raised: tuple[Exception, int] | None = None
        self.fault: tuple[str, str] | None = None
        """Its kind and feedback. The first one stands, even if an `except` in a test catches the `_Fault`."""

    def load(self, pieces: Sequence[str], starter: str, compiled_starter: CodeType, entry_point: str) -> None:
        """The reply is compiled here, and never run: a new process would take several times as long over it."""
        try:
            program = assemble(pieces, starter, entry_point)
        except SyntaxError as error:
            self._exchange((compiled_starter, compiled_starter, entry_point))  # see that it started
            place = f", at `{error.text.strip()}`" if error.text and error.text.strip() else ""
            self._stop("format", f"The reply is not valid Python: {error.msg}{place}.")
        self._source = program.source
        match self._exchange((compiled_starter, program.code, entry_point)):
            case ("ready",):
                pass
            case ("missing",):
                self._stop("format", f"The reply does not define the function `{entry_point}`.")
            case ("raised", str(kind), str(message), int(line)):
                self._stop(*self.blame("Loading the code", _exception(kind, message), line, f": {message[:200]}"))
            case _:
                self._stop(*_MEDDLED)

    def __call__(self, *args: object, **kwargs: object) -> object:
        self.calls += 1
        try:
            plain: Any = unpack(pack(args, kwargs))
        except NotPlainError as error:
            if self.changed != "nothing" and str(error) == TOO_DEEP:
                self._stop("wrong", "The function leaves an argument that holds itself, or is nested too deeply.")
            self._stop("error", f"the tests give the function a {error}. {_PLAIN}")
        caller = sys._getframe(1)
        if self._shown == "none" or (self._shown == "statements" and not _is_statement(caller.f_code, caller.f_lasti)):
            args, kwargs = plain
        match self._exchange(plain, [*containers((*args, *kwargs.values()))]):
            case ("returned", value, list(changes)):
                self._change(changes)
                return value
            case ("raised", str(kind), str(message), int(line), list(changes)):
                self._change(changes)
                self.raised = (_exception(kind, message), line)
                raise self.raised[0]
            case ("object", str(kind)):
                known = kind in _LIBRARY_TYPES or hasattr(builtins, kind) or kind in self._source
                fault = ("wrong", f"The function returns {f'a `{kind}`' if known else 'an object'}. {_PLAIN}")
            case _:
                fault = _MEDDLED
        return self._stop(*fault)

    def blame(self, subject: str, error: Exception, line: int, message: str = "") -> tuple[str, str]:
        lines = self._source.split("\n")
        place = f" at `{lines[line - 1].strip()}`" if 0 < line <= len(lines) else ""
        kind = "memory" if isinstance(error, MemoryError) else "wrong"
        return kind, f"{subject} raises {type(error).__name__}{place}{message}."

    def _change(self, changes: Sequence[object]) -> None:
        for change in changes:
            match change:
                case (list() as container, list() as content):
                    container[:] = content
                case (dict() as container, dict() as content) | (set() as container, set() as content):
                    container.clear()
                    container.update(content)
                case _:
                    self._stop(*_MEDDLED)
            self.changed = "other" if content or self.changed == "other" else "emptied"

    def _exchange(self, message: Any, given: Sequence[object] = ()) -> object:
        try:
            with suppress(BrokenPipeError):
                self._channel.send(marshal.dumps(message))
            return unpack(self._channel.receive(), given)
        except EOFError:
            fault = _LEFT
        except (ValueError, MemoryError):
            fault = _MEDDLED
        return self._stop(*fault)

    def _stop(self, kind: str, feedback: str) -> NoReturn:
        self.fault = self.fault or (kind, feedback)
        raise _Fault


def _check(solution: _FunctionProxy, pieces: Sequence[str], tests: str, starter: str, entry_point: str) -> Result:
    try:
        _run(solution, pieces, tests, starter, entry_point)
    except BaseException as error:
        return (*solution.fault, 0) if solution.fault else _explain(error, solution)
    if solution.fault:
        return (*solution.fault, 0)
    return ("pass", "", 0) if solution.calls else ("error", f"the tests never call {entry_point}", 0)


def _run(solution: _FunctionProxy, pieces: Sequence[str], tests: str, starter: str, entry_point: str) -> None:
    names: dict[str, Any] = {"__name__": "tests"}
    exec(compiled := compile_starter(starter), names)
    solution.load(pieces, starter, compiled, entry_point)
    names[entry_point] = solution
    exec(compile_field(tests, "tests"), names)
    for name, test in list(names.items()):
        if name.startswith("test_") and isinstance(test, FunctionType) and not test.__code__.co_argcount:
            test()


def _explain(error: BaseException, solution: _FunctionProxy) -> Result:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == _FILENAME]
    line = lines[-1] if lines else 0
    if not solution.calls:
        hint = f" They cannot use the solution's classes or variables. {_PLAIN}" if isinstance(error, NameError) else ""
        return "error", f"the tests fail before they call the function: {type(error).__name__}: {error}.{hint}", line
    if solution.raised and solution.raised[0] is error:
        return (*solution.blame("The function", *solution.raised), line)
    return "wrong", "The function runs, but gives a wrong result in a hidden test.", line


@lru_cache(maxsize=1024)
def _is_statement(code: CodeType, call: int) -> bool:
    after = (step.opname for step in dis.get_instructions(code) if step.offset > call and step.opname != "EXTENDED_ARG")
    return next(after, "").endswith(("POP_TOP", "IF_NONE"))


def _exception(kind: str, message: str) -> Exception:
    """A StopIteration would end a test's loop early, as if all were well."""
    named = getattr(builtins, kind, None)
    if isinstance(named, type) and issubclass(named, Exception) and named is not StopIteration:
        with suppress(TypeError):  # a few want more than a message
            return named(message)
        return _exception(named.__mro__[1].__name__, message)
    return RuntimeError(message)
