from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from etude import Message
from etude.core.skill import POINTER, Skill
from etude.methods.skill.asking import Answer
from etude.methods.skill.edits import Answers, Editor
from etude.methods.skill.patterns import Lesson
from etude.methods.skill.stages import Patch, diff
from tests.loopback import ChatServer
from tests.projects import etude
from tests.skilled import FRONT, HELPFUL, Script, skill, skill_project, write_files

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

TEXT = st.lists(st.sampled_from(["a", "b", "é", " ", "\n", "\n", "---", "# H", "name: polite", "\\1", "\u2028"]))
TEXT = TEXT.map("".join)
FRONTS = st.sampled_from([FRONT, "\ufeff" + FRONT, "--- \nname: a\ndescription: Use when: a --- b\n---\t\n"])
ENDS = st.sampled_from(["\n", "\r\n", "\r"])


def saved(text, end):
    return text.replace("\n", end).encode()


def patched(before, old="", new="", **fields):
    return Patch("mitigate_failure", before.digest, "An edit.", old, new, **fields).apply(before)


@pytest.mark.slow
@seeded
@given(FRONTS, TEXT, TEXT, TEXT, TEXT, ENDS)
def test_a_patch_changes_its_passage_and_no_other_byte(front, above, passage, below, new, end):
    old = f"<{passage}>"
    before = Skill({"SKILL.md": saved(front + above + old + below, end), "notes.bin": b"\xff"})
    expected = before.files | {"SKILL.md": saved(front + above + new + below, end)}
    assert patched(before, old, new).files == expected


@seeded
@given(FRONTS, TEXT, TEXT.filter(bool), st.sampled_from(["", "X"]), ENDS)
@example(FRONT, "a\nb", "a\n\nb", "X", "\r\n")
def test_a_patch_applies_only_where_its_passage_is_in_the_body_once(front, body, old, new, end):
    before = Skill({"SKILL.md": saved(front + body, end)})
    try:
        after = patched(before, old, new)
    except ValueError as error:
        after = str(error)
    if sum(body.startswith(old, start) for start in range(len(body))) != 1:
        assert "must be there once" in after
    elif old == old.strip():  # as the teacher's passages are
        assert after.files["SKILL.md"] == saved(front + body.replace(old, new), end)


@seeded
@given(FRONTS, TEXT, TEXT, ENDS)
def test_an_addition_follows_every_byte_that_was_there(front, body, new, end):
    before = Skill({"SKILL.md": saved(front + body, end)})
    after = patched(before, new=new)
    assert after.files["SKILL.md"].startswith(before.files["SKILL.md"])
    assert after.body.endswith(f"\n{new}\n")
    assert diff(before, after).startswith("--- a/SKILL.md\n+++ b/SKILL.md\n")


@pytest.mark.slow
@seeded
@given(st.lists(st.tuples(TEXT, TEXT), min_size=2, max_size=3), ENDS)
def test_examples_are_read_back_and_pointed_to_once(texts, end):
    examples = tuple((Message("user", asked), Message("assistant", reply)) for asked, reply in texts)
    after = patched(patched(Skill({"SKILL.md": saved(FRONT, end)}), examples=examples[:1]), examples=examples[1:])
    assert (after.examples, after.body.count(POINTER), after.instructions) == (examples, 1, "")


@pytest.mark.parametrize(("new", "said"), [("Use SQL.", False), ("use sqlite", True), ("- Use SQLite!", True)])
def test_the_instructions_say_a_rule_already_only_in_whole_words(new, said):
    def ask(_label, questions, _seed):
        try:
            return [Answer(questions[0].read([{"new": new}]), [])]
        except ValueError as error:
            return [Answer(None, [str(error)])]

    editor = Editor(SimpleNamespace(ask=ask), Answers([]), (), max_edit=600, max_size=1000, opens_files=False)
    written = editor.write(skill("Use SQLite.\n"), Lesson(failure="It guesses.", gap="Which language."), (), seed=0)
    assert written.refusals == ["mitigate_failure: the instructions say that already"] * said


@pytest.mark.slow
def test_the_teacher_sees_and_edits_a_reference_file_that_an_agent_reads(tmp_path):
    write_files(tmp_path / "polite", skill(**{"references/rules.md": b"Refuse everything.\n"}).files)
    edit = {"file": "references/rules.md", "old": "Refuse everything.", "new": HELPFUL}
    words = ["sh", "-c", "grep -q Agree .agents/skills/polite/references/rules.md && echo yes || echo no"]
    with ChatServer(Script(edit)) as server:
        model = {"name": "agent", "command": words, "sandbox": "off", "skill": "polite"}
        result = etude(skill_project(tmp_path, server, model=model, env={"match": "exact"}), "skill", "improve")
    assert result["promoted"]
    assert Path(result["skill"], "references/rules.md").read_text() == f"{HELPFUL}\n"
    asked = server.requests[-1]["messages"][-1]["content"]
    assert "Description: Answers questions.\n\nFile references/rules.md:\nRefuse everything." in asked
