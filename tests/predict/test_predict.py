import asyncio
import datetime
import json
import signal
import sqlite3
from collections import Counter
from contextlib import closing

import pandas
import pytest
from python_calamine import CalamineWorkbook

from etude import InputError, Message, Project, Transcript, Verdict
from etude.core.attempts import Attempt
from etude.core.messages import ToolCall
from etude.predict.predictor import _prediction
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, invoke, questions, read_jsonl, served, start, wait_until, write_project

TICKETS = [{"Text": "Lost card", "Queue": "Card_Lost"}, {"Text": "What fee?", "Queue": "Fees"}]
LABELLED = {"fields": {"prompt": "Text", "reference": "Queue"}, "system": "Choose from: {choices}"}


def asked(body):
    return body["messages"][-1]["content"]


@pytest.fixture
def server():
    with ChatServer(lambda body: asked(body).upper()) as server:
        yield server


@pytest.fixture
def project(tmp_path, server):
    return write_project(tmp_path, questions(), model=served(server), collect={"max_tokens": 16})


def predict(folder, rows, *options, status=0):
    (folder / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return etude(folder, "predict", folder / "in.jsonl", "--out", folder / "out.jsonl", *options, status=status)


def prompts(*texts):
    return [{"prompt": text} for text in texts]


def predictions(folder):
    return [row["prediction"] for row in read_jsonl(folder / "out.jsonl")]


def test_rows_get_the_projects_prompt_and_its_labels_and_never_their_answer(tmp_path, server):
    replies = {"a": "I would say that it is **card lost**.", "b": "fees", "c": "Fees or Card_Lost"}
    server.respond = lambda body: replies[asked(body)]
    write_project(tmp_path, TICKETS, model=served(server), tasks=LABELLED, env={"match": "choice"})
    (tmp_path / "in.csv").write_text("id;text;queue;split\n007;a;SECRET;x\n007;b;;\n007;c;;\n")
    said = invoke(tmp_path, "predict", tmp_path / "in.csv", "--out", tmp_path / "out.csv", "--json")

    assert (tmp_path / "out.csv").read_text() == (
        "id;text;queue;split;prediction\n007;a;SECRET;x;Card_Lost\n007;b;;;Fees\n007;c;;;Fees or Card_Lost\n"
    )
    assert json.loads(said.stdout).items() >= {"rows": 3, "errors": 0, "no_label": 1, "model_calls": 3}.items()
    assert "Work ahead: 3 model calls" in said.stderr
    assert {(body["messages"][0]["content"], body["temperature"]) for body in server.requests} == {
        ("Choose from: Card_Lost, Fees", 0)
    }
    assert "SECRET" not in str(server.requests)


def test_the_end_of_a_chat_is_not_shown_and_a_shared_system_text_is(tmp_path, server):
    rows = [row | {"system": "Be brief."} for row in questions()]
    write_project(tmp_path, rows, model=served(server), tasks={"system": "{system}"})
    predict(tmp_path, [{"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": "SECRET"}]}])
    assert [message["content"] for message in server.requests[0]["messages"]] == ["Be brief.", "q"]


def test_the_environment_starts_each_row_and_its_tools_are_run(tmp_path, server):
    (tmp_path / "own.py").write_text(
        "from etude import *\n"
        "class Own(Environment):\n"
        "    def start(self, task, folder):\n"
        "        def stock(): return task.fields['stock']\n"
        "        return Opening([Message('user', 'Look: ' + task.prompt)], [stock])\n"
        "    def grade(self, task, transcript): raise SystemError\n"
    )
    server.respond = lambda body: asked(body) if body["messages"][1:] else completion("", tool_calls=[("stock", {})])
    write_project(tmp_path, questions(), model=served(server), tasks={"env": "own.py:Own"})
    predict(tmp_path, [{"prompt": "tea", "stock": "3"}, {"prompt": "tea", "stock": "4"}])
    assert (predictions(tmp_path), asked(server.requests[0])) == (["3", "4"], "Look: tea")


@pytest.mark.parametrize(
    ("arguments", "made"),
    [({"city": "Köln"}, '[{"name": "weather", "arguments": {"city": "Köln"}}]'), ('{"city', None)],
)
def test_the_calls_at_which_an_attempt_ends_are_json(arguments, made):
    call = ToolCall("1", "weather", arguments if isinstance(arguments, str) else json.dumps(arguments))
    transcript = Transcript((), (Message("assistant", tool_calls=(call,)),))
    prediction = _prediction(Attempt("run", "task", None, None, 0, 0, transcript, Verdict.passed()))
    assert (prediction.calls, prediction.error is None) == (made, made is not None)


