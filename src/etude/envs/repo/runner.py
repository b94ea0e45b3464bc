"""Runs a repository's tests on a fresh copy of it, in the sandbox, with the repository's own Python."""

import hmac
import json
import os
import secrets
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from etude.envs.repo.actions import Changes
from etude.envs.repo.copies import built_copies, installed_copies
from etude.envs.repo.problem import Checkout, RepoSettings
from etude.sandbox.jobs import Ending, Program
from etude.sandbox.program import VARIABLES, python_paths, readable_by
from etude.sandbox.sandbox import Sandbox
from etude.sandbox.scratch import scratch

_SIGNATURE_BYTES = 32
_MOST_BYTES = 64 << 20
_ASK = """import importlib.util, json, sys
print(json.dumps([bool(importlib.util.find_spec("pytest")), sys.prefix, sys.base_prefix]))"""
_PLUGIN = "etude_reporter"
_OPTIONS = f"-p {_PLUGIN} -p no:cacheprovider --rootdir=. --continue-on-collection-errors --tb=no"
_CANARY = "def test_it():\n    assert len('') == 1\n"


@dataclass(frozen=True, slots=True)
class Raised:
    test: str
    """The id of a test, or of a file that could not be imported. Empty for a `conftest.py`."""
    kind: str
    """The nearest built-in type."""
    message: str
    frames: Sequence[tuple[str, int]]
    """Files and lines, outermost first. Those of the repository are relative to it."""


@dataclass(frozen=True, slots=True)
class Report:
    outcomes: Mapping[str, str]
    """By test: passed, failed, skipped or not run."""
    errors: Sequence[Raised]

    @classmethod
    def read(cls, path: Path, key: str, repository: Path) -> Self | None:
        """None if it is empty or not the reporter's. Tested code may have put a link or a pipe there."""
        if path.is_symlink() or not path.is_file() or path.stat().st_size > _MOST_BYTES:
            return None
        data = path.read_bytes()
        signature, body = data[:_SIGNATURE_BYTES], data[_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, hmac.digest(key.encode(), body, "sha256")):
            return None
        outcomes, errors = json.loads(body)
        raised = [
            Raised(test, kind, message, [(file.removeprefix(f"{repository}/"), line) for file, line in frames])
            for test, kind, message, frames in errors
        ]
        return cls(outcomes, raised) if outcomes or raised else None

    @property
    def passed(self) -> list[str]:
        return [test for test, outcome in self.outcomes.items() if outcome == "passed"]

    def of(self, expected: Sequence[str]) -> dict[str, str]:
        """The outcome of every test that these ids stand for. An id that stands for none was not run."""
        found = {}
        for name in expected:
            if name in self.outcomes:
                found[name] = self.outcomes[name]
            else:
                inside = {
                    test: one for test, one in self.outcomes.items() if test.startswith((f"{name}::", f"{name}["))
                }
                found |= inside or {name: "not run"}
        return found


@dataclass(frozen=True, slots=True)
class Run:
    ending: Ending
    report: Report | None
    tampered: bool
    """A test's file changed during the run, or a test that cannot pass was reported as passed."""


@dataclass(frozen=True, slots=True)
class Interpreter:
    path: Path
    readable: tuple[str, ...]


class Runner:
    def __init__(self, settings: RepoSettings, project: Path) -> None:
        self.sandbox = Sandbox(settings.sandbox)
        self._settings = settings
        self._readable = settings.readable_paths(project)
        self._python = project / settings.python.expanduser() if settings.python else None

    def interpreter(self, checkout: Checkout) -> Interpreter:
        return _find_interpreter(checkout.root, self._python)

    def run(
        self,
        checkout: Checkout,
        changes: Changes,
        files: Sequence[str] = (),
        *,
        alone: bool = False,
        values: bool = False,
        secret: Sequence[str] = (),
    ) -> Run:
        """The tests in `files`, or without any, those that the command finds.

        With `values`, a failed `assert` tells its operands. pytest then starts about half as fast. No other copy of the
        `secret` files of the repository can be read.
        """
        key, canary = secrets.token_hex(), f"test_{secrets.token_hex(4)}.py"
        with scratch() as folder:
            copy = folder / "repository"
            checkout.copy(copy, {**changes, **dict.fromkeys(built_copies(checkout, secret))})
            if files:
                (copy / canary).write_text(_CANARY)
            _install_reporter(folder, key, [*files, canary] if files else [])
            before = _stamps(copy, files)
            program = self._program(folder, self.interpreter(checkout), values)
            program = replace(program, hidden=installed_copies(checkout, secret, readable_by(program)))
            ending = self.sandbox.run(program, self._settings.limits(), alone=alone)
            report = Report.read(folder / "report", key, copy)
            lied = report is not None and f"{canary}::test_it" in report.passed
            return Run(ending, report, lied or _stamps(copy, files) != before)

    def _program(self, folder: Path, python: Interpreter, values: bool) -> Program:
        name, *arguments = self._settings.command
        imports = (folder / "plugin", *(folder / "repository" / path for path in self._settings.pythonpath))
        variables = {
            "PATH": f"{python.path.parent}:{VARIABLES['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, imports)),  # ahead of an editable install of the checkout
            "PYTEST_ADDOPTS": _OPTIONS if values else f"{_OPTIONS} --assert=plain",
        }
        command = (str(python.path) if name == "python" else name, *arguments)
        return Program(command, str(folder), "repository", python.readable + self._readable, variables)


@cache
def _find_interpreter(repository: Path, named: Path | None) -> Interpreter:
    """The one named, or that of a virtual environment in the repository, or Etude's. Raises ValueError."""
    usual = (repository / folder / "bin" / "python" for folder in (".venv", "venv", "env"))
    path = named or next(filter(Path.exists, usual), Path(sys.executable))
    advice = "Set [env] python to the interpreter that runs the repository's tests"
    try:
        answer = subprocess.run([path, "-I", "-B", "-c", _ASK], capture_output=True, check=True, timeout=60).stdout
        has_pytest, *prefixes = json.loads(answer)
    except (OSError, subprocess.SubprocessError, ValueError):
        raise ValueError(f"{path} is not a Python that starts. {advice}") from None
    if not has_pytest:
        raise ValueError(f"{path} has no pytest. Install it there, or give the repository a .venv. {advice}")
    return Interpreter(path, python_paths(*prefixes))


def _install_reporter(folder: Path, key: str, files: Sequence[str]) -> None:
    (folder / "pytest.ini").touch()  # or pytest would look for one in the folders above, which it cannot read
    (plugin := folder / "plugin").mkdir()
    shutil.copyfile(Path(__file__).with_name("reporter.py"), plugin / f"{_PLUGIN}.py")
    (plugin / f"{_PLUGIN}.json").write_text(json.dumps([key, str(folder / "report"), files]))


def _stamps(copy: Path, files: Sequence[str]) -> list[tuple[int, int]] | None:
    """A program cannot set a file's time of change, so one that is changed and then restored still shows."""
    try:
        return [(status.st_ino, status.st_ctime_ns) for status in ((copy / file).lstat() for file in files)]
    except OSError:
        return None
