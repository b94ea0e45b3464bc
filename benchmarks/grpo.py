"""`improve --method grpo` on the demo's tasks, with each step's metrics, the time and the peak memory.

Run as `python -m benchmarks.grpo FOLDER`. Run it again to resume.
"""

import argparse
import resource
import time
from pathlib import Path

from etude import Project
from etude.core.settings import override
from etude.improve.loop import improve, method_for
from etude.methods.method import Options
from etude.project.context import ProjectContext
from etude.project.progress import TerminalProgress


class Printing(TerminalProgress):
    started = time.perf_counter()

    def metrics(self, step, values):
        figures = ", ".join(f"{name} {value:.3g}" for name, value in values.items())
        print(f"{time.perf_counter() - self.started:4.0f} s, step {step}: {figures}", flush=True)


def report(result):
    print(f"promoted: {result.promoted}\n{result.rounds[0].collection}")
    if result.gate:
        training = result.rounds[0].candidate.training
        print(f"trained on {training.rows}, left out {training.skipped}; gate p = {result.gate.p_value:.2g}")
        for name, sides in (("dev", result.gate.dev), ("test", result.test)):
            low, high = (100 * end for end in sides.interval)
            print(
                f"{name}: {sides.before:.1%} to {sides.after:.1%} of {sides.n} ({low:+.0f} to {high:+.0f} points); "
                f"fixed {sides.fixed_from}, broken {len(sides.broken)}"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--learning-rate", type=float)
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        Project.init(arguments.folder, template="sql")
    context = ProjectContext(arguments.folder, Printing())
    settings = override(context.config.train, learning_rate=arguments.learning_rate)
    context.config = context.config.model_copy(update={"train": settings})
    report(improve(context, method_for(context, Options("grpo", seed=arguments.seed)), True, arguments.seed))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.perf_counter() - Printing.started:.0f} s, peak memory {peak:.1f} GB")


if __name__ == "__main__":
    main()
