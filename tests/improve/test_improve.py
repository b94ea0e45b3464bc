import json
from pathlib import Path

import pytest

from etude import InputError, Project
from etude.evaluate import room
from etude.methods.weights import WeightLearner
from etude.models.local import LocalModel
from etude.models.provider import ModelProvider
from tests.log_files import chat, write_lines
from tests.loopback import ChatServer, completion
from tests.projects import (
    SMOL,
    etude,
    in_turn,
    invoke,
    questions,
    quick_learner,
    read_jsonl,
    served,
    start,
    wait_until,
    write_project,
)
from tests.skilled import Script, skill_project

pytestmark = pytest.mark.slow

TASKS = questions(8, dev=16, test=4)
LOOKUP = '''
from etude import Environment, Opening, Verdict

class Lookup(Environment):
    def start(self, task, folder):
        def look(key: str) -> str:
            """Look a key up."""
            return "TOOL OUTPUT"

        return Opening(task.messages, [look])

    def grade(self, task, transcript):
        looked = any(turn.role == "tool" for turn in transcript.turns)
        return Verdict.passed() if looked and transcript.reply == task.reference else Verdict.failed()
'''


@pytest.fixture
def folder(tmp_path, tiny_folder):
    return write_project(tmp_path, TASKS, **quick_learner(tiny_folder))


def test_a_gain_is_promoted_and_can_be_rolled_back(folder):
    result = etude(folder, "improve")
    assert (result["promoted"], result["test"]["n"], result["test"]["before"], result["test"]["after"]) == (
        True,
        4,
        0,
        1,
    )
    assert result["rounds"][0]["candidate"]["training"]["rows"] == {"repair": 8}
    assert (Path(result["adapter"]) / "adapter_model.safetensors").is_file()
    current = etude(folder, "policy", "show")
    assert (current["id"], current["status"], current["proven"]) == (result["candidate"], "promoted", True)

    assert etude(folder, "policy", "rollback")["id"] == result["baseline"]
    assert "nothing to roll back" in etude(folder, "policy", "rollback", status=2)["error"]


def test_a_finished_improve_repeats_its_answer_and_another_seed_builds_on_it(promoted, monkeypatch):
    runs = etude(promoted, "runs", "list")["runs"]
    with monkeypatch.context() as patch:
        patch.setattr(ModelProvider, "open", lambda *_, **__: pytest.fail("a model was asked"))
        again = etude(promoted, "improve")
    assert (again["run"], again["promoted"], etude(promoted, "runs", "list")["runs"]) == (runs[0]["id"], True, runs)
    assert Path(again["adapter"]).is_relative_to(promoted)
    assert etude(promoted, "improve", "--seed", 1)["baseline"] == again["candidate"]


@pytest.mark.parametrize("change", [None, "request", "logs"])
def test_an_answer_stands_only_while_the_model_is_asked_alike_and_no_log_is_new(tmp_path, change):
    with ChatServer(Script()) as server:
        first = etude(skill_project(tmp_path, server), "improve", "--method", "skill")
        if change == "request":
            skill_project(tmp_path, server, model=served(server, skill="polite", extra_body={"effort": "low"}))
        elif change == "logs":
            etude(tmp_path, "logs", "import", write_lines(tmp_path / "log.jsonl", [chat("Hi?", "No.")]), "--jobs", 1)
        again = etude(tmp_path, "improve", "--method", "skill")
    assert (first["promoted"], again["run"] == first["run"]) == (True, change is None)


def test_a_model_is_loaded_once_for_all_its_runs_in_a_row(folder, monkeypatch):
    loads, load = [], LocalModel.load
    monkeypatch.setattr(LocalModel, "load", lambda *given, exact: loads.append(exact) or load(*given, exact=exact))
    etude(folder, "improve", "--repair", "none")
    runs = [run["kind"] for run in etude(folder, "runs", "list")["runs"] if run["kind"] in ("collect", "eval")]
    assert (runs, loads) == (["collect", "eval"], [False, True])  # two waves, and both sides of test

    with Project(folder, quiet=True) as project, project._context.provider.keeping_weights():
        assert project.eval(split="train").run != project.eval(split="dev").run
    assert loads == [False, True, True]


