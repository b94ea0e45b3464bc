import asyncio
import json
import os
import re
import sys
from contextlib import closing
from itertools import compress, count

import psutil
import pytest

from etude import EtudeError, InputError, Project
from etude.core.progress import Progress
from etude.data.repairs import repairer
from etude.project.context import ProjectContext
from tests.agents import ASKS_ONCE, CLIENT, DELEGATES, agent_project, collected, is_alive, said
from tests.chatting import until
from tests.loopback import ChatServer, Response, completion
from tests.projects import etude, invoke, questions, quick_learner, read_jsonl, served, start, wait_until
from tests.skilled import HELPFUL, Script

pytestmark = pytest.mark.slow


def last_words(body):
    return body["messages"][-1]["content"]


@pytest.fixture
def run(tmp_path):
    def run(source, respond=lambda body: "yes", **settings):
        with ChatServer(respond) as server:
            run.requests = server.requests
            return collected(agent_project(tmp_path, source, served(server), **settings))

    return run


@pytest.mark.parametrize(
    "agent", [{}, {"command": [sys.executable, "agent.py", "{prompt}"]}, {"sandbox": ["env", "WRAPPED=1"]}]
)
def test_an_attempt_holds_each_conversation_and_is_graded_by_what_the_program_answers(run, agent):
    replies = {"train 0?": "plan", "plan": "clue", "Found: clue": "sum", "Now answer.": "yes"}
    main = "\nif __name__ == '__main__':\n    print(run(sys.argv[1]))"
    [made] = run(DELEGATES + main, lambda body: completion(replies[last_words(body)]), agent=agent)
    assert (made.outcome, said(made.transcript)) == ("pass", (["train 0?"], ["yes"]))
    assert [*map(said, made.transcript.conversations)] == [
        (["Lead.", "train 0?"], ["plan", "Found: clue", "sum"]),
        (["Help.", "plan"], ["clue"]),
        (["Lead.", "So far: sum", "Noted.", "Now answer."], ["yes"]),
    ]
    assert (made.transcript.prompt_tokens, made.transcript.completion_tokens) == (40, 20)


def test_attempts_that_run_at_once_never_mix(run):
    waiting = []

    async def respond(body):
        waiting.append(body)
        while len(waiting) < 16:
            await asyncio.sleep(0.01)
        return body["messages"][1]["content"]

    made = run(DELEGATES, respond, rows=questions(16))
    for one in made:
        texts = [text for conversation in one.transcript.conversations for text in said(conversation)[1]]
        assert (len(texts), {text.split()[-1] for text in texts}) == (5, {one.task_id.removeprefix("train-") + "?"})
    assert len(made) == 16


def test_a_library_that_reads_the_key_as_it_is_imported_gets_each_attempts_own(run, tmp_path_factory, monkeypatch):
    (site := tmp_path_factory.mktemp("site")).joinpath("early.py").write_text(CLIENT + ASKS_ONCE)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    made = run("from early import run", rows=questions(3))
    assert [(one.outcome, said(one.transcript.conversations[0])[0][1]) for one in made] == [
        ("pass", f"train {number}?") for number in range(3)
    ]


def test_a_key_dies_with_its_attempt(run, tmp_path):
    source = f"""
def run(prompt):
    try:
        old = open({str(tmp_path / "key")!r}).read()
    except OSError:
        open({str(tmp_path / "key")!r}, "w").write(KEY)
        return ask(say(prompt))["content"]
    try:
        post("chat/completions", old, messages=[say("Late.")])
    except urllib.error.HTTPError as error:
        return str(error.code)
"""
    made = run(source, rows=questions(2), agent={"concurrency": 1})
    assert [(one.transcript.reply, len(one.transcript.conversations)) for one in made] == [("yes", 1), ("401", 0)]
    assert len(run.requests) == 1


