"""Faults that would make a result a lie, put into a copy of the source one at a time. The tests must catch each.

It runs the tests that should, and with `--all` the whole suite where those do not.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
GATE, SPLITS = (
    "evaluate/test_tries.py evaluate/test_gate.py evaluate/test_refusals.py",
    "core/test_tasks.py project/test_splits.py",
)
LOOP = "methods/test_method.py improve/test_improve.py"
MUTATIONS = {
    "SFT trains on failed attempts": (
        "data/targets.py",
        "sort_replies(tries).passes[:per_task]",
        "(sort_replies(tries).passes + sort_replies(tries).fails)[:per_task]",
        "data/test_targets.py",
    ),
    "a retry is trained with its feedback": (
        "data/targets.py",
        "on_first_prompt(target, tries)",
        "target",
        "data/test_targets.py",
    ),
    "served replies to held-back tasks are trained on": (
        "methods/method.py",
        "not_asking(held_back, self.served)",
        "self.served",
        "serve/test_recorder.py",
    ),
    "conversations of dev and test are trained on": (
        "data/trainable.py",
        '"train") != "train":',
        '"train") is None:',
        "data/test_imports.py",
    ),
    "tasks that fail the check are trained on": (
        "improve/loop.py",
        "if task.id not in unfit]",
        "]",
        "evaluate/test_check.py",
    ),
    "near copies of dev are trained on": ("project/context.py", "if task.id not in withheld]", "]", SPLITS),
    "a trained task can move to test": (
        "core/tasks.py",
        "min(filter(None, splits)",
        "max(filter(None, splits)",
        SPLITS,
    ),
    "held-back tasks are learned from": (
        "improve/loop.py",
        "method.run_round(number, policy, tasks,",
        "method.run_round(number, policy, train,",
        LOOP,
    ),
    "the worst round is gated": ("improve/loop.py", "max(reversed(rated)", "min(reversed(rated)", LOOP),
    "whatever is not worse is promoted": (
        "improve/loop.py",
        'verdict.decision == "better"',
        'verdict.decision != "worse"',
        LOOP,
    ),
    "every try has the first one's level": ("evaluate/tries.py", "(number * (number + 1))", "2", GATE),
    "a candidate's error is left out": (
        "core/statistics.py",
        "return (self.after or 0) - self.before",
        "return 0 if self.after is None else self.after - self.before",
        "core/test_statistics.py",
    ),
    "signs flip by task, not by group": ("evaluate/comparison.py", "Paired(task.group,", "Paired(task.id,", GATE),
    "a guard may break one task more": ("evaluate/gate.py", "len(broken) <= fixed:", "len(broken) <= fixed + 1:", GATE),
}


def caught(source, tests):
    command = [sys.executable, "-m", "pytest", "-qx", "-m", "not real_model", *(f"tests/{one}" for one in tests)]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True, text=True
    )
    if done.returncode not in (0, 1):
        sys.exit(done.stdout)
    return next((line.split()[1] for line in done.stdout.splitlines() if line.startswith(("FAILED", "ERROR"))), None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the mutations whose name has one of these")
    parser.add_argument("--all", action="store_true")
    arguments, survivors = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(shutil.copytree(ROOT / "src", Path(scratch) / "src"))
        for name, (file, old, new, tests) in MUTATIONS.items():
            if arguments.words and not any(word in name for word in arguments.words):
                continue
            right = (path := source / "etude" / file).read_text()
            assert right.count(old) == 1, f"{file} has changed: {old}"
            path.write_text(right.replace(old, new))
            test = caught(source, tests.split()) or (caught(source, [""]) if arguments.all else None)
            path.write_text(right)
            print(f"{name}: {f'caught by {test}' if test else 'SURVIVES'}", flush=True)
            survivors += not test
    sys.exit(bool(survivors))


if __name__ == "__main__":
    main()
