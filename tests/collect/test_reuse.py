"""What a changed task file or grader costs. The server counts every request."""

import json
import os
import shutil
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import replace

import pytest

from etude import Project
from etude.collect.collector import collect_and_pause, collect_unless_paused
from etude.core.attempts import Score
from etude.core.policy import NothingToLearn
from etude.core.progress import Progress
from etude.envs.answer.environment import AnswerEnvironment
from etude.envs.repo.environment import RepoEnvironment
from etude.methods.weights import WeightLearner
from etude.models.provider import ModelProvider
from etude.project.context import ProjectContext
from etude.store.store import Store
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, in_turn, invoke, questions, read_jsonl, served, start, write_project
from tests.skilled import skill, write_files

GRADER = '''
import os
from pathlib import Path
from etude import Environment, Opening, Verdict

class Own(Environment):
    def __init__(self, also=(), never=(), feedback="No.", stock=None):
        self.also, self.never, self.feedback, self.stock = also, never, feedback, stock

    def start(self, task, folder):
        def count(item: str) -> int:
            """How many there are."""
            (folder / "counted").touch()
            return self.stock

        return Opening(task.messages, [count] if self.stock else [])

    def grade(self, task, transcript):
        if task.id == os.environ.get("FATAL_TASK"):
            os.kill(os.getpid(), 9)
        if Path(__file__).with_name("down").exists():
            raise ConnectionError("the grader is down")
        right = transcript.reply in (task.reference, *self.also) and transcript.reply not in self.never
        counted = not self.stock or (transcript.folder / "counted").exists()
        return Verdict.passed() if right and counted else Verdict.failed(self.feedback)
'''


@pytest.fixture
def server():
    with ChatServer(lambda body: "yes") as server:
        yield server


@pytest.fixture
def write(tmp_path, server):
    """Writes the project anew, and forgets the requests so far."""

    def write(rows=None, collect=None, model=None, **env):
        (tmp_path / "own.py").write_text(GRADER)
        tables = {"model": model or served(server), "collect": {"k": 2} | (collect or {})}
        server.requests.clear()
        return write_project(tmp_path, rows or questions(3), tasks={"env": "own.py:Own"}, env=env, **tables)

    return write


def edited(rows, at=0, **changes):
    return [row | changes if number == at else row for number, row in enumerate(rows)]


def without_ids(rows):
    return [{key: value for key, value in row.items() if key != "id"} for row in rows]


def asked(server):
    return Counter(request["messages"][0]["content"] for request in server.requests)


def attempts(folder, run):
    with Project(folder, quiet=True) as project:
        return list(project.attempts(run))


@pytest.mark.parametrize("rows", [questions(3), without_ids(questions(3))], ids=["ids", "no ids"])
def test_an_edited_reference_is_graded_again_and_the_old_run_stays(write, server, rows):
    first = etude(folder := write(rows), "collect")
    before = attempts(folder, first["run"])
    said = invoke(write(edited(rows, reference="no")), "collect", "--json")
    second = json.loads(said.stdout)
    assert (second["passed"], second["failed"], second["reused"], server.requests) == (4, 2, 6, [])
    assert "4 as they were, and 2 graded again" in said.stderr
    assert (attempts(folder, first["run"]), etude(folder, "collect")) == (before, second)


def test_only_new_and_reworded_rows_are_sampled(write, server):
    etude(write(questions(4)), "collect")
    result = etude(write(edited(questions(5), prompt="reworded?")[:1] + questions(5)[2:]), "collect")
    assert (result["attempts"], result["reused"], asked(server)) == (8, 4, {"reworded?": 2, "train 4?": 2})


def test_one_reply_never_stands_for_two_rows(write, server):
    [row] = without_ids(questions(1))
    etude(write([row]), "collect")
    etude(write([row | {"reference": "no"}]), "collect")
    result = etude(write([row | {"reference": "no"}, row | {"reference": "maybe"}]), "collect")
    assert (result["attempts"], result["reused"], len(server.requests)) == (4, 2, 2)


def test_replies_follow_their_prompts_when_ids_shift(write, server):
    server.respond = lambda body: body["messages"][0]["content"]
    rows = [row | {"reference": row["prompt"]} for row in questions(3)]
    etude(write(rows), "collect")
    result = etude(write([row | {"id": f"train-{number + 1}"} for number, row in enumerate(rows)]), "collect")
    assert (result["passed"], server.requests) == (6, [])


