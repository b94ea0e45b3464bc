"""Under the settings that `init` writes, form wins nothing at the gate."""

import pytest

from tests.gating import number
from tests.loopback import ChatServer
from tests.projects import etude

SYLLABLES = ["bel", "dor", "fen", "gal", "mir", "nor", "tol"]
TOWNS = [
    f"{first}{second}{third}".title() for first in SYLLABLES for second in SYLLABLES for third in ("a", "um", "ix")
]


def knows(share, frame):
    return lambda task: frame.format(TOWNS[task] if task % 10 < 10 * share else TOWNS[task - 1])


@pytest.fixture
def gated(tmp_path):
    def compare(before, after):
        table = tmp_path / "towns.csv"
        table.write_text("question,answer\n" + "".join(f"Which town has code {n}?,{t}\n" for n, t in enumerate(TOWNS)))
        with ChatServer(lambda body: (before if body["model"] == "old" else after)(number(body))) as server:
            etude(tmp_path, "init", "--from", table, "--model", "old", "--base-url", server.url)
            settings = (path := tmp_path / "etude.toml").read_text().replace("[env]", '[env]\nentailment = "none"')
            path.write_text(f'{settings}\n[teacher]\nname = "new"\nbase_url = "{server.url}"\n')
            return etude(tmp_path, "compare", "base", "teacher")

    return compare


@pytest.mark.parametrize("frame", ["{}.", "**{}**", "The answer is {}.", "Let me look that code up.\n\nIt is {}."])
def test_a_terse_candidate_loses_to_a_wordy_baseline_that_knows_more(gated, frame):
    assert gated(knows(0.9, frame), knows(0.5, "{}"))["decision"] == "worse"


@pytest.mark.slow
def test_a_wordy_candidate_that_knows_more_wins(gated):
    result = gated(knows(0.5, "{}"), knows(0.9, "The answer is **{}**."))
    assert (result["decision"], result["dev"]["form"]) == ("better", 0)
