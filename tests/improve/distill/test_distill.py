"""`distill` against a scripted teacher, with a head on a tiny encoder for its student."""

import csv
import json
import random
import shutil
import tomllib
from collections import Counter

import numpy as np
import openai
import pytest

from etude import Project
from etude.improve.distill.buying import most_telling
from tests.chatting import chatting, recorded, texts, until
from tests.distilling import asked, chat, distill_project, log_line, requests, strange, teach, topic_of
from tests.loopback import ChatServer, Response, completion
from tests.projects import SMOL, etude, invoke, quick_learner, served, write_project
from tests.racing import TOPICS, save_encoder

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def teacher():
    with ChatServer(teach) as server:
        yield server


@pytest.fixture(scope="module")
def first(tmp_path_factory, teacher, encoder):
    folder = distill_project(tmp_path_factory.mktemp("first"), teacher, encoder, distill={"cost_per_1000": 2})
    return folder, etude(folder, "distill"), asked(teacher)


def surest(folder):
    """For each topic, the request of which the student is surest."""
    with Project(folder, quiet=True) as project:
        rows = project.predict([{"prompt": row["prompt"]} for row in requests(45, mixed=0)])
    return {topic_of(row["prompt"]): row["prompt"] for row in sorted(rows, key=lambda row: row["confidence"] or 0)}


@pytest.fixture(scope="module")
def sure(first, tmp_path_factory):
    return surest(shutil.copytree(first[0], tmp_path_factory.mktemp("sure") / "copy"))


@pytest.fixture
def folder(first, sure, teacher, tmp_path):
    teacher.requests.clear()
    teacher.respond = teach
    return shutil.copytree(first[0], tmp_path / "copy")


def test_the_student_takes_what_is_clear_and_is_proven(first, folder):
    _, result, bought = first
    assert (result["promoted"], result["method"], result["gate"]["decision"]) == (True, "head", "within the bound")
    assert result["gate"]["loss"]["bound"] <= 0.05
    assert result["test"]["n"] == 120
    assert 0.8 < result["test"]["handled"] < 0.97
    assert result["teacher_calls"] == len(bought) == 640
    assert Counter(Counter(bought).values()) == {1: 560, 2: 40}
    assert (result["self_agreement"]["value"], result["self_agreement"]["n"]) == (1, 40)
    saved = result["dev"]["handled"] * 0.98
    assert result["savings"]["cost"] == pytest.approx([2, 2 * (1 - saved)])
    assert result["savings"]["pays_after"] == pytest.approx(640 / saved, abs=1)
    assert tomllib.loads((folder / "etude.toml").read_text())["env"] == {"match": "choice"}
    assert etude(folder, "policy", "show")["proven"] is True


def test_the_same_command_repeats_its_answer_at_no_cost(first, folder, teacher):
    assert etude(folder, "distill") == first[1] | {"teacher_calls": 0}
    said = invoke(folder, "distill").stdout
    assert "agreement with scripted is" in said
    assert "accuracy" not in said
    assert teacher.requests == []


def test_predict_hands_over_the_very_requests_that_the_report_counted(first, folder, teacher):
    with Project(folder, quiet=True) as project:
        rows = project.predict([{"prompt": task.prompt} for task in project.tasks("test")])
    handed_over = [row for row in rows if row["answered_by"] == "teacher"]
    assert sorted(asked(teacher)) == sorted(row["prompt"] for row in handed_over)
    assert {row["confidence"] for row in handed_over} == {None}
    assert 1 - len(handed_over) / 120 == pytest.approx(first[1]["test"]["handled"])
    right = sum(row["prediction"] == topic_of(row["prompt"]) for row in rows)
    assert right / 120 == pytest.approx(first[1]["test"]["agreement"])


