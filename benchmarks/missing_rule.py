"""Whether a real teacher finds the one rule that a skill lacks. Needs ETUDE_DATA.

Banking77's messages go to teams whose names say nothing, and the skill lacks the line for one team. It prints how the
student does without and with that line, and all that the teacher wrote on its way to an edit.
"""

import argparse
import json
import os
import random
from pathlib import Path

from benchmarks.scoreboard import read_csv
from etude import Project
from tests.projects import write_project

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TEAMS = {"exchange_rate": "amber", "change_pin": "birch", "request_refund": "cedar"}
FRONT = "---\nname: routing\ndescription: Routes a bank customer's message to a team.\n---\n"
KNOWN = """Route the customer's message to a team. Reply with the team's name alone.

Messages about exchange rates go to amber.
Messages about a PIN go to birch.
"""
MISSING = "Messages about refunds go to cedar.\n"


def rows():
    for name, splits in (("train", ["train"] * 8 + ["dev"] * 10), ("test", ["test"] * 10)):
        table = read_csv(Path(os.environ["ETUDE_DATA"], "banking77", f"{name}.csv"))
        for intent, team in TEAMS.items():
            texts = random.Random(0).sample([row["text"] for row in table if row["category"] == intent], len(splits))
            yield from (
                {"prompt": t.strip(), "reference": team, "split": s} for t, s in zip(texts, splits, strict=True)
            )


def project(folder, body, student, teacher):
    (folder / "routing").mkdir(parents=True, exist_ok=True)
    (folder / "routing" / "SKILL.md").write_text(FRONT + body, encoding="utf-8")
    tables = {
        "model": {"name": student, "skill": "routing"},
        "teacher": {"name": teacher},
        "tasks": {"choices": list(TEAMS.values()), "template": "Message: {prompt}\nTeam:"},
        "env": {"match": "choice"},
        "collect": {"k": 1, "max_tokens": 16},
        "skill": {"max_tokens": 128, "evidence_tokens": 500},
    }
    return Project(write_project(folder, list(rows()), **tables))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--student", default=MODEL)
    parser.add_argument("--teacher", default=MODEL)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with project(options.folder / "whole", KNOWN + MISSING, options.student, options.teacher) as whole:
        print(f"With the missing line, on train: {whole.eval(split='train').pass_at[1].value:.1%}", flush=True)
    with project(options.folder / f"lacking-{options.seed}", KNOWN, options.student, options.teacher) as lacking:
        result = lacking.improve_skill(seed=options.seed)
    for stage in result.stages:
        if stage.name in ("map", "reduce", "patch", "screen"):
            print(f"{stage.name}: {json.dumps(json.loads(Path(stage.file).read_bytes()))}")
    test = result.improvement and result.improvement.test
    print(
        f"promoted: {result.promoted}", f"test: {test.before:.1%} -> {test.after:.1%}" if test else "", *result.advice
    )


if __name__ == "__main__":
    main()
