from hypothesis import given, settings
from hypothesis import strategies as st

from etude.viewer.rendering import patch_lines, word_diff

TEXTS = st.lists(st.sampled_from(["a", "b", "word", " ", "\n", "\r\n", "(", "é", "\u2028"])).map("".join)


@settings(derandomize=True, database=None)
@given(TEXTS, TEXTS)
def test_the_spans_are_the_texts_and_what_is_not_marked_is_shared(one, two):
    sides = word_diff(one, two)
    assert ["".join(text for text, _ in spans) for spans in sides] == [one, two]
    assert len({"".join(text for text, differs in spans if not differs) for spans in sides}) == 1


def test_only_the_word_that_differs_is_marked():
    assert word_diff("SELECT a\nFROM t", "SELECT b\nFROM t")[1] == [
        ("SELECT ", False),
        ("b", True),
        ("\nFROM t", False),
    ]


def test_a_very_long_stretch_is_marked_as_a_whole():
    assert word_diff("go " + "a b " * 5000 + "a", "go " + "b a " * 5000 + "b")[0][1:] == [("a b " * 5000 + "a", True)]


def test_a_removed_rule_is_no_file_header():
    kinds = [kind for kind, _ in patch_lines("--- a/x\n+++ b/x\n@@ -1 +1 @@\n----\n+++ more\n same\n")]
    assert kinds == ["file", "file", "hunk", "removed", "added", "same"]