def test_serve_says_who_answered_and_why(folder, teacher, sure):
    clear, tool = chat(sure["loans"]), {"type": "function", "function": {"name": "look"}}
    with chatting(folder) as client:
        own = client.ask(clear, model="scripted").choices[0]
        assert (own.message.content, own.x_answered_by, own.x_confidence > 0.9) == ("loans", "student", True)
        assert texts(client.streamed(clear)) == ["loans"]
        handed_over = {
            "other job": [
                client.ask(chat("w1 w2 w3 loan debt", "Translate it.")),
                client.ask(clear, tools=[tool]),
                client.ask([*clear, {"role": "assistant", "content": "loans"}, clear[1]]),
            ],
            "unfamiliar": [client.ask(chat(strange(1)[0])), client.ask(chat("w1 w2 w3 loan debt " * 9))],
            "other form": [client.ask(clear, response_format={"type": "json_object"})],
        }
    for reason, answers in handed_over.items():
        assert {(one.choices[0].x_answered_by, one.choices[0].x_fallback) for one in answers} == {("teacher", reason)}
    assert not any({"temperature", "max_tokens", "top_p", "top_k"} & body.keys() for body in teacher.requests)
    assert len(recorded(folder)) == 3


def test_a_teacher_that_is_down_gives_an_error_and_never_the_students_guess(folder, teacher, sure):
    teacher.respond = lambda _: Response(503, "down")
    with chatting(folder) as client:
        assert texts(client.ask(chat(sure["loans"]))) == ["loans"]
        for ask in (client.ask, client.streamed):
            with pytest.raises(openai.InternalServerError):
                ask(chat(strange(1)[0]))


def test_drift_shows_and_the_next_student_handles_it(folder, teacher):
    with chatting(folder) as client:
        for row in requests(20, seed=1):
            client.ask(chat(row["prompt"]))
        assert etude(folder, "stats")["traffic"][0]["drift"] == []
        for text in strange(30):
            client.ask(chat(text))
        [traffic] = etude(folder, "stats")["traffic"]
        assert (traffic["requests"], len(traffic["drift"])) == (50, 1)
        assert traffic["fallbacks"]["unfamiliar"] >= 30
        assert "DRIFT" in invoke(folder, "stats").stdout
        again = etude(folder, "distill", "--max-loss", 0.1)
        assert (again["promoted"], again["teacher_calls"], again["gate"]["number"]) == (True, 0, 2)
        assert again["dev"]["n"] == again["test"]["n"] == 120
        new = client.ask(chat(strange(1, seed=9)[0])).choices[0]
        assert (new.message.content, new.x_answered_by) == ("other", "student")


def test_audits_show_a_teacher_that_has_changed_its_mind(folder, teacher, sure):
    (folder / "etude.toml").write_text((folder / "etude.toml").read_text().replace("cost_per_1000 = 2", "audit = 1"))
    teacher.respond = lambda _: "Cards."
    with chatting(folder) as client:
        for number, text in enumerate([sure["loans"]] * 6 + [sure["cards"]] * 2, start=1):
            assert client.ask(chat(text)).choices[0].x_answered_by == "student"
            until(lambda n=number: (etude(folder, "stats")["traffic"][0]["agreement"] or {}).get("n") == n)
    [traffic] = etude(folder, "stats")["traffic"]
    assert traffic["agreement"]["value"] == 0.25
    assert "over its bound" in traffic["drift"][0]
    assert recorded(folder) == []


def test_it_is_a_policy_like_any_other(first, folder, tmp_path):
    assert etude(folder, "eval", "--split", "test")["pass_at"]["1"]["value"] == first[1]["test"]["agreement"]
    assert etude(folder, "ask", "w4 w5 w6 visa trip")["answer"] == "travel"
    assert etude(folder, "check")["faults"] == []
    invoke(folder, "report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert all(
        part in page for part in ("<polyline", "The student is", "1,000 requests cost $2.00 before", "has paid for")
    )
    student = etude(folder, "policy", "export", tmp_path / "out", status=2)["error"].split()[-1]
    assert etude(folder, "policy", "export", tmp_path / "out", "--policy", student)["proven"] is False
    (folder / "etude.toml").write_text((folder / "etude.toml").read_text().replace('"scripted"', '"another"'))
    assert "distilled from 'scripted'" in etude(folder, "ask", "w4 w5 w6 visa trip", status=2)["error"]