@pytest.mark.slow
def test_other_settings_kinds_and_tags_are_not_taken_over(write, server, heard):
    with closing(ProjectContext(write(), heard)) as context:
        policy, tasks, plan = context.lineage.current(), context.tasks, context.config.collect.plan(0)

        def reused(kind, tasks, plan, **tags):
            return context.collector.collect(kind, policy, tasks, plan, "", tags=tags).reused

        reused("eval", tasks, plan, day=1)
        assert reused("eval", tasks[:2], plan, day=2) == reused("eval", tasks[:2], plan) == 0
        assert reused("collect", tasks[:2], plan, day=1) == 0
        assert reused("eval", tasks[:2], context.config.collect.plan(1), day=1) == 0
        assert reused("eval", tasks[:2], plan, day=1) == 4


def test_a_skill_is_part_of_what_was_sent(write, server, tmp_path):
    write_files(tmp_path / "polite", skill().files)
    model = served(server, skill="polite")
    etude(write(model=model, collect={"retries": 1}, never=["yes"]), "collect")
    result = etude(write(model=model, collect={"retries": 1}, never=["yes", "no"]), "collect")
    assert (result["failed"], server.requests) == (12, [])


@pytest.mark.parametrize(
    ("change", "attempts", "requests"),
    [({"also": ["other"]}, 2, 0), ({"also": ["no"]}, 1, 0), ({"feedback": "Wrong."}, 2, 1), ({"never": ["yes"]}, 3, 1)],
    ids=["same feedback", "now passes at once", "other feedback", "now needs another"],
)
def test_a_retry_is_kept_only_if_it_would_be_asked_the_same(write, server, change, attempts, requests):
    server.respond = lambda body: "yes" if len(body["messages"]) > 1 else "no"
    etude(write(questions(1), {"k": 1, "retries": 2}), "collect")
    result = etude(write(questions(1), {"k": 1, "retries": 2}, **change), "collect")
    assert (result["attempts"], len(server.requests)) == (attempts, requests)


def counts_first(body):
    called = body["messages"][-1]["role"] == "tool"
    skips = body["messages"][0]["content"] == "train 2?"
    return "yes" if called or skips else completion("", tool_calls=[("count", {"item": "pens"})])


def test_tool_calls_are_made_again_so_that_the_grader_finds_their_traces(write, server):
    server.respond = counts_first
    etude(write(stock=5), "collect")
    result = etude(write(stock=5, feedback="Count."), "collect")
    assert (result["passed"], result["failed"], server.requests) == (4, 2, [])


def test_when_a_tool_answers_otherwise_not_even_the_attempts_that_skipped_it_are_kept(write, server):
    server.respond = counts_first
    etude(write(stock=5), "collect")
    assert etude(write(stock=6), "collect")["reused"] == 0


def test_a_grader_that_is_down_costs_no_sample(write, server, tmp_path):
    etude(write(), "collect")
    (tmp_path / "down").touch()
    assert etude(write(feedback="Wrong."), "collect", status=1)["errors"] == 6
    (tmp_path / "down").unlink()
    assert (etude(tmp_path, "collect")["passed"], server.requests) == (6, [])


def test_replies_that_an_earlier_grader_broke_on_are_graded_and_failed_requests_are_made(write, server, tmp_path):
    server.respond = lambda body: Response(500) if "train 0" in str(body) else "yes"
    (tmp_path / "down").touch()
    etude(write(), "collect", status=1)
    (tmp_path / "down").unlink()
    server.respond = lambda body: "yes"
    assert (etude(write(feedback="Wrong."), "collect")["passed"], asked(server)) == (6, {"train 0?": 2})


@pytest.mark.slow
def test_kill_9_while_grading_again_loses_nothing(write, server, monkeypatch):
    rows = questions(300)
    etude(write(rows, {"k": 1}), "collect")
    folder = write(rows, {"k": 1}, feedback="Wrong.")
    monkeypatch.setenv("FATAL_TASK", "train-299")
    with start(folder, "collect") as process:
        assert process.wait() == -signal.SIGKILL
    monkeypatch.delenv("FATAL_TASK")
    with closing(sqlite3.connect(folder / ".etude/etude.db")) as database:
        assert 0 < database.execute("SELECT count(*) FROM reuses").fetchone()[0] < 300
    result = etude(folder, "collect")
    assert (result["attempts"], result["passed"], result["reused"], server.requests) == (300, 300, 300, [])


def agent(script):
    return {"name": "agent", "command": ["sh", "-c", f'echo >> "$CALLS"; {script}'], "sandbox": "off"}