def test_the_runs_seed_and_temperature_hold_and_the_rest_is_passed_on(run):
    source = """
def run(prompt):
    tool = {"type": "function", "function": {"name": "look", "strict": True}}
    own = {"temperature": 0, "seed": 7, "max_tokens": 9000, "stop": "!"}
    return ask(say(prompt) | {"name": "clerk"}, tools=[tool], **own)["content"]
"""
    run(source, collect={"k": 3, "temperature": 0.9, "max_tokens": 20})
    assert len({body["seed"] for body in run.requests} - {7}) == 3
    for body in run.requests:
        assert (body["model"], body["temperature"], body["max_tokens"], body["stop"]) == ("scripted", 0.9, 20, ["!"])
        assert (body["messages"][0]["name"], body["tools"][0]["function"]["strict"]) == ("clerk", True)


WINDOW = Response(400, {"error": {"message": "This is over the maximum context length."}})
CARRIES_ON = "try:\n        ask(say(prompt))\n    except OSError:\n        return ask(say('less'))['content']"


@pytest.mark.parametrize(
    ("body", "replies", "outcome", "cause", "feedback"),
    [
        ("ask(say(prompt)); raise KeyError('oops')", ["a"], "fail", "format", "KeyError: 'oops'"),
        ("ask(say(prompt)); time.sleep(60)", ["a"], "fail", "timeout", "raise [agent] timeout"),
        ("while True: ask(say(prompt))", ["a"] * 3, "fail", "cut_off", "out of turns"),
        ("ask(say(prompt)); return 'yes'", [completion("a", finish_reason="length")], "fail", "cut_off", "token limit"),
        ("ask(say(prompt)); ask(say('more'))", ["a", WINDOW], "fail", "cut_off", "token limit"),
        ("ask(say(prompt), max_tokens=1); return 'yes'", [completion("a", finish_reason="length")], "pass", None, ""),
        (CARRIES_ON, [WINDOW, "yes"], "pass", None, ""),
        ("ask(say(prompt)); ask(say(prompt), logprobs=True)", ["a"], "error", None, "does not support logprobs"),
        (CARRIES_ON, [Response(503)], "error", None, "status 503"),
        ("raise KeyError('no key')", [], "error", None, "KeyError: 'no key'"),
    ],
)
def test_what_the_policy_causes_is_a_fail_and_what_the_machinery_does_an_error(
    tmp_path, body, replies, outcome, cause, feedback
):
    limits = {"agent": {"timeout": 2 if "sleep" in body else 60}, "collect": {"k": 1, "max_turns": 3}}
    with ChatServer(lambda _: replies[len(server.requests) - 1]) as server:
        agent_project(tmp_path, f"def run(prompt):\n    {body}", served(server), **limits)
        etude(tmp_path, "collect", status=int(outcome == "error"))
    with Project(tmp_path, quiet=True) as project:
        [made] = project.attempts(project.runs()[-1].id)
    assert (made.outcome, made.verdict.cause, len(server.requests)) == (outcome, cause, len(replies))
    assert feedback in made.verdict.feedback


def test_waiting_for_the_model_uses_none_of_the_agents_time(tmp_path):
    with ChatServer(lambda body: "yes", latency=2.2) as server:
        [made] = collected(agent_project(tmp_path, ASKS_ONCE, served(server), agent={"timeout": 2}))
    assert made.outcome == "pass"


def test_a_spent_budget_stops_the_run_and_fails_no_attempt(tmp_path):
    with ChatServer(lambda body: "yes") as server:
        agent_project(tmp_path, DELEGATES, served(server), questions(4, 8))
        assert etude(tmp_path, "skill", "improve", "--budget", 6)["budget_spent"]
    with Project(tmp_path, quiet=True) as project:
        made = [one.outcome for run in project.runs() for one in project.attempts(run.id)]
    assert (made, len(server.requests)) == (["pass"], 6)


def test_attempts_are_kept_for_another_grader_and_not_for_another_agent(tmp_path):
    source = "import helper\n" + ASKS_ONCE.replace('"Be brief."', "helper.PROMPT")
    with ChatServer(lambda body: "Yes, it is.") as server:
        agent_project(tmp_path, source, served(server))
        (tmp_path / "helper.py").write_text(
            "import pathlib\nPROMPT = pathlib.Path(__file__).parent.joinpath('texts', 'p.md').read_text()"
        )
        (tmp_path / "texts").mkdir()
        (tmp_path / "texts/p.md").write_text("First.")
        assert collected(tmp_path)[0].outcome == "pass"
        agent_project(tmp_path, source, served(server), env={"match": "exact"})
        [regraded] = collected(tmp_path)
        assert (regraded.outcome, len(regraded.transcript.conversations), len(server.requests)) == ("fail", 1, 1)
        (tmp_path / "texts/p.md").write_text("Second.")
        assert said(collected(tmp_path)[0].transcript.conversations[0])[0][0] == "Second."


