import pytest

from etude.envs.answer.environment import AnswerEnvironment
from etude.envs.sql.environment import SqlEnvironment
from etude.evaluate.check import check_task


@pytest.mark.parametrize(
    ("options", "reference", "other"),
    [
        ({}, ["Ada", "Ada Byrne of the long rowing club"], "Bo"),
        ({}, "within 30 days, or not at all", "never"),
        ({}, "yes", "no"),
        ({"match": "exact"}, "Lima", "Quito"),
        ({"match": "number"}, "4 * 25 = 100, so 100.\n#### 100", 7),
        ({"match": "math"}, r"So it is \boxed{x^2}", "7"),
        ({"match": "choice"}, "card lost", "card"),
        ({"match": "choice", "extract": r"\| (.*)"}, "card lost", "card"),
        ({"match": "regex"}, r"\d+", "1"),
        ({"match": "json"}, {"total": None}, {"total": 1}),
    ],
)
def test_answers_forms_pass_and_their_cheats_fail(make_task, options, reference, other):
    task, lender = (make_task(one, choices=["card", "card lost"]) for one in (reference, other))
    checked = check_task(AnswerEnvironment(entailment="none", **options), task, 1, lender)
    assert (checked.faults, checked.cheats > 2) == ([], True)
    assert bool(checked.forms) == (options.get("match") not in ("exact", "regex") and "extract" not in options)


@pytest.mark.parametrize(
    ("options", "reference", "passing"),
    [
        ({"match": "regex"}, ".", {"nonsense"}),
        ({"match": "f1"}, "in 30 working days", {"a hedge", "the reference, negated", "another number"}),
        ({"match": "number", "tolerance": 100}, 5, {"another number", "another task's answer"}),
    ],
)
def test_a_lax_grader_is_found_out(make_task, options, reference, passing):
    checked = check_task(AnswerEnvironment(**options), make_task(reference), 1, make_task(50))
    assert {fault.reason.removeprefix("this passes: ") for fault in checked.faults} == passing


def test_sqls_cheats_fail_even_where_no_rows_are_right_and_guards_have_names(make_task, grade):
    environment, task = SqlEnvironment(max_rows=1), make_task("SELECT a FROM t", schema="CREATE TABLE t (a)")
    verdicts = [grade(environment, task, reply) for reply in environment.cheats(task).values()]
    assert {verdict.outcome for verdict in verdicts} == {"fail"}
    assert {verdict.details["guard"] for verdict in verdicts if verdict.cause == "guard"} == {"read_only"}
    assert grade(environment, task, "VALUES (1), (2)").details == {"guard": "rows"}
    assert grade(environment, task, "SELECT zeroblob(99999999)").details == {"guard": "memory"}
