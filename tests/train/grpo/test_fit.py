from pathlib import Path
from statistics import fmean

import psutil
import pytest
import torch
from safetensors.torch import load_file

from etude import EtudeError
from etude.core.policy import NothingToLearn
from etude.train import job, memory
from etude.train.grpo import trainer
from tests.projects import etude, questions

pytestmark = pytest.mark.slow


def learned(trained):
    """The halves of the adapter that start at zero."""
    tensors = load_file(Path(trained.adapter, "adapter_model.safetensors"))
    return torch.cat([tensor.flatten() for name, tensor in tensors.items() if "lora_B" in name])


def alike(first, second):
    return torch.cosine_similarity(learned(first), learned(second), dim=0) > 0.999


def texts(attempts):
    return [(one.task_id, one.chain, one.transcript.reply, one.outcome) for one in attempts]


def test_improve_promotes_what_grpo_learned_and_samples_train_only_once(project):
    folder = project(tasks=questions(8, dev=16, test=4), collect={"k": 8}, steps=10)
    result = etude(folder, "improve")
    assert result["promoted"]
    [played] = result["rounds"]
    training = played["candidate"]["training"]
    assert played["collection"]["attempts"] == 160 == training["rows"]["collected"] + sum(training["skipped"].values())
    on_train = [run for run in etude(folder, "runs", "list")["runs"] if run["kind"] not in ("eval", "improve")]
    assert [run["id"] for run in on_train] == [played["collection"]["run"]]
    assert etude(folder, "train", "--method", "sft", "--run", on_train[0]["id"])["training"]["rows"]["collected"]


def test_attempts_are_stored_and_each_step_reports_its_reward_parts(project, grpo, heard):
    trained, attempts = grpo(project())
    assert len({(one.task_id, one.chain) for one in attempts}) == 24
    parent = trained.training.parent
    for step, policy in enumerate([parent, f"{parent}+1", f"{parent}+2"], start=1):
        verdicts, said = [one.verdict for one in attempts if one.policy == policy], heard.steps[step]
        assert len(verdicts) == 8
        assert said["pass_rate"] == pytest.approx(fmean(verdict.outcome == "pass" for verdict in verdicts))
        assert said["reward/short"] == pytest.approx(fmean(verdict.rewards.get("short", 0) for verdict in verdicts))
        assert said["reward"] == pytest.approx(said["pass_rate"] + said["reward/short"])


@pytest.mark.parametrize("kl", [0, 0.1])
def test_every_step_samples_from_the_weights_that_it_trains(project, grpo, rows, heard, kl):
    grpo(project(kl=kl))
    trained = [row for row in rows if any(row["sampler"])]
    assert len(trained) > 16
    for row in trained:
        assert row["trainer"] == pytest.approx(row["sampler"], abs=1e-3)
    assert (heard.steps[3].get("kl", 0) > 0) == (kl > 0)


def test_neither_a_shared_prompt_nor_a_lack_of_memory_changes_the_adapter(project, grpo, monkeypatch):
    usual, _ = grpo(project())
    monkeypatch.setattr(trainer, "share_prefixes", lambda model: False)
    monkeypatch.setattr(job, "take_shortcuts", lambda model: None)
    assert alike(usual, grpo(project("plain"))[0])
    monkeypatch.setattr(memory, "_CPU_ACTIVATIONS", 0)
    assert alike(usual, grpo(project("cramped"))[0])


@pytest.mark.parametrize("checkpoint_seconds", [0, 3600])
def test_a_resumed_run_makes_no_attempt_twice_and_ends_the_same(project, grpo, heard, checkpoint_seconds):
    whole, attempts = grpo(project("whole"))
    folder, usual = project(checkpoint_seconds=checkpoint_seconds), heard.metrics

    def interrupt(step, _):
        if step == 2:
            raise KeyboardInterrupt

    heard.metrics = interrupt
    with pytest.raises(KeyboardInterrupt):
        grpo(folder)
    heard.metrics = usual
    assert grpo(folder)[1] == attempts
    assert grpo(folder)[0].candidate == whole.candidate
    assert (folder / "graded").read_text() == (folder.with_name("whole") / "graded").read_text()


def test_two_processes_make_the_same_attempts_and_adapter_as_one(project, grpo, heard):
    alone, attempts = grpo(project("one"))
    rewards = [heard.steps.pop(step)["reward"] for step in (1, 2, 3)]
    before = set(psutil.Process().children())
    together, shared = grpo(project("two", processes=2, checkpoint_seconds=0))
    assert texts(shared) == texts(attempts)
    assert [heard.steps[step]["reward"] for step in (1, 2, 3)] == pytest.approx(rewards)
    assert alike(alone, together)
    assert set(psutil.Process().children()) <= before


def test_a_grader_that_is_down_stops_the_run_and_its_errors_are_made_again(project, grpo):
    folder = project(tasks=questions(8), steps=4, collect={"max_tokens": 200})
    (folder / "down").touch()
    with pytest.raises(EtudeError, match=r"8 tasks in a row ended in an error.*the grader is down"):
        grpo(folder)
    (folder / "down").unlink()
    _, attempts = grpo(folder)
    assert len(attempts) == 32
    assert {one.outcome for one in attempts} <= {"pass", "fail"}


def test_attempts_past_max_length_are_counted_and_never_cut(project, grpo, heard, rows):
    prompt = len("_user\ntrain 0?_\n_assistant\n")
    trained, attempts = grpo(project(max_length=prompt + 3))
    too_long = sum(one.transcript.completion_tokens > 3 for one in attempts)
    assert trained.training.skipped["too_long"] == too_long > 0
    assert max(len(row["tokens"]) for row in rows) <= 3
    assert f"{too_long} attempts were longer than [train] max_length" in heard.warnings[-1]


def test_equal_rewards_teach_nothing(project, grpo):
    with pytest.raises(NothingToLearn, match="same reward"):
        grpo(project(collect={"top_k": 1}))


@pytest.mark.parametrize(
    ("collect", "arguments", "said"),
    [
        ({"k": 1}, ["train"], "k of 2 or more"),
        ({"temperature": 0}, ["improve"], "temperature above 0"),
        ({}, ["train", "--run", "abc"], "takes no --run"),
        ({}, ["improve", "--collect-only"], "nothing to collect first"),
    ],
)
def test_what_grpo_cannot_use_is_refused(project, collect, arguments, said):
    assert said in etude(project(tasks=questions(2, dev=2), collect=collect), *arguments, status=2)["error"]