def test_an_agent_that_never_asks_the_model_is_refused_each_time(run):
    for _ in range(2):
        with pytest.raises(InputError, match="answers without asking"):
            run("def run(prompt): return 'yes'")


def test_calls_get_new_ids_though_the_history_stays_as_long(tmp_path):
    source = """
def run(prompt):
    tools = [{"function": {"name": "look"}}]
    return [ask(say(text), tools=tools)["tool_calls"][0]["id"] for text in "aab"]
"""
    with ChatServer(lambda body: '<tool_call>{"name": "look"}</tool_call>') as server:
        [made] = collected(agent_project(tmp_path, source, served(server, tool_calls="tags")))
    assert len(set(json.loads(made.transcript.reply))) == 3


def test_a_teachers_solutions_keep_their_calls_under_a_new_grader_and_are_made_anew_for_another_agent(tmp_path):
    def solution(source, **tables):
        agent_project(tmp_path, source, served(server), teacher=served(server, name="teacher"), **tables)
        with closing(ProjectContext(tmp_path, Progress())) as context:
            [solved] = repairer(context).solve(context.learnable, "teacher")
        return said(solved.transcript.conversations[0])[0][0], len(server.requests)

    with ChatServer(lambda body: "yes") as server:
        assert solution(ASKS_ONCE) == solution(ASKS_ONCE, env={"match": "exact"}) == ("Be brief.", 1)
        assert solution(ASKS_ONCE.replace("brief", "kind")) == ("Be kind.", 2)


def test_the_race_improves_the_instructions_of_an_agent_whose_model_is_served(tmp_path):
    with ChatServer(Script()) as server:
        tables = {"teacher": served(server, name="teacher"), "train": {"method": "auto"}}
        result = etude(agent_project(tmp_path, ASKS_ONCE, served(server), questions(10, 8, 2), **tables), "improve")
        assert etude(tmp_path, "ask", "Is it?")["reply"] == "yes"
    assert (result["method"], result["promoted"], result["test"]["after"]) == ("skill", True, 1)
    assert result["skipped"]["examples"] == "the [agent] writes its own requests"
    assert server.requests[-1]["messages"][0]["content"] == f"Be brief.\n\n{HELPFUL}"
    assert any("Be brief." in last_words(body) for body in server.requests if body["model"] == "teacher")


def test_exported_pairs_hold_the_models_words_and_never_the_programs(tmp_path):
    numbers, source = count(), ASKS_ONCE.replace('["content"]', '["content"].replace("model", "program")')
    with ChatServer(lambda body: ["yes, model", "no, model"][next(numbers) % 2]) as server:
        etude(agent_project(tmp_path, source, served(server), collect={"k": 2}), "collect")
    etude(tmp_path, "pairs", "extract")
    for format, key in (("trl", "chosen"), ("sft", "completion")):
        etude(tmp_path, "pairs", "export", out := tmp_path / f"{format}.jsonl", "--format", format)
        [row] = read_jsonl(out)
        assert ([one["content"] for one in row["prompt"]], row[key][0]["content"]) == (
            ["Be brief.", "train 0?"],
            "yes, model",
        )


