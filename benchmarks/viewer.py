"""How long the viewer's pages and the report take at 100,000 attempts, beside the same pages at 1,000."""

import random
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from statistics import median

from benchmarks.store import PROMPTS, K, attempts
from etude.core.attempts import Pair
from etude.core.messages import Message
from etude.core.policy import Policy
from etude.evaluate.comparison import SideBySide
from etude.improve.ladder import Rung
from etude.improve.result import Improvement
from etude.store.mistakes import Dispute
from etude.store.store import Store
from etude.store.tasks import TEXT, StoredTask
from etude.viewer.app import viewer_app
from etude.viewer.report import write_report
from tests.serving import listening

SIZES = (PROMPTS // 100, PROMPTS)
WORDS = [f"w{rank}" for rank in range(1, 50_001)]
ZIPF = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
LABELS = [f"label-{number}" for number in range(10)]


def in_words(run, prompts):
    """The store's attempts, in words of natural frequencies: 800 in a prompt, and 40 in a reply. Each has a label."""
    chance = random.Random(0)

    def said(role, length):
        return (Message(role, " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=length))),)

    for at, attempt in enumerate(attempts(run, prompts)):
        if attempt.chain == 0:
            prompt, label = said("user", 800), LABELS[at // K % len(LABELS)]
            names = (attempt.task_digest, attempt.task_id, prompt[0].text[:TEXT])
            task = StoredTask(*names, "", label, "train", "tasks.jsonl", [label])
        given = label if attempt.outcome == "pass" else chance.choice([one for one in LABELS if one != label])
        transcript = replace(attempt.transcript, prompt=prompt, turns=said("assistant", 40))
        yield (
            task,
            replace(attempt, transcript=transcript, verdict=replace(attempt.verdict, details={"labels": [given]})),
        )


def fill(store, prompts):
    """One run, with a pair for every two attempts. A quarter of the tasks wait for a repair, and are disputed.

    Returns a path for each kind of page.
    """
    with store.runs.working_on("collect", {}, print) as run, store.transaction():
        made, tasks = in_words(run, prompts), {}
        for (task, failed), (_, passed) in zip(made, made, strict=True):
            store.attempts.add(failed)
            store.attempts.add(passed)
            store.pairs.add(pair := Pair(passed, failed, "verdict"))
            tasks[task.id] = task
        store.tasks.add(list(tasks.values()), "")
        for task in (hard := list(tasks.values())[::4]):
            store.repairs.add(run, task.id, task.digest)
        store.runs.finish(run, {})
    won_by_a_head(store, [Dispute(task.digest, "other", 0.9) for task in hard])
    return {
        "overview": "/",
        "run": f"/runs/{run}",
        "run, the band's last page": f"/runs/{run}?among=band&page={prompts // 100}",
        "failures of one cause": f"/runs/{run}/attempts?outcome=fail&cause=wrong",
        "rows of a confusion": f"/runs/{run}/misses?name=label-1&given=label-2",
        "attempt": f"/attempts/{passed.id}",
        "before and after": f"/compare/{run}/{run}",
        "search, a rare word": "/search?words=w40000",
        "search, the commonest": "/search?words=w1",
        "search, the three commonest": "/search?words=w1+w2+w3&outcome=fail",
        "pair": f"/pairs/{pair.id}",
        "pairs, the last page": f"/pairs?status=pending&page={prompts * K // 200}",
        "repairs": "/repairs",
        "repair": f"/repair?task={hard[-1].id}",
        "disputed labels": "/labels",
    }


def won_by_a_head(store, disputes):
    store.policies.add(head := Policy("encoder", head="head"))
    store.disputes.add(head.id, disputes)
    with store.runs.working_on("improve", {}, print) as run:
        test, race = SideBySide((), []).comparison(0.95), {"method": "head", "ladder": [Rung("head", 1, 0)]}
        store.runs.finish(run, Improvement(run, False, head.id, head.id, None, [], None, test, [], False, None, **race))


def milliseconds(work, times=5):
    def once():
        start = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - start)

    return median(once() for _ in range(times))


def measure(prompts):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        with closing(Store(folder / ".etude")) as store:
            pages = fill(store, prompts)
        app, database = viewer_app(folder), folder / ".etude" / "etude.db"
        before, once = database.stat().st_size, {"counting and indexing, once": milliseconds(app.state.prepare, 1)}
        added = database.stat().st_size - before
        print(f"The index of {prompts * K} attempts adds {added / 1e6:.0f} MB to {before / 1e6:.0f}")
        with listening(app) as client, closing(Store(folder / ".etude")) as store:

            def timed(name):
                return milliseconds(lambda: client.get(pages[name]).raise_for_status())

            times = {name: timed(name) for name in pages}
            with store.runs.working_on("collect", {}, print) as run:
                times |= {f"{name}, while it runs": timed(name) for name in ("overview", "run")}
                store.runs.finish(run, {})
        report = milliseconds(lambda: write_report(folder, folder / "report.html", overwrite=True))
        return times | {"report": report} | once


def main():
    small, large = map(measure, SIZES)
    for name in small:
        print(f"{name:28} {small[name]:5.0f} ms {large[name]:5.0f} ms  {large[name] / small[name]:.1f} times")


if __name__ == "__main__":
    main()
