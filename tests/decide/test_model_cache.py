from dataclasses import dataclass

import pytest

from etude.decide.decider import ModelCache


@dataclass
class Model:
    size: int


def use(cache, name, size, loads):
    with cache.using(name, lambda: loads.append((name, cache.names())) or Model(size)):
        pass


@pytest.mark.slow
def test_the_least_recently_used_model_goes_first():
    cache, loads = ModelCache(10), []
    for name in "abacb":
        use(cache, name, 4, loads)
    # Loaded again, b's size is known, so there is room before it comes.
    assert loads == [("a", []), ("b", ["a"]), ("c", ["b", "a"]), ("b", ["c"])]
    assert cache.names() == ["c", "b"]


def test_a_model_in_use_stays_and_one_over_the_cap_runs():
    cache = ModelCache(10)
    with cache.using("a", lambda: Model(8)):
        use(cache, "huge", 50, [])
        assert cache.names() == ["a", "huge"]
    use(cache, "a", 8, [])
    assert cache.names() == ["a"]


def test_a_load_that_failed_is_tried_again():
    cache = ModelCache(10)
    with pytest.raises(ZeroDivisionError), cache.using("a", lambda: 1 / 0):
        pass
    use(cache, "a", 1, [])
    assert cache.names() == ["a"]
