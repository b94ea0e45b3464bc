from dataclasses import replace

import pytest

from etude import EtudeError, Message
from etude.judge.judge import Judge
from etude.judge.scoring import score_attempts
from etude.judge.settings import JudgeSettings
from tests.judges import marking, shown
from tests.loopback import Response
from tests.records import attempt, chains, task


def ranks(scoring, attempts):
    return [scoring.scores[one.id].rank for one in attempts]


def test_passes_of_a_prompt_are_ranked_whatever_their_order(chat_judge):
    replies = [("a 5", "pass"), ("b 9", "pass"), ("c 8", "pass"), ("d 10", "fail"), ("b 9", "pass"), ("", "fail")]
    attempts = [*chains(*replies), attempt("e 1", task="other")]
    judge, server = chat_judge(margin=0.2)
    scoring = score_attempts(judge, attempts)
    assert ranks(scoring, attempts) == [2, 1, 1, None, 1, None, 1]
    assert len({score.judging for score in scoring.scores.values() if score.rank}) == 2
    assert len(server.requests) == judge.budget.calls == 5
    best = scoring.scores[attempts[1].id]
    assert (best.scorer, best.value, best.notes, best.tokens) == ("chat:marker", 0.9, "It is worth 9.", 15)

    judge, _ = chat_judge(margin=0.2)
    assert ranks(score_attempts(judge, reversed(attempts)), attempts) == ranks(scoring, attempts)


def test_a_missing_score_leaves_its_prompt_unranked_and_is_no_tie(chat_judge):
    judge, _ = chat_judge(lambda body: Response(500) if "b 9" in shown(body) else marking(body))
    attempts = [*chains(("a 5", "pass"), ("b 9", "pass"), ("c 1", "pass")), attempt("e 1", task="other")]
    scoring = score_attempts(judge, attempts)
    assert scoring.errors.keys() == {attempts[1].id}
    assert attempts[1].id not in scoring.scores
    assert ranks(scoring, [attempts[0], *attempts[2:]]) == [None, None, 1]


def test_a_refused_key_stops_the_work(chat_judge):
    judge, _ = chat_judge(lambda body: Response(401))
    with pytest.raises(EtudeError, match=r"the judge failed.*wants a key"):
        score_attempts(judge, [attempt("a")])


def test_the_judge_sees_both_rubrics_and_neither_verdict_nor_reference(chat_judge):
    own = replace(task("t", reference="SECRET"), fields={"rubric": '["Names a date.", "Is short."]'})
    judge, server = chat_judge(rubric="Is polite.")
    score_attempts(judge, [replace(attempt("a", "fail"), task_digest=own.digest)], [own])
    [request] = map(shown, server.requests)
    assert "Is polite.\n- Names a date.\n- Is short." in request
    assert "SECRET" not in request
    assert "No." not in request


def test_the_environment_is_blamed_only_for_a_failure_that_it_took_part_in(chat_judge):
    judge, _ = chat_judge(lambda body: "Environment fault: yes\nScore: 2")
    turns = [Message("assistant", "Looking."), Message("tool", "The index is gone."), Message("assistant", "I cannot.")]
    attempts = chains((turns, "fail"), (turns, "pass"), ("The tools are broken.", "fail"))
    scores = score_attempts(judge, attempts).scores
    assert [scores[one.id].environment_fault for one in attempts] == [True, False, False]


def test_rules_alone_fall_back_on_the_verdict(tmp_path):
    attempts = [*chains(("a", "pass"), ("b", "fail"), ("c", "error")), replace(attempt("d", chain=3), verdict=None)]
    scores = score_attempts(Judge(JudgeSettings(kind="rules"), tmp_path), attempts).scores.values()
    assert [(one.scorer, one.value) for one in scores] == [
        ("rule:verdict", 1),
        ("rule:verdict", 0),
        ("rule:error", None),
    ]