def test_an_unknown_method_is_told_the_known_ones(folder):
    error = etude(folder, "improve", "--method", "ppo", status=2)["error"]
    assert "one of auto, head, constrained, examples, references, skill, sft, dpo, grpo, not 'ppo'" in error


def test_without_a_pass_it_says_why_and_gates_nothing(folder):
    result = etude(folder, "improve", "--repair", "none")
    assert (result["promoted"], result["candidate"], result["gate"]) == (False, None, None)
    assert [advice.split(":")[0] for advice in result["advice"][1:]] == ["Replies were cut off", "Too few passes"]


def test_a_gain_that_dev_is_too_small_to_prove_can_be_promoted_by_name(tmp_path, tiny_folder):
    write_project(tmp_path, questions(8, dev=3), **quick_learner(tiny_folder))
    result = etude(tmp_path, "improve")
    assert not result["promoted"]
    assert "Dev is too small" in result["advice"][-1]
    assert "promoted, unproven" in invoke(tmp_path, "policy", "promote", result["candidate"]).stdout


def test_rounds_are_chosen_among_on_train_and_one_is_gated(folder):
    result = etude(folder, "improve", "--rounds", 2)
    first, second = (played["candidate"] for played in result["rounds"])
    assert second["training"]["parent"] == result["rounds"][1]["collection"]["policy"]
    assert (first["training"]["rows"], second["training"]["rows"]) == ({"repair": 6}, {"collected": 6})
    on_dev = [run for run in etude(folder, "runs", "list")["runs"] if run["settings"].get("split") == "dev"]
    assert [run["settings"]["policy"] for run in on_dev] == [result["baseline"], result["candidate"]]
    assert result["gate"]["number"] == 1


def test_a_winner_is_not_promoted_over_a_policy_that_became_current_meanwhile(folder, monkeypatch):
    with Project(folder, quiet=True) as other, Project(folder, quiet=True) as project:
        other.collect()
        etude(folder, "repair", "solve")
        rival, propose = other.train(seed=1).candidate, WeightLearner.propose

        def meanwhile(*arguments):
            other.promote(rival)
            return propose(*arguments)

        monkeypatch.setattr(WeightLearner, "propose", meanwhile)
        result = project.improve()
        assert (result.gate.decision, result.promoted, project.policy().id) == ("better", False, rival)


def test_a_server_samples_and_its_weights_stand_on_both_sides_of_the_gate(tmp_path, tiny_folder):
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, TASKS, **quick_learner(tiny_folder, model=served(server)))
        with Project(tmp_path, quiet=True) as project, pytest.raises(InputError, match="weights"):
            project.improve()
        assert server.requests == []
        write_project(tmp_path, TASKS, **quick_learner(tiny_folder, model=served(server, weights=str(tiny_folder))))
        result = etude(tmp_path, "improve")
    assert (result["promoted"], result["gate"]["dev"]["before"]) == (True, 0)
    assert all("train" in request["messages"][0]["content"] for request in server.requests)


def test_a_model_that_passes_everything_is_told_so(tmp_path, tiny_folder):
    with ChatServer(lambda body: "yes") as server:
        write_project(tmp_path, questions(2, dev=2), model=served(server, weights=str(tiny_folder)))
        said = invoke(tmp_path, "improve", "--method", "dpo").stdout
    assert all(part in said for part in ("Nothing was learned", "no pair to train on", "All attempts pass already"))


def test_sft_trains_on_no_failed_attempt(tmp_path, tiny_folder):
    with ChatServer(in_turn(train_0=["no", "yes"], train_1=["yes"])) as server:
        write_project(
            tmp_path, questions(4), **quick_learner(tiny_folder, model=served(server, weights=str(tiny_folder)))
        )
        with Project(tmp_path, quiet=True) as project:
            passes = {one.id: one.task_id for one in project.attempts(project.collect().run) if one.outcome == "pass"}
            rows = read_jsonl(Path(project.train().adapter) / "rows.jsonl")
    assert sorted(passes.get(row["attempts"][0], "a fail") for row in rows) == ["train-0", "train-1"]


