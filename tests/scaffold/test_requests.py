"""`init --from` on rows without answers, and on a teacher's recorded work."""

import json
import tomllib

import pytest

from etude import Project
from etude.core.attempts import Transcript
from etude.core.messages import Message
from etude.envs.answer.environment import AnswerEnvironment
from etude.models.fallback import job_of
from etude.models.sampler.batch import Live
from etude.models.wire import ChatRequest, Dialect
from etude.project.teacher import StandIns
from etude.tasks.teachers_form import labels_in, settings_for_replies
from tests.chatting import chatting, rate
from tests.distilling import SYSTEM, asked, chat, log_line, requests, teach, topic_of
from tests.loopback import ChatServer, completion
from tests.projects import etude, read_jsonl

QUESTION = "Where is my card?"
TOOL = {
    "name": "find",
    "description": "Finds it.",
    "parameters": {"type": "object", "properties": {"n": {"type": "integer"}}},
}


def started(folder, name, text, *options):
    (folder / name).write_text(text)
    notes = etude(folder, "init", "new", "--from", folder / name, *options)
    return notes, tomllib.loads((folder / "new/etude.toml").read_text())


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", f"text\n{QUESTION}\nIs it lost for good?\n", ()),
        ("a.csv", f"Export;\n;\nID;Message\n1;{QUESTION}\n;\n2;Is it lost for good?\n", ()),
        ("a.csv", f"text,channel\n{QUESTION},mail\nIs it lost for good?,app\n", ("--reference", "teacher")),
        ("a.jsonl", json.dumps({"prompt": QUESTION}) + "\n", ()),
        ("a.jsonl", json.dumps({"messages": chat(QUESTION)[1:]}) + "\n", ()),
    ],
)
def test_prompts_without_answers_are_asked_as_they_are(tmp_path, name, text, options):
    teacher = ("--model", "large", "--base-url", "http://127.0.0.1:9/v1")
    result, settings = started(tmp_path, name, text, "--system", SYSTEM, *teacher, *options)
    assert [(one["role"], one["text"]) for one in result["preview"]] == [("system", SYSTEM), ("user", QUESTION)]
    assert (result["next"], settings["tasks"]["answers"], settings["teacher"]["name"]) == (
        "distill",
        "teacher",
        "large",
    )
    assert "base_url" not in settings["model"]
    assert "Run `etude distill`" in etude(tmp_path / "new", "check", status=2)["error"]


def test_without_a_teacher_it_says_where_to_name_one(tmp_path):
    result, settings = started(tmp_path, "a.csv", f"text\n{QUESTION}\nIs it lost for good?\n")
    assert ("teacher" in settings, "[teacher]" in result["notes"][-1]) == (False, True)
    assert "no [teacher] table" in etude(tmp_path / "new", "distill", status=2)["error"]


SAID = {"role": "assistant", "content": "cards"}
CHOICES = {"choices": [{"message": SAID, "finish_reason": "stop"}]}
OUTPUT = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "cards"}]}]


@pytest.mark.parametrize(
    "record",
    [
        {"request": {"messages": chat(QUESTION)}, "response": CHOICES},
        {"request_body": json.dumps({"messages": chat(QUESTION)}), "response_body": json.dumps(CHOICES)},
        {"messages": chat(QUESTION), "response": CHOICES},
        {"body": {"messages": chat(QUESTION)}, "response": {"status_code": 200, "body": CHOICES}},
        {"request": {"instructions": SYSTEM, "input": QUESTION}, "response": {"object": "response", "output": OUTPUT}},
        {
            "request": {"system": SYSTEM, "messages": chat(QUESTION)[1:]},
            "response": {"type": "message", "content": [{"type": "text", "text": "cards"}], "stop_reason": "end_turn"},
        },
    ],
)
def test_each_kind_of_log_gives_the_same_row(tmp_path, record):
    _, settings = started(tmp_path, "log.jsonl", json.dumps(record) + "\n")
    [row] = read_jsonl(tmp_path / "new/requests.jsonl")
    assert (settings["tasks"]["system"], row["messages"], row["reference"]) == (SYSTEM, chat(QUESTION)[1:], "cards")


SCHEMA = {"name": "topic", "schema": {"type": "object"}}
FORM = {"response_format": {"type": "json_schema", "json_schema": SCHEMA}}


@pytest.mark.parametrize(
    ("logged", "sent"),
    [
        (FORM | {"stop": ["."], "user": "u", "logit_bias": None}, FORM | {"stop": ["."]}),
        (
            {"text": {"format": {"type": "json_schema"} | SCHEMA}, "reasoning": {"effort": "low"}},
            FORM | {"reasoning_effort": "low"},
        ),
        ({"stop_sequences": ["."], "tool_choice": {"type": "any"}}, {"stop": ["."], "tool_choice": "required"}),
    ],
)
def test_the_teacher_is_asked_with_a_logs_options_except_for_a_client(tmp_path, logged, sent):
    record = {"request": {"model": "large", "messages": chat(QUESTION)} | logged, "response": CHOICES}
    with ChatServer(lambda body: "cards") as server:
        started(tmp_path, "log.jsonl", json.dumps(record) + "\n", "--model", "large", "--base-url", server.url)
        with Project(tmp_path / "new", quiet=True) as project:
            project.ask(QUESTION, policy="teacher")
            teacher = project._context.config.teacher
    [own] = server.requests
    live = Live(0, 9, listen=print, stream=False, options={})
    passed_on = ChatRequest(teacher, [], [], live, 0).body(Dialect())
    assert ({key: own.get(key) for key in sent}, passed_on.keys() & sent, "user" in own) == (sent, set(), False)


