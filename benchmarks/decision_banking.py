"""Banking77's test rows: the default model untrained on four-way choices, and a fitted head on all 77 intents.

Run as `python -m benchmarks.decision_banking [untrained|head]`.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks import decision_data as data
from etude.decide.decider import Decider
from etude.decide.evaluation import evaluate
from etude.decide.fit import fit
from etude.decide.labelled import Labelled
from etude.decide.questions import Choice
from etude.decide.registry import Registry

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SAMPLE = 200


def untrained() -> None:
    print(evaluate(Decider(), data.four_intents("test", SAMPLE)), "(target: accuracy 0.80)")


def head() -> None:
    question = Choice(criteria=dict.fromkeys(sorted({intent for _, intent in data.banking("train")})))
    train, test = (
        [Labelled(text, question, intent) for text, intent in data.banking(split)] for split in ("train", "test")
    )
    with tempfile.TemporaryDirectory() as folder:
        into = Path(folder, "registry.json")
        print(
            fit(
                Decider(Registry.load().including(ENCODER)),
                train,
                name="intents",
                into=into,
                model=ENCODER,
                method="head",
            )
        )
        print(evaluate(Decider(into), test, "intents"), "(targets: accuracy 0.92, calibration error under 0.03)")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("untrained", "head"):
        {"untrained": untrained, "head": head}[part]()
