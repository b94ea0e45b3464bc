"""The `code` environment on HumanEval and MBPP, and against OpenAI's `human-eval` package.

Run as `python -m benchmarks.grading_code [references] [cheats] [agreement] [speed]`, with ETUDE_DATA set.
The last two need `human-eval`. It has no sandbox, and is given only references with one operator or number changed.
"""

import ast
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from etude.core.attempts import Verdict
from etude.core.messages import Message
from etude.core.tasks import Task
from etude.envs.code.environment import CodeEnvironment
from etude.rollout.grading import grade_turns
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings

WORKERS = 2
TIMEOUT = 3
ROUNDS = 3
SAMPLES = 8
MUTANTS_PER_TASK = 3
FILES = {"HumanEval": "humaneval/HumanEval.jsonl.gz", "MBPP": "mbpp/mbpp.jsonl"}
SWAPS = {ast.Add: ast.Sub, ast.Mod: ast.FloorDiv, ast.Lt: ast.LtE, ast.Gt: ast.GtE, ast.Eq: ast.NotEq, ast.Or: ast.And}
SWAPS |= {other: one for one, other in SWAPS.items()} | {ast.Mult: ast.Add, ast.In: ast.NotIn, ast.NotIn: ast.In}
HUMAN_EVAL = f"""
import json, multiprocessing, resource, sys, time
from concurrent.futures import ThreadPoolExecutor
from human_eval.data import read_problems
from human_eval.execution import check_correctness

multiprocessing.set_start_method("fork")
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))  # a mutant may fill the memory
problems, checks = read_problems(sys.argv[1]), json.load(sys.stdin)
began = time.perf_counter()
with ThreadPoolExecutor({WORKERS}) as threads:
    passes = [*threads.map(lambda one: check_correctness(problems[one[0]], one[1], {TIMEOUT})["passed"], checks)]
print(json.dumps([passes, time.perf_counter() - began]))
"""

Check = tuple[Task, str]


def tasks_of(name: str) -> list[Task]:
    return load_tasks(TaskSettings(path=FILES[name]), Path(os.environ["ETUDE_DATA"]))


def new_environment(**options: object) -> CodeEnvironment:
    return CodeEnvironment(Path(tempfile.gettempdir(), "no-project"), sandbox="landlock", **options)


def ours(environment: CodeEnvironment, checks: Sequence[Check]) -> list[Verdict]:
    with ThreadPoolExecutor(WORKERS) as threads:
        return [*threads.map(lambda one: grade_turns(environment, one[0], [Message("assistant", one[1])]), checks)]


def theirs(checks: Sequence[Check]) -> tuple[list[bool], float]:
    """In a process of its own, since it forks twice for each check and this one's memory would slow it."""
    given = json.dumps([(task.id, reply) for task, reply in checks])
    data = Path(os.environ["ETUDE_DATA"], FILES["HumanEval"])
    done = subprocess.run(
        [sys.executable, "-c", HUMAN_EVAL, data], input=given, text=True, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


def references() -> None:
    environment = new_environment()
    for name in FILES:
        tasks = tasks_of(name)
        verdicts = ours(environment, [(task, environment.solve(task)[0].text) for task in tasks])
        print(f"{name}: {sum(verdict.outcome == 'pass' for verdict in verdicts)} of {len(tasks)} references pass")
        for task, verdict in zip(tasks, verdicts, strict=True):
            if verdict.outcome != "pass":
                print(f"  {task.id}: {verdict.outcome}: {verdict.feedback}")


def cheats() -> None:
    environment = new_environment()
    for name in FILES:
        checks = [(task, reply) for task in tasks_of(name) for reply in environment.cheats(task).values()]
        outcomes = Counter(verdict.outcome for verdict in ours(environment, checks))
        print(f"{name}: {outcomes['pass']} of {len(checks)} cheats accepted ({outcomes['error']} errors)")


def mutants(task: Task, chance: random.Random) -> Iterator[str]:
    """The reference's function with one operator swapped, or one number raised by 1."""
    source = f"{task.fields['starter']}\n{task.reference}"
    edits = [
        (place, edit) for place, node in enumerate(ast.walk(ast.parse(source).body[-1])) if (edit := edit_of(node))
    ]
    for place, edit in chance.sample(edits, min(MUTANTS_PER_TASK, len(edits))):
        function = ast.parse(source).body[-1]
        setattr([*ast.walk(function)][place], *edit)
        yield f"\n{ast.unparse(function)}\n"


def edit_of(node: ast.AST) -> tuple[str, object] | None:
    match node:
        case ast.Constant(value=bool(value)):
            return "value", not value
        case ast.Constant(value=int(value)):
            return "value", value + 1
        case ast.Compare(ops=[operator]) if type(operator) in SWAPS:
            return "ops", [SWAPS[type(operator)]()]
        case ast.BinOp(op=operator) | ast.BoolOp(op=operator) | ast.AugAssign(op=operator) if type(operator) in SWAPS:
            return "op", SWAPS[type(operator)]()
    return None


def agreement() -> None:
    chance = random.Random(0)
    checks = [(task, mutant) for task in tasks_of("HumanEval") for mutant in mutants(task, chance)]
    verdicts, (passes, _) = ours(new_environment(timeout=TIMEOUT), checks), theirs(checks)
    expected = ["pass" if passed else "fail" for passed in passes]
    differ = [task.id for (task, _), one, other in zip(checks, verdicts, expected, strict=True) if one.outcome != other]
    print(f"{len(checks) - len(differ)} of {len(checks)} mutants get the same verdict; the others: {differ}")
    print(f"  {dict(Counter(verdict.cause or verdict.outcome for verdict in verdicts))}")


def speed() -> None:
    """Etude's time includes starting its servers; human-eval's leaves out starting its process."""
    checks = [(task, task.reference) for task in tasks_of("HumanEval")] * SAMPLES
    rates = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        verdicts = ours(new_environment(timeout=TIMEOUT), checks)
        seconds = time.perf_counter() - began
        passes, their_seconds = theirs(checks)
        assert all(passes)
        assert all(verdict.outcome == "pass" for verdict in verdicts)
        rates.append((len(checks) / seconds, len(checks) / their_seconds))
        print("Etude {:.0f} checks/s, human-eval {:.0f}".format(*rates[-1]))
    print(f"median ratio: {statistics.median(one / other for one, other in rates):.1f} (target 3)")


PARTS: dict[str, Callable[[], None]] = {part.__name__: part for part in (references, cheats, agreement, speed)}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