def test_several_labels_are_given_as_the_project_spells_them(tmp_path, server):
    server.respond = lambda body: "These apply: fees and card lost."
    write_project(tmp_path, TICKETS, model=served(server), tasks=LABELLED, env={"match": "set"})
    predict(tmp_path, [{"text": "a"}])
    assert predictions(tmp_path) == ["Card_Lost, Fees"]


def test_options_are_laid_out_as_for_the_projects_tasks(tmp_path, server):
    rows = [{"question": f"Is {n} odd?", "options": ["no", "yes", "maybe"], "answer": "AB"[n % 2]} for n in range(6)]
    server.respond = lambda body: "The answer is yes."
    with Project.create(tmp_path, tasks=rows, model="scripted", base_url=server.url, quiet=True) as project:
        [row] = project.predict([{"question": "Is 1 odd?", "options": rows[1]["options"]}])
        assert (row["prediction"], asked(server.requests[0])) == ("B", project.tasks()[1].prompt)


def test_rows_without_tools_are_offered_those_that_the_tasks_share(tmp_path, server):
    tools = [{"name": "weather", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}]
    calls = [{"name": "weather", "arguments": {}}]
    server.respond = lambda body: completion("", tool_calls=[(body["tools"][0]["function"]["name"], {})])
    rows = [{"query": "Rain?", "tools": tools, "answers": calls}]
    write_project(tmp_path, rows, model=served(server), tasks={"env": "call"})
    predict(tmp_path, [{"query": "Snow?"}])
    assert predictions(tmp_path) == [json.dumps(calls)]


