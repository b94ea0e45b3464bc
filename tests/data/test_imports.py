from contextlib import closing

import pytest

from etude.logs.conversation import INTERRUPTION
from etude.store.store import Store
from tests.log_files import chat, etude, read_lines, write_lines

HELD_OUT = {"dev": "Which river runs through the old town?", "test": "Who painted the ceiling of the chapel?"}


@pytest.fixture
def imported(tmp_path):
    def imported(records, *options, name="log.jsonl"):
        return etude("-C", tmp_path, "logs", "import", write_lines(tmp_path / name, records), *options)

    return imported


def stored(folder, run):
    with closing(Store(folder / ".etude")) as store:
        assert store.runs.find(run).kind == "import"
        return {attempt.transcript.prompt[-1].text: attempt for attempt in store.attempts.of_run(run)}


def test_conversations_become_attempts_with_the_log_s_reward(tmp_path, imported):
    stopped = chat("d", "half", INTERRUPTION.text)
    done = imported([chat("a", "x", reward=1), chat("b", "x", reward=0.5), stopped, chat("alone"), {"doc": "text"}])
    attempts = stored(tmp_path, done["run"])
    assert {prompt: one.outcome for prompt, one in attempts.items()} == {"a": "pass", "b": "fail", "d": None}
    assert {one.origin for one in attempts.values()} == {"imported"}
    assert attempts["b"].verdict.rewards == {"reward": 0.5}
    assert [turn.text for turn in attempts["d"].transcript.turns] == ["half", INTERRUPTION.text]
    assert done["left_out"] == {"no_reply": 1, "ready_document": 1}
    assert imported([chat("b", "x", reward=0.5)], "--pass-reward", 0.5)["passed"] == 1


def test_the_same_logs_add_nothing_under_any_path_and_grown_ones_take_their_own_place(tmp_path, imported):
    logs = [chat(f"question {number}", "answer", "$ ls") for number in range(10)]
    first = imported(logs, "--role", "user=env")
    before = stored(tmp_path, first["run"])
    again = imported(logs[::-1], "--role", "user=env", name="moved/copy.jsonl")
    assert (first["added"], again["added"], again["grown"], again["run"]) == (10, 0, 0, first["run"])
    assert stored(tmp_path, first["run"]) == before

    grown = imported([chat("question 3", "answer", "$ ls", "more"), chat("new", "answer")], "--role", "user=env")
    after = stored(tmp_path, first["run"])
    assert (grown["added"], grown["grown"], grown["attempts"]) == (1, 1, 11)
    assert (after["question 3"].transcript.reply, after["question 3"].task_id) == ("more", before["question 3"].task_id)
    assert imported(logs, "--role", "user=env")["added"] == 0
    assert first["splits"] == {"train": 6, "dev": 2, "test": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    log = write_lines(folder / "log.jsonl", [chat(f"question {number}", "answer") for number in range(3)])
    etude("-C", folder, "pretrain", log, "-o", folder / "model", "--steps", 1, "--context", 96, "--batch-size", 1)
    return folder / "model"


@pytest.fixture
def project(tmp_path, model):
    tasks = [{"prompt": prompt, "reference": "x", "split": split} for split, prompt in HELD_OUT.items()]
    write_lines(tmp_path / "tasks.jsonl", [*tasks, {"prompt": "One more?", "reference": "x", "split": "train"}])
    settings = f"[model]\nname = '{model}'\n[tasks]\npath = 'tasks.jsonl'\n[train]\nepochs = 1\n"
    (tmp_path / "etude.toml").write_text(settings)
    return tmp_path


def trained_on(project, run, *options):
    trained = etude("-C", project, "train", "--run", run, *options)
    rows = read_lines(project / trained["adapter"] / "rows.jsonl")
    assert trained["training"]["rows"] == {"imported": len(rows)}
    prompts = {attempt.id: prompt for prompt, attempt in stored(project, run).items()}
    return {prompts[row["attempts"][0]] for row in rows}


@pytest.mark.slow
def test_training_takes_only_passes_that_ask_no_held_out_prompt(project, imported):
    leaks = [HELD_OUT["dev"].upper(), f"Quick one: {HELD_OUT['test']} I need it for a quiz tonight."]
    outcomes = {"passed": 1, "failed": 0, "ungraded": None, leaks[0]: 1, leaks[1]: 1}
    records = [chat(prompt, "reply", reward=reward, task_id="one group") for prompt, reward in outcomes.items()]
    run = imported([*records, chat("later", "yes", HELD_OUT["dev"], "reply", reward=1, task_id="one group")])["run"]
    assert trained_on(project, run) == {"passed"}
    assert trained_on(project, run, "--unverified") == {"passed", "failed", "ungraded"}


@pytest.mark.slow
def test_logs_without_rewards_train_only_by_name_and_only_their_train_part(project, imported):
    run = imported([chat(f"ticket {number}", "reply") for number in range(5)])["run"]
    assert "--unverified" in etude("-C", project, "train", "--run", run, status=2)["error"]
    assert "etude collect" in etude("-C", project, "train", "--unverified", status=2)["error"]
    assert len(trained_on(project, run, "--unverified")) == 3
