"""`init --from` and `improve` on public data, with only the model and the minutes named. Needs ETUDE_DATA.

Run it again with the same folder to go on after an interruption. `--alone` gives one method the same time, and measures
it on the same held-back rows. `shuffled` counts promotions where the labels say nothing.
"""

import argparse
import csv
import json
import os
import random
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.demo import etude
from etude import Project

SMALL, LARGER = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct"
BFCL = ("simple_python", "multiple", "irrelevance")


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def banking(data, folder, rows=None):
    """The published test file. With `rows`, so many of the train file are train, and a fifth as many more are dev."""
    train, test = (read_csv(data / "banking77" / f"{split}.csv") for split in ("train", "test"))
    parts = {"train": train, "test": test}
    if rows:
        drawn = random.Random(0).sample(train, rows + rows // 5)
        parts |= {"train": drawn[:rows], "dev": drawn[rows:]}
    return write_csv(folder / "rows.csv", [row | {"split": split} for split, part in parts.items() for row in part])


def bfcl(data, folder):
    """Its three files as one, with the answers beside it as BFCL has them."""
    (folder / "possible_answer").mkdir(exist_ok=True)
    files = [f"BFCL_v4_{name}.json" for name in BFCL]
    questions = [row for name in files for row in read_jsonl(data / "bfcl" / name)]
    answers = {row["id"]: row for name in files[:2] for row in read_jsonl(data / "bfcl" / "possible_answer" / name)}
    every = [answers.get(row["id"], {"id": row["id"], "ground_truth": []}) for row in questions]
    for path, rows in ((folder, questions), (folder / "possible_answer", every)):
        (path / "BFCL_v4_all.json").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return folder / "BFCL_v4_all.json"


@dataclass(frozen=True)
class Job:
    source: Callable
    model: str = SMALL
    minutes: float = 20


JOBS = {
    "banking-1000": Job(lambda data, folder: banking(data, folder, 1000), minutes=2),
    "banking": Job(banking),
    "snips": Job(lambda data, _: data / "snips" / "tasks.jsonl", minutes=45),
    "bfcl": Job(bfcl, LARGER),
    "xquad": Job(lambda data, _: data / "xquad" / "xquad.en.json"),
    "svamp": Job(lambda data, _: data / "svamp" / "SVAMP.json", LARGER),
}


def percent(rate):
    return "-" if rate is None else f"{rate:.1%}"


def started(job, data, folder):
    if not (project := folder / "project").exists():
        etude("init", project, "--from", job.source(data, folder), "--model", job.model)
    return project


def race(name, job, data, folder, minutes):
    measured = etude("-C", started(job, data, folder), "improve", "--minutes", minutes)
    result, test = measured.result, measured.result["test"]
    print(f"\n{name}: {job.model}, --minutes {minutes:g}; {measured.seconds / 60:.1f} min, {measured.peak_gb:.1f} GB")
    for rung in filter(None, [result["untrained"], *result["ladder"]]):
        method = " + ".join([rung["method"], *rung["combined"]])
        print(f"  {method:<34}{percent(rung['rate']):>7} of {rung['n']:<4}{rung['seconds']:>6.0f} s  {rung['note']}")
    print("  not tried:", result["skipped"])
    print("  curve:", ", ".join(f"{one['rows']} rows {percent(one['rate']['value'])}" for one in result["curve"]))
    if gate := result["gate"]:
        print(f"  gate: {gate['decision']}, p = {gate['p_value']:.2g}, room for {gate['max_tokens']} tokens")
    print(
        f"  winner {result['method']}, promoted: {result['promoted']}; on {test['n']} test tasks "
        f"{percent(test['before'])} -> {percent(test['after'])}, of which form {percent(test['form'])}",
        flush=True,
    )


def alone(method, job, data, folder, minutes):
    """Rounds that it shares with the race are not made again, and count with the time that they took then."""
    project = started(job, data, folder)
    result = etude("-C", project, "improve", "--minutes", minutes, "--method", method, "--no-gate").result
    rung = result["ladder"][-1]
    print(f"  {method} alone: {percent(rung['rate'])} of {rung['n']} held back  {rung['note']}", flush=True)


def shuffled(data, folder, seeds):
    """Four of Banking77's intents, where a guess is often right. The untrained model seldom names one at all."""
    rows = read_csv(data / "banking77" / "train.csv")
    intents = sorted({row["category"] for row in rows})
    promoted = gated = 0
    for seed in range(seeds):
        dice = random.Random(seed)
        four = dice.sample(intents, 4)
        drawn = dice.sample([row for row in rows if row["category"] in four], 100)
        labels = dice.sample([row["category"] for row in drawn], len(drawn))
        mixed = [{"text": row["text"], "category": label} for row, label in zip(drawn, labels, strict=True)]
        shutil.rmtree(project := folder / str(seed), ignore_errors=True)
        settings = {
            "train.methods": ["head", "constrained", "examples"],
            "tasks.splits": {"train": 0.6, "dev": 0.4, "test": 0},
            "collect.max_tokens": 12,
        }
        with Project.create(project, tasks=mixed, model=SMALL, settings=settings, quiet=True) as opened:
            result = opened.improve()
        promoted, gated = promoted + result.promoted, gated + bool(result.gate)
        dev = (
            f"dev {percent(result.gate.dev.before)} -> {percent(result.gate.dev.after)}" if result.gate else "not gated"
        )
        print(f"  seed {seed}: winner {result.method}, {dev}, promoted: {result.promoted}", flush=True)
    print(f"shuffled labels: {gated} of {seeds} were gated, and {promoted} promoted")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"of {', '.join(JOBS)} and shuffled; by default all")
    parser.add_argument("--folder", type=Path, default=Path("scoreboard"))
    parser.add_argument("--minutes", type=float, help="in place of each job's own")
    parser.add_argument("--alone", nargs="+", default=[], metavar="METHOD", help="run these in place of the race")
    parser.add_argument("--seeds", type=int, default=20, help="of shuffled")
    options, data = parser.parse_args(), Path(os.environ["ETUDE_DATA"])
    for name in options.jobs or [*JOBS, "shuffled"]:
        (folder := options.folder.absolute() / name).mkdir(parents=True, exist_ok=True)
        if name == "shuffled":
            shuffled(data, folder, options.seeds)
            continue
        job = JOBS[name]
        for method in options.alone:
            alone(method, job, data, folder, options.minutes or job.minutes)
        if not options.alone:
            race(name, job, data, folder, options.minutes or job.minutes)


if __name__ == "__main__":
    main()
