import pytest

from etude import Project
from tests.gating import solves
from tests.loopback import Response
from tests.projects import etude, invoke, questions

SCORED = """
from etude import Environment, Verdict

class Scored(Environment):
    def grade(self, task, transcript):
        if transcript.reply == "crash":
            return Verdict.failed(cause="crash")
        if transcript.reply in ("yes", "no"):
            return Verdict.passed() if transcript.reply == "yes" else Verdict.failed()
        return Verdict.failed(score=float(transcript.reply))
"""


@pytest.fixture
def scored(tmp_path):
    (tmp_path / "scored.py").write_text(SCORED)
    return {"tasks": {"env": "scored.py:Scored"}, "env": {}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "after", "decision", "p_value"),
    [(5, 15, "better", 2**-10), (15, 5, "worse", 2**-10), (5, 8, "not enough evidence", 1 / 8)],
)
def test_decisions(compare, before, after, decision, p_value):
    result = compare(solves(before), solves(after))
    assert (result["decision"], result["dev"]["before"], result["dev"]["after"]) == (decision, before / 20, after / 20)
    assert f"Gate: {decision} (p = {p_value:.2g};" in compare.again().stdout


def test_both_sides_get_one_greedy_attempt_and_broken_tasks_are_listed(compare):
    dev = compare(lambda task: "yes" if task == 19 else "no", solves(15))["dev"]
    assert (len(dev["fixed"]), dev["broken"], dev["fixed_from"]) == (15, ["dev-19"], {"wrong": 15})
    assert [request["temperature"] for request in compare.server.requests] == [0] * 40


def test_errors_count_against_the_candidate_until_they_are_mended(compare):
    def last_four(task):
        return "yes" if task > 15 else "no"

    shaky = compare(last_four, lambda task: Response(500) if task > 15 else solves(6)(task))
    assert (shaky["decision"], shaky["dev"]["errors"], shaky["dev"]["n"]) == ("not enough evidence", 4, 16)
    assert [rate["left_out"] for rate in shaky["dev"]["rates"]] == [4, 4]
    mended = compare(last_four, lambda task: last_four(task) if task > 15 else solves(6)(task))
    assert (mended["decision"], mended["number"], len(compare.server.requests)) == ("better", 1, 8)


def test_tasks_on_which_both_sides_err_are_shown_and_refuse_no_real_gain(compare):
    def failing(script):
        return lambda task: Response(500) if task >= 10 else script(task)

    result = compare(failing(solves(0)), failing(solves(8)))
    assert (result["decision"], result["dev"]["n"], result["dev"]["both_erred"]) == ("better", 10, 10)
    assert "10 more met an error, 10 on both sides" in compare.again().stdout


@pytest.mark.parametrize(
    ("before", "after", "decision", "rates"),
    [
        (lambda task: "crash" if task else "no", solves(20), "not enough evidence", (0, 1)),
        (solves(10), lambda task: "crash" if task < 10 else "yes", "not enough evidence", (0.5, 0.5)),
        (lambda task: "crash" if task > 9 else "no", lambda task: "crash" if task > 9 else "yes", "better", (0, 0.5)),
    ],
    ids=["the baseline's", "the candidate's", "both, beside a real gain"],
)
def test_a_crash_is_a_fail_in_the_rate_and_never_helps_the_candidate(compare, scored, before, after, decision, rates):
    result = compare(before, after, **scored)
    assert (result["decision"], (result["dev"]["before"], result["dev"]["after"])) == (decision, rates)


@pytest.mark.slow
def test_scores_show_a_gain_that_passes_do_not(compare, scored):
    before, after = (lambda task: f"{task / 50}"), (lambda task: f"{task / 50 + 0.1}")
    assert compare(before, after, **scored)["decision"] == "not enough evidence"
    result = compare(before, after, gate={"metric": "score"}, **scored)
    scores = result["dev"]["scores"]
    assert (result["decision"], result["number"], result["dev"]["after"]) == ("better", 2, 0)
    assert (scores["before"], scores["after"]) == pytest.approx((0.19, 0.29))
    assert 0 < scores["interval"][0] < 0.1 < scores["interval"][1]
    assert "Mean score: 19.0% -> 29.0%" in compare.again().stdout


def test_a_verdict_without_a_score_counts_as_one_or_zero(compare, scored):
    result = compare(solves(10), lambda _: "0.5", gate={"metric": "score"}, **scored)
    scores = result["dev"]["scores"]
    assert (result["decision"], scores["before"], scores["after"]) == ("not enough evidence", 0.5, 0.5)


def test_a_score_is_stored_averaged_and_shown_by_grade(compare, scored, tmp_path):
    compare.set_up(lambda task: "0.25" if task else "yes", None, dev=4, **scored)
    with Project(tmp_path, quiet=True) as project:
        evaluation = project.eval()
        assert [one.verdict.score for one in project.attempts(evaluation.run)] == [None, 0.25, 0.25, 0.25]
    assert evaluation.score.value == 1.75 / 4
    (replies := tmp_path / "replies.csv").write_text("task_id,reply\ndev-0,0.375\ndev-1,yes\n")
    assert [one["score"] for one in etude(tmp_path, "grade", replies)["results"]] == [0.375, None]
    assert "0.375" in invoke(tmp_path, "grade", replies).stdout


def test_a_small_dev_set_is_announced(compare):
    compare.set_up(solves(0), solves(3), dev=3)
    said = compare.again().stderr
    assert "too few for the gate to detect any gain" in said
    assert "fewer than 15 groups" in said


@pytest.mark.parametrize(
    ("after", "required", "status"),
    [(20, "better", 0), (12, "better", 3), (7, "not-worse", 0), (20, "not-worse", 0), (5, "not-worse", 3)],
)
def test_a_requirement_that_is_missed_exits_with_3(compare, after, required, status):
    result = compare(solves(10), solves(after), "--require", required, status=status)
    assert (result["require"], result["met"]) == (required, not status)
    assert ("NOT MET" in compare.again("--require", required, status=status).stdout) == bool(status)


@pytest.mark.slow
def test_not_worse_proves_nothing_and_is_no_try(compare, tmp_path):
    looked = compare(solves(0), solves(20), "--require", "not-worse")
    assert (looked["decision"], looked["number"]) == ("not enough evidence", 0)
    assert etude(tmp_path, "policy", "show", "teacher")["gates"] == []
    assert compare(solves(0), solves(20))["number"] == 1
    assert "better or not-worse" in compare(None, None, "--require", "same", status=2)["error"]


def test_many_fixed_tasks_of_few_groups_prove_nothing(compare):
    rows = [row | {"group": f"source {number // 4}"} for number, row in enumerate(questions(0, dev=24))]
    result = compare(solves(0), solves(12), rows=rows)
    assert (len(result["dev"]["fixed"]), result["p_value"], result["decision"]) == (12, 2**-3, "not enough evidence")
