"""What the varied copies add to a verdict of `sql`, on the template's tasks: `python -m benchmarks.grading_sql`."""

import json
import time

from etude.envs.sql import grading
from etude.envs.sql.grading import SqlSettings
from etude.scaffold.templates.sql_tasks import sql_tasks

REPLIES = {
    "the reference": lambda task: task["reference"],
    "right, in other words": lambda task: f"SELECT * FROM ({task['reference']})",
    "wrong": lambda task: "SELECT -1",
    "the true result as a constant": lambda task: grading.constant(task["schema"], task["reference"], SqlSettings()),
}


def measure(tasks, replies, settings):
    """How many pass, and the milliseconds of CPU time for one verdict."""
    start = time.process_time()
    verdicts = [
        grading.grade(task["schema"], task["reference"], reply, settings)
        for task, reply in zip(tasks, replies, strict=True)
    ]
    return sum(one.outcome == "pass" for one in verdicts), (time.process_time() - start) / len(tasks) * 1000


def main():
    tasks = [json.loads(line) for line in sql_tasks().splitlines()]
    print(f"{len(tasks)} tasks: passes and time without copies, then with them")
    for name, write in REPLIES.items():
        replies = [write(task) for task in tasks]
        (lax, short), (strict, long) = (measure(tasks, replies, one) for one in (SqlSettings(copies=0), SqlSettings()))
        print(f"{name:30} {lax:4} {short:5.2f} ms {strict:4} {long:5.2f} ms  {long / short:.0f} times")


if __name__ == "__main__":
    main()
