"""A failure is never an error, and an error is never a zero."""

import pytest

from etude import Project
from etude.envs.answer.environment import AnswerEnvironment
from etude.judge.rules import apply_rules
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, questions, served, write_project


@pytest.fixture
def write(tmp_path, monkeypatch):
    """A project whose agent runs the script, one task after another, and has its prompt in `$task`."""
    monkeypatch.setenv("HERE", str(tmp_path))

    def write(script, tasks=2, collect=None, **model):
        words = ["sh", "-c", f'task=$(cat); echo "$task" >> "$HERE/calls"; {script}']
        model = {"name": "agent", "command": words, "sandbox": "off", "concurrency": 1} | model
        return write_project(tmp_path, questions(tasks), model=model, collect={"k": 1} | (collect or {}))

    return write


def calls(folder):
    return [int(line[6]) for line in (folder / "calls").read_text().splitlines()]


@pytest.mark.parametrize("crash", ["exit 3", "kill -SEGV $$"])
def test_an_agent_that_crashes_on_hard_tasks_does_not_get_a_perfect_rate(write, crash):
    folder = write(f'[ "$task" = "train 0?" ] && {crash}; echo yes')
    result = etude(folder, "eval", "--split", "train")
    assert (result["pass_at"]["1"]["value"], result["causes"], result["errors"]) == (0.5, {"crash": 1}, 0)
    assert calls(folder) == [0, 0, 1]


def test_one_crash_is_tried_again_in_a_fresh_folder(write):
    folder = write('[ -e litter ] && exit 4; touch litter; mkdir "$HERE/once" && exit 3; echo yes', tasks=1)
    assert (etude(folder, "collect")["passed"], calls(folder)) == (1, [0, 0])


@pytest.mark.slow
def test_a_crash_at_the_end_counts_once_the_agent_is_seen_to_work_and_teaches_nothing(write):
    folder = write('[ "$task" = "train 1?" ] && exit 3; echo yes', collect={"retries": 2})
    result = etude(folder, "collect")
    assert etude(folder, "collect") == result | {"model_calls": 0, "usage": []}
    assert (result["causes"], calls(folder)) == ({"crash": 1}, [0, 1, 1, 0])
    assert etude(folder, "repair", "list") == {"repairs": []}
    with Project(folder, quiet=True) as project:
        _, crashed = project.attempts(result["run"])
    assert apply_rules(crashed.transcript, crashed.verdict)[1].value is None


@pytest.mark.slow
def test_an_agent_that_crashes_on_everything_is_tried_again_once_mended(write):
    folder = write('cat "$HERE/key" > /dev/null && echo yes')
    assert "key" in etude(folder, "eval", "--split", "train", status=1)["error"]
    assert [run["status"] for run in etude(folder, "runs", "list")["runs"]] == ["failed"]
    (folder / "key").touch()
    assert etude(folder, "eval", "--split", "train")["pass_at"]["1"]["value"] == 1


@pytest.mark.slow
def test_an_agent_that_stops_working_midway_stops_the_run(write):
    folder = write('[ -e "$HERE/key" ] || mkdir "$HERE/quota" && echo yes')
    assert "where they had worked" in etude(folder, "collect", status=1)["error"]
    (folder / "key").touch()
    assert etude(folder, "collect")["passed"] == 2


def test_a_broken_sandbox_stops_the_run(write):
    folder = write("echo yes", sandbox=["sh", "-c", "echo no namespaces >&2; exit 1"])
    assert "the sandbox" in (error := etude(folder, "collect", status=1)["error"])
    assert "no namespaces" in error


TOOL = '''
from etude import Environment, Opening, Verdict

class Own(Environment):
    def start(self, task, folder):
        def price(item: str) -> int:
            """What it costs."""
            if item == "imports":
                raise ConnectionRefusedError("the customs server is down")
            return {"pen": 2}[item]

        return Opening(task.messages, [price])

    def grade(self, task, transcript):
        return Verdict.passed() if transcript.reply == "yes" else Verdict.failed()
'''
TOO_LONG = Response(400, {"error": {"message": "This model's maximum context length is 2048 tokens."}})


def verdicts(folder, respond, **tables):
    (folder / "own.py").write_text(TOOL)
    with ChatServer(lambda body: respond(body["messages"]) if "train 0" in str(body) else "yes") as server:
        tables = {"tasks": {"env": "own.py:Own"}, "collect": {"k": 1}} | tables
        with Project(write_project(folder, questions(2), model=served(server), **tables), quiet=True) as project:
            made = project.attempts(project.collect().run)
            return [one.verdict.cause or one.outcome for one in made if one.task_id == "train-0"]


def asks_for(item):
    return completion("", tool_calls=[("price", {"item": item})])


@pytest.mark.parametrize(
    ("respond", "verdict"),
    [
        (lambda messages: asks_for("unicorn"), "crash"),
        (lambda messages: asks_for("imports"), "error"),
        (lambda messages: TOO_LONG if len(messages) > 3 else asks_for("pen"), "cut_off"),
        (lambda messages: TOO_LONG, "error"),
        (lambda messages: Response(400) if len(messages) > 1 else asks_for("pen"), "error"),
        (lambda messages: completion("", finish_reason="content_filter"), "crash"),
    ],
    ids=["breaks a tool", "a tool's server is down", "outgrows the window", "a long task", "refused", "filtered"],
)
def test_whose_fault_it_is(tmp_path, respond, verdict):
    assert verdicts(tmp_path, respond) == [verdict]


def test_a_retry_that_outgrows_the_window_ends_its_chain(tmp_path):
    made = verdicts(tmp_path, lambda messages: TOO_LONG if len(messages) > 1 else "no", collect={"k": 1, "retries": 3})
    assert made == ["wrong", "cut_off"]


@pytest.mark.parametrize(("breaks_on", "verdict"), [(["boom"], "crash"), (["boom", "yes"], "error")])
def test_a_reply_is_blamed_for_a_built_in_graders_crash_if_the_reference_passes(
    tmp_path, monkeypatch, breaks_on, verdict
):
    def grade(environment, task, transcript):
        if task.id == "train-0" and transcript.reply in breaks_on:
            raise RecursionError
        return usual(environment, task, transcript)

    usual = AnswerEnvironment.grade
    monkeypatch.setattr(AnswerEnvironment, "grade", grade)
    tables = {"tasks": {"env": "answer"}, "env": {"match": "exact"}}
    assert verdicts(tmp_path, lambda messages: "boom", **tables) == [verdict]
