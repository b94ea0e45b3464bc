"""How often the gate promotes useless candidates and real gains, and how its time grows with the dev set."""

import math
import time
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from etude.core.statistics import Paired, Scenario, decide, detectable_gain, gain_interval, promotion_rate, sign_flip_p
from etude.evaluate.tries import level
from etude.files.rows import Row
from etude.tasks.deal import grouped
from etude.tasks.loading import make_tasks
from etude.tasks.settings import TaskSettings
from etude.tasks.table import Table

TRIALS = 2000
BASE = 0.4
GAINS = (0, 5, 10, 20, 30)
DEV_SETS = [(50, 15), (100, 15), (100, 100), (500, 50)]
WORLDS = {
    "tasks differ in difficulty": {"task": 0.5},
    "groups differ in difficulty too": {"task": 0.25, "group": 0.25},
    "each policy has its own knack for a group": {"task": 0.25, "group": 0.25, "knack": 0.25},
    "every attempt is an independent coin": {"task": 0},
}
CANDIDATES = 50
FORMS = ["{}", "Hi, {}", "RE: {}", "{} Thanks!", "Ticket #{number}: {}"]
WORDS = """account address balance bank branch card charge cheque code currency deposit exchange fee fraud interest
invoice limit loan login mortgage number overdraft password payment pension receipt refund salary savings statement
transfer voucher wallet withdrawal blocked cancelled declined delayed doubled expired frozen lost missing pending
rejected reversed stolen wrong abroad again online overnight suddenly today twice yesterday"""


def sizes(tasks, groups):
    return [tasks // groups + (index < tasks % groups) for index in range(groups)]


def first_candidates():
    print(f"Share of {TRIALS} first candidates promoted, from a base of {BASE:.0%}")
    for name, variances in WORLDS.items():
        print(f"\n{name}\ntasks groups" + "".join(f"{gain:>+8}" for gain in GAINS))
        for tasks, groups in DEV_SETS:
            worlds = [Scenario(BASE, BASE + gain / 100, **variances) for gain in GAINS]
            rates = [promotion_rate(world, sizes(tasks, groups), level(1), TRIALS) for world in worlds]
            print(f"{tasks:>5} {groups:>6}" + "".join(f"{rate:>8.1%}" for rate in rates), flush=True)


def near_copies(originals):
    """Tasks as Etude reads and groups them, each in five forms. `fields["original"]` says which it is a copy of."""
    generator, rows = np.random.default_rng(0), []
    for original in range(originals):
        text = f"Please look into this: {' '.join(generator.choice(WORDS.split(), 14))}."
        for form in FORMS:
            prompt = form.format(text, number=generator.integers(10_000, 100_000))
            rows.append(Row({"prompt": prompt, "original": original}, "a made-up file"))
    return grouped(make_tasks(TaskSettings(path="copies"), Table.of(Path("copies"), rows)))


def any_promotion(originals, groups):
    """The share of projects in which one of a row of useless candidates wins. All meet one sample of the baseline.

    Task i is a copy of `originals[i]`, and a policy fares alike on all copies. The test sees only `groups`.
    """
    generator, count = np.random.default_rng(0), max(originals) + 1
    _, groups = np.unique(groups, return_inverse=True)
    promoted = 0
    for _ in range(TRIALS):
        difficulty, luck = generator.normal(size=count), generator.normal(size=(1 + CANDIDATES, count))
        baseline, *candidates = ((difficulty + luck) * math.sqrt(0.5) < ndtri(BASE))[:, originals].astype(int)
        totals = (np.bincount(groups, one - baseline).astype(int).tolist() for one in candidates)
        promoted += any(sum(one) > 0 and sign_flip_p(one) <= level(n) for n, one in enumerate(totals, start=1))
    return promoted / TRIALS


def useless_candidates():
    print(f"\nShare of {TRIALS} projects in which any of {CANDIDATES} useless candidates is promoted")
    for tasks, groups in DEV_SETS:
        rate = any_promotion(range(tasks), np.repeat(range(groups), sizes(tasks, groups)))
        print(f"{tasks} tasks in {groups} groups: {rate:.1%}", flush=True)
    copies = near_copies(100)
    originals, groups = [task.fields["original"] for task in copies], [task.group for task in copies]
    print(f"100 tasks, five copies of each, in {len(set(groups))} groups: {any_promotion(originals, groups):.1%}")
    print(f"the same with each copy as a group, as a control: {any_promotion(originals, range(len(copies))):.1%}")


def layouts(tasks):
    """Each task's group."""
    generator = np.random.default_rng(0)
    uneven = np.repeat(range(tasks), np.minimum(generator.zipf(1.7, tasks), tasks // 20))[:tasks]
    return {
        "a group for each task": np.arange(tasks),
        "uneven groups": uneven,
        "15 groups": np.arange(tasks) % 15,
        "four large groups and two tasks": np.r_[np.arange(tasks - 2) % 4, 4, 5],
    }


def seconds(work, *arguments):
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start


def gate(rows):
    return decide(rows, level(1)), gain_interval(rows, 0.95)


def times():
    print(
        "\nSeconds at 10,000 and at 100,000 dev tasks: the smallest gain; the test and its interval; the same on scores"
    )
    generator, measured = np.random.default_rng(0), {}
    for tasks in (10_000, 100_000):
        scores = generator.random((tasks, 2))
        for name, groups in layouts(tasks).items():
            passes, graded = (
                [Paired(str(group), *sides) for group, sides in zip(groups, values.tolist(), strict=True)]
                for values in (scores < BASE, scores)
            )
            estimate = seconds(detectable_gain, list(Counter(groups).values()), level(1))
            measured.setdefault(name, []).append((estimate, seconds(gate, passes), seconds(gate, graded)))
    for name, (few, many) in measured.items():
        print(f"{name}: " + "; ".join(f"{a:.2f}, {b:.2f} (x{b / a:.1f})" for a, b in zip(few, many, strict=True)))


if __name__ == "__main__":
    first_candidates()
    useless_candidates()
    times()
