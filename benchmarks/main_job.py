"""`init --from` and `improve` on real input, with the settings that `init` writes. Needs ETUDE_DATA.

Run it again with the same folder to go on after an interruption.
"""

import argparse
import csv
import os
import random
from pathlib import Path

from benchmarks.demo import etude, report

BANKING_ROWS = 1000


def banking77(data, folder):
    """Rows of the published train file, drawn at random."""
    with (data / "banking77" / "train.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    with (path := folder / "banking77.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *random.Random(0).sample(rows, BANKING_ROWS)])
    return path


def xquad(data, folder):
    return data / "xquad" / "xquad.en.json"


JOBS = {"banking77": banking77, "xquad": xquad}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    project = arguments.folder / arguments.job
    etude("init", project, "--from", JOBS[arguments.job](Path(os.environ["ETUDE_DATA"]), arguments.folder))
    result, seconds, peak = etude("-C", project, "improve")
    report(arguments.job, result, seconds, peak)
    if gate := result["gate"]:
        print(f"gate: {gate['decision']}, p = {gate['p_value']:.2g}, with a limit of {gate['max_tokens']} tokens")
    print(f"{result['test']['n']} test tasks; form accounts for {100 * result['test']['form']:+.1f} points")


if __name__ == "__main__":
    main()
