import pytest
import torch
from transformers import GenerationConfig

from etude.methods.method import Options
from etude.methods.train import train
from etude.project.context import ProjectContext
from etude.train.grpo.trainer import _TaskByTaskTrainer
from tests.projects import questions, write_project
from tests.tiny import VOCABULARY, save_tiny

SILENCE = '''
from pathlib import Path
from etude import Environment, Verdict

class Silence(Environment):
    """Passes a model that stops at once. It notes each grading, and is down while a file says so."""

    def grade(self, task, transcript):
        with Path(__file__).with_name("graded").open("a") as notes:
            notes.write(".")
        if Path(__file__).with_name("down").exists() or transcript.reply == "error":
            raise ConnectionError("the grader is down")
        rewards = {"short": 1 / (1 + len(transcript.reply))}
        return (Verdict.passed if transcript.completion_tokens == 1 else Verdict.failed)(rewards=rewards)
'''


@pytest.fixture(scope="session")
def curt_folder(tmp_path_factory):
    """A tiny model with so many stop tokens that its replies end."""
    folder = save_tiny(tmp_path_factory.mktemp("curt"))
    GenerationConfig(eos_token_id=list(range(200, VOCABULARY))).save_pretrained(folder)
    return folder


@pytest.fixture
def project(tmp_path, curt_folder):
    def project(name="project", tasks=None, collect=None, **settings):
        folder = write_project(
            tmp_path / name,
            tasks or questions(4),
            model={"name": str(curt_folder)},
            tasks={"env": "silence.py:Silence"},
            collect={"k": 4, "max_tokens": 6, "temperature": 1.5} | (collect or {}),
            train={"method": "grpo", "learning_rate": 0.01, "batch_size": 2, "steps": 3} | settings,
        )
        (folder / "silence.py").write_text(SILENCE)
        return folder

    return project


@pytest.fixture
def grpo(heard):
    """Trains in a project, and returns the result with the attempts that its run holds."""

    def grpo(folder):
        context = ProjectContext(folder, heard)
        try:
            trained = train(context, Options(), ())
            return trained, list(context.store.attempts.of_run(context.store.runs.all()[-1].id))
        finally:
            context.close()

    return grpo


@pytest.fixture
def rows(monkeypatch):
    """Each row that reaches TRL's loss, and the gradient of that loss by the log-probability of each token."""
    seen = []
    compute, score = _TaskByTaskTrainer._compute_loss, _TaskByTaskTrainer._get_per_token_logps_and_entropies

    def scoring(trainer, *arguments, **options):
        scores = score(trainer, *arguments, **options)
        trainer.scored = scores[0]
        return scores

    def computing(trainer, model, batch):
        loss = compute(trainer, model, batch)
        [gradient] = torch.autograd.grad(loss, trainer.scored, retain_graph=True)
        for row, length in enumerate(batch["completion_mask"].sum(dim=1)):
            columns = {
                "tokens": batch["completion_ids"],
                "sampler": batch["sampling_per_token_logps"],
                "trainer": trainer.scored,
                "gradient": gradient,
            }
            seen.append({name: values[row, :length].tolist() for name, values in columns.items()})
            seen[-1]["advantage"] = batch["advantages"][row].item()
        return loss

    monkeypatch.setattr(_TaskByTaskTrainer, "_get_per_token_logps_and_entropies", scoring)
    monkeypatch.setattr(_TaskByTaskTrainer, "_compute_loss", computing)
    return seen
