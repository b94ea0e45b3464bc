"""A way to learn is one class, and one line in `METHODS`."""

from dataclasses import replace

import pytest

from etude.collect.collector import Collection
from etude.core.policy import Candidate, Training
from etude.methods import METHODS
from etude.methods.method import Round
from tests.loopback import ChatServer
from tests.projects import etude, questions, served, write_project
from tests.skilled import HELPFUL, Script, skill


class Dictation:
    """Samples nothing: each round's candidate is a skill that it was given."""

    rounds, held_back_share, stops_without_candidate, trains_weights = 3, 0.25, False, False
    identity = property(lambda self: {"dictated": self.texts})

    def __init__(self, context, texts):
        self.context, self.texts, self.seen = context, texts, []

    def baseline(self, current):
        return current

    def prepare(self, current, *, check, later=False):
        pass

    def estimate(self, number, policy, train, held_back, seed):
        return []

    def run_round(self, number, policy, train, held_back, seed):
        self.seen.append((policy, train, held_back, seed))
        nothing = Collection("", policy.id, len(train), 0, 0, 0, 0, {}, None)
        if (text := self.texts[number - 1]) is None:
            return Round(nothing, 0, 0, None, None, "Nothing to say.")
        made = replace(policy, skill=self.context.provider.skills.add(skill(text)))
        self.context.store.policies.add(made, training := Training("dictation", policy.id, {}, {}, True, ()))
        return Round(nothing, 0, 0, Candidate(made, training), None, None)


@pytest.fixture
def dictate(tmp_path, monkeypatch):
    def dictate(*texts):
        def make(context, _options):
            made.append(Dictation(context, texts))
            return made[-1]

        made = []
        monkeypatch.setitem(METHODS, "dictation", make)
        with ChatServer(Script()) as server:
            write_project(tmp_path, questions(8, dev=8, test=2), model=served(server))
            return etude(tmp_path, "improve", "--method", "dictation"), made[0].seen

    return dictate


def test_the_loop_ranks_its_candidates_on_held_back_train_and_gates_the_best(dictate):
    result, seen = dictate(HELPFUL, None, "Be unhelpful.")
    first, _, last = result["rounds"]
    assert (first["held_back"]["value"], last["held_back"]["value"]) == (1, 0)
    assert (result["promoted"], result["gate"]["number"]) == (True, 1)
    assert result["candidate"] == seen[1][0].id == seen[2][0].id != seen[0][0].id
    assert len({seed for *_, seed in seen}) == 3


def test_a_method_sees_train_alone_in_two_parts_that_share_no_group(dictate):
    _, [(_, train, held_back, _), *_] = dictate(None, None, None)
    assert ({task.split for task in train + held_back}, len(train), len(held_back)) == ({"train"}, 6, 2)
    assert {task.group for task in train}.isdisjoint(task.group for task in held_back)


def test_of_level_candidates_the_later_one_is_gated(dictate):
    result, seen = dictate(HELPFUL, f"{HELPFUL} Truly.", None)
    assert result["candidate"] == seen[2][0].id != seen[1][0].id
