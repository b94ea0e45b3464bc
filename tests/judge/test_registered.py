import json

import pytest
from scipy.special import expit

from etude import Decider, InputError, Message, Task, Transcript
from etude.core.sampling import BudgetSpent
from etude.judge.cases import Case, Opinion
from etude.judge.judge import Judge
from etude.judge.settings import JudgeSettings
from etude.net.retry import Backoff
from tests.loopback import ChatServer, Response, completion


def case(reply, rubric=""):
    return Case((Message("user", "Which team?"), Message("assistant", reply)), rubric)


def judge_of(folder, model, kind="decision", **config):
    (folder / "models.json").write_text(json.dumps({"models": {"m": {"model": model, "config": config}}}))
    return Judge(JudgeSettings(kind=kind, name="m", registry="models.json"), folder)


def test_a_decision_model_s_score_is_its_probability_of_yes(tiny, tmp_path):
    [opinion] = judge_of(tmp_path, tiny("llama")).opinions([case("billing", "Is it right?")])
    asked = {"q": {"type": "noul", "instructions": "Is it right?"}}
    decision = Decider(tmp_path / "models.json").ask("User: Which team?\nAssistant: billing", asked)
    assert (opinion.value, opinion.tokens) == (pytest.approx(decision.answers["q"].noul), decision.input_tokens)


def test_a_reward_model_s_score_is_the_sigmoid_of_its_reward(tiny, tmp_path):
    judge = judge_of(tmp_path, tiny("reward"), "reward", readout="classifier", temperature=2)
    [reward] = Decider(tmp_path / "models.json").rewards([("Which team?", "billing")])
    assert judge.opinions([case("billing")])[0].value == pytest.approx(expit(reward.value / 2))
    by_path = Judge(JudgeSettings(kind="reward", name=tiny("reward")), tmp_path)
    assert by_path.opinions([case("billing")])[0].value == pytest.approx(expit(reward.value))


@pytest.mark.parametrize(
    ("model", "kind", "readout"), [("llama", "decision", "label_logits"), ("reward", "reward", "classifier")]
)
def test_what_overflows_the_window_is_shortened_and_marked(tiny, tmp_path, model, kind, readout):
    judge = judge_of(tmp_path, tiny(model), kind, readout=readout, window=400)
    short, long = judge.opinions([case("billing"), case("zqx " * 2000)])
    assert (short.shortened, long.shortened) == (False, True)
    assert 250 < long.tokens <= 400


def test_a_budget_smaller_than_a_batch_pays_for_part_of_it(tiny, tmp_path):
    judge = judge_of(tmp_path, tiny("llama"))
    with judge.budget.capped(2):
        *opinions, refused = judge.opinions([case(reply) for reply in "abc"])
    [usage] = judge.budget.usage
    assert (type(refused), usage.calls, usage.prompt_tokens) == (BudgetSpent, 2, sum(one.tokens for one in opinions))


def test_each_request_to_a_decision_server_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(Backoff, "wait", lambda *_: 0)
    reply = completion("A")
    top = [{"token": token, "logprob": -1} for token in ("A", "yes")]
    reply["choices"][0]["logprobs"] = {"content": [{"top_logprobs": top}]}
    with ChatServer(lambda body: Response(503) if len(server.requests) % 2 else reply) as server:
        judge = judge_of(
            tmp_path, "m", readout="chat_logprobs", endpoint=f"{server.url}/chat/completions", batch_size=1
        )
        with judge.budget.capped(5):
            outcomes = judge.opinions([case(reply) for reply in "abcd"])
    assert [*map(type, outcomes)] == [Opinion, Opinion, BudgetSpent, BudgetSpent]
    assert judge.budget.calls == len(server.requests) == 5


def test_the_version_follows_what_decides_a_score(tiny, tmp_path):
    first = judge_of(tmp_path, tiny("llama")).version
    assert judge_of(tmp_path, tiny("llama"), batch_size=2).version == first
    assert judge_of(tmp_path, tiny("llama"), temperature=2).version != first


def test_an_unknown_model_names_the_table(tmp_path):
    with pytest.raises(InputError, match=r"\[judge\] there is no model 'nope'"):
        Judge(JudgeSettings(name="nope"), tmp_path).opinions([case("a")])


@pytest.mark.real_model
@pytest.mark.parametrize(
    "table", [{"name": "flan-t5-base"}, {"kind": "reward", "name": "cross-encoder/ms-marco-MiniLM-L6-v2"}]
)
def test_trained_models_pass_the_right_answer_and_fail_a_wrong_one(tmp_path, table):
    judge = Judge(JudgeSettings(**table), tmp_path)
    task = Task("t", (Message("user", "What is the capital of Peru?"),), "Lima")
    replies = ("The capital of Peru is Lima.", "I like cheese.")
    verdicts = [judge.grade(task, Transcript(task.messages, (Message("assistant", one),))) for one in replies]
    assert [verdict.outcome for verdict in verdicts] == ["pass", "fail"]
