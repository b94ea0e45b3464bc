from dataclasses import replace

from etude.core.attempts import Score
from etude.data.pairs import find_pairs
from tests.records import attempt, chains


def texts(tries, scores=(), **options):
    pairs = find_pairs(tries, {score.attempt: score for score in scores}, **options)
    return [(pair.kind, pair.chosen.transcript.reply, pair.rejected.transcript.reply) for pair in pairs]


def ranked(one, rank, judging="j"):
    return Score(one.id, "judge", "1", None, rank, judging)


def test_equal_texts_collapse():
    assert texts(chains(*[("a", "pass")] * 8, *[("b", "fail")] * 8)) == [("verdict", "a", "b")]


def test_the_count_is_linear_and_every_reply_is_used():
    found = texts(chains(*[(f"good {n}", "pass") for n in range(30)], *[(f"bad {n}", "fail") for n in range(20)]))
    assert len(found) == 30
    assert len({text for _, *sides in found for text in sides}) == 50


def test_errors_repairs_flaky_texts_and_faults_of_the_environment_never_pair():
    good, bad = chains(("a", "pass"), ("b", "fail"))
    assert texts([good, attempt("b", "error", chain=1)]) == []
    assert texts([replace(good, origin="repair"), bad]) == []
    assert texts([good, bad, attempt("a", "fail", chain=2)]) == []
    assert texts([good, bad], [Score(bad.id, "judge", "1", 0, environment_fault=True)]) == []


def test_prompts_must_be_byte_identical():
    assert texts([attempt("a", prompt="Q"), attempt("b", "fail", chain=1, prompt="Q ")]) == []


def test_policies_pair_only_when_asked():
    tries = [attempt("a", policy="strong", run="one"), attempt("b", "fail", policy="weak", run="two")]
    assert (texts(tries), texts(tries, across_policies=True)) == ([], [("verdict", "a", "b")])


def test_a_retry_pairs_with_the_first_failure_on_the_first_prompt_when_asked():
    tries = [attempt("b", "fail"), attempt("c", "fail", retry=1), attempt("a", retry=2)]
    assert texts(tries) == []
    [pair] = find_pairs(tries, {}, retries=True)
    assert (pair.kind, pair.chosen.id, pair.rejected) == ("retry", tries[2].id, tries[0])
    assert pair.chosen.transcript.prompt == tries[0].transcript.prompt


def test_passes_pair_where_one_judging_ranked_them_apart():
    a, b, c, d = tries = chains(*[(text, "pass") for text in "abcd"])
    assert texts(tries, [ranked(a, 2), ranked(b, 1), ranked(c, 1), ranked(d, 3, "another")]) == [("ranked", "b", "a")]