def test_a_workbook_comes_back_with_its_numbers_and_dates(project):
    frame = pandas.DataFrame(
        {"prompt": ["a"], "code": ["007"], "sum": [12.5], "day": pandas.to_datetime(["2024-01-02"])}
    )
    frame.to_excel(project / "in.xlsx", index=False, engine="xlsxwriter")
    etude(project, "predict", project / "in.xlsx", "--out", project / "out.xlsx")
    sheet = CalamineWorkbook.from_path(project / "out.xlsx").get_sheet_by_index(0, load_merged_cells=False)
    assert sheet.to_python()[1] == ["a", "007", 12.5, datetime.date(2024, 1, 2), "A"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_comes_back_as_excel_reads_it(project, encoding):
    (project / "in.csv").write_bytes("id;prompt\r\n1;schöne Gebühr für Äpfel\r\n".encode(encoding))
    etude(project, "predict", project / "in.csv", "--out", project / "out.csv")
    written = "id;prompt;prediction\r\n1;schöne Gebühr für Äpfel;SCHÖNE GEBÜHR FÜR ÄPFEL\r\n"
    assert (project / "out.csv").read_bytes() == written.encode("utf-8-sig")


def test_faulty_rows_keep_their_place_and_only_they_are_asked_again(project, server):
    faulty = {"b": Response(500), "c": completion("no no " * 200, finish_reason="length"), "d": " "}
    server.respond = lambda body: faulty.get(asked(body), "fine")
    rows = [*prompts("a", "b", "c", "d", ""), {"other": 1}, *prompts("a")]
    first = predict(project, rows)
    assert (first["errors"], predictions(project)) == (5, ["fine", *[None] * 5, "fine"])
    assert [fault.split(":")[0] for fault in first["faults"]] == [f"in.jsonl, line {n}" for n in range(2, 7)]

    faulty.clear()
    assert predict(project, rows)["errors"] == 2
    assert Counter(map(asked, server.requests)) == {"a": 1, "b": 2, "c": 2, "d": 2}
    rows[4:6] = prompts("e", "f")
    assert "--overwrite" in predict(project, rows, status=2)["error"]  # it answers another input now
    assert predict(project, rows, "--overwrite").items() >= {"errors": 0, "model_calls": 2, "reused": 5}.items()


@pytest.mark.slow
def test_a_server_that_only_fails_stops_the_run_and_cannot_block_it(project, server):
    server.respond = lambda body: Response(500)
    rows = prompts(*map(str, range(150)))
    assert "100 rows in a row" in predict(project, rows, status=1)["error"]
    assert not (project / "out.jsonl").exists()
    assert predict(project, rows, status=1)["errors"] == 150


def test_a_reply_gets_room_to_finish_within_the_servers_window(tmp_path, server):
    def respond(body):
        needed, window = map(int, asked(body).split()[:2])
        if body["max_tokens"] > window:
            return Response(400, "This exceeds the context length")
        return "whole" if body["max_tokens"] >= needed else completion("half", finish_reason="length")

    server.respond = respond
    write_project(tmp_path, questions(), model=served(server), collect={"max_tokens": 16})
    with Project(tmp_path, quiet=True) as project:
        rows = project.predict(prompts("300 400", "500 400", *(f"10 20 {n}" for n in range(80))))
    assert [row["prediction"] for row in rows] == ["whole", None, *["whole"] * 80]


def test_a_finished_command_repeats_for_free_and_a_new_one_asks_a_server_anew(project, server):
    predict(project, prompts("a"))
    server.respond = lambda body: "changed"
    assert (predict(project, prompts("a"))["model_calls"], predictions(project)) == (0, ["A"])
    assert (predict(project, prompts("a"), "--overwrite")["model_calls"], predictions(project)) == (1, ["changed"])


@pytest.mark.parametrize(
    ("text", "out", "options", "error"),
    [
        ("body\na\n", "out.csv", [], 'no column "prompt".* body'),
        ("prompt,Prediction\na,b\n", "out.csv", [], '"prediction" in in.csv already'),
        ("prompt\na\n", "in.csv", ["--overwrite"], "is the input"),
        ("prompt\na\n", "tasks.jsonl", [], "--overwrite"),
        ("prompt\na\n", "out.docx", [], r"\.xlsx"),
        ("prompt\na\n", "", [], "is a folder"),
    ],
)
def test_bad_input_is_refused_before_any_call(project, server, text, out, options, error):
    (project / "in.csv").write_text(text)
    before = {path: path.read_bytes() for path in project.glob("[!.]*")}
    with Project(project, quiet=True) as opened, pytest.raises(InputError, match=error):
        opened.predict_file(project / "in.csv", project / out, overwrite=bool(options))
    assert ({path: path.read_bytes() for path in project.glob("[!.]*")}, server.requests) == (before, [])


def test_a_column_that_the_template_needs_is_named(tmp_path, server):
    write_project(
        tmp_path,
        TICKETS,
        model=served(server),
        tasks=LABELLED | {"template": "{text} from {sender}", "choices": ["a", "b"]},
    )
    (tmp_path / "tasks.jsonl").unlink()
    assert "{sender}, which is no column of in.jsonl" in predict(tmp_path, [{"text": "a"}], status=2)["error"]
    assert predict(tmp_path, [{"text": "", "sender": ""}, {"text": "a", "sender": "me"}])["errors"] == 1


def test_an_output_that_was_edited_is_not_replaced(project):
    predict(project, prompts("a"))
    (project / "out.jsonl").write_text("mine")
    predict(project, prompts("a"), status=2)
    assert (project / "out.jsonl").read_text() == "mine"


def test_predictions_are_no_attempts_and_no_tasks(project):
    run = predict(project, prompts("a"))["run"]
    with Project(project, quiet=True) as opened:
        assert (list(opened.attempts(run)), len(opened.tasks())) == ([], len(questions()))
    assert etude(project, "runs", "show", run)
    invoke(project, "stats")
    invoke(project, "report", project / "report.html")


def test_rows_from_python_come_back_as_they_were_given(project):
    frame = pandas.DataFrame({"prompt": ["a", None], "day": pandas.to_datetime(["2024-01-02", None])})
    with Project(project, quiet=True) as opened:
        rows = opened.predict(frame)
        assert opened.predict([]) == []
        with pytest.raises(InputError, match="row 1 is a str"):
            opened.predict(["a"])
    assert rows[0] == {"prompt": "a", "day": pandas.Timestamp("2024-01-02"), "prediction": "A"}
    assert rows[1]["prediction"] is None


@pytest.mark.slow
def test_no_finished_row_is_asked_again_after_a_kill(project, server):
    async def stall_halfway(body):
        await asyncio.sleep(0 if int(asked(body)) < 100 else 600)
        return asked(body)

    def stored():
        with closing(sqlite3.connect(project / ".etude/etude.db")) as database:
            return database.execute("SELECT count(*) FROM predictions").fetchone()[0]

    server.respond, numbers = stall_halfway, [str(n) for n in range(200)]
    (project / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in prompts(*numbers)))
    with start(project, "predict", project / "in.jsonl", "--out", project / "out.jsonl") as process:
        try:
            wait_until(lambda: len(server.requests) > 100 and stored() == 100, process)
        finally:
            process.send_signal(signal.SIGKILL)
    assert not (project / "out.jsonl").exists()

    server.respond = asked
    assert predict(project, prompts(*numbers))["model_calls"] == 100
    assert predictions(project) == numbers
    assert all(Counter(map(asked, server.requests))[number] == 1 for number in numbers[:100])
