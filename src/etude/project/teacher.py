"""What the teacher has said so far, wherever it is stored, and its replies as the references of tasks without any."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from etude.core.attempts import Attempt, Transcript
from etude.core.conversations import calls_in
from etude.core.environment import Environment, Opening
from etude.core.hashing import digest
from etude.core.messages import Message, ToolSpec
from etude.core.tasks import Task
from etude.envs.answer.environment import AnswerEnvironment
from etude.envs.call.environment import CallEnvironment
from etude.envs.call.matching import as_call
from etude.envs.call.tools import entries
from etude.envs.openings import preview
from etude.envs.tools import Toolbox
from etude.rollout.grading import shapes_prompt
from etude.store.runs import SERVE, TEACH
from etude.store.store import Store
from etude.tasks.guess_grading import items_of
from etude.tasks.table import as_json, as_label
from etude.tasks.teachers_form import LONGEST_LABEL, as_object, is_sentence_around, label_key, labels_in

COMPARABLE = ("answer", "call", "rubric")
"""The environments in which any reply can serve as a reference."""
AGAIN = "again"
"""The field of a task with the teacher's further recorded replies."""


class TeachersReplies:
    """Those in the task file, those that `distill` bought, and those that `serve` recorded, in that order.

    The teacher is known by its name, so that a new address loses nothing. Only whole replies count.
    """

    def __init__(self, store: Store, environment: Environment, name: str | None, in_file: bool) -> None:
        self._store, self._environment, self._name, self._in_file = store, environment, name, in_file
        self._requests: dict[str, tuple[str, Transcript]] = {}
        self.refresh()

    def refresh(self) -> None:
        policies = (one.policy for one in self._store.policies.all())
        own = {one.id for one in policies if one.model == self._name and not (one.adapter or one.learned)}
        runs = [run for run in self._store.runs.all() if run.settings.get("policy") in own]
        self.bought, self.served = (defaultdict[str, list[Attempt]](list) for _ in range(2))
        for one in self._whole([run.id for run in runs if run.kind == TEACH]):
            self.bought[str(one.task_id)].append(one)
        for one in self._whole([run.id for run in runs if run.kind == SERVE]):
            self.served[_key(one.transcript.prompt, one.transcript.tools)].append(one)

    def key(self, task: Task) -> str:
        """Equal for tasks that ask the same."""
        return self._request(task)[0]

    def request(self, task: Task) -> Transcript:
        """What a model is sent. It has no turns."""
        return self._request(task)[1]

    def to(self, task: Task) -> list[Message]:
        """The task must be as its file has it."""
        cells = (task.reference, *(task.fields.get(AGAIN) or ())) if self._in_file else ()
        return [*(self.recorded(cell) for cell in cells if cell is not None), *self.stored(task)]

    def stored(self, task: Task) -> list[Message]:
        key = self.key(task)
        return [one.transcript.turns[-1] for one in (*self.bought.get(key, ()), *self.served.get(key, ()))]

    def recorded(self, cell: object) -> Message:
        """The reply that a cell of the task file holds."""
        if not isinstance(self._environment, CallEnvironment) or (calls := entries(cell)) is None:
            return Message("assistant", as_label(cell))
        made = (as_call(str(call.get("name")), call.get("arguments") or {}, at) for at, call in enumerate(calls))
        return Message("assistant", tool_calls=tuple(made))

    def _request(self, task: Task) -> tuple[str, Transcript]:
        if task.id not in self._requests:
            opening = Opening(task.messages)
            if shapes_prompt(self._environment):
                opening = preview(self._environment, task)
            request = Transcript(tuple(opening.messages), (), Toolbox(opening.tools).specs)
            self._requests[task.id] = _key(request.prompt, request.tools), request
        return self._requests[task.id]

    def _whole(self, runs: Sequence[str]) -> Iterator[Attempt]:
        """An episode, call by call. Feedback may have failed one that was served."""
        for run in runs:
            for one in self._store.attempts.of_run(run):
                for number, call in enumerate(calls_in(one.transcript)):  # so that each has an id of its own
                    if call.finish == "stop" and call.turns and one.outcome in ("pass", None):
                        yield replace(one, transcript=call, retry=one.retry + number)


class StandIns:
    """Makes replies into references that the environment can grade by. Labels are those of the `examples`."""

    def __init__(self, environment: Environment, examples: Sequence[Message]) -> None:
        self._environment = environment
        self._match = environment.settings.match if isinstance(environment, AnswerEnvironment) else None
        texts = [one.answer for one in examples] if self._match in ("choice", "set") else []
        self._labels = labels_in(texts, self._match == "set")

    def task(self, task: Task, reply: Message) -> Task | None:
        """None where the reply lacks the form of the rest."""
        fields = {name: value for name, value in task.fields.items() if name != AGAIN}
        reference: object = reply.answer
        if isinstance(self._environment, CallEnvironment):
            reference = [{"name": call.name, "arguments": call.parsed_arguments()} for call in reply.tool_calls]
            if any(call.parsed_arguments() is None for call in reply.tool_calls):
                return None
        elif self._match == "json":
            reference = as_object(reply.answer)
        elif self._match in ("choice", "set"):
            labels = {label_key(one): one for one in fields.get("choices") or ()} or self._labels
            if not (own := self._labels_of(task, reply.answer, labels)):
                return None
            reference = own if self._match == "set" else own[0]
            fields["choices"] = list(dict.fromkeys([*labels.values(), *own]))
        with suppress(ValueError):
            self._environment.validate(made := replace(task, reference=reference, fields=fields))
            return made if reference not in (None, "") else None
        return None

    def served(self, request: Transcript, reply: Message) -> Task | None:
        """For a client's request."""
        tools = {"tools": [tool.to_chat() for tool in request.tools]} if request.tools else {}
        return self.task(Task("served", request.prompt, fields=tools), reply)

    def _labels_of(self, task: Task, reply: str, labels: Mapping[str, str]) -> list[str]:
        """A label that train lacks stays as it is, so that no student can agree with it."""
        said = items_of(as_json(reply)) if self._match == "set" else [reply]
        if all(label_key(one) in labels for one in said):
            return [labels[label_key(one)] for one in said]
        if labels and self._match == "choice":
            probe = replace(task, reference=next(iter(labels.values())), fields={"choices": list(labels.values())})
            read = self._environment.grade(probe, Transcript(task.messages, (Message("assistant", reply),)))
            if (named := read.details.get("labels")) and is_sentence_around(named[0], reply):
                return list(named)
        short = all(0 < len(one) <= LONGEST_LABEL for one in said)
        return [labels.get(label_key(one), one) for one in said] if short else []


def _key(messages: Sequence[Message], tools: Sequence[ToolSpec]) -> str:
    said = [(one.role, one.text, [(call.name, call.arguments) for call in one.tool_calls]) for one in messages]
    return digest(said, sorted(tool.name for tool in tools))[:16]
