"""What grouping near copies costs, how large the groups get, and how many planted copies it finds.

Times are CPU seconds. "first" deals a new project, "again" is what every later command pays, and "read" is the time
to read the tasks, for scale. Group sizes are on the public data in ETUDE_DATA, without the files' own groups.
"""

import csv
import json
import os
import random
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from etude.clean.copies import near_copies
from etude.core.progress import Progress
from etude.project.context import ProjectContext

DATA = Path(os.environ["ETUDE_DATA"])
COPIES = 5


def typo(text, rng):
    words = text.split(" ")
    if long := [at for at, word in enumerate(words) if word.isalpha() and len(word) > 3]:
        at = rng.choice(long)
        words[at] = words[at][:2] + words[at][3:]
    return " ".join(words)


CHANGES = {
    "greeting": lambda text, rng: f"Hi team, {text}",
    "reply": lambda text, rng: f"RE: Fwd: {text}",
    "ticket": lambda text, rng: f"[Ticket #{rng.randrange(10**6)}] {text}",
    "signature": lambda text, rng: f"{text}\n\nKind regards,\nThe front desk",
    "unlisted opening": lambda text, rng: f"Quick question: {text}",
    "unlisted signature": lambda text, rng: f"{text}\nRoom {rng.randrange(999)}, Accounts Payable",
    "typo": typo,
}


def jsonl(name):
    return map(json.loads, (DATA / name).read_text(encoding="utf-8").splitlines())


def public():
    banking = [
        (row["text"], row["category"])
        for name in ("train", "test")
        for row in csv.DictReader((DATA / f"banking77/{name}.csv").read_text(encoding="utf-8").splitlines(True))
    ]
    articles = json.loads((DATA / "xquad/xquad.en.json").read_bytes())["data"]
    return {
        "Banking77": banking,
        "SNIPS": [(row["prompt"], json.dumps(row["reference"])) for row in jsonl("snips/tasks.jsonl")],
        "GSM8K": [(row["question"], row["answer"]) for row in jsonl("gsm8k/test.jsonl")],
        "SVAMP": [
            (f"{row['Body']} {row['Question']}", str(row["Answer"]))
            for row in json.loads((DATA / "svamp/SVAMP.json").read_bytes())
        ],
        "XQuAD": [
            (f"{passage['context']}\n{asked['question']}", asked["answers"][0]["text"])
            for article in articles
            for passage in article["paragraphs"]
            for asked in passage["qas"]
        ],
    }


def sets_of(rows):
    return near_copies([[text] for text, _ in rows], [answer for _, answer in rows])


def group_sizes(name, rows):
    sizes, rng = Counter(map(len, sets_of(rows))), random.Random(0)
    groups = len(rows) - sum((size - 1) * count for size, count in sizes.items())
    originals = rng.sample(rows, 200)
    copies = [(change(text, rng), answer) for change in CHANGES.values() for text, answer in originals]
    sets = {row: number for number, alike in enumerate(sets_of(originals + copies)) for row in alike}
    found = sum(sets.get(row, -1) == sets.get(row % 200) for row in range(200, 200 + len(copies)))
    print(
        f"{name}: {len(rows):,} rows in {groups:,} groups, the largest of {max(sizes, default=1)}; "
        f"{found:,} of {len(copies):,} planted copies found"
    )


def tickets(count, banking):
    """Two of Banking77's requests in each, and five copies of each."""
    rng, rows = random.Random(0), []
    for _ in range(count // COPIES):
        (one, label), (other, _) = rng.sample(banking, 2)
        changes = rng.sample(list(CHANGES.values()), COPIES - 1)
        rows += [(text, label) for text in (f"{one} {other}", *(change(f"{one} {other}", rng) for change in changes))]
    return rows


def sums(count, _):
    side = round(count**0.5) + 1
    return [(f"What is {n // side} times {n % side}?", str(n // side * (n % side))) for n in range(count)]


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def cost(rows):
    def command():
        with closing(ProjectContext(folder, Progress())) as context:
            return (
                seconds(lambda: context.read_tasks),
                seconds(lambda: context.tasks),
                Counter(t.group for t in context.tasks),
            )

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "etude.toml").write_text('[model]\nname = "m"\n[tasks]\npath = "t.jsonl"\n[env]\nmatch = "exact"\n')
        (folder / "t.jsonl").write_text("".join(json.dumps({"prompt": p, "reference": r}) + "\n" for p, r in rows))
        (_, first, _), (read, again, groups) = command(), command()
    grouping = seconds(lambda: sets_of(rows))
    print(
        f"  {len(rows):>7,} rows in {len(groups):,} groups, the largest of {max(groups.values())}: grouping "
        f"{grouping:.2f}, first {first:.2f}, again {again:.2f}, read {read:.2f}"
    )
    return grouping


def main():
    data = public()
    for name, rows in data.items():
        group_sizes(name, rows)
    for make in (tickets, sums):
        print(make.__name__)
        small, large = (cost(make(count, data["Banking77"])) for count in (10_000, 100_000))
        print(f"  ten times the rows take {large / small:.1f} times as long to group")


if __name__ == "__main__":
    main()
