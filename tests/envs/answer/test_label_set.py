import pytest

from etude.envs.answer.environment import AnswerEnvironment
from etude.evaluate.check import check_task

FAULTS = ["brakes", "chain", "flat tyre", "wear and tear"]


@pytest.mark.parametrize("choices", [FAULTS, None])
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("chain, flat tyre", "pass"),
        ("Flat tyre and chain.", "pass"),
        ('["flat_tyre", "chain"]', "pass"),
        ("I see these faults on the bicycle:\n- **chain**\n- **flat tyre**", "pass"),
        ("It could do with oil, I suppose.\nAnswer:\n- chain\n- flat tyre", "pass"),
        ("chain and flat tyre, but not brakes", "pass"),
        ("chain, flat tyre, chain", "pass"),
        ("chain", "wrong"),
        ("chain, but no flat tyre", "wrong"),
        ("chain, flat tyre, brakes", "wrong"),
        ("saddle; chain; flat tyre", "wrong"),
        ("none", "wrong"),
        ("chain or flat tyre", "format"),
        ("Hard to say.", "format"),
    ],
)
def test_all_labels_are_needed_and_no_others(result, choices, reply, expected):
    assert result(["chain", "flat tyre"], reply, choices, match="set") == expected


@pytest.mark.parametrize("reference", ["chain|brakes", "Chain; brakes", '["chain", "brakes"]', "['chain', 'brakes']"])
def test_a_cell_may_hold_the_labels(result, reference):
    assert [result(reference, reply, FAULTS, match="set") for reply in ("brakes, chain", "chain")] == ["pass", "wrong"]


def test_a_label_may_hold_a_separator(result):
    assert result("oil, grease", "Oil, grease", ["oil, grease", "oil", "rust"], match="set") == "pass"
    assert result(["wear and tear"], "wear and tear", FAULTS, match="set") == "pass"


def test_a_task_may_have_no_label(result):
    replies = ["None.", "[]", "chain", "Good question"]
    assert [result([], reply, FAULTS, match="set") for reply in replies] == ["pass", "pass", "wrong", "format"]


def test_the_score_is_the_f1_of_the_labels(verdict):
    assert verdict(["chain", "brakes"], "chain", FAULTS, match="set").score == pytest.approx(2 / 3)


@pytest.mark.parametrize("choices", [FAULTS, None])
@pytest.mark.parametrize("reference", [[], ["chain"], ["brakes", "wear and tear"]])
def test_the_check_finds_no_fault(make_task, reference, choices):
    task, other = (make_task(labels, choices=choices) for labels in (reference, ["flat tyre"]))
    assert check_task(AnswerEnvironment(match="set"), task, 1, other).faults == []


def test_a_label_outside_the_choices_is_refused(make_task):
    with pytest.raises(ValueError, match="'bell' is not among the choices"):
        AnswerEnvironment(match="set").validate(make_task(["chain", "bell"], choices=FAULTS))
