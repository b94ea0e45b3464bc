from dataclasses import dataclass

import pytest

from etude.decide.decider import Residents


@dataclass
class Model:
    size: int


def use(residents, name, size, loads):
    with residents.using(name, lambda: loads.append((name, residents.names())) or Model(size)):
        pass


def test_the_least_recently_used_model_goes_first():
    residents, loads = Residents(10), []
    for name in "abacb":
        use(residents, name, 4, loads)
    # Loaded again, b's size is known, so there is room before it comes.
    assert loads == [("a", []), ("b", ["a"]), ("c", ["b", "a"]), ("b", ["c"])]
    assert residents.names() == ["c", "b"]


def test_a_model_in_use_stays_and_one_over_the_cap_runs():
    residents = Residents(10)
    with residents.using("a", lambda: Model(8)):
        use(residents, "huge", 50, [])
        assert residents.names() == ["a", "huge"]
    use(residents, "a", 8, [])
    assert residents.names() == ["a"]


def test_a_load_that_failed_is_tried_again():
    residents = Residents(10)
    with pytest.raises(ZeroDivisionError), residents.using("a", lambda: 1 / 0):
        pass
    use(residents, "a", 1, [])
    assert residents.names() == ["a"]