def test_a_student_that_handles_less_does_not_replace_one_with_as_tight_a_bound(folder):
    with Project(folder, quiet=True) as project:
        gone = {task.id for task in project.tasks("train") if {"visa", "trip"} & set(task.prompt.split())}
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in requests() if row["id"] not in gone))
    result = etude(folder, "distill", "--max-loss", 0.1)
    assert (result["gate"]["decision"], result["promoted"]) == ("within the bound", False)
    assert "handles more of dev" in result["advice"][0]


def test_too_few_rows_are_told_before_anything_is_bought(tmp_path, encoder):
    with ChatServer(teach) as server:
        result = etude(distill_project(tmp_path, server, encoder, requests(100)), "distill")
    assert (result["promoted"], result["teacher_calls"], server.requests) == (False, 0, [])
    assert "Dev has 20 tasks. To prove a loss of at most 5.0% it needs 72" in result["advice"][0]


def test_a_budget_is_kept_and_nothing_is_bought_twice(tmp_path, encoder):
    with ChatServer(teach) as server:
        distill_project(tmp_path, server, encoder)
        assert (etude(tmp_path, "distill", "--dry-run")["teacher_calls"], server.requests) == (640, [])
        small = etude(tmp_path, "distill", "--budget", 50, "--recheck", 0)
        assert 45 <= small["teacher_calls"] == len(server.requests) <= 50
        assert "sample only" in small["advice"][0]
        larger = etude(tmp_path, "distill", "--budget", 300, "--recheck", 0, "--max-loss", 0.1)
        assert (larger["promoted"], larger["teacher_calls"] <= 300, larger["dev"]["n"] < 120) == (True, True, True)
        assert etude(tmp_path, "distill", "--recheck", 0, "--dry-run")["teacher_calls"] == 600 - len(server.requests)
    assert set(Counter(asked(server)).values()) == {1}


def test_requests_that_are_sent_again_count_against_the_budget(tmp_path):
    with ChatServer(lambda _: Response(429, "slow down") if len(server.requests) % 2 else "cards") as server:
        write_project(tmp_path, requests(), teacher=served(server, max_retries=1), model=served(server, name="small"))
        assert etude(tmp_path, "distill", "--budget", 4)["teacher_calls"] == len(server.requests) == 4


