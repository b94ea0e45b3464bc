"""Models that pass each request on to another, and add one thing to it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from etude.core.messages import Message, ToolSpec
from etude.core.sampling import Completion, Constrained, Constraint, Decoding, Meter, Model
from etude.core.skill import Skill
from etude.models.sampler.batch import Live
from etude.models.tool_tags import flatten, read_calls, spell_unanswered, turn_number

_CONSTRAINT = "constraint.json"


def show_skill(skill: Skill, messages: Sequence[Message]) -> tuple[Message, ...]:
    """The messages with the skill in them. Those that hold it already, as a retry's do, come back as they are.

    The instructions end the system message. Worked examples follow it as earlier turns, since small models get worse
    when they are pasted into it. Those turns have the speaker `system`, which tells them from the task's own.
    """
    start = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    system, rest = list(messages[:start]), messages[start:]
    if (text := skill.instructions) and not (system and system[-1].text.endswith(text)):
        system[-1:] = [Message("system", f"{system[-1].text}\n\n{text}" if system else text)]
    examples = () if rest and rest[0].speaker == "system" else map(spell_unanswered, skill.examples_for(rest))
    return (*system, *(replace(turn, speaker="system") for example in examples for turn in example), *rest)


def without_examples(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Without the earlier turns that a skill or an index of examples put in."""
    return tuple(message for message in messages if message.role == "system" or message.speaker != "system")


def read_constraint(folder: Path) -> Constraint:
    return TypeAdapter(Constraint).validate_json((folder / _CONSTRAINT).read_bytes())


def write_constraint(constraint: Constraint, folder: Path) -> None:
    (folder / _CONSTRAINT).write_bytes(TypeAdapter(Constraint).dump_json(constraint, indent=2))


@dataclass(frozen=True, slots=True)
class Wrapper:
    model: Model

    @property
    def capacity(self) -> int:
        return self.model.capacity


@dataclass(frozen=True, slots=True)
class MeteredModel(Wrapper):
    """For a model that sends no requests, and so does not count them itself. Each completion is one call."""

    meter: Meter

    @property
    def capacity(self) -> int:
        return self.meter.budget.in_flight(self.model.capacity, self.meter.model)

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        self.meter.spend(len(seeds))
        completions = await self.model.sample(messages, tools, decoding, seeds)
        for one in completions:
            self.meter.replied(one.prompt_tokens, one.completion_tokens)
        return completions


@dataclass(frozen=True, slots=True)
class SkilledModel(Wrapper):
    skill: Skill

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        sent = show_skill(self.skill, messages)
        return [replace(one, sent=sent) for one in await self.model.sample(sent, tools, decoding, seeds)]


@dataclass(frozen=True, slots=True)
class ConstrainedModel(Wrapper):
    """Requests of another kind than the constraint's stay free, as do those with a format of their own."""

    constraint: Constraint

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        if bool(tools) == (self.constraint.kind == "calls"):
            if not isinstance(decoding, Live):
                decoding = Constrained(**asdict(decoding), constraint=self.constraint)
            elif "response_format" not in decoding.options:
                # A server's labels come inside an object, of which a stream would show the rest.
                decoding = replace(decoding, constraint=self.constraint, stream=False)
        return await self.model.sample(messages, tools, decoding, seeds)


@dataclass(frozen=True, slots=True)
class TaggedTools(Wrapper):
    """Tags in a reply always count as calls. Unless `native`, the server sees tools and their results as text alone."""

    native: bool

    async def sample(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], decoding: Decoding, seeds: Sequence[int]
    ) -> list[Completion]:
        sent = (messages, tools) if self.native else (flatten(messages, tools), ())
        completions = await self.model.sample(*sent, decoding, seeds)
        return [
            _with_calls(one, turn_number(messages, decoding, seed)) if tools and not one.message.tool_calls else one
            for one, seed in zip(completions, seeds, strict=True)
        ]


def _with_calls(completion: Completion, turn: int) -> Completion:
    read = read_calls(completion.message.text, turn)
    return replace(completion, message=replace(completion.message, text=read.text, tool_calls=read.tool_calls))
