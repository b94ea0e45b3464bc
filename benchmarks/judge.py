"""The default judge against the SQL grader, on attempts of the demo, before and after `fit`.

Run as `python -m benchmarks.judge [FOLDER]`, where the folder is a project of the sql template with attempts on every
split. It fits on train and measures on dev and test, and chooses nothing by them. It ends with the `rubric`
environment's cheats, and with a small chat model as the judge.
"""

import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from etude import Decider, Message, Project, Transcript
from etude.core.progress import Progress
from etude.core.tasks import SPLITS
from etude.data.judge import labelled_attempts
from etude.decide.evaluation import evaluate
from etude.decide.fit import fit
from etude.envs.rubric import RubricEnvironment
from etude.judge.cases import Case, Opinion
from etude.judge.judge import Judge
from etude.judge.settings import JudgeSettings
from etude.project.context import ProjectContext

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
FEW = 4


def agreement(context: ProjectContext) -> None:
    train, dev, test = (labelled_attempts(context, (), split) for split in SPLITS)
    held_out = dev + test
    for name, rows in (("train", train), ("held out", held_out)):
        print(f"{name}: {len(rows)} rows, of which {sum(row.label == 'true' for row in rows)} pass")
    start, decider = time.perf_counter(), Decider()
    print(f"untrained: {evaluate(decider, held_out).metrics}, {time.perf_counter() - start:.0f} s", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        into = Path(folder, "registry.json")
        fit(decider, train, name="fitted", into=into, method="probe")
        print(f"with a probe: {evaluate(Decider(into), held_out, 'fitted').metrics}", flush=True)


def cheats(context: ProjectContext) -> None:
    judge = Judge(JudgeSettings(), context.folder)
    accepted = Counter(
        name
        for task in context.split("test")[:FEW]
        for name, reply in RubricEnvironment().cheats(task).items()
        if judge.grade(task, Transcript(task.messages, (Message("assistant", reply),))).outcome == "pass"
    )
    print(f"cheats that the untrained judge accepts, on {FEW} tasks: {dict(accepted)}", flush=True)


def chat(context: ProjectContext) -> None:
    run = context.store.runs.all()[0].id
    attempts = [one for one in context.store.attempts.of_run(run) if one.chain == 0][:FEW]
    with closing(Judge(JudgeSettings(kind="chat", name=CHAT, max_tokens=48), context.folder)) as judge:
        opinions = judge.opinions([Case.of(one.transcript, "", None) for one in attempts])
    for attempt, opinion in zip(attempts, opinions, strict=True):
        print(f"{CHAT}: {attempt.outcome}, {opinion.value if isinstance(opinion, Opinion) else opinion}")


def main(folder: Path) -> None:
    if not (folder / "etude.toml").exists():
        with Project.init(folder, template="sql") as project:
            project.collect(split="all", k=2)
    with closing(ProjectContext(folder, Progress())) as context:
        agreement(context)
        cheats(context)
        chat(context)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
