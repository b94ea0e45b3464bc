"""Showing a skill to a chat model.

The instructions end the system message. Worked examples follow it as earlier turns, since small models get worse when
they are pasted into it. Those turns have the speaker `system`, which tells them from the task's own.
"""

from collections.abc import Sequence
from dataclasses import replace

from etude.core.messages import Message
from etude.core.skill import Skill
from etude.models.tool_tags import spell_unanswered


def show_skill(skill: Skill, messages: Sequence[Message]) -> tuple[Message, ...]:
    """Messages that hold the skill already, as those of a retry do, come back as they are."""
    start = next((index for index, message in enumerate(messages) if message.role != "system"), len(messages))
    system, rest = list(messages[:start]), messages[start:]
    if (text := skill.instructions) and not (system and system[-1].text.endswith(text)):
        system[-1:] = [Message("system", f"{system[-1].text}\n\n{text}" if system else text)]
    examples = () if rest and rest[0].speaker == "system" else map(spell_unanswered, skill.examples_for(rest))
    return (*system, *(replace(turn, speaker="system") for example in examples for turn in example), *rest)
