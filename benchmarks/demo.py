"""The demo for several seeds, with its time and memory: beside an earlier release, and beside busy processes.

Both sides' replies on test are graded by today's grader. A variant starts from a copy of the first seed's project, so
it learns from the very same samples.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from etude import Project

VARIANTS = {"unverified": ["--unverified"], "dpo": ["--method", "dpo"]}


@dataclass
class Measured:
    result: dict
    seconds: float
    peak_gb: float


def etude(*arguments, source=None):
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    command, start = [sys.executable, "-m", "etude", *map(str, arguments), "--json"], time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"etude failed: {output.decode()}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    return Measured(json.loads(output), time.perf_counter() - start, peak)


def todays_rate(folder, run):
    """A reply that was cut off fails unread."""
    with Project(folder, quiet=True) as project:
        attempts = list(project.attempts(run))
        whole = [
            {"task_id": one.task_id, "reply": one.transcript.reply} for one in attempts if not one.transcript.cut_off
        ]
        (replies := folder / "replies.jsonl").write_text("".join(json.dumps(row) + "\n" for row in whole))
        return sum(one.outcome == "pass" for one in project.grade(replies)) / len(attempts)


def report(name, folder, measured):
    """Returns the candidate's rate on test."""
    before, after = (todays_rate(folder, run) for run in measured.result["test"]["runs"])
    print(
        f"{name:<22} promoted={measured.result['promoted']!s:<5} test {before:.1%} -> {after:.1%}; "
        f"{measured.seconds:.0f} s, {measured.peak_gb:.1f} GB",
        flush=True,
    )
    return after


@contextmanager
def busy(count):
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3])
    parser.add_argument("--beside", type=Path, help="the src folder of an earlier release")
    parser.add_argument("--busy", type=int, default=0, help="run the first seed again beside so many busy processes")
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=[])
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the projects")
    arguments = parser.parse_args()
    sources = {"today": None} | ({"earlier": arguments.beside.resolve()} if arguments.beside else {})
    runs, rates = ({side: [] for side in sources} for _ in range(2))
    with tempfile.TemporaryDirectory() as scratch:
        root, first = arguments.keep or Path(scratch), arguments.seeds[0]
        for seed in arguments.seeds:
            for side, source in sources.items():
                folder = root / f"{side}-{seed}"
                runs[side].append(etude("demo", folder, "--seed", seed, source=source))
                rates[side].append(report(f"{side}, seed {seed}", folder, runs[side][-1]))
        seconds = {side: fmean(one.seconds for one in runs[side]) for side in sources}
        for side in sources:
            peak = max(one.peak_gb for one in runs[side])
            print(f"{side}: {seconds[side]:.0f} s and {fmean(rates[side]):.1%} on average, at most {peak:.1f} GB")
        if arguments.beside:
            print(f"today is {seconds['earlier'] / seconds['today']:.2f} times as fast", flush=True)
        if arguments.busy:
            with busy(arguments.busy):
                crowded = etude("demo", root / "busy", "--seed", first)
            report("beside busy processes", root / "busy", crowded)
            print(f"that is {crowded.seconds / runs['today'][0].seconds:.2f} times its quiet time")
        for name in arguments.variants:
            folder = shutil.copytree(root / f"today-{first}", root / name)
            etude("-C", folder, "policy", "rollback")
            report(name, folder, etude("-C", folder, "improve", "--seed", first, *VARIANTS[name]))


if __name__ == "__main__":
    main()
