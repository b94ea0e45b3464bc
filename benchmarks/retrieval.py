"""Search quality on public data: nDCG@10 by document on SciFact, and recall@5 by paragraph on XQuAD.

Run as `python -m benchmarks.retrieval [FOLDER] [--embed MODEL]`, with ETUDE_DATA naming the folder that holds
`scifact/` (in BEIR's layout) and `xquad/xquad.en.json`. The corpora are kept in FOLDER, so a second run embeds nothing.
"""

import argparse
import math
import os
from collections import defaultdict
from pathlib import Path
from statistics import mean

from etude.corpus.chunks import Search
from etude.corpus.corpora import Corpora
from etude.corpus.corpus import Corpus
from etude.corpus.ingest import ingest
from etude.files.tables import read_rows
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings


def top_sources(corpus: Corpus, query: str, count: int, mode: str) -> list[str]:
    """A document ranks where its best chunk does."""
    hits = corpus.search(Search.of(query, limit=10 * count, mode=mode)).results
    return list(dict.fromkeys(hit.source for hit in hits))[:count]


def gain(grades: list[int]) -> float:
    return sum(grade / math.log2(rank + 1) for rank, grade in enumerate(grades[:10], 1))


def ndcg_at_10(corpus: Corpus, beir: Path, mode: str) -> float:
    queries = {row.values["_id"]: row.values["text"] for row in read_rows(beir / "queries.jsonl")}
    grades: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for row in read_rows(beir / "qrels" / "test.tsv"):
        grades[row.values["query-id"]][row.values["corpus-id"]] = int(row.values["score"])
    return mean(
        gain([gold.get(source, 0) for source in top_sources(corpus, queries[query], 10, mode)])
        / gain(sorted(gold.values(), reverse=True))
        for query, gold in grades.items()
    )


def recall_at_5(corpus: Corpus, squad: Path, mode: str) -> float:
    tasks = load_tasks(TaskSettings(path=squad.name, env="search"), squad.parent)
    return mean(task.fields["sources"][0] in top_sources(corpus, task.prompt, 5, mode) for task in tasks)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path, nargs="?", default=Path(".etude/benchmarks/retrieval"))
    parser.add_argument("--embed")
    arguments = parser.parse_args()
    corpora, data = Corpora(arguments.folder), Path(os.environ["ETUDE_DATA"])
    for name, path, measure in (
        ("scifact", data / "scifact", ndcg_at_10),
        ("xquad", data / "xquad" / "xquad.en.json", recall_at_5),
    ):
        chunks = ingest(corpora, name, [path], embed=arguments.embed).corpus.chunks
        for mode in ("bm25", "hybrid") if arguments.embed else ("bm25",):
            figure = measure(corpora.open(name), path, mode)
            print(f"{name}, {chunks} chunks, {mode}: {measure.__name__} {figure:.3f}", flush=True)


if __name__ == "__main__":
    main()
