"""Sampling, training and export on this machine's accelerator, with tiny random models. Paste its output into a report.

It downloads nothing. The exit status is 1 if any check fails.
"""

import argparse
import asyncio
import platform
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import torch
from transformers.utils import logging

from etude import Message, Project
from etude.core.sampling import Decoding
from etude.models.chat import ChatFormat
from etude.models.loading import Checkpoint, dtype_on, load_model, pick_device
from etude.models.local import LocalModel
from tests.projects import questions, write_project
from tests.tiny import FAMILIES, save_family

SYSTEM = "Be brief."
PROMPTS = ("Hi", "What is the capital of France?", "Count to three.")
DECODING = Decoding(2.0, 12)  # any colder, and a random model with tied embeddings only repeats its last token
TOLERANCE = {torch.float32: 0.01, torch.bfloat16: 0.25}


def sampler(folder, device):
    """A batch's log-probabilities on the device, beside a plain forward pass in float32 on the CPU."""
    checkpoint = Checkpoint(str(folder / "base"), device=device)
    prompts = [
        ChatFormat.load(checkpoint).prompt([Message("system", SYSTEM), Message("user", text)]) for text in PROMPTS
    ]

    async def draw():
        async with LocalModel.load(checkpoint) as model:
            return await asyncio.gather(*(model.draw(prompt, DECODING, range(3)) for prompt in prompts))

    plain, error = load_model(Checkpoint(checkpoint.location, device="cpu")), 0
    for sample in (one for samples in asyncio.run(draw()) for one in samples):
        with torch.no_grad():
            logits = plain(torch.tensor([[*sample.prompt, *sample.tokens]])).logits[0, len(sample.prompt) - 1 : -1]
        expected = (logits / DECODING.temperature).log_softmax(-1)[range(len(sample.tokens)), sample.tokens]
        error = max((expected - torch.tensor(sample.logprobs)).abs().nan_to_num(torch.inf).max().item(), error)
    return error <= TOLERANCE[dtype_on(device)], f"log-probabilities within {error:.0e}"


def training(folder, device):
    """SFT on one short answer must halve the loss. The gate then samples the candidate."""
    train = {"learning_rate": 0.01, "steps": 30, "batch_size": 1}
    tables = {"model": {"name": "base", "device": device}, "collect": {"k": 1, "max_tokens": 24}, "train": train}
    write_project(folder, questions(4, dev=4), tasks={"system": SYSTEM}, **tables)
    with Project(folder, quiet=True) as project:
        first, *_, last = project.policy(project.improve().candidate).training.losses
    return last < first / 2, f"loss {first:.2f} to {last:.2f}"


def export(folder, _device):
    """Each export runs on the CPU, and is held to the replies that the device gave at the gate."""
    with Project(folder, quiet=True) as project:
        policy = project.policies()[-1].id
        checks = [project.export_policy(folder / to, format=to, policy=policy).check for to in ("adapter", "merged")]
    same, replies = sum(check.same for check in checks), sum(check.replies for check in checks)
    return all(check.against == "gate" for check in checks), f"{same} of {replies} replies as gated"


def outcome(check, folder, device):
    try:
        return check(folder, device)
    except Exception as error:
        return False, " ".join(f"{type(error).__name__}: {error}".split())[:300]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", choices=("auto", "cuda", "mps", "cpu"))
    parser.add_argument("--family", action="append", choices=FAMILIES, help="by default, all")
    arguments = parser.parse_args()
    logging.disable_progress_bar()
    device, start, passed = pick_device(arguments.device), time.monotonic(), []
    name = torch.cuda.get_device_name() if device == "cuda" else platform.machine()
    libraries = ", ".join(f"{one} {version(one)}" for one in ("etude", "torch", "transformers", "peft", "trl"))
    print(f"Device: {device} ({name}), {dtype_on(device)}, on {platform.system()}")
    print(f"Python {platform.python_version()}, {libraries}\n")
    print("| Family | Sampler | Training | Export |\n|---|---|---|---|")
    for family in arguments.family or FAMILIES:
        with tempfile.TemporaryDirectory() as scratch:
            save_family(family, Path(scratch) / "base")
            outcomes = [outcome(check, Path(scratch), device) for check in (sampler, training, export)]
        passed += [ok for ok, _ in outcomes]
        cells = (f"{'ok' if ok else 'FAILED'}: {said}" for ok, said in outcomes)
        print(f"| {family} | {' | '.join(cells)} |", flush=True)
    print(f"\n{sum(passed)} of {len(passed)} checks passed in {time.monotonic() - start:.0f} s.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
