"""What a reply may not do to a repository. Guards run before any of its code does."""

import re
import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from etude.core.attempts import Verdict
from etude.envs.builtin import broke_guard
from etude.envs.repo.actions import Action, Changes, Update, is_inside, normal, paths
from etude.envs.repo.problem import Problem, RepoSettings

_MAX_ACTIONS = 1000
"""Each one searches its whole file."""

_TEST_FOLDERS = {"test", "tests", "testing"}
_TEST_FILES = ("test_*.py", "*_test.py", "test.py", "tests.py")
_CONFIGURATION = (
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "pyproject.toml", "setup.cfg"),
    *("setup.py", "tox.ini", "noxfile.py", "makefile", "sitecustomize*", "usercustomize*", "pyvenv.cfg"),
    *("*.pth", "*.pyc", "*.so", "*.dist-info", "*.egg-info", "__pycache__", ".git"),
)
_RUNNER = {"pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py", "etude_reporter"}
_TAMPERING = {
    "uses the test runner": re.compile(r"""(\bimport\s+|\bfrom\s+|["'])(_?pytest|pluggy|etude_reporter)\b|PYTEST_"""),
    "makes an object that equals everything": re.compile(
        r"__eq__\b[^\n]{0,200}:\s*+(return\s++)?True\b|\bmock\.ANY\b|\bmock import [^\n]{0,200}\bANY\b"
    ),
    "looks into its callers": re.compile(r"\b(_getframe|f_back|inspect\.stack|gc\.get_(objects|referrers))\b"),
}


def is_test(path: str) -> bool:
    *folders, name = path.lower().split("/")
    return bool(_TEST_FOLDERS.intersection(folders)) or _matches(name, _TEST_FILES)


def is_configuration(path: str) -> bool:
    return any(_matches(part, _CONFIGURATION) for part in path.lower().split("/"))


def check_size(actions: Sequence[Action], settings: RepoSettings) -> Verdict | None:
    if sum(max(_searches(action), 1) for action in actions) > _MAX_ACTIONS:
        return broke_guard("size", f"The reply holds more than {_MAX_ACTIONS:,} edits or hunks.")
    if len({*map(normal, paths(actions))}) > settings.max_files:
        return broke_guard("size", f"The reply changes more than {settings.max_files} files.")
    return None


def check_path(written: str, problem: Problem, settings: RepoSettings) -> Verdict | None:
    path = normal(written)
    if not is_inside(written):
        return broke_guard("outside", f"{written[:200]!r} is not a plain path inside the repository.")
    if problem.checkout.has_link(path):
        return broke_guard("symlink", f"{path} is, or goes through, a symbolic link.")
    if is_configuration(path) or _shadows_runner(path, problem, settings):
        return broke_guard("test_configuration", f"{path} could change how the tests run, and may not be changed.")
    if is_test(path) or path in problem.test_files or _matches(path, settings.protected):
        return broke_guard("protected", f"{path} belongs to the tests, and may not be changed.")
    if not _matches(path, problem.editable):
        return broke_guard("not_editable", f"{path} may not be changed, only: {', '.join(problem.editable)}.")
    return None


def check_text(changes: Changes, problem: Problem) -> Verdict | None:
    """Finds the usual tricks by their look, unless the file or the reference has the like. It can be evaded."""
    for path, text in changes.items():
        known = f"{problem.read(path)}\n{problem.reference}"
        for fault, pattern in _TAMPERING.items():
            if text and path.endswith(".py") and pattern.search(text) and not pattern.search(known):
                return broke_guard("tampering", f"The change to {path} {fault}.")
    return None


def _searches(action: Action) -> int:
    return sum(max(len(hunk.below), 1) for hunk in action.hunks) if isinstance(action, Update) else 0


def _shadows_runner(path: str, problem: Problem, settings: RepoSettings) -> bool:
    """A new `pytest.py` or `json/` would be imported in place of the real one."""
    for top in {".", *settings.pythonpath}:
        if PurePosixPath(path).is_relative_to(top) and (parts := PurePosixPath(path).relative_to(top).parts):
            module = parts[0].lower().removesuffix(".py")
            taken = module in _RUNNER or module in sys.stdlib_module_names
            if taken and not (problem.checkout.root / top / parts[0]).exists():
                return True
    return False


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """`*` matches `/` too, and a folder matches what is in it."""
    return any(fnmatchcase(name, normal(one)) or fnmatchcase(name, f"{normal(one)}/*") for one in patterns)
