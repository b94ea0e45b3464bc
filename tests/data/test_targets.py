from etude.data.targets import unverified_targets, verified_targets
from tests.records import attempt, chains


def replies(targets):
    return [one.transcript.reply for one in targets]


def test_the_shortest_distinct_passes_are_kept():
    tries = chains(("longest", "pass"), ("x", "fail"), ("ok", "pass"), ("ok", "pass"), ("fine", "pass"), ("", "error"))
    assert replies(verified_targets(tries, per_task=2)) == ["ok", "fine"]


def test_only_a_pass_is_a_target_even_where_there_is_room_for_more():
    tries = chains(("right", "pass"), ("no", "fail"), ("x", "error"))
    unsolved = [attempt("no", "fail", task="u"), attempt("half", "fail", task="u", chain=1, finish="length")]
    assert replies(verified_targets(tries + unsolved, per_task=3)) == ["right"]


def test_a_text_that_both_passed_and_failed_is_no_target():
    assert verified_targets(chains(("same", "pass"), ("same", "fail")), per_task=1) == []


def test_a_retry_is_trained_on_the_first_prompt():
    first, retry = attempt("no", "fail"), attempt("yes", retry=1)
    [target] = verified_targets([first, retry], per_task=1)
    assert (target.id, target.transcript.prompt) == (retry.id, first.transcript.prompt)


def test_unverified_targets_ignore_the_verdict_but_are_never_cut_off():
    tries = [attempt("half", "fail", finish="length"), attempt("wrong", "fail", chain=1), attempt("right", chain=2)]
    assert replies(unverified_targets(tries, per_task=1)) == ["wrong"]
