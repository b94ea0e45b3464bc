"""Decoding that is held to the labels, to a JSON schema, or to the tools. It teaches form, and nothing else."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from etude.core.environment import Environment
from etude.core.policy import Candidate, NothingToLearn, Policy
from etude.core.sampling import Constraint
from etude.core.tasks import Task
from etude.envs.answer.environment import AnswerEnvironment
from etude.envs.answer.expected import references_of
from etude.envs.call.environment import CallEnvironment
from etude.envs.function import FunctionEnvironment
from etude.methods.fitted import Fitted, training_on
from etude.methods.method import without_requests
from etude.models.wrappers import write_constraint
from etude.project.context import ProjectContext

_NEW_VALUES = 0.05
_NEW_VALUES_OF_A_FIELD = 0.01
_MOST_KEYS = 200
_NO_FORM = "the answers are no labels, JSON objects or calls"
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", type(None): "null"}


class ConstrainedDecoding(Fitted):
    has_curve = False

    @staticmethod
    def why_not(context: ProjectContext) -> str | None:
        model = context.config.model
        if reason := without_requests(context):
            return reason
        if (constraint := constraint_for(context.environment, context.learnable)) is None:
            return _NO_FORM
        if model.command:
            return "[model] is a command"
        return "a server holds calls to their schemas itself" if model.base_url and constraint.kind == "calls" else None

    def fit(self, number: int, policy: Policy, train: Sequence[Task], further: Sequence[Task]) -> Candidate:
        if (constraint := constraint_for(self.context.environment, [*train, *further])) is None:
            raise NothingToLearn(_NO_FORM)
        stored = self.context.provider.learned.write(partial(write_constraint, constraint))
        return Candidate(replace(policy, constraint=stored), training_on("constrained", policy, ()))


def constraint_for(environment: Environment, tasks: Sequence[Task]) -> Constraint | None:
    """The form that the tasks' answers share, if any."""
    if isinstance(environment, CallEnvironment):
        return Constraint("calls")
    if isinstance(environment, FunctionEnvironment):
        return repeated_answers(tasks)
    if not isinstance(environment, AnswerEnvironment) or environment.settings.extract:
        return None
    match environment.settings.match:
        case "json":
            references = [json.loads(references_of(task)[0]) for task in tasks]
            return Constraint("json", schema=json.dumps(schema_of(references)))
        case "choice" | "set" as kind:
            labels = _choices(tasks) or _closed(
                (one for task in tasks for one in environment.labels(task)), _NEW_VALUES
            )
            return Constraint("label" if kind == "choice" else "labels", labels) if labels else None
        case "text" | "exact":
            return repeated_answers(tasks)
    return None


def schema_of(values: Sequence[Any]) -> dict[str, Any]:
    """One that all the values meet. Only the keys that every object begins with are required, since order counts."""
    kinds: list[dict[str, Any]] = []
    if objects := [one for one in values if isinstance(one, dict)]:
        keys = dict.fromkeys(key for one in objects for key in one)
        fields = {key: schema_of([one[key] for one in objects if key in one]) for key in keys}
        first = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*objects, strict=False))]
        closed = {"properties": fields, "required": first, "additionalProperties": False}
        kinds.append({"type": "object"} | (closed if len(keys) <= _MOST_KEYS else {}))
    if lists := [one for one in values if isinstance(one, list)]:
        kinds.append({"type": "array", "items": schema_of([item for one in lists for item in one])})
    for name in sorted({_TYPES[type(one)] for one in values if type(one) in _TYPES}):
        texts = _closed((one for one in values if isinstance(one, str)), _NEW_VALUES_OF_A_FIELD)
        kinds.append({"type": name} | ({"enum": list(texts)} if name == "string" and texts else {}))
    return kinds[0] if len(kinds) == 1 else {"anyOf": kinds} if kinds else {}


def _choices(tasks: Sequence[Task]) -> tuple[str, ...]:
    """Those that all tasks offer, or else all their letters."""
    offered = dict.fromkeys(tuple(map(str.strip, task.fields.get("choices") or ())) for task in tasks)
    every = tuple(dict.fromkeys(choice for choices in offered for choice in choices))
    return every if len(offered) == 1 or all(len(choice) == 1 for choice in every) else ()


def repeated_answers(tasks: Sequence[Task]) -> Constraint | None:
    if not all(isinstance(task.reference, str | int) and str(task.reference).strip() for task in tasks):
        return None
    labels = _closed((references_of(task)[0] for task in tasks), _NEW_VALUES)
    return Constraint("label", labels) if labels else None


def _closed(values: Iterable[str], new: float) -> tuple[str, ...]:
    """The distinct values, if the chance of a new one is at most `new`. By Good-Turing, that is the share seen once."""
    counts = Counter(values)
    once = sum(count == 1 for count in counts.values())
    return tuple(sorted(counts)) if len(counts) > 1 and max(once, 0.5) <= new * counts.total() else ()
