import pytest

from etude.envs.code_blocks import among_prose, standing


def meant(between, after="", before="Here it is:"):
    return standing(among_prose([before, "first", between, "second", after]))[-1].text


@pytest.mark.parametrize(
    "between",
    [
        "A frequent mistake, one to stay away from, is:",
        "Do **not** write it like this, which is wrong:",
        "Don\u2019t use this:",
        "This would be wrong:",
        "For contrast, here is an incorrect version:",
        "Avoid:",
        "You might be tempted to write this instead:",
        "That is all. Use it instead of:",
        "The following does not work:",
        "The original code was:",
        "### Wrong",
    ],
)
def test_what_is_shown_as_a_mistake_does_not_count(between):
    assert meant(between) == "first"


@pytest.mark.parametrize(
    "between",
    [
        "",
        "Or:",
        "That was wrong. Here is another:",
        "Sorry, that's incorrect:",
        "I made a mistake:",
        "The version above is wrong:",
        "The first one does not work:",
        "This fixes the mistake:",
        "Do not use that; use this:",
        "That is a common mistake, so write this instead:",
        "To avoid a pitfall with zero:",
        "A version that doesn't use a loop:",
        "This one also refuses bad input:",
        "It was wrong, and should be:",
    ],
)
def test_otherwise_the_later_one_counts(between):
    assert meant(between) == "second"


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("This is wrong, because it drops the last row.", "first"),
        ("But that would not work. Stay with what I gave.", "first"),
        ("Ignore that.", "first"),
        ("Keep the first version.", "first"),
        ("This does not work for text, but you have numbers.", "second"),
        ("The first is wrong.", "second"),
        ("The above is right. Anything else is wrong.", "second"),
    ],
)
def test_a_piece_can_be_taken_back_afterwards(after, expected):
    assert meant("Or:", after) == expected


def test_where_all_seem_disowned_none_is():
    assert meant("Also wrong:", before="This is wrong:") == "second"
