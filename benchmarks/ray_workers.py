"""Collection on a Ray cluster of two nodes on loopback, against the same collection in one process.

Run as `python -m benchmarks.ray_workers [grading] [writer]`.

grading: the code template's tasks, graded in the sandbox. A scripted server gives the reference or a wrong function, by
the seed. Locally two attempts are graded at once; on Ray each of two workers has one CPU.
writer: the driver's CPU time for each attempt, with grading that costs nothing. It bounds a cluster of any size.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from etude.core.progress import Progress
from etude.project.cluster import on_ray
from etude.project.config import Config
from etude.project.context import ProjectContext
from etude.scaffold.init import InitOptions, init
from tests.loopback import ChatServer
from tests.projects import write_project
from tests.ray_cluster import Cluster

ROUNDS = 3
GRADING_K = 12
WRITER_TASKS, WRITER_K = 1000, 8


def serve(file):
    """In a process of its own, so that neither side's driver pays for it."""
    replies = json.loads(Path(file).read_text())

    def respond(body):
        choices = replies.get(body["messages"][-1]["content"]) or ["x" * 200]
        return choices[body["seed"] % len(choices)]

    with ChatServer(respond) as server:
        print(server.url, flush=True)
        sys.stdin.read()


@contextmanager
def served(folder, replies):
    """The project's parts, with the scripted server as their model."""
    (file := folder / "replies.json").write_text(json.dumps(replies))
    command = [sys.executable, "-m", "benchmarks.ray_workers", "serve", file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        model = {"name": "scripted", "base_url": server.stdout.readline().strip()}
        settings = ProjectContext(folder, Progress()).config.model_dump(exclude_unset=True) | {"model": model}
        with closing(ProjectContext(folder, Progress(), Config.model_validate(settings))) as context:
            yield context


def collect(context, k, tag):
    """The attempts, the seconds that they took, and this process's CPU seconds. Each tag makes a run of its own."""
    plan = replace(context.config.collect.plan(0), k=k, retries=0)
    wall, cpu = time.perf_counter(), time.process_time()
    run = context.collector.collect("eval", context.lineage.current(), context.tasks, plan, "", tags={"tag": tag}).run
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    return [replace(attempt, run="") for attempt in context.store.attempts.of_run(run)], wall, cpu


def grading(folder, address):
    init(folder, InitOptions("code"), Progress())
    with closing(ProjectContext(folder, Progress())) as context:
        solved = {task.prompt: context.environment.solve(task)[0].text for task in context.read_tasks}
    replies = {prompt: [right, right.replace("return ", "return not ")] for prompt, right in solved.items()}
    with served(folder, replies) as context:
        local = context.collector
        collect(context, 1, "warm")
        start = time.perf_counter()
        with on_ray(context, address):
            remote, ratios = context.collector, []
            collect(context, 1, "warm on Ray")
            print(f"Connecting, starting workers and a first small run: {time.perf_counter() - start:.1f} s")
            for number in range(ROUNDS):
                context.collector = local
                here, here_seconds, _ = collect(context, GRADING_K, f"local {number}")
                context.collector = remote
                there, there_seconds, _ = collect(context, GRADING_K, f"ray {number}")
                ratios.append(here_seconds / there_seconds)
                outcomes = [attempt.outcome for attempt in here]
                print(
                    f"{len(here)} attempts ({outcomes.count('pass')} pass, {outcomes.count('error')} errors): "
                    f"local {len(here) / here_seconds:.0f}/s, Ray {len(there) / there_seconds:.0f}/s; "
                    f"{sum(one == other for one, other in zip(here, there, strict=True))} are equal",
                    flush=True,
                )
    print(f"Ray reaches {statistics.median(ratios):.0%} of the local rate (median; target 80%)", flush=True)


def writer(folder, address):
    rows = [{"prompt": f"{number} " + "word " * 800, "reference": "yes"} for number in range(WRITER_TASKS)]
    with served(write_project(folder, rows), {}) as context, on_ray(context, address):
        collect(context, 1, "warm")
        made, wall, cpu = collect(context, WRITER_K, "measured")
    print(
        f"{len(made)} attempts with 4 KB prompts at {len(made) / wall:.0f}/s. The driver spends "
        f"{1e6 * cpu / len(made):.0f} microseconds of CPU on each, so one core writes {len(made) / cpu:.0f}/s"
    )


def main(names):
    with Cluster() as cluster:
        for measure in (grading, writer):
            if not names or measure.__name__ in names:
                with tempfile.TemporaryDirectory() as folder:
                    measure(Path(folder), cluster.address)


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["serve"] else main(sys.argv[1:])
