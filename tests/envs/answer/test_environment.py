import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude.envs.answer.environment import MATCHES, AnswerEnvironment

CHOICES = ["4711", "12"]


def reference_for(match):
    return {"code": 4711} if match == "json" else 4711


@pytest.mark.parametrize("match", MATCHES)
def test_every_match_keeps_the_contract(make_task, grade, match):
    environment, task = AnswerEnvironment(match=match), make_task(reference_for(match), choices=CHOICES)
    environment.validate(task)
    assert grade(environment, task, " \n").cause == "format"
    for reply in ("12", '{"code": 12}', "maybe 4711 or maybe 12", "no"):
        assert "4711" not in grade(environment, task, reply).feedback
    if match == "regex":
        assert environment.solve(task) is None
    else:
        assert grade(environment, task, environment.solve(task)[0].text).outcome == "pass"


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(sorted(MATCHES.keys() - {"math"})), st.text('{}[]":,.-/%$#\\`e019 \n\u0663\u00b2北'))
def test_no_reply_is_an_error(result, match, reply):
    assert result(reference_for(match), reply, CHOICES, match=match) != "error"


PIECES = [
    *("Lima", "12", "A", "one", "1/2", "\u00bd", "May 9", '{"code": 12}', "$x$", "Question?", "\u5317", "\ue000", "_"),
    *(" ", " ", "\n", ". ", ", ", "**", "(", ")", "\\boxed{", "}", "-", "'s", "the ", "Answer:", " is correct", "not "),
    *(" or ", " and ", "Oops", ", no,", "maybe ", "so ", "because ", "South "),
]


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_way_of_putting_an_answer_is_an_error(result, reply):
    cases = [("text", "Lima"), ("text", "9 May 2001"), ("text", "?"), ("text", "no"), ("number", 12), ("choice", "A")]
    for match, reference in [*cases, ("json", {"code": 12})]:
        assert result(reference, reply, ["A", "Lima"], match=match, entailment="none") != "error"


@pytest.mark.parametrize(
    ("match", "reference", "message"),
    [
        *(("exact", empty, "missing or empty") for empty in (None, " ", [], ["a", ""], float("nan"))),
        ("exact", [["a"]], "another list"),
        ("number", "many", "no number"),
        ("choice", "13", "not among the choices"),
        ("regex", "(", "not a regular expression"),
        ("json", "{oops", "not JSON"),
        ("json", {}, "at least one field"),
    ],
)
def test_an_unusable_reference_is_an_error_never_a_fail(make_task, grade, match, reference, message):
    environment, task = AnswerEnvironment(match=match), make_task(reference, choices=CHOICES)
    with pytest.raises(ValueError, match=message):
        environment.validate(task)
    assert grade(environment, task, "12").outcome == "error"


def test_choices_are_required(make_task):
    with pytest.raises(ValueError, match=r"\[tasks\] choices"):
        AnswerEnvironment(match="choice").validate(make_task("a", choices="abc"))


def test_extract_takes_the_last_hit(result):
    assert result("Paris", "Answer: Rome\nNo.\nAnswer: Paris", extract="Answer:(.*)") == "pass"
    assert result("1969", "In 1969.", extract=r"\d+") == "pass"
    assert result("Paris", "Paris", extract="Answer:(.*)") == "format"


def test_a_reference_that_extract_would_refuse_is_no_solution(make_task):
    environment = AnswerEnvironment(extract="Answer:(.*)")
    environment.validate(make_task("Paris"))
    assert environment.solve(make_task("Paris")) is None
