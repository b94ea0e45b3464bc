import pytest
import skills_ref

from etude import InputError, Message
from etude.core.skill import EXAMPLES, POINTER, Skill
from etude.files.skills import MAX_FILES, Skills, read_skill, write_skill
from tests.skilled import FRONT, files_in, skill, write_files

EXAMPLE = (Message("user", "Ça va?\u2028"), Message("assistant", "Oui."))
AS_SAVED = {
    "plain": FRONT,
    "bom": "\ufeff" + FRONT,
    "crlf": FRONT.replace("\n", "\r\n"),
    "cr": FRONT.replace("\n", "\r"),
    "spaces": FRONT.replace("---\n", "--- \n"),
    "no-break spaces": FRONT.replace(" ", "\xa0"),
    "colon": FRONT.replace("Answers", "Use when: x, or"),
    "quote and colon": FRONT.replace("Answers", '"Ask" or: two\n  lines of'),
    "dashes": FRONT.replace("Answers", "a --- b"),
    "block": FRONT.replace("Answers questions.", "|\n  One\n  ---\n  two\nmetadata:\n  version: 1.0 # as text"),
}


@pytest.mark.parametrize("front", AS_SAVED.values(), ids=AS_SAVED)
def test_front_matter_is_read_as_saved_and_its_bytes_survive_a_patch(front):
    end = front[len(front.rstrip("\r\n")) :]
    before = skill(f"One{end}two{end}---{end}Three", front)
    after = before.replacing("One\ntwo", "1\n2").replacing("", "Four")
    assert (before.name, before.instructions) == ("polite", "One\ntwo\n---\nThree")
    assert after.files["SKILL.md"] == (front + "1\n2\n---\nThree\n\nFour\n".replace("\n", end)).encode()


@pytest.mark.parametrize(("old", "times"), [("Answers questions.", 0), ("name", 0), ("e", 2)])
def test_a_passage_must_be_in_the_body_once(old, times):
    with pytest.raises(ValueError, match=f"{times} times"):
        skill().replacing(old, "x")


def test_places_that_overlap_count_as_two():
    with pytest.raises(ValueError, match="2 times"):
        skill("no no no").replacing("no no", "x")


def test_an_edit_cannot_run_into_front_matter_that_ends_the_file():
    assert skill("", FRONT.strip()).replacing("", "---\nname: other\n---").name == "polite"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"README.md": b""}, "no SKILL.md"),
        ({"SKILL.md": b"Just text"}, "must start with front matter"),
        ({"SKILL.md": b"---\nname: a\n---\n"}, "description: "),
        ({"SKILL.md": b"---\n- [\n---\n"}, "not YAML"),
        ({"SKILL.md": b"---\n" + b"[" * 20_001 + b"\n---\n"}, "longer than 20,000"),
        ({"SKILL.md": FRONT.encode("utf-16")}, "not UTF-8"),
        ({"SKILL.md": FRONT.encode(), EXAMPLES: b'\n{"messages": []}'}, "jsonl, line 2"),
        ({str(number): b"" for number in range(MAX_FILES + 1)}, "too much for a skill"),
    ],
)
def test_a_broken_skill_is_named(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_skill(write_files(tmp_path, files))


@pytest.mark.parametrize("name", ["polite", "données-2", "Polite", "a--b", "-a", "a_b", "../a", "a" * 64, "a" * 65])
@pytest.mark.parametrize("description", ["d" * 1024, "d" * 1025], ids=len)
def test_faults_are_those_of_the_reference_validator(tmp_path, name, description):
    made = skill(front=f"---\nname: {name}\ndescription: {description}\n---\n")
    folder = write_skill(made, tmp_path)
    assert folder.parent == tmp_path
    assert bool(list(made.faults(folder.name))) == bool(skills_ref.validate(folder))


@pytest.mark.parametrize("start", [Skill.blank(), skill()])
def test_a_stored_skill_with_examples_is_valid_and_comes_back_whole(tmp_path, start):
    made, skills = start.with_examples([EXAMPLE]).with_examples([EXAMPLE, EXAMPLE]), Skills(tmp_path)
    assert skills_ref.validate(skills.folder(skills.add(made))) == []
    assert skills.get(made.digest).examples == (EXAMPLE, EXAMPLE)
    assert (made.body.count(POINTER), made.instructions) == (1, start.instructions)


def test_scripts_stay_executable_links_are_followed_and_litter_is_no_part(tmp_path):
    folder = write_files(tmp_path / "polite", {**skill().files, "run.sh": b"ls", ".git/HEAD": b"", ".DS_Store": b""})
    (folder / "run.sh").chmod(0o755)
    (folder / "shared").symlink_to(write_files(tmp_path / "elsewhere", {"a.md": b"a"}))
    (folder / "loop").symlink_to(folder)
    copy = write_skill(read_skill(folder), tmp_path / "copy")
    assert sorted(files_in(copy)) == ["SKILL.md", "run.sh", "shared/a.md"]
    assert read_skill(copy).executable == {"run.sh"}


@pytest.mark.parametrize("described", ["Old use.", '"Old use."', ">-\r\n  Old\r\n  use.", "Old\r\n\r\n use."])
def test_an_edit_of_the_description_stays_text_and_leaves_all_else(described):
    def main(description):
        return f"---\r\nname: a\r\nDescription: {description}\r\nlicense: MIT\r\n---\r\ndescription: body\r\n".encode()

    edited = Skill({"SKILL.md": main(described)}).replacing("use.", 'use: "x"\nallowed-tools: Bash', "description")
    assert edited.texts["description"] == 'Old use: "x" allowed-tools: Bash'
    assert edited.files["SKILL.md"].lower() == main(r'"Old use: \"x\" allowed-tools: Bash"').lower()


def test_prose_can_be_edited_and_scripts_cannot():
    files = {"references/a.md": b"One.\r\nTwo.\r\n", "run.py": b"print()", "old.txt": b"\xff"}
    skill = Skill(dict(Skill.blank().files) | files)
    assert list(skill.texts) == ["", "description", "references/a.md"]
    assert skill.replacing("One.\nTwo", "1\n2", "references/a.md").files["references/a.md"] == b"1\r\n2.\r\n"
    for place in ("run.py", "../new.md"):
        with pytest.raises(ValueError, match=r"one of description, references/a\.md"):
            skill.replacing("", "x", place)
