"""Queries per second on 200,000 chunks, against bm25s in the same run, and the memory that each needs.

Run as `python -m benchmarks.search [FOLDER]`, with ETUDE_DATA naming the folder that holds `scifact/`. A chunk is four
sentences drawn at random from SciFact's abstracts, and the queries are SciFact's. Both engines stem, drop English stop
words from a query, use one thread, and return the text of ten hits for one query at a time; Etude also counts all
matches. Every step has a process of its own, and its memory is that process's peak resident size.
"""

import argparse
import json
import os
import random
import re
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

ROUNDS = 3
TARGET_RATIO, TARGET_MB = 3, 500


def scifact(name: str) -> list[str]:
    from etude.files.tables import read_rows

    return [row.values["text"] for row in read_rows(Path(os.environ["ETUDE_DATA"], "scifact", name))]


def write_chunks(folder: Path, count: int) -> None:
    sentences = [one for text in scifact("corpus.jsonl.gz") for one in re.split(r"(?<=\.) ", text) if len(one) < 490]
    draw = random.Random(0)
    with (folder / "chunks.jsonl").open("w") as file:
        for number in range(count):
            print(json.dumps({"_id": str(number), "text": " ".join(draw.sample(sentences, 4))}), file=file)


def index_etude(folder: Path) -> None:
    from etude.corpus.corpora import Corpora
    from etude.corpus.ingest import ingest

    ingest(Corpora(folder), "chunks", [folder / "chunks.jsonl"])


def index_bm25s(folder: Path) -> None:
    import bm25s
    import Stemmer

    texts = [json.loads(line)["text"] for line in (folder / "chunks.jsonl").read_text().splitlines()]
    engine = bm25s.BM25()
    engine.index(bm25s.tokenize(texts, stemmer=Stemmer.Stemmer("english"), show_progress=False), show_progress=False)
    engine.save(folder / "bm25s", corpus=texts, show_progress=False)


def search_etude(folder: Path) -> float:
    from etude.corpus.chunks import Search
    from etude.corpus.corpora import Corpora

    corpus = Corpora(folder).open("chunks")
    return rate(lambda query: [hit.content for hit in corpus.search(Search.of(query)).results])


def search_bm25s(folder: Path) -> float:
    import bm25s
    import Stemmer

    engine, stemmer = (
        bm25s.BM25.load(folder / "bm25s", load_corpus=True, show_progress=False),
        Stemmer.Stemmer("english"),
    )

    def search(query: str) -> list[str]:
        terms = bm25s.tokenize(query, stemmer=stemmer, return_ids=False, show_progress=False)
        return [hit["text"] for hit in engine.retrieve(terms, k=10, show_progress=False).documents[0]]

    return rate(search)


def rate(search: Callable[[str], list[str]]) -> float:
    queries = scifact("queries.jsonl")
    for query in queries[:20]:
        assert len(search(query)) == 10
    start = time.perf_counter()
    for query in queries:
        search(query)
    return len(queries) / (time.perf_counter() - start)


def measured(step: Callable[[Path], float | None], folder: Path) -> tuple[float, float]:
    """The step's result or else its seconds, and the process's peak MB."""
    start = time.perf_counter()
    result = step(folder)
    return result or time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, nargs="?", default=Path(".etude/benchmarks/search"))
    parser.add_argument("--chunks", type=int, default=200_000)
    arguments = parser.parse_args()
    folder = arguments.folder
    folder.mkdir(parents=True, exist_ok=True)
    write_chunks(folder, arguments.chunks)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        for label, step in (("Etude", index_etude), ("Etude, again", index_etude), ("bm25s", index_bm25s)):
            print("index, {}: {:.0f} s, {:.0f} MB".format(label, *fresh.submit(measured, step, folder).result()))
        steps = {"Etude": search_etude, "bm25s": search_bm25s}
        runs = [{name: fresh.submit(measured, steps[name], folder).result() for name in steps} for _ in range(ROUNDS)]
    rates = {name: median(run[name][0] for run in runs) for name in steps}
    for name in steps:
        print(f"search, {name}: {rates[name]:.0f} queries/s, {max(run[name][1] for run in runs):.0f} MB")
    print(f"{rates['Etude'] / rates['bm25s']:.1f} times bm25s (target {TARGET_RATIO}, under {TARGET_MB} MB)")


if __name__ == "__main__":
    main()
