import json

import pytest

from etude.core.errors import InputError
from etude.decide.questions import Choice, Score, answer, parse_request


def test_choice_confidence_is_the_lead_over_chance():
    chosen = answer(Choice(criteria={"retry": None, "accept": None}), [0.9, 0.1])
    assert (chosen.choice, chosen.confidence) == ("retry", pytest.approx(0.8))


def test_a_score_is_the_expected_level_and_echoes_its_legend():
    scored = answer(Score(criteria=["poor", {"is": "fair"}, "good"]), [0.7, 0.2, 0.1])
    assert (scored.score, scored.confidence) == pytest.approx((0.4, 0.4))
    assert scored.legend == {"0": "poor", "1": {"is": "fair"}, "2": "good"}


@pytest.mark.parametrize("question", [Choice(criteria={"only": None}), Score(criteria=["only"])])
def test_one_option_is_certain(question):
    assert answer(question, [1.0]).confidence == 1


@pytest.mark.parametrize(
    ("state", "questions", "cause"),
    [
        (3, {"q": {"type": "noul", "instructions": "?"}}, "state: must be text"),
        ({"x": float("nan")}, {"q": {"type": "noul", "instructions": "?"}}, "finite"),
        ("\udcb2", {"q": {"type": "noul", "instructions": "?"}}, "Unicode"),
        ("s", {}, "at least 1"),
        ("s", {"q": {"type": "noul"}}, "instructions or criteria"),
        ("s", {"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))}}, "at most 255"),
        ("s", {str(key): {"type": "score", "criteria": ["x"] * 250} for key in range(17)}, "options in all"),
    ],
)
def test_a_bad_request_names_its_cause(state, questions, cause):
    with pytest.raises(InputError, match=cause):
        parse_request(state, questions)


def test_a_state_may_be_nested_100_deep_and_16_million_characters_long():
    deep, questions = json.loads("[" * 100 + "]" * 100), {"q": {"type": "noul", "instructions": "?"}}
    assert parse_request(deep, questions).model_dump()["state"] == deep
    for state, cause in (([deep], "100 deep"), ("x" * 16_000_001, "longer than")):
        with pytest.raises(InputError, match=cause):
            parse_request(state, questions)
