"""`skill improve`, with a teacher and with worked examples, beside GEPA. `banking` needs ETUDE_DATA.

All learn the body of one SKILL.md, from the same tasks, grader, models and budget of calls. Both models are loaded
once and served on loopback, which counts each run's calls. Test is in a project of its own, and runs afterwards.

`noise` uses no model: each skill passes a random half of the tasks, so every promotion is a false one.
"""

import argparse
import asyncio
import csv
import json
import os
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import gepa
import tomlkit
from openai import OpenAI

from etude import Project
from etude.core.messages import from_chat
from etude.core.progress import Progress
from etude.core.sampling import Decoding
from etude.core.skill import Skill
from etude.core.statistics import decide
from etude.evaluate.comparison import side_by_side
from etude.evaluate.gate import Gate
from etude.files.skills import read_skill, write_skill
from etude.models.loading import Checkpoint
from etude.models.local import LocalModel
from etude.project.context import ProjectContext
from etude.scaffold.templates.sql_tasks import sql_tasks
from tests.loopback import ChatServer, completion

MODELS = {"student": "HuggingFaceTB/SmolLM2-135M-Instruct", "teacher": "HuggingFaceTB/SmolLM2-360M-Instruct"}
BUDGET = 360
TEACHER_TOKENS = 96
MINIBATCH = 8
INTENTS = {
    "card_arrival": "delivery",
    "exchange_rate": "exchange",
    "change_pin": "pin",
    "request_refund": "refund",
    "age_limit": "age",
    "terminate_account": "closing",
}


def sql():
    """The demo's tasks, with four of each dev table's six."""
    rows = [json.loads(line) for line in sql_tasks().splitlines()]
    tables = {
        "tasks": {"env": "sql", "template": "Table: {table}\nQuestion: {question}"},
        "collect": {"k": 1, "max_tokens": 40, "top_k": 20},
    }
    text = "Write one SQLite query that answers the question. Reply with only the SQL, starting with SELECT, and no "
    return [row for row in rows if row["split"] != "dev" or row["id"][-1] < "5"], tables, f"{text}explanation."


def banking():
    """Six of Banking77's intents under short names. Train and dev come from its train file, and test from its test."""
    rows = []
    for name, splits in (("train", ["train"] * 16 + ["dev"] * 12), ("test", ["test"] * 20)):
        with Path(os.environ["ETUDE_DATA"], "banking77", f"{name}.csv").open(encoding="utf-8", newline="") as file:
            table = list(csv.DictReader(file))
        for intent, label in INTENTS.items():
            texts = random.Random(0).sample([row["text"] for row in table if row["category"] == intent], len(splits))
            rows += [{"prompt": t.strip(), "reference": label, "split": s} for t, s in zip(texts, splits, strict=True)]
    labels = list(INTENTS.values())
    tables = {
        "tasks": {"choices": labels, "template": "Message: {prompt}\nTopic:"},
        "env": {"match": "choice"},
        "collect": {"k": 1, "max_tokens": 12, "top_k": 20},
    }
    return rows, tables, f"Name the topic of the bank customer's message. Reply with one word: {', '.join(labels)}."


def noise():
    splits = ["train"] * 108 + ["dev"] * 72 + ["test"] * 108
    rows = [{"prompt": f"Question {number}", "reference": "yes", "split": split} for number, split in enumerate(splits)]
    return rows, {"tasks": {}, "collect": {"k": 1}}, "Answer yes or no."


class Chance:
    """In place of `Models`. Its teacher always writes a well-formed new rule."""

    def __init__(self):
        self.calls = Counter()

    def __call__(self, body):
        name, _, run = body["model"].partition("/")
        self.calls[run] += 1
        chance = random.Random(json.dumps([body["messages"], body["seed"] if body["temperature"] else 0]))
        if name == "student":
            return chance.choice(["yes", "no"])
        rule = " ".join(f"{chance.getrandbits(24):x}" for _ in range(4))
        return json.dumps(
            {"evidence": "Question"} | dict.fromkeys(["pattern", "success", "failure", "gap", "new"], rule)
        )


class Models:
    """Answers for `<model>/<run>`. Equal requests are computed once, and counted each time."""

    def __init__(self):
        self.calls, self._models, self._replies = Counter(), {}, {}
        self._thread = ThreadPoolExecutor(1)

    async def __call__(self, body):
        name, _, run = body["model"].partition("/")
        self.calls[run] += 1
        if name not in self._models:
            self._models[name] = LocalModel.load(Checkpoint(MODELS[name]))
            self._models[name]._thread = self._thread  # two models at once would fight over the cores
        messages = tuple(map(from_chat, body["messages"]))
        decoding = Decoding(body["temperature"], body["max_tokens"], body.get("top_k"))
        key = (name, messages, decoding, seed := body["seed"] if decoding.temperature else 0)
        if key not in self._replies:
            self._replies[key] = asyncio.create_task(self._models[name].sample(messages, (), decoding, [seed]))
        [made] = await asyncio.shield(self._replies[key])
        return completion(made.message.text, finish_reason="length" if made.cut_off else "stop", usage=None)


def skill_of(text):
    return Skill.blank().replacing("", text)


def write_project(folder, url, rows, tables, text):
    write_skill(skill_of(text), folder)
    server = {"base_url": url, "concurrency": 128, "timeout": 3600}
    settings = tables | {
        "model": server | {"name": f"student/{folder.name}", "skill": Skill.blank().name},
        "teacher": server | {"name": f"teacher/{folder.name}"},
        "tasks": tables["tasks"] | {"path": "tasks.jsonl"},
        "skill": {"evidence_tokens": 900, "max_tokens": TEACHER_TOKENS},
    }
    (folder / "etude.toml").write_text(tomlkit.dumps(settings))
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def with_skill(context, skill):
    return replace(context.lineage.base, skill=context.provider.skills.add(skill))