@pytest.mark.parametrize("agent", [{}, {"command": [sys.executable, "agent.py", "{prompt}"]}])
def test_after_kill_9_nothing_is_left_and_the_run_resumes(tmp_path, agent):
    source = """
import subprocess
def run(prompt):
    daemon = "import os, time; os.fork() and os._exit(0); time.sleep(600)"
    subprocess.run([sys.executable, "-c", daemon], start_new_session=True)
    return ask(say(prompt))["content"]
if __name__ == "__main__":
    print(run(sys.argv[1]))
"""
    killed = []

    async def respond(body):
        while len(server.requests) > 2 and not killed:
            await asyncio.sleep(0.01)
        return "yes"

    with ChatServer(respond) as server:
        process = start(
            agent_project(tmp_path, source, served(server), questions(4), agent | {"concurrency": 2}), "collect"
        )
        wait_until(lambda: len(server.requests) == 4, process)
        started = psutil.Process(process.pid).children(recursive=True)
        assert sum("os.fork()" in " ".join(one.cmdline()) for one in started) == 2
        killed.append(process.kill())
        process.communicate()
        until(lambda: not any(map(is_alive, started)))
        assert (etude(tmp_path, "collect")["passed"], len(server.requests)) == (4, 6)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"agent": {"function": "missing.py:run"}}, "there is no file"),
        ({"agent": {"function": "agent.py"}}, "agent.function"),
        ({"agent": {"sandbox": []}}, "needs sandbox"),
        ({"agent": {"files": ["data"]}}, "names 'data'"),
        ({"agent": {"command": ["sh", "-c", "echo {prompt}"]}}, "an argument of its own"),
        ({"collect": {"retries": 1}}, "cannot be made to go on"),
    ],
)
def test_settings_that_cannot_work_are_refused(run, tables, message):
    with pytest.raises(InputError, match=message):
        run(ASKS_ONCE, **tables)


def test_a_server_that_cannot_be_reached_stops_the_run(tmp_path):
    with ChatServer(json.dumps) as server:
        agent_project(tmp_path, ASKS_ONCE, served(server))
    with pytest.raises(EtudeError, match="cannot reach"):
        collected(tmp_path)


@pytest.mark.parametrize("method", ["sft", "dpo"])
def test_training_puts_loss_on_the_models_words_in_each_conversation_and_on_no_others(
    tmp_path, tiny_folder, monkeypatch, method
):
    from etude.train import fit
    from tests.tiny import tiny_tokenizer

    plans, seen, usual = iter(["plan", "guess"]), [], fit._trainer
    replies = {"plan": "clue", "guess": "hunch", "Found: clue": "sum", "Found: hunch": "sum"}
    answers = iter(["yes", "no"])
    monkeypatch.setattr(fit, "_trainer", lambda examples, inputs: seen.extend(examples) or usual(examples, inputs))
    with ChatServer(
        lambda body: replies.get(asked := last_words(body)) or next(plans if "?" in asked else answers)
    ) as server:
        tables = {"collect": {"k": 2}, "agent": {"concurrency": 1}, "train": {"steps": 1}}
        etude(agent_project(tmp_path, DELEGATES, served(server, weights=str(tiny_folder)), **tables), "collect")
    assert etude(tmp_path, "train", "--method", method)["training"]["rows"] == {"collected": 1}

    def with_loss(tokens):
        return tiny_tokenizer().decode([*compress(tokens.ids, tokens.loss)]).replace("<|im_end|>", "|")

    assert [[*map(with_loss, example)] for example in seen] == {
        "sft": [["plan|sum|"], ["clue|"], ["yes|"]],
        "dpo": [["plan|sum|", "guess|sum|"], ["yes|", "no|"]],
    }[method]


def test_an_adapter_is_learned_from_a_teachers_run_of_the_agent_gated_in_process_and_exported(tmp_path, tiny_folder):
    with ChatServer(lambda body: "yes") as server:
        tables = quick_learner(tiny_folder, teacher=served(server), collect={"k": 1, "max_tokens": 6})
        source = "def run(prompt):\n    return ask(say(prompt), reasoning_effort='low')['content']"
        folder = agent_project(tmp_path / "project", source, rows=questions(8, dev=8), **tables)
        result = etude(folder, "improve", "--repair", "teacher")
    assert (result["promoted"], result["rounds"][0]["candidate"]["training"]["rows"]) == (True, {"repair": 8})
    assert etude(folder, "policy", "export", tmp_path / "out")["check"]["same"] == 8


def test_the_terminal_shows_what_the_model_said_in_each_conversation(run, tmp_path):
    replies = {"train 0?": "plan", "plan": "clue", "Found: clue": "sum", "Now answer.": "yes"}
    [made] = run(DELEGATES, lambda body: replies[last_words(body)])
    shown = invoke(tmp_path, "runs", "show", made.run, "--attempts", 1).stdout
    assert re.findall(r"assistant: (\w+)", shown) == ["plan", "sum", "clue", "yes"]
