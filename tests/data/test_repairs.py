import pytest

from etude import Project
from tests.loopback import ChatServer
from tests.projects import etude, invoke, questions, quick_learner, served, write_project


def respond(body):
    """The model solves task 0. The teacher solves task 1 at once, task 2 after feedback, and never task 3."""
    task, retried = body["messages"][0]["content"][-2], len(body["messages"]) > 1
    solved = task == "0" if body["model"] == "scripted" else task == "1" or (task == "2" and retried)
    return "yes" if solved else "no"


@pytest.fixture
def server():
    with ChatServer(respond) as server:
        yield server


@pytest.fixture
def configure(tmp_path, server, tiny_folder):
    models = {"model": served(server, weights=str(tiny_folder)), "teacher": served(server, name="wise")}
    return lambda **more: write_project(tmp_path, questions(4, dev=2), **quick_learner(tiny_folder, **models, **more))


@pytest.fixture
def folder(configure):
    etude(configure(), "collect", "--split", "all")
    return configure()


def queue(folder):
    return [(item["task_id"], item["status"], item["source"]) for item in etude(folder, "repair", "list")["repairs"]]


def test_an_unsolved_train_task_is_queued_once_per_run(folder):
    etude(folder, "collect", "--split", "all")
    assert queue(folder) == [(f"train-{n}", "open", None) for n in (1, 2, 3)]
    run = etude(folder, "collect", "--seed", 1)["run"]
    assert (len(queue(folder)), len(etude(folder, "repair", "list", "--run", run)["repairs"])) == (6, 3)
    assert "=> fail" in invoke(folder, "repair", "show", "train-1").stdout


@pytest.mark.slow
def test_the_teacher_is_asked_once_and_only_its_passes_count(folder, server):
    result = etude(folder, "repair", "solve")
    asked = len(server.requests)
    assert (result["source"], result["solved"], result["open"]) == ("teacher", ["train-1", "train-2"], ["train-3"])
    assert etude(folder, "repair", "solve")["open"] == ["train-3"]
    assert len(server.requests) == asked
    assert not any("yes" in str(request["messages"]) for request in server.requests)
    etude(folder, "repair", "solve", "--from", "reference")
    assert [source for *_, source in queue(folder)] == ["teacher", "teacher", "reference"]
    assert etude(folder, "train")["training"]["rows"] == {"collected": 1, "repair": 3}


def test_a_persons_solution_must_pass(folder):
    (folder / "mine.txt").write_text("maybe")
    assert etude(folder, "repair", "submit", "train-1", folder / "mine.txt", status=1)["outcome"] == "fail"
    assert queue(folder)[0] == ("train-1", "open", None)
    (folder / "mine.txt").write_bytes(b"\xef\xbb\xbfYes\r\n")
    assert etude(folder, "repair", "submit", "train-1", folder / "mine.txt")["outcome"] == "pass"
    assert queue(folder)[0] == ("train-1", "solved", "person")
    assert "not in the queue" in etude(folder, "repair", "submit", "dev-1", folder / "mine.txt", status=2)["error"]


@pytest.mark.parametrize(("match", "kept"), [("f1", 1), ("regex", 0)])
def test_a_solution_is_graded_again_when_the_grader_changes(folder, configure, match, kept):
    (folder / "mine.txt").write_text("YES")
    etude(folder, "repair", "submit", "train-1", folder / "mine.txt")
    with Project(configure(env={"match": match}), quiet=True) as project:
        assert project.export_pairs(folder / "sft.jsonl", format="sft").rows == kept


@pytest.mark.slow
@pytest.mark.parametrize(("options", "repaired"), [((), 3), (("--repair", "teacher"), 2), (("--repair", "none"), 0)])
def test_improve_repairs_in_the_loop(configure, options, repaired):
    [played] = etude(configure(), "improve", *options)["rounds"]
    assert played["repaired"] == played["candidate"]["training"]["rows"].get("repair", 0) == repaired


def test_a_missing_teacher_is_named_before_any_sampling(tmp_path, server):
    write_project(tmp_path, questions(2, dev=2), model=served(server, weights="unused"))
    assert "[teacher]" in etude(tmp_path, "improve", "--repair", "teacher", status=2)["error"]
    assert server.requests == []