def run_etude(folder, seed, teacher):
    """The skill that was promoted, if any, and a note."""
    with Project(folder, quiet=True) as project:
        result = project.improve_skill(teacher=teacher, budget=BUDGET, check=False, seed=seed)
    gate = result.improvement and result.improvement.gate
    note = f"dev {gate.dev.before:.1%} -> {gate.dev.after:.1%}, p = {gate.p_value:.2g}" if gate else result.advice[:1]
    return read_skill(Path(result.skill)) if result.promoted else None, f"{note}; {result.edits}"


class Adapter:
    """GEPA's view of a project. Its feedback holds the reference, which Etude's learners get as repairs."""

    propose_new_texts = None

    def __init__(self, context):
        self._context = context

    def evaluate(self, batch, candidate, capture_traces=False):
        context, tasks = self._context, list({task.id: task for task in batch}.values())
        policy = with_skill(context, skill_of(candidate["skill"]))
        run = context.collector.collect("eval", policy, tasks, Gate.of(context).plan, "eval").run
        attempts = {attempt.task_id: attempt for attempt in context.store.attempts.of_run(run)}
        made = [(task, attempts[task.id]) for task in batch]
        scores = [float(attempt.outcome == "pass") for _, attempt in made]
        return gepa.EvaluationBatch([attempt.transcript.reply for _, attempt in made], scores, made)

    def make_reflective_dataset(self, candidate, batch, components):
        def record(task, attempt):
            wrong = f"{attempt.verdict.feedback} A right reply: {task.reference}"
            feedback = "Right." if attempt.outcome == "pass" else wrong
            return {"Inputs": task.prompt, "Generated Outputs": attempt.transcript.reply, "Feedback": feedback}

        return {"skill": [record(*pair) for pair in batch.trajectories]}


def run_gepa(folder, seed, models):
    with closing(ProjectContext(folder, Progress())) as context:
        teacher, seeds = context.config.teacher, random.Random(seed)
        client = OpenAI(base_url=teacher.base_url, api_key="unused", timeout=teacher.timeout)

        def reflect(prompt):
            options = {"temperature": 0.5, "max_tokens": TEACHER_TOKENS, "seed": seeds.getrandbits(31)}
            messages = [{"role": "user", "content": prompt}]
            return (
                client.chat.completions.create(model=teacher.name, messages=messages, **options)
                .choices[0]
                .message.content
            )

        result = gepa.optimize(
            {"skill": context.provider.skills.get(context.lineage.base.skill).instructions},
            context.split("train"),
            context.split("dev"),
            Adapter(context),
            reflection_lm=reflect,
            reflection_minibatch_size=MINIBATCH,
            stop_callbacks=lambda _: models.calls[folder.name] >= BUDGET,
            logger=SimpleNamespace(log=lambda _: None),
            seed=seed,
        )
    scores, text = result.val_aggregate_scores, result.best_candidate["skill"]
    note = f"dev {scores[0]:.1%} -> {max(scores):.1%}, of {len(scores) - 1} candidates; {text!r}"
    return skill_of(text) if result.best_idx else None, note


def on_test(folder, skill):
    with closing(ProjectContext(folder, Progress())) as context:
        base, plan = context.lineage.base, context.config.gate.plan(context.config.collect)
        sides = side_by_side(
            context.collector, base, with_skill(context, skill) if skill else base, context.tasks, plan
        )
    test, p_value = sides.comparison(0.95), decide(sides.paired(), 0.05).p_value
    return f"{test.before:.1%} -> {test.after:.1%} of {test.n} (p = {p_value:.2g}; fixed {test.fixed_from})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", choices=["sql", "banking", "noise"])
    parser.add_argument("--learners", nargs="+", default=["examples", "teacher", "gepa"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the projects")
    arguments, began = parser.parse_args(), time.perf_counter()
    rows, *rest = {"sql": sql, "banking": banking, "noise": noise}[arguments.tasks]()
    models = Chance() if arguments.tasks == "noise" else Models()

    with tempfile.TemporaryDirectory() as scratch, ChatServer(models) as server:
        root = arguments.keep or Path(scratch)
        test = write_project(root / "test", server.url, [row for row in rows if row["split"] == "test"], *rest)

        def run(learner, seed):
            name = f"{learner}-{seed}"
            folder = write_project(root / name, server.url, [row for row in rows if row["split"] != "test"], *rest)
            skill, note = (
                run_gepa(folder, seed, models) if learner == "gepa" else run_etude(folder, seed, learner == "teacher")
            )
            print(
                f"{name}: promoted={skill is not None}; {models.calls[name]} calls; test {on_test(test, skill)}; "
                f"{note}; at {time.perf_counter() - began:.0f} s",
                flush=True,
            )

        # Examples make long prompts, whose common part is computed once only if a batch has one skill.
        for seed in arguments.seeds if "examples" in arguments.learners else ():
            run("examples", seed)
        taught = [
            (learner, seed) for learner in arguments.learners if learner != "examples" for seed in arguments.seeds
        ]
        with ThreadPoolExecutor(6) as threads:  # together, so that the teacher works in batches
            for work in [threads.submit(run, *one) for one in taught]:
                work.result()


if __name__ == "__main__":
    main()
