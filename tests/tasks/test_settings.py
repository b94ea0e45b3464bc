import pytest
from pydantic import ValidationError

from etude.tasks.settings import SplitSettings, TaskSettings


def test_shares_sum_to_one():
    assert SplitSettings().shares() == {"train": 0.6, "dev": 0.2, "test": 0.2}
    assert SplitSettings(train=3, dev=1, test=0).shares() == {"train": 0.75, "dev": 0.25, "test": 0}


@pytest.mark.parametrize("shares", [{"train": 0}, {"dev": -1}, {"test": float("inf")}, {"train": 0.8, "dev": 0.2}])
def test_senseless_shares_are_refused(shares):
    with pytest.raises(ValidationError):
        SplitSettings(**shares)


def test_only_a_built_in_environments_name_ignores_case():
    assert [TaskSettings(path="t", env=name).env for name in ("SQL ", "My.py:Own")] == ["sql", "My.py:Own"]
