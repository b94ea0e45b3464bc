"""What the model is shown: the spec, the context files, the task, and how to reply."""

from pathlib import PurePosixPath

from etude.envs.repo.actions import Delete, Replace, Write, spell
from etude.envs.repo.problem import Problem
from etude.files.markdown import fenced

_FORMS = (
    "Reply with your changes, in any number of these forms, or as a unified diff.",
    spell(Replace("path/to/file.py", "lines as they are now, which occur once\n", "lines to put in their place\n")),
    spell(Write("path/to/new.py", "the whole file\n")),
    spell(Delete("path/to/old.py")),
)


def write_prompt(problem: Problem, spec: str, request: str) -> str:
    files = [f"{path}\n{fenced(_text(problem, path), _language(path))}" for path in problem.context]
    return "\n\n".join(filter(None, [spec.strip(), *files, *_FORMS, request, _rules(problem)]))


def write_request(problem: Problem, spec: str, request: str) -> str:
    """For an agent that has the files."""
    start = f"Start from: {', '.join(problem.context)}. " if problem.context else ""
    where = f"The repository is in the current folder. Make your changes there. {start}{_rules(problem)}"
    return "\n\n".join(filter(None, [spec.strip(), request, where]))


def _rules(problem: Problem) -> str:
    allowed = "" if problem.editable == ("*",) else f"You may change only: {', '.join(problem.editable)}. "
    return f"{allowed}Leave the tests and their configuration as they are."


def _text(problem: Problem, path: str) -> str:
    return (problem.read(path) or "").replace("\r\n", "\n").removesuffix("\n")


def _language(path: str) -> str:
    return "python" if PurePosixPath(path).suffix == ".py" else ""
