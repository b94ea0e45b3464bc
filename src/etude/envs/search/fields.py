"""What the environment reads from a task."""

from pydantic_core import from_json

from etude.core.tasks import Task
from etude.envs.search.markup import label


def question_of(task: Task) -> str:
    """Without the wording that a template put around it, where the task still has it apart."""
    question = task.fields.get("question")
    return question if isinstance(question, str) and question.strip() else task.prompt


def gold_of(task: Task) -> set[str]:
    return set(map(label, listed(task, "sources")))


def listed(task: Task, field: str) -> list[str]:
    """A list, one in JSON as a CSV cell holds it, or a single value. Raises ValueError for anything else."""
    value = task.fields.get(field)
    if isinstance(value, str) and value.lstrip().startswith("["):
        try:
            value = from_json(value)
        except ValueError:
            raise ValueError(f'"{field}" is not a JSON list, such as ["a.md", "b.md"]') from None
    items = value if isinstance(value, list) else [] if value is None else [value]
    if any(type(item) not in (str, int) for item in items):
        raise ValueError(f'"{field}" must be a list of texts')
    return [text for item in items if (text := str(item).strip())]
