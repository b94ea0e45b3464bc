import pytest

from etude import Project
from tests.gating import number, solves, write_rows
from tests.loopback import ChatServer, Response
from tests.projects import etude, invoke, questions, served, write_project

ROWS = [
    {"prompt": f"case {n}?", "reference": "yes", "split": ["train", "dev", "test", ""][n % 4], "group": "one"}
    for n in range(10)
]


@pytest.fixture
def server(tmp_path):
    with ChatServer(lambda body: solves(7)(number(body))) as server:
        rows = [row | {"split": ""} for row in questions(10)]
        write_project(tmp_path, rows, model=served(server), env={"match": "exact"}, tasks={"system": "Answer."})
        write_rows(tmp_path / "cases.jsonl", ROWS)
        yield server


@pytest.mark.parametrize(("floor", "status"), [(0, 0), (0.7, 0), (0.71, 3)])
def test_every_row_of_a_file_is_held_to_the_floor(tmp_path, server, floor, status):
    options = ("eval", "--tasks", tmp_path / "cases.jsonl", "--fail-under", floor)
    result = etude(tmp_path, *options, status=status)
    assert (result["tasks"], result["pass_at"]["1"]["value"], result["met"]) == (10, 0.7, not status)
    assert {body["messages"][0]["content"] for body in server.requests} == {"Answer."}
    assert ("NOT MET" in invoke(tmp_path, *options, status=status).stdout) == bool(status)


def test_a_file_deals_no_split_and_needs_no_tasks_of_the_project(tmp_path, server):
    files = set(tmp_path.iterdir())
    with Project(tmp_path, quiet=True) as project:
        assert project.eval(tasks=tmp_path / "cases.jsonl", fail_under=0.9).met is False
        assert project._context.store.groups._database.value("SELECT count(*) FROM groups") == 0
    assert set(tmp_path.iterdir()) == files | {tmp_path / ".etude"}
    (tmp_path / "tasks.jsonl").unlink()
    assert etude(tmp_path, "eval", "--tasks", tmp_path / "cases.jsonl")["met"] is None


def test_a_rate_comes_with_the_tasks_that_it_leaves_out(tmp_path, server):
    server.respond = lambda body: Response(500) if number(body) < 3 else "yes"
    said = invoke(tmp_path, "eval", "--tasks", tmp_path / "cases.jsonl").stdout
    assert "7 tasks; 3 more left out for errors" in said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--fail-under", 90), "from 0 to 1"),
        (("--fail-under", "nan"), "from 0 to 1"),
        (("--tasks", "gone.jsonl"), "gone.jsonl"),
        (("--tasks", "gone.jsonl", "--split", "test"), "either the file or a split"),
    ],
)
def test_bad_input_is_refused_before_any_request(tmp_path, server, options, message):
    assert message in etude(tmp_path, "eval", *options, status=2)["error"]
    assert server.requests == []


def test_a_few_replies_of_a_failing_server_meet_no_floor(tmp_path, server):
    server.respond = lambda body: Response(500) if number(body) < 8 else "yes"
    result = etude(tmp_path, "eval", "--tasks", tmp_path / "cases.jsonl", "--fail-under", 0.9, status=1)
    assert "8 of 10 tasks met an error" in result["error"]
