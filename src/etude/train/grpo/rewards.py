"""What goes into GRPO, and what it makes of verdicts: rewards, the attempts to learn from, and a step's metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import fmean
from typing import Literal, get_args

from etude.core.attempts import Attempt, Verdict
from etude.core.environment import Environment
from etude.core.policy import Policy
from etude.core.skill import Skill
from etude.core.tasks import Task
from etude.models.provider import ModelProvider
from etude.rollout.settings import Plan

Save = Callable[[Attempt], None]
"""Keeps an attempt. After a resume it is given some a second time."""
Use = Literal["trained", "equal_rewards", "too_long", "error", "crash"]
VERSION = 2
"""Raise it when the same verdicts give other rewards, so that no training goes on from the old ones."""


@dataclass(frozen=True, slots=True)
class GrpoInputs:
    """What GRPO is handed in place of finished attempts: the means to make its own.

    With several processes it is pickled, so `environment` and `provider` must then build theirs from the settings.
    """

    run: str
    policy: Policy
    """The one that training starts from."""
    tasks: Sequence[Task]
    plan: Plan
    environment: Callable[[], Environment]
    provider: Callable[[], ModelProvider]
    """For the user's agent, or the simulated user."""
    skill: Skill | None
    """The policy's, which the model must see in training as it does at the gate."""


@dataclass(frozen=True, slots=True)
class EpisodeResult:
    verdict: Verdict
    use: Use
    tokens: int
    """Those that the model wrote."""
    surprise: float
    """Their negative log-probability."""


def rewards(verdicts: Sequence[Verdict]) -> list[float | None]:
    """For one task's attempts. An error or a crash has none, which is not zero.

    Merits are brought within a range of 1, and the passes are lifted to at least 1 above the best fail. So the parts
    order attempts within an outcome, whatever their sign and size, and never across outcomes.
    """
    merits = {at: _merit(verdict) for at, verdict in enumerate(verdicts) if not _left_out(verdict)}
    known = [merit for merit in merits.values() if merit is not None]
    low = min(known, default=Fraction())
    spread = max(max(known, default=low) - low, Fraction(1))
    shares = {at: 0.0 if merit is None else float((merit - low) / spread) for at, merit in merits.items()}
    passes = {at for at in shares if verdicts[at].outcome == "pass"}
    best_fail = max((share for at, share in shares.items() if at not in passes), default=0)
    lift = 1 + max(0, best_fail - min((shares[at] for at in passes), default=0))
    return [shares[at] + lift * (at in passes) if at in shares else None for at in range(len(verdicts))]


def uses(verdicts: Sequence[Verdict], fit: Sequence[bool], keep_equal: bool) -> list[Use]:
    """For one task's attempts. Where all rewards are equal no attempt has an advantage, so none needs computing."""
    usual: Use = "trained" if keep_equal or len(set(rewards(verdicts)) - {None}) > 1 else "equal_rewards"
    return [_left_out(one) or (usual if fits else "too_long") for one, fits in zip(verdicts, fit, strict=True)]


def metrics(step: Sequence[EpisodeResult]) -> dict[str, float]:
    """Means leave errors out. `reward` is the pass rate plus the parts, where a missing part counts as zero."""
    counts = {f"attempts/{use}": float(sum(one.use == use for one in step)) for use in get_args(Use)}
    if not (graded := [one for one in step if one.use != "error"]):
        return counts
    verdicts = [one.verdict for one in graded]
    parts = sorted({part for verdict in verdicts for part in verdict.rewards})
    return {
        "reward": fmean((verdict.outcome == "pass") + sum(verdict.rewards.values()) for verdict in verdicts),
        "pass_rate": fmean(verdict.outcome == "pass" for verdict in verdicts),
        **{f"reward/{part}": fmean(verdict.rewards.get(part, 0) for verdict in verdicts) for part in parts},
        "cut_off": fmean(verdict.cause == "cut_off" for verdict in verdicts),
        "tokens": fmean(one.tokens for one in graded),
        "entropy": sum(one.surprise for one in graded) / max(sum(one.tokens for one in graded), 1),
        **counts,
    }


def _left_out(verdict: Verdict) -> Use | None:
    return "error" if verdict.outcome == "error" else "crash" if verdict.cause == "crash" else None


def _merit(verdict: Verdict) -> Fraction | None:
    """Its parts, and how far its score is from its outcome's. Exact, since floats can overflow.

    None for a reply that was cut off unread: under penalties, a zero would make that better than answering.
    """
    if verdict.cause == "cut_off" and not verdict.rewards:
        return None
    scored = 0.0 if verdict.score is None else verdict.score - (verdict.outcome == "pass")
    return sum(map(Fraction, verdict.rewards.values()), Fraction(scored))
