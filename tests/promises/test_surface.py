"""A program that follows the user docs keeps working. A line leaves `surface.txt` only with a step in the changelog."""

from tests.promises.surface import pinned, surface


def test_the_surface_is_what_the_docs_show():
    now = surface()
    assert sorted(pinned() - now) == [], "a break needs a gain for users, and an upgrade step in CHANGELOG.md"
    assert sorted(now - pinned()) == [], "if these are meant to last, run: python -m tests.promises.surface"