@pytest.fixture
def calls(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLS", os.fspath(tmp_path / "calls"))
    return lambda: len((tmp_path / "calls").read_text())


@pytest.mark.slow
def test_a_command_runs_again_where_the_users_grader_may_read_its_folder(write, calls):
    etude(write(model=agent("echo yes")), "collect")
    result = etude(write(edited(questions(3), reference="no"), model=agent("echo yes")), "collect")
    assert (result["reused"], calls()) == (4, 6 + 2)


@pytest.mark.slow
def test_a_commands_replies_and_crashes_outlive_a_built_in_grader(tmp_path, calls, monkeypatch):
    model = agent("grep -q 0 && exit 3; echo yes")
    write_project(tmp_path, questions(2), model=model, collect={"k": 1}, env={"match": "exact"})
    first, made = etude(tmp_path, "collect"), calls()
    monkeypatch.setattr(AnswerEnvironment, "version", AnswerEnvironment.version + 1)
    second = etude(tmp_path, "collect")
    assert (second["run"] != first["run"], second["causes"], second["passed"], calls()) == (True, {"crash": 1}, 1, made)


@pytest.mark.slow
def test_work_on_a_repository_is_graded_again_only_while_its_files_are_the_same(tmp_path, calls, monkeypatch):
    test = b"import shop\ndef test_price():\n    assert shop.PRICE == 2\n"
    write_files(tmp_path / "shop", {"shop.py": b"PRICE = 1\n", "test_shop.py": test, "notes.py": b""})
    row = {"prompt": "Raise the price.", "tests": ["test_shop.py"], "split": "train"}
    tables = {"tasks": {"env": "repo"}, "env": {"repository": "../shop"}, "collect": {"k": 1}}
    folder = write_project(tmp_path / "project", [row], model=agent("echo 'x = 1' > conftest.py"), **tables)
    etude(folder, "collect")
    monkeypatch.setattr(RepoEnvironment, "version", RepoEnvironment.version + 1)
    assert (etude(folder, "collect")["reused"], calls()) == (1, 1)
    (tmp_path / "shop/notes.py").write_text("# The price is in shop.py.\n")
    assert (etude(folder, "collect")["reused"], calls()) == (0, 2)


def test_a_models_scores_carry_over_and_those_that_follow_from_a_changed_verdict_do_not(write):
    first = attempts(folder := write(), etude(folder, "collect")["run"])
    with closing(Store(folder / ".etude")) as store:
        store.scores.add(Score(one.id, "model", "1", 0.7, 1, "judging") for one in first)
        store.scores.add(Score(one.id, "rule:verdict", "1", 1.0) for one in first)
        second = attempts(folder, etude(write(edited(questions(3), reference="no")), "collect")["run"])
        scores = [[(score.scorer, score.value, score.rank) for score in store.scores.all(one.id)] for one in second]
    assert scores == [[("model", 0.7, None)]] * 2 + [[("rule:verdict", 1.0, None), ("model", 0.7, 1)]] * 4


@pytest.fixture
def shown(monkeypatch):
    """The attempts that `train` gives its learner, as (task, reply, outcome)."""

    def propose(learner, current, train):
        raise NothingToLearn(json.dumps([(one.task_id, one.transcript.reply, one.outcome) for one in train.attempts]))

    monkeypatch.setattr(WeightLearner, "propose", propose)
    monkeypatch.setattr(ModelProvider, "trainable", lambda provider, policy: policy)
    return lambda folder, *options: json.loads(etude(folder, "train", *options, status=1)["error"])


def test_train_sees_each_reply_once_and_with_todays_verdict(write, server, shown):
    old = etude(write(questions(1), {"k": 1}), "collect")["run"]
    etude(folder := write(questions(2), {"k": 1}), "collect")
    assert shown(folder) == [["train-0", "yes", "pass"], ["train-1", "yes", "pass"]]
    write(questions(2), {"k": 1}, never=["yes"])
    assert shown(folder, "--run", old) == [["train-0", "yes", "fail"]]
    assert shown(folder) == [["train-0", "yes", "fail"], ["train-1", "yes", "fail"]]
    assert server.requests == []


def exported(folder, *options):
    etude(folder, "pairs", "export", file := folder / f"{len(list(folder.iterdir()))}.jsonl", *options)
    return sorted((row["chosen"][0]["content"], row["rejected"][0]["content"]) for row in read_jsonl(file))


def review(folder, **verbs):
    with Project(folder, quiet=True) as project:
        ids = {pair.rejected.transcript.reply: pair.id for pair in project.pairs()}
    for reply, verb in verbs.items():
        etude(folder, "pairs", verb, ids[reply])


def test_pairs_follow_todays_verdicts_and_keep_their_reviews(write, server):
    server.respond = in_turn(train_0=["yes", "a", "b", "c"])
    old = etude(folder := write(questions(1), {"k": 4}), "collect")["run"]
    etude(folder, "pairs", "extract", "--per-task", 3)
    review(folder, a="approve", b="reject", c="approve")
    write(questions(1), {"k": 4}, also=["c"])
    assert exported(folder) == exported(folder, "--status", "approved", "--run", old) == [("yes", "a")]
    etude(folder, "pairs", "extract", "--per-task", 3)
    assert {chosen for chosen, _ in exported(folder)} == {"yes", "c"}
    assert ("yes", "b") not in exported(folder)
    write(questions(1), {"k": 4}, never=["yes"])
    assert (etude(folder, "pairs", "extract")["created"], exported(folder), server.requests) == (0, [], [])
    etude(folder, "pairs", "export", folder / "sft.jsonl", "--format", "sft", "--unpaired")
    assert read_jsonl(folder / "sft.jsonl") == []


def test_pairs_belong_to_the_run_that_took_them_over_even_under_another_id(write, server):
    server.respond = in_turn(train_0=["yes", "a"], train_1=["yes", "b"])
    rows = without_ids(questions(2))
    etude(folder := write(rows), "collect")
    etude(folder, "pairs", "extract")
    review(folder, a="approve", b="approve")
    run = etude(write(edited(rows, note="checked")), "collect")["run"]
    assert exported(folder, "--status", "approved", "--run", run) == [("yes", "a"), ("yes", "b")]
    assert (etude(folder, "pairs", "extract")["created"], len(etude(folder, "pairs", "list")["pairs"])) == (0, 2)


def test_the_queue_shows_which_solutions_a_new_grader_still_passes(write, server):
    server.respond = lambda body: "no"
    etude(folder := write(questions(2), also=["sure"]), "collect")
    for task, reply in (("train-0", "yes"), ("train-1", "sure")):
        (folder / "reply").write_text(reply)
        etude(folder, "repair", "submit", task, folder / "reply")
    assert etude(write(questions(2)), "repair", "solve")["open"] == ["train-1"]
    items = etude(folder, "repair", "list", "--run", etude(folder, "collect")["run"])["repairs"]
    assert [(item["status"], item["source"]) for item in items] == [("solved", "person"), ("open", None)]


def test_the_band_goes_by_todays_verdicts_on_every_earlier_collection(write, server):
    server.respond = in_turn(train_0=["yes", "a"], train_1=["yes", "b"])
    etude(write(questions(2)), "collect", "--seed", 5)
    etude(write(questions(2)), "collect", "--band")
    result = etude(write(questions(2), also=["a"]), "collect", "--band")
    assert (result["tasks"], result["reused"], server.requests) == (1, 2, [])


def test_a_pause_outlives_a_change_of_grader(write, server, heard):
    def collect(folder, how, *more):
        with closing(ProjectContext(folder, heard)) as context:
            return how(
                context.collector, context.lineage.current(), context.tasks, context.config.collect.plan(0), *more
            )

    server.respond = lambda body: Response(500) if "train 0" in str(body) else "yes"
    assert collect(write(), collect_and_pause, False).errors == 2
    assert (collect(write(never=["yes"]), collect_unless_paused, "", False).failed, server.requests) == (4, [])


def test_what_a_copy_of_the_store_took_over_is_known_as_such_at_home(write, tmp_path_factory):
    etude(folder := write(), "collect")
    (away := tmp_path_factory.mktemp("away") / ".etude").mkdir()
    with closing(Store(folder / ".etude")) as home:
        bookmark = home.transfer.copy(away / "etude.db")
        write(edited(questions(3), reference="no"))
        for name in ("etude.toml", "tasks.jsonl", "own.py"):
            shutil.copy(folder / name, away.parent)
        with (
            closing(ProjectContext(away.parent, Progress())) as context,
            context.store.runs.working_on("job", {}, print) as job,
        ):
            plan = context.config.collect.plan(0)
            run = context.collector.collect("collect", context.lineage.current(), context.tasks, plan, "").run
            home.transfer.take(
                replace(delta := context.store.transfer.delta(job, bookmark), rows={"runs": delta.rows["runs"]})
            )
        assert home.reuses.count(run) == 6
