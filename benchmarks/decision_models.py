"""How the built-in models compare, untrained, on choices, yes/no questions and scores.

Run as `python -m benchmarks.decision_models [MODEL...]`. It never reads Banking77's test rows.
"""

import sys
import time
from collections.abc import Sequence
from statistics import mean

from scipy.stats import spearmanr

from benchmarks import decision_data as data
from etude.decide.decider import Decider
from etude.decide.evaluation import evaluate
from etude.decide.labelled import Labelled
from etude.decide.questions import parse_request

ROWS = 48


def rank_correlation(decider: Decider, rows: Sequence[Labelled], model: str) -> float:
    decisions = decider.ask_many([parse_request(row.state, {"q": row.question}) for row in rows], model)
    return spearmanr([one.answers["q"].score for one in decisions], [int(row.label) for row in rows]).statistic


def main() -> None:
    intents, choices = data.four_intents("train", 2 * ROWS), data.passage_choices(ROWS)
    nouls, scores = data.passage_nouls(ROWS), data.passage_scores(ROWS)
    for model in sys.argv[1:] or Decider().registry.entries:
        decider = Decider()
        decider.window(model)
        start = time.perf_counter()
        intent, choice, noul = (evaluate(decider, rows, model).metrics.accuracy for rows in (intents, choices, nouls))
        score = rank_correlation(decider, scores, model)
        # Each type of question counts once, on a scale from 0 at chance to 1.
        skill = mean([((intent + choice) / 2 - 0.25) / 0.75, (noul - 0.5) / 0.5, score])
        print(
            f"{model}: intent {intent:.1%}, passage choice {choice:.1%}, yes/no {noul:.1%}, score {score:.2f}, "
            f"mean above chance {skill:.2f}, {time.perf_counter() - start:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
