import pytest

LABELS = ["card", "card lost", "lost", "top_up", "top_up_failed", "C", "C++"]


@pytest.mark.parametrize(
    ("reference", "reply", "expected"),
    [
        ("card lost", "It is **Card lost**.", "pass"),
        ("card", "card, surely card", "pass"),
        ("card", "card lost", "wrong"),
        ("top_up", "Label: top_up_failed", "wrong"),
        ("C++", "Use C++.", "pass"),
        ("card", "card lost, or just card", "format"),
        ("card", "discard the non-card", "format"),
        (["lost", "card"], "card", "pass"),
        ("top_up_failed", "Top up failed", "pass"),
        ("top_up", "top_up. Nothing was lost, and there is no card here.", "pass"),
        ("top_up", "This is about a top-up, although a card comes into it.", "pass"),
        ("top_up", "The topic is top_up. A lost parcel would be another matter.", "pass"),
        ("top_up", "It names a card, but it wants money added, so top_up.", "pass"),
        ("card", "This is not a card.", "format"),
    ],
)
def test_labels(result, reference, reply, expected):
    assert result(reference, reply, LABELS, match="choice") == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("a", "pass"),
        ("(a)", "pass"),
        ("A. Paris", "pass"),
        ("A is correct", "pass"),
        ("I'd pick A given Washington, D.C.", "pass"),
        ("A good answer is B.", "wrong"),
        ("It is a hard one. A guess: C", "wrong"),
        ("A or B", "format"),
        ("a or b", "format"),
        ("A cat has a tail", "format"),
        ("B and C are towns, so the answer is A.", "pass"),
        ("A is correct. B and C are towns.", "pass"),
        ("A is wrong.", "format"),
        ("A, B, C, D", "format"),
    ],
)
def test_letters(result, reply, expected):
    assert result("A", reply, list("ABCD"), match="choice") == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("**C. plan B**", "pass"),
        ("C) Plan B, since the others cost more.", "pass"),
        ("Plan B", "pass"),
        ("B", "wrong"),
        ("C. plan A", "wrong"),
        ("A. plan C\nB. plan A\nC. plan B", "format"),
    ],
)
def test_an_option_goes_by_its_letter_or_its_text(result, reply, expected):
    asked = "Which is cheapest?\nA. plan C\nB. plan A\nC. plan B"
    assert result("C", reply, list("ABC"), asked, match="choice") == expected
    assert result("plan B", reply, ["plan A", "plan B", "plan C"], asked, match="choice") == expected


@pytest.mark.parametrize(
    ("reply", "expected"), [("This isn't spam.", "pass"), ("Not spam.", "pass"), ("Spam", "wrong")]
)
def test_a_label_may_hold_a_negation(result, reply, expected):
    assert result("not_spam", reply, ["spam", "not_spam"], match="choice") == expected