@pytest.mark.parametrize("stops", [["a", "b", "c"], [[None]] * 3], ids=["they differ", "TOML cannot hold them"])
def test_no_request_is_left_to_be_bought_without_its_options(tmp_path, stops):
    asks = [{"request": {"messages": chat(f"Card {at}?"), "stop": stop}} for at, stop in enumerate(stops)]
    records = [asks[0], *(one | {"response": CHOICES} for one in asks[1:])]
    started(tmp_path, "log.jsonl", "".join(json.dumps(one) + "\n" for one in records))
    assert [row.get("reference") for row in read_jsonl(tmp_path / "new/requests.jsonl")] == ["cards"] * 2


def test_of_a_log_it_takes_one_job_and_buys_only_what_lacks_a_whole_reply(tmp_path):
    texts = [row["prompt"] for row in requests(400)]
    lines = [log_line(text, topic_of(text)) for text in texts[3:]] + [log_line(texts[3], "loans")]
    lines += [log_line(texts[0], "car", finish="length"), log_line(texts[1], "cards", model="older")]
    lines += [json.dumps({"request": {"messages": chat(texts[2])}, "response": {"error": {"code": 500}}}) + "\n"]
    lines += [
        log_line("Bonjour", "Hello", "Translate."),
        '{"event": "restart"}\n',
        log_line("ann@example.org", "cards"),
    ]
    with ChatServer(teach) as server:
        result, settings = started(
            tmp_path, "log.jsonl", "".join(lines), "--model", "scripted", "--base-url", server.url
        )
        assert etude(tmp_path / "new", "distill", "--dry-run", "--max-loss", 0.2)["teacher_calls"] <= 6
    rows = read_jsonl(tmp_path / "new/requests.jsonl")
    assert {row["messages"][0]["content"] for row in rows if "reference" not in row} == set(texts[:3])
    assert (rows[0]["again"], rows[-1]["messages"][0]["content"]) == (["loans"], "<email>")
    assert (len(rows), settings["env"], asked(server)) == (401, {"match": "choice"}, [])
    assert all(part in " ".join(result["notes"]) for part in ("1 rows that hold no", "1 requests with another system"))


def test_a_proxy_needs_no_task_file_and_passes_requests_on_as_they_are(tmp_path):
    def respond(body):
        return completion(None, tool_calls=[("find", {"n": len(body["messages"][-1]["content"])})])

    (proxy := tmp_path / "proxy").mkdir()
    tools = [{"type": "function", "function": TOOL}]
    with ChatServer(respond) as server:
        (proxy / "etude.toml").write_text(f'[model]\nname = "large"\nbase_url = "{server.url}"\nconcurrency = 3\n')
        with chatting(proxy, record=True) as client:
            answers = [client.ask(chat("card " * count), model="large", tools=tools) for count in (1, 2, 3)]
            rate(client, answers[2], "fail")
    assert all(body.keys() == {"model", "messages", "tools", "seed"} for body in server.requests)
    etude(tmp_path, "init", "new", "--from", proxy)
    settings = tomllib.loads((tmp_path / "new/etude.toml").read_text())
    assert (settings["teacher"], settings["tasks"]["env"]) == (
        {"name": "large", "base_url": server.url, "concurrency": 3},
        "call",
    )
    with Project(tmp_path / "new", quiet=True) as project:
        tasks, context = project.tasks(), project._context
        request = context.teachers_replies.request(tasks[0])
    assert sorted(task.reference[0]["arguments"]["n"] for task in tasks) == [5, 10]
    with Project(proxy, quiet=True) as project:
        served = next(project.attempts(project.runs()[0].id)).transcript
    assert job_of(request.prompt, request.tools) == job_of(served.prompt, served.tools)


@pytest.mark.parametrize(
    ("replies", "graded"),
    [
        (["Spam", "spam.", "not spam", "**Not spam**"] * 5 + ["I cannot tell from so little, I am afraid."], "choice"),
        ([json.dumps([f"a{one}", f"b{one % 3}"]) for one in range(20)], "exact"),
        (['["a", "b"]', '["a"]', '["b"]', "[]"] * 5, "choice"),
        (["1", "2", "5"] * 5, "choice"),
        ([f"{number * 7}" for number in range(20)], "number"),
        ([f'Here:\n```json\n{{"n": {number}}}\n```' for number in range(6)] + ["Sorry."], "json"),
        (["red, blue", "blue", "green, red", "red", "blue, green", "green"] * 3, "set"),
        ([f"Town {letter}" for letter in "abcdefgh"], "text"),
        ([f"word {letter} " * 9 for letter in "abcdefgh"], "rubric"),
    ],
)
def test_the_form_is_found_from_untidy_replies(replies, graded):
    tables = settings_for_replies(replies, ["What is it?"] * len(replies))
    assert graded in (tables.get("env", {}).get("match"), tables.get("tasks", {}).get("env"))


def test_a_label_that_holds_another_is_its_own_but_a_sentence_around_one_is_not():
    own = ["not spam", "Spam", "spam from a known sender", *["spam that was sent by a colleague"] * 9]
    replies = [*own, *["Spam"] * 20, "spam.", *["I think that it is spam."] * 2]
    assert list(labels_in(replies, several=False).values()) == own[:4]


@pytest.mark.parametrize(
    ("said", "reference"),
    [
        ("TRANSFER.", "transfer"),
        ("pending_transfer", "pending_transfer"),
        ("Hm, I take it to be a transfer.", "transfer"),
    ],
)
def test_a_label_that_the_student_lacks_is_never_read_as_its_own(said, reference):
    stand_ins = StandIns(AnswerEnvironment(match="choice"), [Message("assistant", "transfer")])
    assert (
        stand_ins.served(Transcript((Message("user", "Well?"),), ()), Message("assistant", said)).reference == reference
    )
