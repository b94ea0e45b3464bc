"""Teaching SmolLM2-135M to search and cite, on XQuAD's paragraphs, from repairs.

Run as `python -m benchmarks.search_agent [FOLDER]`, with ETUDE_DATA naming the folder that holds `xquad/xquad.en.json`.
All 240 paragraphs are the corpus. The 48 articles go to train, dev and test in turn. Run it again to resume.

The untrained model is also measured with the top hit put in its prompt. That control tells learning to read from
learning to call the tool.
"""

import json
import os
import sys
from itertools import chain, cycle, groupby
from operator import attrgetter
from pathlib import Path
from statistics import mean

import tomlkit

from etude import Project
from etude.corpus.corpora import Corpora
from etude.corpus.ingest import ingest
from etude.envs.answer.words import mentions
from etude.envs.search.environment import SearchEnvironment
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings

PER_ARTICLE = {"train": 5, "dev": 3, "test": 2}
ENV = {"corpus": "xquad", "hits": 1, "max_searches": 1}


def write_tasks(folder: Path, squad: Path) -> None:
    """An article's questions are taken at even steps, so that they spread over its paragraphs."""
    tasks = sorted(load_tasks(TaskSettings(path=squad.name, env="search"), squad.parent), key=attrgetter("group"))
    with (folder / "tasks.jsonl").open("w") as file:
        for (article, found), (split, count) in zip(groupby(tasks, attrgetter("group")), cycle(PER_ARTICLE.items())):
            asked = list(found)
            for task in asked[:: max(len(asked) // count, 1)][:count]:
                row = {"id": task.id, "prompt": task.prompt, "reference": task.reference, "group": article}
                print(json.dumps(row | {"sources": task.fields["sources"], "split": split}), file=file)


def project_in(folder: Path, **options: bool) -> Project:
    tables = {
        "model": {"name": "HuggingFaceTB/SmolLM2-135M-Instruct"},
        "tasks": {"path": "tasks.jsonl", "env": "search"},
        "env": ENV | options,
        "collect": {"k": 1, "max_tokens": 64, "max_turns": 2},
        "train": {"epochs": 1, "batch_size": 2},
    }
    (folder / "etude.toml").write_text(tomlkit.dumps(tables))
    return Project(folder)


def report(label: str, folder: Path, policy: str, **options: bool) -> None:
    """On dev and test. Replies that were cut off are read too, so that form counts in no figure but its own."""
    environment, rows = SearchEnvironment(folder, **ENV, **options), []
    with project_in(folder, **options) as project:
        tasks = {task.id: task for task in project.tasks()}
        runs = [project.eval(policy, split=split).run for split in ("dev", "test")]
        for attempt in chain.from_iterable(map(project.attempts, runs)):
            task, transcript = tasks[attempt.task_id], attempt.transcript
            (reply, retrieved), gold = environment.read(task, transcript), set(task.fields["sources"])
            rows.append(
                {
                    "pass": attempt.outcome == "pass",
                    "are shown the gold paragraph": bool(gold & retrieved),
                    "have an answer block": reply.answer is not None,
                    "cite the gold paragraph": bool(gold & set(reply.cited)),
                    "are right by F1, in any form": environment.grade(task, transcript).details["answer_right"],
                    "hold the reference anywhere": any(mentions(answer, reply.prose) for answer in task.reference),
                }
            )
    print(f"{label}, on {len(rows)} held-out questions:")
    for name in rows[0]:
        print(f"  {mean(row[name] for row in rows):.1%} {name}", flush=True)


def main() -> None:
    folder = Path(sys.argv[1] if sys.argv[1:] else ".etude/benchmarks/search_agent")
    squad = Path(os.environ["ETUDE_DATA"], "xquad", "xquad.en.json")
    ingest(Corpora(folder), "xquad", [squad])
    write_tasks(folder, squad)
    with project_in(folder) as project:
        if project.policy().status == "base":
            result = project.improve(repair="reference")
            print(f"promoted: {result.promoted}\ngate: {result.gate}\ntest: {result.test}", flush=True)
    report("Untrained", folder, "base")
    report("Trained", folder, "current")
    report("Untrained, with the top hit in the prompt", folder, "base", retrieve_first=True)


if __name__ == "__main__":
    main()
