import textwrap

import pytest

from etude.envs.repo.actions import ActionError, apply
from etude.envs.repo.parsing import parse

FILE = "class A:\n    def go(self):\n        pass\n\nclass B:\n    def go(self):\n        pass\n"
UPDATE = "*** Update File: f.py\n"


def patched(body, text=FILE, form="{}"):
    return apply(parse(form.format(f"*** Begin Patch\n{body}\n*** End Patch")), {"f.py": text, "old.py": ""}.get)


@pytest.mark.parametrize(
    ("hunks", "bodies"),
    [
        ("@@\n-        pass\n+        one", ("one", "pass")),
        ("-        pass\n+        one\n\n class B:", ("one", "pass")),
        ("@@ class B:\n@@     def go(self):\n-        pass\n+        two", ("pass", "two")),
        ("@@ class B\n     def go(self):\n-        pass\n+        two\n", ("pass", "two")),
        ("@@\n-        pass\n+        one\n@@\n-        pass\n+        two", ("one", "two")),
        ("@@\n-        pass\n+        two\n*** End of File", ("pass", "two")),
        ("@@ -3,1 +3,1 @@\n-        pass\n+        one", ("one", "pass")),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_hunks_apply_in_order_below_their_headers(hunks, bodies, line_end):
    expected = FILE.replace("pass", "{}").format(*bodies).replace("\n", line_end)
    assert patched(UPDATE + hunks, FILE.replace("\n", line_end)) == {"f.py": expected}


def test_lines_without_context_go_under_their_header_or_at_the_end():
    assert patched(f"{UPDATE}@@ a\n+b\n@@\n+d", "a\nc") == {"f.py": "a\nb\nc\nd\n"}


@pytest.mark.parametrize("form", ["{}", "So:\n```diff\n{}\n```\nDone.", "apply_patch <<'EOF'\n{}\nEOF"])
def test_files_are_added_deleted_and_moved(form):
    body = f"*** Add File: a b.md\n+```\n+DELETE f.py\n*** Delete File: old.py\n{UPDATE}*** Move to: new/g.py\n-x\n+y"
    changes = {"a b.md": "```\nDELETE f.py\n", "old.py": None, "f.py": None, "new/g.py": "y\n"}
    assert patched(body, "x\n", form) == changes


def test_a_patch_may_be_indented_and_lack_its_last_line():
    reply = textwrap.indent(f"```\n*** Begin Patch\n{UPDATE}-x\n+y\n```\nDone.", "  ")
    assert apply(parse(reply), lambda _: "x\n") == {"f.py": "y\n"}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("-x\n+y", "A patch starts with"),
        ("*** Add File: n.py\nx = 1", "must start with `\\+`"),
        (UPDATE, "changes nothing"),
        (f"{UPDATE}class A:\n+x", "must start with a space"),
        (f"{UPDATE}-class B:\n@@\n-class A:", "not in that order"),
        ("*** Update File: gone.py\n*** Move to: f.py", "no file gone.py"),
    ],
)
def test_a_patch_that_does_not_apply_says_why(body, said):
    with pytest.raises(ActionError, match=said):
        patched(body)
