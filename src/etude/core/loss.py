"""Non-inferiority: whether one policy loses at most so much against another, and how much a candidate may risk.

The tasks of a group are taken to be identical, as near copies all but are. A sample counts for Kish's effective size.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import Self

_POWER, _LUCKY = NormalDist().inv_cdf(0.8), NormalDist().inv_cdf(0.9)
_SHORT_OF = 0.9


@dataclass(frozen=True, slots=True)
class Losses:
    size: float
    """The effective number of tasks."""
    lost: float
    """The share of them that the second policy fails and the first does not."""
    gained: float | None = None
    """The share the other way round. None where the first is right by definition."""

    @classmethod
    def of(cls, gains: Sequence[tuple[str, float]], paired: bool) -> Self:
        """From one or more (group, the second's result less the first's)."""
        lost, gained = (fmean(max(0, sign * gain) for _, gain in gains) for sign in (-1, 1))
        return cls(effective_size(group for group, _ in gains), lost, gained if paired else None)

    @property
    def net(self) -> float:
        return self.lost - (self.gained or 0)

    def p_value(self, max_loss: float) -> float:
        """The chance of so little loss, were the true one `max_loss`: by the binomial or, when paired, Tango's test."""
        from scipy.special import betainc

        if self.gained is None:
            count = self.size * self.lost
            return float(betainc(self.size - count, count + 1, 1 - max_loss)) if self.lost < 1 else 1.0
        linear = (2 - self.net) * max_loss - self.lost - self.gained
        likeliest_gain = (math.sqrt(linear**2 + 8 * self.gained * max_loss * (1 - max_loss)) - linear) / 4
        variance = (2 * likeliest_gain + max_loss * (1 - max_loss)) / self.size
        return NormalDist().cdf((self.net - max_loss) / math.sqrt(variance))

    def bound(self, alpha: float) -> float:
        """The least `max_loss` that it proves at this level."""
        low, high = 0.0, 1.0
        while high - low > 1e-6:
            middle = (low + high) / 2
            low, high = (low, middle) if self.p_value(middle) <= alpha else (middle, high)
        return high

    def would_pass(self, max_loss: float, alpha: float, size: float) -> bool:
        """Four times in five on a new sample of that size, even if this one was among the luckiest tenth.

        A threshold is put just short of the next loss, so that one counts too.
        """
        lost, gained = self.lost + 1 / self.size, self.gained or 0
        spread = math.sqrt(max(0, lost + gained - (lost - gained) ** 2))
        margin = spread * (_LUCKY / math.sqrt(self.size) + _POWER / math.sqrt(size))
        unlucky = Losses(size, min(1, lost + margin), self.gained)
        return unlucky.p_value(max_loss) <= alpha


def effective_size(groups: Iterable[str]) -> float:
    sizes = Counter(groups)
    return sizes.total() ** 2 / sum(size**2 for size in sizes.values()) if sizes else 0


def rows_needed(max_loss: float, alpha: float, paired: bool, share: float = 0) -> int:
    """Independent ones, on which a loss of that `share` of `max_loss` is proven to be within it."""

    def proves(size: int) -> bool:
        return Losses(size, share * max_loss, 0 if paired else None).p_value(max_loss) <= alpha

    return bisect_left(range(10**9), True, lo=1, key=proves)


def choose_threshold(
    rows: Sequence[tuple[str, float | None, float]], paired: bool, max_loss: float, alpha: float, size: float
) -> float:
    """The lowest confidence from which answering `would_pass`. Infinite for none.

    A row is a group, the student's confidence if it may answer at all, and its gain if it does. Where the samples are
    too small for any share to be that safe, the threshold stays well short of the first loss.
    """
    own = effective_size(group for group, _, _ in rows)
    ranked = sorted(((confidence, gain) for _, confidence, gain in rows if confidence is not None), reverse=True)
    first_loss = next((at for at, (_, gain) in enumerate(ranked) if gain < 0), math.inf)
    threshold, lost, gained = math.inf, 0.0, 0.0
    for at, (confidence, gain) in enumerate(ranked, start=1):
        lost, gained = lost + max(0, -gain) / len(rows), gained + max(0, gain) / len(rows)
        so_far, ends_tie = (
            Losses(own, lost, gained if paired else None),
            at == len(ranked) or ranked[at][0] < confidence,
        )
        if ends_tie and (at <= _SHORT_OF * first_loss or so_far.would_pass(max_loss, alpha, size)):
            threshold = confidence
    return threshold
