"""The manual says what the code does."""

import re
from itertools import takewhile

import pytest

from tests.manual import PAGES, ROOT
from tests.promises.surface import commands, settings_tables

COMMANDS = {name: {flag for one in each.params for flag in one.opts + one.secondary_opts} for name, each in commands()}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in titles}


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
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


def test_every_command_is_listed_with_its_options():
    rows = (ROOT / "docs/reference/commands.md").read_text().splitlines()
    for name, command in commands():
        if name != "etude" and command.params:
            [row] = [row for row in rows if re.match(rf"\| `{name.removeprefix('etude ')}( [^a-z].*)?`", row)]
            listed = {"--json", *re.findall(r"--[a-z-]+", row.split("|")[-2])}
            options = [one for one in command.params if one.param_type_name == "option"]
            assert [one.name for one in options if not listed & {*one.opts, *one.secondary_opts}] == [], name
            assert listed <= COMMANDS[name]


def test_every_setting_is_in_the_reference():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    keys = {key for table in settings_tables().values() for key in table.model_fields}
    assert [key for key in keys if not re.search(rf"`(\[\w+\] )?{key}\b|^{key} =", text, re.M)] == []
