from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from etude import Message
from etude.core.errors import AttemptError
from etude.judge.cases import Case
from etude.judge.judge import Judge
from etude.judge.settings import JudgeSettings
from tests.loopback import completion


def case(reply="Lima"):
    return Case((Message("user", "What is the capital of Peru?"), Message("assistant", reply)))


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("Reason: fine\nScore: 7", 0.7),
        ("**Score:** 7.5 / 10", 0.75),
        ('```json\n{"reason": "fine", "score": 10, "environment_fault": false}\n```', 1),
        ('Reason: it wrote "Score: 10" itself.\nScore: 1', 0.1),
        ("<think>Score: 9?</think>Score: 0 out of 10", 0),
        ("Score: 4/5", None),
        ("Score: 85", None),
        ("Score: -3", None),
        ("Score: 0 to 10", None),
        ("Looks good to me.", None),
    ],
)
def test_a_score_is_read_or_asked_for_again(chat_judge, reply, value):
    judge, server = chat_judge(lambda body: reply)
    [opinion] = judge.opinions([case()])
    if value is None:
        assert isinstance(opinion, AttemptError)
        assert len(server.requests) == 3
    else:
        assert (opinion.value, opinion.tokens) == (value, None)


def test_a_second_try_counts_its_tokens(chat_judge):
    judge, _ = chat_judge(lambda body: completion("Score: 6" if len(body["messages"]) > 2 else "Hm."))
    assert [(one.value, one.tokens) for one in judge.opinions([case()])] == [(0.6, 30)]


def test_a_cut_off_opinion_is_an_error_that_names_the_setting(chat_judge):
    judge, _ = chat_judge(lambda body: completion("Score: 1", finish_reason="length"))
    assert "[judge] max_tokens" in str(judge.opinions([case()])[0])


def test_threads_get_their_own_answers_and_a_closed_judge_opens_again(chat_judge):
    judge, _ = chat_judge(max_chars=500)
    with ThreadPoolExecutor(10) as threads:
        found = threads.map(lambda mark: judge.opinions([case(f"a {mark}")])[0].value, range(10))
        assert list(found) == [mark / 10 for mark in range(10)]
    judge.close()
    assert [(one.value, one.shortened) for one in judge.opinions([case("long " * 999 + "3")])] == [(0.3, True)]


def test_a_model_in_this_process_is_asked_too(tmp_path, tiny_folder):
    with closing(Judge(JudgeSettings(kind="chat", name=str(tiny_folder), max_tokens=4), tmp_path)) as judge:
        assert "cut off" in str(judge.opinions([case()])[0])