def test_the_rows_to_ask_about_are_spread_out_and_near_the_doubtful():
    crowd, apart = np.tile([1.0, 0, 0], (200, 1)), np.array([[0, 1.0, 0], [0, 0, 1.0]])
    assert {200, 201} <= set(most_telling(np.vstack([crowd, apart]), [None] * 202, 3, 0))
    angles = np.linspace(0, np.pi, 400)
    replies = [None if at % 10 else "ab"[at // 10 % 2 * (at < 200)] for at in range(400)]
    picked = most_telling(np.stack([np.cos(angles), np.sin(angles)], axis=1), replies, 40, 0)
    assert sum(at < 210 for at in picked) > 25
    assert all(replies[at] is None for at in picked)


@pytest.mark.parametrize("labels", [["a", "b"], ["a"] * 30 + ["b"]])
def test_a_teacher_that_answers_at_random_has_no_student(tmp_path, encoder, labels):
    dice = random.Random(0)
    with ChatServer(lambda _: dice.choice(labels)) as server:
        result = etude(distill_project(tmp_path, server, encoder), "distill", "--max-loss", 0.2)
    assert not result["promoted"]
    assert len(labels) > 2 or result["self_agreement"]["value"] < 0.8


def test_untidy_replies_are_read_and_missing_ones_count_against_the_student(tmp_path, encoder):
    def untidy(body):
        label, number = teach(body), sum(body["messages"][-1]["content"].encode())
        odd = [
            label.upper() + ".",
            f"I would say that {number} is about {label}.",
            completion("I", finish_reason="length"),
        ]
        return odd[number % 40] if number % 40 < 3 else label

    with ChatServer(untidy) as server:
        result = etude(distill_project(tmp_path, server, encoder, requests(mixed=0)), "distill", "--max-loss", 0.15)
    with Project(tmp_path, quiet=True) as project:
        assert {task.reference for task in project.tasks()} == set(TOPICS)
        unanswered = 120 - len(project.tasks("dev"))
    assert (result["promoted"], result["gate"]["dev"]["errors"]) == (True, unanswered)
    assert 0 < result["gate"]["loss"]["value"] <= unanswered / 120


def test_json_replies_that_repeat_get_a_head(tmp_path, encoder):
    with ChatServer(lambda body: f'```json\n{{"topic": "{teach(body)}"}}\n```') as server:
        assert etude(distill_project(tmp_path, server, encoder), "distill")["promoted"]
        clear = chat(surest(tmp_path)["loans"])
        schema = {"type": "json_schema", "json_schema": {"name": "t", "schema": {"required": ["topic"]}}}
        with chatting(tmp_path) as client:
            own = client.ask(clear, response_format=schema).choices[0]
            schema["json_schema"]["schema"]["required"] = ["why"]
            other = client.ask(clear, response_format=schema).choices[0]
    assert (own.message.content, own.x_answered_by, other.x_fallback) == ('{"topic": "loans"}', "student", "other form")


def test_with_references_the_loss_is_a_fall_in_pass_rate_and_guards_hold(tmp_path, encoder):
    rows = [row | {"reference": topic_of(row["prompt"])} for row in requests()]
    guard = [{"prompt": f"w{at} w7 w8 loan debt", "reference": "cards"} for at in range(3)]
    with (tmp_path / "guard.csv").open("w", newline="") as file:
        csv.writer(file).writerows([guard[0], *(row.values() for row in guard)])

    def flawed(body):
        text = body["messages"][-1]["content"]
        return "cards" if "w7 w8" in text or sum(text.encode()) % 8 == 0 else teach(body)

    tables = {"tasks": {"choices": list(TOPICS)}, "env": {"match": "choice"}}
    with ChatServer(flawed) as server:
        result = etude(distill_project(tmp_path, server, encoder, rows, **tables), "distill", "--recheck", 0)
        assert (result["promoted"], result["paired"], result["teacher_calls"]) == (True, True, 330)
        dev = result["gate"]["dev"]
        assert result["gate"]["loss"]["value"] == pytest.approx(dev["before"] - dev["after"])
        assert dev["before"] < dev["after"]
        etude(tmp_path, "policy", "rollback")
        distill_project(tmp_path, server, encoder, rows, gate={"guards": ["guard.csv"]}, **tables)
        guarded = etude(tmp_path, "distill", "--recheck", 0, "--max-loss", 0.1)
    assert (guarded["promoted"], [one["check"] for one in guarded["gate"]["refusals"]]) == (False, ["guard"])


def test_a_generating_student_goes_by_its_token_probabilities(tmp_path, encoder, tiny_folder):
    tables = quick_learner(tiny_folder, env={"match": "exact"})
    tables["train"] = {"learning_rate": 0.02, "epochs": 2, "batch_size": 8, "methods": ["references"]}
    rows = [{"id": str(at), "group": str(at), "prompt": f"{('card', 'loan')[at % 2]} {at}"} for at in range(250)]
    with ChatServer(lambda body: "yes" if "card" in body["messages"][-1]["content"] else "no") as server:
        distill_project(tmp_path, server, encoder, rows, **tables)
        result = etude(tmp_path, "distill", "--max-loss", 0.2)
        with Project(tmp_path, quiet=True) as project:
            answers = project.predict([{"prompt": task.prompt} for task in project.tasks("test")])
    assert (result["promoted"], result["method"]) == (True, "references")
    own = [row["confidence"] for row in answers if row["answered_by"] == "student"]
    assert len(own) == round(50 * result["test"]["handled"]) > 20
    assert all(0.5 < one < 1 for one in own)


def at_length(body):
    return f"This one is plainly about {teach(body)}, as you can see from the words {body['messages'][-1]['content']}."


def test_long_replies_go_to_a_judge_which_is_checked_first(tmp_path, encoder, tiny_folder):
    local = {"model": {"name": str(tiny_folder)}, "train": {"methods": ["examples"]}}
    with ChatServer(at_length) as server, ChatServer(lambda _: "Score: 10") as judge:
        distill_project(tmp_path, server, encoder, **local)
        assert "default judge" in etude(tmp_path, "distill", status=2)["error"]
        assert len(server.requests) == 20
        distill_project(tmp_path, server, encoder, judge=served(judge, name="judge"), **local)
        assert "failed only 0 of 20 of replies to other requests" in etude(tmp_path, "distill", status=2)["error"]
    assert tomllib.loads((tmp_path / "etude.toml").read_text())["tasks"]["env"] == "rubric"
    assert len(server.requests) == 640


def test_a_teacher_that_is_cut_off_is_paid_for_twenty_requests_and_only_once(tmp_path, encoder):
    with ChatServer(lambda _: completion("Let me think", finish_reason="length")) as server:
        distill_project(tmp_path, server, encoder)
        for seed in (0, 1):
            assert "raise [collect] max_tokens" in etude(tmp_path, "distill", "--seed", seed, status=1)["error"]
    assert len(server.requests) == 20


def test_a_log_is_distilled_for_nothing_and_no_placeholder_is_served(tmp_path, encoder, tiny_folder):
    def reply(text):
        return json.dumps({"to": "desk@example.org" if topic_of(text) == "cards" else topic_of(text)})

    system = 'Fill in {to}, as in {"to": "loans"}.'
    (tmp_path / "log.jsonl").write_text(
        "".join(log_line(row["prompt"], reply(row["prompt"]), system) for row in requests(430, mixed=0))
    )
    with ChatServer(lambda body: reply(body["messages"][-1]["content"])) as server:
        etude(
            tmp_path, "init", "new", "--from", tmp_path / "log.jsonl", "--model", "scripted", "--base-url", server.url
        )
        settings = (folder := tmp_path / "new") / "etude.toml"
        text = settings.read_text().replace(SMOL, str(tiny_folder))
        settings.write_text(text.replace('"auto"', f'"auto"\nencoder = "{encoder}"'))
        result = etude(folder, "distill")
        assert (result["promoted"], result["teacher_calls"], result["dev"]["handled"] < 0.8) == (True, 0, True)
        assert etude(folder, "distill") == result  # though dev is too small for a second test
        with Project(folder, quiet=True) as project:
            rows = project.predict([{"prompt": "w1 w2 w3 loan debt"}, {"prompt": "w1 w2 w3 card pin"}])
    assert [(row["prediction"], row["answered_by"]) for row in rows] == [
        (reply("loan"), "student"),
        (reply("card"), "teacher"),
    ]
    assert [body["messages"] for body in server.requests] == [chat("w1 w2 w3 card pin", system)]


@pytest.mark.parametrize("record", [False, True])
def test_a_students_project_starts_another_only_with_all_its_requests(folder, sure, tmp_path, record):
    with chatting(folder, record=record) as client:
        for text in (sure["loans"], sure["cards"], *strange(1)):
            client.ask(chat(text))
    result = etude(tmp_path, "init", "next", "--from", folder, status=0 if record else 2)
    assert (
        "3 distinct requests of one job, and replies to 1" in result["notes"][0]
        if record
        else "no fair" in result["error"]
    )
