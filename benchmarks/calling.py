"""A real model's function calls on BFCL's simple tasks: as it comes, after a short training, and from its export.

`improve` trains on other rows: on its own passes, and on the references where it fails. The export is run by
`transformers` alone, from the files that it holds.
"""

import argparse
import json
import os
import random
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from etude import Project
from etude.core.messages import to_chat
from etude.models.tool_tags import read_calls

FILE = "BFCL_v4_simple_python.json"
DEV = 8  # few, since the gate's verdict is not what is measured


def rows(count, train):
    """The same test rows whatever `train` is. No tool of theirs is trained on."""
    folder = Path(os.environ["ETUDE_DATA"]) / "bfcl"
    questions, answers = (
        [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
        for path in (folder / FILE, folder / "possible_answer" / FILE)
    )
    right = {one["id"]: one["ground_truth"] for one in answers}
    random.Random(0).shuffle(questions)
    tested = {one["function"][0]["name"] for one in questions[:count]}
    others = [one for one in reversed(questions[count:]) if one["function"][0]["name"] not in tested]
    return [
        {"id": one["id"], "prompt": one["question"][0], "tools": one["function"], "reference": right[one["id"]]}
        | {"split": split}
        for split, part in (("test", questions[:count]), ("dev", others[:DEV]), ("train", others[DEV : DEV + train]))
        for one in part
    ]


def calls(message):
    return [(call.name, call.parsed_arguments()) for call in message.tool_calls]


def cause(attempt):
    made = calls(attempt.transcript.turns[-1]) if attempt.transcript.turns else []
    if attempt.verdict.cause != "wrong":
        return attempt.verdict.cause or attempt.outcome
    if len(made) != 1:
        return "several calls" if made else "no call"
    known = {"no tool": "another tool", "no argument": "an unknown argument", "needs the": "a missing argument"}
    found = re.search("|".join(known), attempt.verdict.feedback)
    return known[found[0]] if found else "another value"


def evaluate(project, name, policy, file, show):
    start = time.perf_counter()
    attempts = list(project.attempts(project.eval(policy, tasks=file).run))
    failures = Counter(cause(one) for one in attempts if one.outcome != "pass")
    passed, seconds = len(attempts) - failures.total(), time.perf_counter() - start
    print(f"{name}: {passed} of {len(attempts)} pass ({passed / len(attempts):.1%}), in {seconds:.0f} s")
    print("  failures:", ", ".join(f"{count} {why}" for why, count in failures.most_common()) or "none", flush=True)
    right = {row["id"]: row["reference"] for row in map(json.loads, file.read_text(encoding="utf-8").splitlines())}
    for one in attempts if show else ():
        print(f"  {one.task_id}: {one.transcript.shown}")
        if one.outcome != "pass":
            print(f"    {cause(one)}; right is {right[one.task_id]}")
    return attempts


def from_export(folder, attempts, max_tokens, batch=8):
    """Greedy replies to the attempts' prompts. It reads calls in tags, which are Granite's and Qwen's own form."""
    tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompts = [
        tokenizer.apply_chat_template(
            [to_chat(message) for message in one.transcript.prompt],
            tools=[tool.to_chat() for tool in one.transcript.tools],
            add_generation_prompt=True,
            tokenize=False,
        )
        for one in attempts
    ]
    for start in range(0, len(prompts), batch):
        inputs = tokenizer(prompts[start : start + batch], add_special_tokens=False, padding=True, return_tensors="pt")
        written = model.generate(**inputs, max_new_tokens=max_tokens, do_sample=False)[:, inputs.input_ids.shape[1] :]
        yield from (read_calls(text, 0) for text in tokenizer.batch_decode(written, skip_special_tokens=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--tasks", type=int, default=200, help="to test on")
    parser.add_argument("--train", type=int, default=48, help="rows to train on, once each; 0 stops before training")
    parser.add_argument("--again", type=int, default=40, help="how many of the tasks to ask after training")
    parser.add_argument("--max-tokens", type=int, default=192)
    parser.add_argument("--show", action="store_true", help="print every reply")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        every = rows(options.tasks, options.train)
        tests = every[: options.tasks]
        own = tests[:DEV] + every[options.tasks :]  # `improve` samples its whole test split twice
        for name, part in (("tasks", own), ("test", tests), ("again", tests[: options.again])):
            (folder / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part), encoding="utf-8")
        (folder / "etude.toml").write_text(
            f"[model]\nname = {json.dumps(options.model)}\n"
            '[tasks]\npath = "tasks.jsonl"\nenv = "call"\n'
            f"[collect]\nk = 1\ntemperature = 0\nmax_tokens = {options.max_tokens}\n"
            "[train]\nepochs = 1\n",
            encoding="utf-8",
        )
        with Project(folder, quiet=True) as project:
            before = evaluate(project, "as it comes", "current", folder / "test.jsonl", options.show)
            if not options.train:
                return
            start = time.perf_counter()
            trained = project.improve(check=False).candidate
            print(f"improve on {options.train} rows took {time.perf_counter() - start:.0f} s", flush=True)
            attempts = evaluate(project, "trained", trained, folder / "again.jsonl", options.show)
            asked = {one.task_id for one in attempts}
            print(f"  before training, {sum(one.outcome == 'pass' for one in before if one.task_id in asked)} of these")
            project.export_policy(folder / "export", format="merged", policy=trained)

        replies = from_export(folder / "export", attempts, options.max_tokens)
        pairs = [(calls(one.transcript.turns[-1]), calls(reply)) for one, reply in zip(attempts, replies, strict=True)]
        same = [ours for ours, theirs in pairs if ours == theirs]
        print(f"the export makes the same calls on {len(same)} of {len(pairs)} tasks ({same.count([])} with no call)")
        for ours, theirs in pairs:
            if ours != theirs:
                print(f"  in process {ours}\n  exported   {theirs}")


if __name__ == "__main__":
    main()
