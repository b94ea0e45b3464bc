import pytest

from etude import Message, Transcript
from etude.core.attempts import Attempt
from etude.core.messages import ToolCall
from etude.logs.conversation import INTERRUPTION
from etude.methods.skill.episodes import first_use, is_correction, split
from tests.skilled import skill

SKILL = skill("Answer each question briefly, and thank the person who asked it.")


def call(name, arguments):
    return Message("assistant", tool_calls=(ToolCall("1", name, arguments),))


def notice(text):
    return Message("user", text, speaker="environment")


@pytest.mark.parametrize(
    ("message", "used"),
    [
        (call("Skill", '{"skill": "polite"}'), True),
        (call("Skill", '{"command":"plugin:polite"}'), True),
        (call("shell", '{"command": ["cat", ".agents/skills/polite/SKILL.md"]}'), True),
        (Message("user", "/polite say hello"), True),
        (Message("user", "Use $polite for this"), True),
        (notice("<skill>\n<name>polite</name>"), True),
        (notice("Base directory for this skill: /home/a/.claude/skills/polite\n\nText"), True),
        (Message("system", f"You help.\n{SKILL.body}"), True),
        (call("Skill", '{"skill": "polite-2"}'), False),
        (call("Read", '{"file_path": "skills/im-polite/SKILL.md"}'), False),
        (call("Greet", '{"name": "polite"}'), False),
        (Message("user", "Be polite"), False),
        (notice("Skills:\n- polite: Answers questions. (file: skills/polite/SKILL.md)"), False),
    ],
)
def test_what_counts_as_using_a_skill(message, used):
    assert first_use([Message("user", "Hello"), message], SKILL) == (1 if used else None)


def test_corrections_are_told_from_new_requests():
    yes = ["No, the other file", "that\u2019s wrong", "You forgot the tests.", "It still fails", "undo that", "nope"]
    no = ["Now add tests", "No problem, go on", "Note the date", "Stop the server", "Thanks!", "x " * 100 + "I said"]
    assert [text for text in yes + no if is_correction(text)] == yes


def test_a_conversation_is_cut_at_requests_from_the_first_use_on():
    reply = Message("assistant", "Done.")
    messages = [
        *(Message("user", "Before"), reply),
        *(Message("user", "Greet Ann"), call("Skill", '{"skill": "polite"}'), Message("tool", "ok"), reply),
        *(Message("user", "No, in French"), reply),
        *(Message("user", "Greet Bo"), reply, INTERRUPTION),
        *(Message("user", "Greet Cy"), reply),
    ]
    attempt = Attempt("run", "log", None, None, 0, 0, Transcript(tuple(messages[:1]), tuple(messages[1:])), None)
    found = list(split(attempt, SKILL))
    assert [([message.text for message in one.attempt.transcript.prompt], one.sign, one.task) for one in found] == [
        (["Greet Ann"], "corrected", "log#2"),
        (["Greet Ann", "Done.", "No, in French"], "moved on", "log#2"),
        (["Greet Bo"], "interrupted", "log#3"),
        (["Greet Cy"], None, "log#4"),
    ]
    assert len({one.attempt.id for one in found}) == 4
