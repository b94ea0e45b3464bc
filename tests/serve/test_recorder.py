"""Recording, feedback, and what training makes of them."""

import json

import pytest

from etude import EtudeError
from etude.core.policy import NothingToLearn
from etude.methods.weights import WeightLearner
from etude.serve.recorder import Recorder
from tests.chatting import ALL_TRAIN, chatting, rate, recorded, texts
from tests.loopback import ChatServer, completion
from tests.projects import etude, in_turn, questions, quick_learner, read_jsonl, served, write_project

SECRETS = "Write to ada@example.org with the password=hunter2hunter2"


def test_nothing_is_stored_unless_asked(tmp_path):
    with (
        ChatServer(lambda body: "yes") as server,
        chatting(write_project(tmp_path, questions(), model=served(server))) as client,
    ):
        response = rate(client, client.ask("hi"), "pass")
    assert (response.status_code, "--record" in response.text, recorded(tmp_path)) == (404, True, [])


def test_the_client_gets_secrets_and_the_store_does_not(tmp_path):
    tool = {"name": "mail", "description": SECRETS, "parameters": {"properties": {"to": {"default": SECRETS}}}}
    with ChatServer(
        lambda body: completion(SECRETS, tool_calls=[("mail", {"to": SECRETS})], reasoning_details=[{"text": SECRETS}])
    ) as server:
        write_project(tmp_path, questions(), model=served(server))
        with chatting(tmp_path, record=True) as client:
            reply = client.streamed(SECRETS, tools=[{"type": "function", "function": tool}])
        with chatting(tmp_path, record=True) as restarted:
            rated = rate(restarted, reply, "fail", comment=SECRETS).json()
    assert texts(reply) == [server.requests[0]["messages"][0]["content"]] == [SECRETS]
    [attempt] = recorded(tmp_path)
    assert (attempt.origin, attempt.policy, attempt.id) == ("served", reply.system_fingerprint, rated["attempt"])
    assert attempt.verdict.feedback == attempt.transcript.reply == "Write to <email> with the password=<password>"
    stored = b"".join(path.read_bytes() for path in tmp_path.glob(".etude/etude.db*"))
    assert (b"<email>" in stored, b"ada@" in stored, b"hunter2" in stored) == (True, False, False)


def test_feedback_names_a_choice_makes_pairs_and_can_be_taken_back(tmp_path):
    with ChatServer(in_turn(mine=["good", "bad"])) as server:
        write_project(tmp_path, questions(), model=served(server), tasks=ALL_TRAIN)
        with chatting(tmp_path, record=True) as client:
            reply = client.ask("mine?", n=2)
            faults = [{}, {"choice": 2}, {"choice": 0, "id": "other"}, {"choice": 0, "score": 2}]
            assert [rate(client, reply, "pass", **fault).status_code for fault in faults] == [400, 400, 404, 422]
            assert [attempt.verdict for attempt in recorded(tmp_path)] == [None, None]
            for choice, text in enumerate(texts(reply)):
                assert rate(client, reply, "pass" if text == "good" else "fail", choice=choice).is_success
            assert etude(tmp_path, "pairs", "extract")["created"] == 1
            rate(client, reply, "fail", choice=texts(reply).index("good"))
    assert etude(tmp_path, "pairs", "list")["pairs"] == []
    assert [attempt.outcome for attempt in recorded(tmp_path)] == ["fail", "fail"]


def test_the_requests_of_a_conversation_share_a_split(tmp_path):
    with ChatServer(lambda body: "Go on.") as server:
        write_project(tmp_path, questions(), model=served(server))
        with chatting(tmp_path, record=True) as client:
            for topic in "abcdefghij":
                history = []
                for text in (f"About {topic}", "And then?"):
                    history.append({"role": "user", "content": text})
                    history.append((reply := client.ask(history)).choices[0].message)
                    rate(client, reply, "pass")
    etude(tmp_path, "pairs", "export", tmp_path / "rows.jsonl", "--format", "sft", "--unpaired")
    openings = [json.dumps(row).split("About ")[1][0] for row in read_jsonl(tmp_path / "rows.jsonl")]
    assert (len(openings), len(set(openings))) == (12, 6)


def test_a_store_that_fails_costs_no_answer(tmp_path, monkeypatch, heard):
    def full(*_):
        raise EtudeError("the disk is full")

    monkeypatch.setattr(Recorder, "record", full)
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, questions(), model=served(server))
        with chatting(tmp_path, record=True, progress=heard) as client:
            assert texts(client.ask("hi")) == ["yes"]
    assert "not recorded: the disk is full" in heard.warnings[0]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "improve"])
def test_replies_that_passed_are_learned_unless_they_are_held_out_or_cut_off(tmp_path, tiny_folder, command):
    def respond(body):
        asked = body["messages"][0]["content"]
        return completion("no" if "train" in asked else "yes", finish_reason="length" if asked == "cut" else "stop")

    verdicts = {f"user {n}?": "pass" for n in range(8)} | {"dev 3?": "pass", "TEST  1?": "pass", "cut": "pass"}
    with ChatServer(respond) as server:
        tables = quick_learner(tiny_folder, model=served(server, weights=str(tiny_folder)), tasks=ALL_TRAIN)
        tables["train"]["repair"] = "none"
        write_project(tmp_path, questions(2, dev=16, test=2), **tables)
        with chatting(tmp_path, record=True) as client:
            client.ask("never rated")
            for prompt, outcome in (verdicts | {"disliked": "fail"}).items():
                rate(client, client.ask(prompt), outcome)
        result = etude(tmp_path, command)
    if command == "improve":  # the tasks' own attempts all failed, so the gain is that of the feedback
        assert result["promoted"]
        result = result["rounds"][0]["candidate"]
    assert result["training"]["rows"] == {"served": 8}


def test_a_reply_to_a_held_back_task_is_not_learned_from(tmp_path, tiny_folder, monkeypatch):
    def propose(_learner, _policy, train):
        seen.append(train)
        raise NothingToLearn

    seen, rows = [], questions(5, dev=1)
    monkeypatch.setattr(WeightLearner, "propose", propose)
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, rows, model=served(server, weights=str(tiny_folder)), tasks=ALL_TRAIN)
        with chatting(tmp_path, record=True) as client:
            for row in rows[:5]:
                rate(client, client.ask(row["prompt"]), "pass").raise_for_status()
        etude(tmp_path, "improve", "--rounds", 2, "--no-check")
    asked = [one.transcript.prompt[-1].text for one in seen[0].attempts if one.origin == "served"]
    assert (len(asked), set(asked)) == (4, {task.prompt for task in seen[0].tasks})