def test_dpo_trains_on_the_pairs_that_nobody_rejected(tmp_path, tiny_folder):
    with ChatServer(in_turn(**{f"train_{n}": ["yes", "no"] for n in range(3)})) as server:
        write_project(tmp_path, TASKS, **quick_learner(tiny_folder, model=served(server, weights=str(tiny_folder))))
        with Project(tmp_path, quiet=True) as project:
            project.collect()
            etude(tmp_path, "repair", "solve")
            project.extract_pairs()
            etude(tmp_path, "pairs", "reject", next(project.pairs()).id)
            assert project.train(method="dpo").training.rows == {"collected": 2}


def test_a_two_turn_tool_attempt_is_collected_and_trained_on(tmp_path, tiny_folder):
    from etude.models.chat import ChatFormat
    from tests.tiny import tiny_tokenizer

    def respond(body):
        return (
            "yes" if body["messages"][-1]["role"] == "tool" else completion(None, tool_calls=[("look", {"key": "k"})])
        )

    with ChatServer(respond) as server:
        model = served(server, weights=str(tiny_folder))
        write_project(tmp_path, questions(2), model=model, tasks={"env": "lookup.py:Lookup"}, collect={"k": 1})
        (tmp_path / "lookup.py").write_text(LOOKUP)
        with Project(tmp_path, quiet=True) as project:
            attempt = next(project.attempts(project.collect().run))
            training = project.train().training
    assert [turn.role for turn in attempt.transcript.turns] == ["assistant", "tool", "assistant"]
    assert training.rows == {"collected": 2}
    [tokens] = ChatFormat(tiny_tokenizer()).training_tokens(attempt.transcript)
    learned = tiny_tokenizer().decode([id for id, loss in zip(tokens.ids, tokens.loss, strict=True) if loss])
    assert learned == '<tool_call>\n{"name": "look", "arguments": {"key": "k"}}\n</tool_call><|im_end|>yes<|im_end|>'


def test_kill_9_in_training_resumes_to_the_same_adapter(tmp_path, tiny_folder):
    tables = quick_learner(tiny_folder)
    tables["train"] |= {"checkpoint_seconds": 0, "epochs": 8}
    whole, killed = (write_project(tmp_path / name, TASKS, **tables) for name in ("whole", "killed"))
    process = start(killed, "improve")
    wait_until(lambda: list(killed.glob(".etude/cache/train/*/work/checkpoint-1?")), process)
    process.kill()
    process.communicate()
    assert etude(killed, "policy", "show")["status"] == "base"

    resumed = invoke(killed, "improve", "--json")
    assert "collect:" not in resumed.stderr
    assert json.loads(resumed.stdout)["candidate"] == etude(whole, "improve")["candidate"]
    assert {run["status"] for run in etude(killed, "runs", "list")["runs"]} == {"done"}


@pytest.mark.real_model
def test_a_real_model_samples_trains_and_is_gated(tmp_path, monkeypatch):
    """It learns to answer with the bare number."""
    for limit in ("_FAIR_TOKENS", "_MOST_TOKENS"):
        monkeypatch.setattr(room, limit, 24)  # the baseline rambles
    sums = [(a, b) for a in range(1, 7) for b in range(1, 7)]
    rows = [{"prompt": f"{a} + {b} =", "reference": a + b, "split": "train" if (a + b) % 2 else "dev"} for a, b in sums]
    write_project(tmp_path, rows, model={"name": SMOL}, collect={"k": 4, "max_tokens": 6}, train={"epochs": 2})
    result = etude(tmp_path, "improve")
    assert result["promoted"]
    assert result["gate"]["dev"]["after"] > result["gate"]["dev"]["before"]
