import pytest


@pytest.mark.parametrize(
    ("reference", "reply", "expected"),
    [
        ("Paris", "  pARIS\n", "pass"),
        ("caf\u00e9", "cafe\u0301", "pass"),
        ("New\u00a0York", "New York", "pass"),
        (0, "0", "pass"),
        (False, "False", "pass"),
        ("Paris", "Paris.", "format"),
        ("New York", "It is new york, I think", "format"),
        ("北京", "首都是北京。", "format"),
        (["Rome", "Paris"], "It is Paris", "format"),
        ("Paris", "Parisian", "wrong"),
        ("5", "3.5", "wrong"),
        ("5", "-5", "wrong"),
        ("5", "5,000", "wrong"),
        ("A", "B is a guess", "wrong"),
    ],
)
def test_exact(result, reference, reply, expected):
    assert result(reference, reply, match="exact") == expected


@pytest.mark.parametrize(
    ("reference", "reply", "expected", "f1"),
    [
        ("the Denver Broncos", "“Denver Broncos.”", "pass", 1),
        ("Denver Broncos", "Broncos", "pass", 2 / 3),
        ("one two three four five", "one two three six seven", "pass", 0.6),
        ("Denver Broncos", "The Denver Broncos won that game easily", "format", 0.5),
        ("Denver Broncos", "Denver Nuggets", "wrong", 0.5),
        ("北京大学", "是北京大学。", "pass", 8 / 9),
        ("Москва", "«москва»", "pass", 1),
        ("दिल्ली", "दिल", "wrong", 0),
        ("3.5", "35", "wrong", 0),
        ("A", "a", "pass", 1),
        ("A", "the", "wrong", 0),
        (["Denver Broncos team", "Denver Broncos"], "Denver Broncos", "pass", 1),
    ],
)
def test_f1(verdict, reference, reply, expected, f1):
    graded = verdict(reference, reply, match="f1")
    assert (graded.cause or graded.outcome, graded.rewards) == (expected, {"f1": pytest.approx(f1)})


def test_the_threshold_is_a_setting(result):
    assert result("Denver Broncos", "Broncos", match="f1", threshold=0.9) == "wrong"


def test_a_pattern_is_searched_for(result):
    assert result(r"\d{4}", "In 1969.", match="regex") == "pass"
    assert result(r"^\d{4}$", "In 1969.", match="regex") == "wrong"


def test_backtracking_ends_as_a_timeout(result):
    slow, reply = r"^(a|aa)+$", "a" * 80 + "!"
    assert result(slow, reply, match="regex", timeout=0.05) == "timeout"
    assert result("a", reply, extract=slow, timeout=0.05) == "timeout"
