"""How long the viewer's pages and the report take at 100,000 attempts, beside the same pages at 1,000."""

import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from benchmarks.store import PROMPTS, attempts
from etude.core.attempts import Pair
from etude.store.store import Store
from etude.viewer.app import viewer_app
from etude.viewer.report import write_report
from tests.serving import listening

SIZES = (PROMPTS // 100, PROMPTS)


def fill(folder, prompts):
    """One run, with a pair for every two attempts. Returns a path for each kind of page."""
    with closing(Store(folder / ".etude")) as store, store.runs.working_on("collect", {}, print) as run:
        made = attempts(run, prompts)
        with store.transaction():
            for failed, passed in zip(made, made, strict=True):
                store.attempts.add(failed)
                store.attempts.add(passed)
                store.pairs.add(pair := Pair(passed, failed, "verdict"))
        store.runs.finish(run, {})
    return {
        "overview": "/",
        "run": f"/runs/{run}",
        "run, the band's last page": f"/runs/{run}?among=band&page={prompts // 100}",
        "failures of one cause": f"/runs/{run}/attempts?outcome=fail&cause=wrong",
        "attempt": f"/attempts/{passed.id}",
        "before and after": f"/compare/{run}/{run}",
        "pair": f"/pairs/{pair.id}",
    }


def milliseconds(work):
    def once():
        start = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - start)

    return median(once() for _ in range(5))


def measure(prompts):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pages = fill(folder, prompts)
        with listening(viewer_app(folder)) as client:
            times = {
                name: milliseconds(lambda path=path: client.get(path).raise_for_status())
                for name, path in pages.items()
            }
        return times | {"report": milliseconds(lambda: write_report(folder, folder / "report.html", overwrite=True))}


def main():
    small, large = map(measure, SIZES)
    for name in small:
        print(f"{name:26} {small[name]:5.0f} ms {large[name]:5.0f} ms  {large[name] / small[name]:.1f} times")


if __name__ == "__main__":
    main()
