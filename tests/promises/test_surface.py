"""A program written against a release keeps working. So lines are added to `surface.txt`, and never taken out."""

from tests.promises.surface import pinned, surface


def test_nothing_that_was_public_is_gone_or_changed():
    assert sorted(pinned() - surface()) == []


def test_nothing_becomes_public_unnoticed():
    assert sorted(surface() - pinned()) == [], "if these are meant to last, run: python -m tests.promises.surface"
