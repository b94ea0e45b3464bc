"""`predict` on 10,000 and on 100,000 rows against a loopback server: its peak memory, and `kill -9` half-way."""

import csv
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.loopback import ChatServer
from tests.projects import questions, served, write_project

SIZES = (10_000, 100_000)


class Echo:
    """Answers with the row's number, and counts how often each was asked."""

    def __init__(self):
        self.asked = Counter()
        self.server = ChatServer(self.respond)

    def respond(self, body):
        del self.server.requests[:], self.server.headers[:]
        self.asked[number := body["messages"][-1]["content"].split()[0]] += 1
        return number


def predict(folder, stop=lambda: False):
    """The peak memory of one process, in MB. It is killed as soon as `stop` holds."""
    command = [sys.executable, "-m", "etude", "-C", folder, "predict", folder / "in.csv", "--out", folder / "out.csv"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        if stop():
            os.kill(process.pid, 9)
        time.sleep(0.05)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    return ended[2].ru_maxrss / 1024


def measure(folder, size):
    with (echo := Echo()).server as server:
        write_project(folder, questions(), model=served(server))
        with (folder / "in.csv").open("w", newline="") as file:
            csv.writer(file).writerow(["id", "prompt"])
            csv.writer(file).writerows((n, f"{n} {'is a row of some length. ' * 8}") for n in range(size))
        start = time.monotonic()
        peak = predict(folder, lambda: len(echo.asked) >= size // 2)
        with closing(sqlite3.connect(folder / ".etude/etude.db")) as database:
            finished = {reply for (reply,) in database.execute("SELECT reply FROM predictions")}
        peak = max(peak, predict(folder))
    with (folder / "out.csv").open(newline="") as file:
        right = sum(row["prediction"] == row["id"] == str(n) for n, row in enumerate(csv.DictReader(file)))
    return {
        "rows": size,
        "right and in order": right,
        "finished when killed": len(finished),
        "of those asked again": sum(echo.asked[number] > 1 for number in finished),
        "in flight and asked again": echo.asked.total() - size,
        "seconds": round(time.monotonic() - start),
        "peak MB": round(peak, 1),
    }


def main():
    results = []
    for size in SIZES:
        with tempfile.TemporaryDirectory() as scratch:
            results.append(measure(Path(scratch), size))
        print(json.dumps(results[-1]), flush=True)
    print(f"peak memory, larger over smaller: {results[1]['peak MB'] / results[0]['peak MB']:.2f}")


if __name__ == "__main__":
    main()
