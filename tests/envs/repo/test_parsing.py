import difflib
import os
import posixpath
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.envs.repo.actions import ActionError, Delete, Replace, Write, apply, is_inside, normal, spell
from etude.envs.repo.parsing import parse

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

AWKWARD = ["", " ", "a", "b", "  a", "-", "+", "-- x", "++ y", "@@", "```", "````py", "\\", "DELETE a.py", "é\u2028"]
lines = st.lists(st.sampled_from(AWKWARD), max_size=12)
texts = lines.map(lambda some: "".join(f"{line}\n" for line in some))
paths = st.sampled_from(["a.py", "src/b_c/d.txt", "with space.md", "Makefile"]) | st.text("a*:# ./é", min_size=1)
NAMES = ["__init__.py", "a b.txt", "größe.py"]
trees = st.dictionaries(st.sampled_from(NAMES), st.just("") | texts)
actions = st.one_of(
    st.builds(Write, paths, texts),
    st.builds(Replace, paths, texts, texts, st.none()),
    st.builds(Delete, paths),
)


def edited(reply, text="a\nb\nc\n"):
    return apply(parse(reply, "f.py"), {"f.py": text}.get)


@pytest.mark.slow
@seeded
@given(st.lists(actions, max_size=4), st.sampled_from(["\n", "\n\nThen, to finish:\n\n"]))
def test_spelled_actions_are_read_back(some, prose):
    assert parse("Here you are." + prose + prose.join(map(spell, some))) == some


@seeded
@given(
    texts, texts, st.booleans(), st.booleans(), st.integers(0, 3), st.sampled_from(["{}", "So:\n```diff\n{}```\n- Ok"])
)
def test_a_diff_turns_the_old_text_into_the_new(old, new, old_ends, new_ends, context, frame):
    old, new = (text if ends else f"{text}z" for text, ends in ((old, old_ends), (new, new_ends)))
    split = ([f"{line}\n" for line in text.split("\n")[:-1]] + ["z"] * text.endswith("z") for text in (old, new))
    diff = difflib.unified_diff(*split, "a/f.py", "b/f.py", n=context)
    reply = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in diff)
    assert edited(frame.format(reply), old).get("f.py", old) == new


@seeded
@given(st.lists(st.sampled_from("abc"), max_size=30), st.data(), st.sampled_from(["\n", "\r\n"]))
def test_a_diff_applies_whatever_its_numbers_say_and_keeps_line_ends(letters, data, end):
    old = [f"{letter}{number}{end}" for number, letter in enumerate([*letters, "z"])]
    new = [part for line in old for part in data.draw(st.sampled_from([[line], [line], [], [line, f"new{end}"]]))]
    header = data.draw(st.sampled_from(["@@ @@", "@@ -1 +1 @@", "@@ -900,2 +0,70 @@"])) + "\n"
    diff = (header if line.startswith("@@") else line for line in difflib.unified_diff(old, new, "a/f.py", "b/f.py"))
    assert edited("".join(diff), "".join(old)).get("f.py", "".join(old)) == "".join(new)


@seeded
@given(st.lists(st.sampled_from(["..", ".", "/", "/", "\\", "~", "a", " ", "C:", "\0", "\udc80"]), max_size=6))
def test_no_path_that_is_let_through_leaves_the_repository(parts):
    path = "".join(parts)
    for reply in (f"DELETE {path}", f"DELETE `{path}`", f"--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+x"):
        for action in parse(reply):
            place = posixpath.normpath(posixpath.join("/copy", normal(action.path)))
            assert not is_inside(action.path) or (place.startswith("/copy/") and b"\0" not in place.encode())


