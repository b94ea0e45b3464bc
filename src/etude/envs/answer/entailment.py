"""Asking a small local model whether one answer to a question implies another."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from etude.core.errors import AttemptError, EtudeError

if TYPE_CHECKING:
    from etude.decide.decider import Decider

DEFAULT = "cross-encoder/nli-deberta-v3-xsmall"
_REVISION = "a150876415327c80daeff35ca6f68f5ed8cf5c24"
"""Of the default, so that a new upload changes no verdict."""
_MOST_CHARACTERS = 1000
"""Of a reference, and of the part of an answer that is read."""

_turn = threading.Lock()  # one pass already uses every core


def can_judge(model: str, reference: str) -> bool:
    """The default model reads English alone, which the script at least can rule out."""
    if model == "none" or len(reference) > _MOST_CHARACTERS:
        return False
    letters = [letter for letter in reference if letter.isalpha()]
    return model != DEFAULT or 2 * sum(letter <= "\u024f" for letter in letters) >= len(letters)


@lru_cache(maxsize=16_384)
def entailment(model: str, root: Path, question: str, given: str, wanted: str) -> float:
    """The probability that `wanted` holds if `given` does. Raises AttemptError where the model cannot be had."""
    from etude.decide.questions import NoulAnswer

    premise, hypothesis = (f"{question} {answer[:_MOST_CHARACTERS]}" for answer in (given, wanted))
    try:
        with _turn:
            decision = _decider(model, root).ask(premise, {"same": {"type": "noul", "instructions": hypothesis}})
    except EtudeError as error:
        raise AttemptError(
            f'match = "text" needs the model {model} for this reply: {error}. Set [env] entailment to a folder that '
            'holds such a model, or to "none" to grade by rules alone'
        ) from error
    answer = decision.answers["same"]
    assert isinstance(answer, NoulAnswer)
    return answer.noul


@lru_cache(maxsize=2)
def _decider(model: str, root: Path) -> "Decider":
    from etude.decide.decider import Decider
    from etude.decide.registry import Registry

    config = {"readout": "nli", "window": 4096} | ({"revision": _REVISION} if model == DEFAULT else {})
    return Decider(Registry.parse({"models": {"entailment": {"model": model, "config": config}}}, root))
