"""Collecting again at 100,000 attempts, after one reference is edited and after the grader changes. No model runs."""

import json
import resource
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.messages import Message
from etude.core.progress import Progress
from etude.project.context import ProjectContext

TASKS = 12_500
K = 8
SETTINGS = f"""
model = {{ name = "none", base_url = "http://127.0.0.1:9/v1" }}
tasks = {{ path = "tasks.jsonl" }}
collect = {{ k = {K} }}
[env]
match = "number"
"""


class Instant:
    """An engine that spends nothing, so that the first collection takes only the time to store it."""

    made = 0

    async def run(self, order, chains, on_attempt):
        for chain in chains:
            task, self.made = chain.task, self.made + 1
            transcript = Transcript(task.messages, (Message("assistant", f"{'So ' * 60}{task.reference}"),))
            place = (order.run, task.id, task.digest, order.policy.id, chain.number, 0)
            on_attempt(Attempt(*place, transcript, Verdict.passed()))


def collect(folder, first_reference=0, options=""):
    rows = [{"prompt": f"Say {number}. " * 40, "reference": number, "split": "train"} for number in range(TASKS)]
    rows[0]["reference"] = first_reference
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "etude.toml").write_text(SETTINGS + options)
    with closing(ProjectContext(folder, Progress())) as context:
        collector, tasks = replace(context.collector, engine=Instant()), context.tasks
        start = time.process_time()
        result = collector.collect("collect", context.lineage.current(), tasks, context.config.collect.plan(0), "")
        return time.process_time() - start, collector.engine.made, result


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        storing, *_ = collect(folder)
        print(f"storing {TASKS * K} attempts: {storing:.1f} s of CPU time")
        for change, options in {"one reference edited": "", "the grader changed": "tolerance = 0.1"}.items():
            seconds, made, result = collect(folder, -1, options)
            print(f"{change}: {seconds:.1f} s, {seconds / storing:.1f} times that; {result.reused} reused, {made} made")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