@pytest.mark.slow
@settings(seeded, max_examples=20)
@given(trees, trees)
def test_what_git_writes_turns_one_tree_into_the_other(tmp_path_factory, old, new):
    folder = tmp_path_factory.mktemp("repository")

    def git(*words):
        alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.run(["git", *words], cwd=folder, env=alone, capture_output=True, check=True).stdout.decode()

    def stored(tree):
        for name in NAMES:
            (folder / name).unlink(missing_ok=True)
        for name, text in tree.items():
            (folder / name).write_bytes(text.encode())
        git("add", "--all")
        return git("write-tree").strip()

    git("init")
    changed = old | apply(parse(git("diff", "--no-renames", stored(old), stored(new))), old.get)
    assert {name: text for name, text in changed.items() if text is not None} == new


def test_a_line_may_repeat_very_often():
    with pytest.raises(ActionError, match="are not in"):
        edited(spell(Replace("f.py", "\n" * 70_000 + "x\n", "")), "\n" * 140_000)


PIECES = [
    "--- a/f.py",
    "+++ b/f.py",
    "+++ /dev/null",
    "@@ -1,2 +1,0 @@",
    "<<<<<<< SEARCH",
    "=======",
    ">>>>>>> REPLACE",
]


@seeded
@given(
    st.lists(
        st.sampled_from([*AWKWARD, *PIECES, "WRITE f.py", "EDIT g"]) | st.text("-+@ `a\r", max_size=5), max_size=20
    )
)
def test_any_text_gives_changes_or_a_message(some):
    with suppress(ActionError):
        assert all(text is None or isinstance(text, str) for text in edited("\n".join(some)).values())


@pytest.mark.parametrize(
    "reply",
    [
        "<<<<<<< SEARCH\nb\n=======\nB\n>>>>>>> REPLACE",
        "**EDIT** `./f.py`\n```python\n<<<<<<< SEARCH\nb  \n=======\nB\n>>>>>>> REPLACE\n```",
        "--- f.py\t2020-01-01\n+++ f.py\n@@ -40,9 +40,9 @@ def f():\n a\n-b\n+B",
        "diff --git a/f.py b/f.py\nindex 1..2 100644\n--- a/f.py\n+++ b/f.py\n@@ ... @@\n-b\n+B\n\nDone.",
        "--- a/f.py\n+++ b/f.py\n@@ -2 +2 @@\n-b\n+B\n\n- I changed b.",
        "WRITE f.py:\n\n```python\na\nB\nc\n```".replace("\n", "\r\n"),
    ],
)
def test_forms_that_models_write(reply):
    assert edited(reply) == {"f.py": "a\nB\nc\n"}


def test_files_are_named_made_and_deleted():
    reply = (
        "g.py\n```\n<<<<<<< SEARCH\n=======\ng\n>>>>>>> REPLACE\n```\n"
        "--- /dev/null\n+++ b/h.py\n@@ -0,0 +1 @@\n+h\n--- a/f.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-a"
    )
    assert edited(reply) == {"g.py": "g\n", "h.py": "h\n", "f.py": None}


def test_line_ends_are_kept_and_a_part_of_a_line_is_found():
    assert edited(spell(Replace("f.py", "b\n", "B\nC\n")), "a\r\nb\r\n") == {"f.py": "a\r\nB\r\nC\r\n"}
    assert edited(spell(Replace("f.py", "1 + 1\n", "2\n")), "x = 1 + 1\n") == {"f.py": "x = 2\n"}


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (spell(Replace("f.py", "a\n", "")), "occur 2 times"),
        (spell(Replace("f.py", "q\n", "")), "are not in f.py"),
        (spell(Replace("f.py", "", "q\n")), "occur 3 times"),
        ("DELETE g.py", "no file g.py"),
        ("WRITE f.py\nx = 1", "fenced block"),
        ("<<<<<<< SEARCH\na\n=======\nb", "REPLACE"),
        ("diff --git a/f.py b/g.py\nrename from f.py\nrename to g.py", "cannot rename"),
        ("diff --git a/f g b/h i\nsimilarity index 100%\nrename from f g\nrename to h i", "cannot rename"),
    ],
)
def test_what_cannot_be_applied_is_explained(reply, message):
    with pytest.raises(ActionError, match=message):
        edited(reply, "a\na\n")
