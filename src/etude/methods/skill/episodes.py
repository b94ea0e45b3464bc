"""Attempts as episodes: one request each, and the work on it, without what the skill itself added to the prompt."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from etude.collect.solutions import on_first_prompt
from etude.core.attempts import Attempt, Transcript
from etude.core.messages import Message
from etude.core.skill import Skill
from etude.data.imports import IMPORT
from etude.data.targets import by_task
from etude.logs.conversation import INTERRUPTION
from etude.models.wrappers import without_examples
from etude.project.context import ProjectContext

Sign = Literal["interrupted", "corrected", "moved on"]

_CORRECTION = re.compile(
    r"^\W*(no(pe)?\s*([,.!:;]|$)|(wait|stop|hold on|actually)\s*[,.!]|wrong\b|not (that|quite|like)\b|undo\b|revert\b)"
    r"|\b(that|this|it)(['\u2019]s| is| was) (wrong|incorrect|not (right|correct|what))\b"
    r"|\b(did|does|is)( not|n['\u2019]?t) work|\bstill (fail|broken|wrong|not\b|does)|\btry again\b"
    r"|\byou (forgot|missed|broke|ignored|misunderstood|did(n['\u2019]?t| not)|should(n['\u2019]t| not)? have)\b"
    r"|\bi (said|told you|asked (you|for)|meant)\b|\bwhy did you\b",
    re.IGNORECASE,
)
_OPENING = 200
"""A person objects at the start of a message. Further on, the same words belong to what they have pasted."""
_TELLING = 40


@dataclass(frozen=True, slots=True)
class Episode:
    attempt: Attempt
    sign: Sign | None = None
    """What the person did next, in a conversation without a verdict."""
    reaction: str = ""
    """What they said next."""
    request: int = 0
    """Which of the conversation's requests it works on. A correction goes on with the one before."""

    @property
    def task(self) -> str:
        return f"{self.attempt.task_id}#{self.request}" if self.request else self.attempt.task_id or ""

    @property
    def stored(self) -> str:
        """The id of its attempt in the store. The pieces of an imported conversation are numbered as its retries."""
        return replace(self.attempt, retry=0).id if self.attempt.origin == "imported" else self.attempt.id

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple(said for one in self.attempt.transcript.as_sampled for said in (*one.prompt, *one.turns))


def never_used(skill: Skill) -> str:
    return (
        f"no request in the logs is seen to use the skill {skill.name!r}. Import logs that do, or remove skill under "
        "[model] to learn a new one from all of them"
    )


def episodes(attempts: Sequence[Attempt], skill: Skill, used: Skill | None) -> list[Episode]:
    """Collected attempts were shown `skill`. Imported ones count from the request at which `used` was first used."""
    made = by_task(attempt for attempt in attempts if attempt.origin != "imported" and attempt.transcript.as_sampled)
    found = [Episode(_bare(on_first_prompt(attempt, tries), skill)) for tries in made for attempt in tries]
    return found + [one for attempt in attempts if attempt.origin == "imported" for one in split(attempt, used)]


def is_correction(text: str) -> bool:
    """A guess from English wording."""
    return bool(_CORRECTION.search(text[:_OPENING]))


def first_use(messages: Iterable[Message], skill: Skill) -> int | None:
    """The index of the message that calls the skill, opens it or holds its text. A list of skills is no use of one."""
    name, text = re.escape(skill.name), " ".join(skill.instructions.split())[:_OPENING]
    called = re.compile(rf'"(skill|command|name)":\s*"/?([\w-]+:)?{name}"')
    opened = re.compile(rf"(?<![\w-]){name}[/\\]+SKILL\.md", re.IGNORECASE)
    typed = re.compile(rf"(^/([\w-]+:)?|(?<!\S)\$){name}(?![\w/-])")
    loaded = re.compile(
        rf"<command-name>/?([\w-]+:)?{name}</command-name>|^\s*<skill>\s*<name>{name}</name>"
        rf"|^Base directory for this skill: .*[/\\]{name}\s*$",
        re.MULTILINE,
    )

    def uses(message: Message) -> bool:
        if message.role == "assistant":
            calls = message.tool_calls
            by_name = any("skill" in call.name.lower() and called.search(call.arguments) for call in calls)
            return by_name or any(map(opened.search, [message.text, *(call.arguments for call in calls)]))
        named = (typed if message.speaker == "human" else loaded).search(message.text)
        return bool(named) or (len(text) >= _TELLING and text in " ".join(message.text.split()))

    return next((index for index, message in enumerate(messages) if uses(message)), None)


def _bare(attempt: Attempt, skill: Skill) -> Attempt:
    """Of an agent's attempt, the first conversation takes the place of what the program was asked and printed."""

    def bare(conversation: Transcript) -> Transcript:
        prompt = (
            replace(one, text=one.text.removesuffix(skill.instructions).strip()) if one.role == "system" else one
            for one in without_examples(conversation.prompt)
        )
        return replace(conversation, prompt=tuple(one for one in prompt if one.text or one.role != "system"))

    whole, said = attempt.transcript, tuple(map(bare, attempt.transcript.as_sampled))
    return replace(
        attempt, transcript=replace(said[0], finish=whole.finish, conversations=whole.conversations and said)
    )


def split(attempt: Attempt, skill: Skill | None) -> Iterator[Episode]:
    """An imported conversation, cut at each human request. A graded one stays whole, as its verdict is about all."""
    messages = (*attempt.transcript.prompt, *attempt.transcript.turns)
    if (used := first_use(messages, skill) if skill else 0) is None:
        return
    if attempt.verdict:
        prompt = tuple(message for message in attempt.transcript.prompt if message.role != "system")
        yield Episode(replace(attempt, transcript=replace(attempt.transcript, prompt=prompt)))
        return
    starts = [index for index, message in enumerate(messages) if message.speaker == "human"]
    context: tuple[Message, ...] = ()
    asked = 0
    for number, (start, end) in enumerate(pairwise([*starts, len(messages)]), start=1):
        request, *turns = messages[start:end]
        if not (replies := [turn for turn in turns if turn.role == "assistant"]):
            continue
        reaction = messages[end].text if end < len(messages) else ""
        prompt = (*context, request) if is_correction(request.text) else (request,)
        asked += len(prompt) == 1
        if end > used:
            piece = replace(attempt, retry=number, transcript=Transcript(prompt, tuple(turns)))
            yield Episode(piece, _sign(turns, reaction), reaction, asked)
        context = (prompt[0], Message("assistant", replies[-1].answer))


def _sign(turns: Sequence[Message], reaction: str) -> Sign | None:
    if INTERRUPTION in turns:
        return "interrupted"
    return "corrected" if is_correction(reaction) else "moved on" if reaction else None


def own_skill(context: ProjectContext) -> Skill | None:
    digest = context.provider.own_skill(context.config.model)
    return context.provider.skills.get(digest) if digest else None


def imported(context: ProjectContext) -> list[Attempt]:
    runs = [run.id for run in context.store.runs.all() if run.kind == IMPORT]
    return [attempt for run in runs for attempt in context.store.attempts.of_run(run)]
