"""How often each match for free text agrees with people's judgements on NQ301, and the time that `check` takes.

The questions are halved by their hash. Rules and thresholds were chosen on one half, so only the other is a test.
"""

import hashlib
import json
import os
import random
import tempfile
import time
from pathlib import Path

from etude import Message, Project, Task, Transcript
from etude.envs.answer.environment import AnswerEnvironment

GRADERS = {
    "text": {},
    "text, rules alone": {"entailment": "none"},
    "f1": {"match": "f1"},
    "exact": {"match": "exact"},
}
TASKS = 10_000


def halves(data):
    rows = map(json.loads, (data / "nq301" / "judged.jsonl").read_text(encoding="utf-8").splitlines())
    parts = {"chosen on": [], "held out": []}
    for row in rows:
        parts["held out" if hashlib.sha256(row["question"].encode()).digest()[0] % 2 else "chosen on"].append(row)
    return parts


def agreement(rows, **options):
    """The share of verdicts that agree with people's, and the share of the answers that they refused which pass."""
    environment, passed = AnswerEnvironment(**options), []
    for row in rows:
        task = Task("", (Message("user", row["question"]),), row["references"])
        verdict = environment.grade(task, Transcript(task.messages, (Message("assistant", row["reply"]),)))
        passed.append((verdict.outcome == "pass", row["acceptable"]))
    refused = [ours for ours, theirs in passed if not theirs]
    return sum(ours == theirs for ours, theirs in passed) / len(passed), sum(refused) / len(refused)


def seconds_to_check(match, reference):
    with tempfile.TemporaryDirectory() as folder:
        rows = ({"prompt": f"What is entry {n}?", "reference": reference(n)} for n in range(TASKS))
        Path(folder, "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        Path(folder, "etude.toml").write_text(
            f'model.name = "unused"\ntasks.path = "tasks.jsonl"\nenv.match = "{match}"'
        )
        started = time.perf_counter()
        with Project(folder, quiet=True) as project:
            checked = project.check()
        return time.perf_counter() - started, checked


def main():
    data = Path(os.environ["ETUDE_DATA"])
    parts = halves(data)
    for name, rows in (parts | {"all": parts["chosen on"] + parts["held out"]}).items():
        print(f"NQ301, {name}: {len(rows)} answers, {sum(not row['acceptable'] for row in rows)} of them refused")
        for grader, options in GRADERS.items():
            agrees, lenient = agreement(rows, **options)
            print(f"  {grader:<18} agrees on {agrees:.1%}, and passes {lenient:.1%} of the refused", flush=True)

    words = sorted({word for row in parts["chosen on"] for word in row["question"].split() if word.isalpha()})
    references = {
        "text": lambda n: " ".join(random.Random(n).sample(words, 3)),
        "number": lambda n: 7 * n,
        "json": lambda n: {"entry": n, "name": words[n % len(words)]},
    }
    for match, reference in references.items():
        seconds, checked = seconds_to_check(match, reference)
        tried = checked.forms_tried + checked.cheats_tried
        print(f"check, {match}: {tried:,} replies to {TASKS:,} tasks, {seconds:.1f} s")


if __name__ == "__main__":
    main()
