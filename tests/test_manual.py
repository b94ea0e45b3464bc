"""The manual says what the code does."""

import re
from itertools import takewhile

import pytest

from etude.tasks.settings import SplitSettings
from tests.manual import PAGES
from tests.manual_tables import TABLES, outdated
from tests.promises.surface import commands

COMMANDS = {name: {flag for one in each.params for flag in one.opts + one.secondary_opts} for name, each in commands()}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles}


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        place = page.parent / target if target else page
        assert place.exists(), target
        assert not anchor or anchor in anchors(place), f"{target}#{anchor}"


@each_page
def test_the_commands_that_are_shown_exist_with_their_options(page):
    for shown in re.findall(r"(?:^|`)etude (?:-C \S+ )?([a-z][^`#&\n]*)", page.read_text(), re.M):
        words = ["etude", *takewhile(str.isalpha, shown.split())]
        name = next(name for size in (3, 2, 1) if (name := " ".join(words[:size])) in COMMANDS)
        assert name != "etude", shown
        assert set(re.findall(r"(?<![\w-])--[a-z-]+", shown)) <= COMMANDS[name], shown


def test_the_generated_tables_are_up_to_date():
    assert [page.name for page in outdated()] == [], "run: make docs"


def test_a_new_table_of_settings_appears_without_an_edit_to_any_page(monkeypatch):
    monkeypatch.setitem(TABLES, "new", SplitSettings)
    [(page, text)] = outdated().items()
    assert page.name == "settings.md"
    assert "## `[new]`\n\n| Key | Default | Meaning |\n|---|---|---|\n| `train` | `60` |" in text
