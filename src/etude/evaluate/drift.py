"""How a student fares with real requests, beside what the gate saw."""

from collections import Counter
from dataclasses import dataclass

from etude.core.sampling import Reason
from etude.core.statistics import Rate, grouped_rate
from etude.core.words import percent
from etude.store.store import Store

RECENT = 200

_NOTICEABLE = 0.05


@dataclass(frozen=True, slots=True)
class Traffic:
    policy: str
    requests: int
    """All that it has served. The rest is about the newest RECENT, of requests and of audits."""
    handled: Rate
    fallbacks: dict[Reason, int]
    agreement: Rate | None
    """Of the teacher with the student's replies, where it was asked too."""
    handled_on_dev: float | None
    drift: list[str]
    """What has changed beyond doubt."""


def traffic(store: Store) -> list[Traffic]:
    return [_traffic(store, policy, requests) for policy, requests in store.routes.counts().items()]


def _traffic(store: Store, policy: str, requests: int) -> Traffic:
    reasons, audits = store.routes.newest(policy, RECENT), store.routes.newest_audits(policy, RECENT)
    handled, agreement = _rate([reason is None for reason in reasons]), _rate(audits) if audits else None
    proven = next((one["loss"] for one in reversed(store.gates.results(policy)) if one.get("loss")), None)
    drift = []
    if proven and handled.interval[1] < proven["handled"] - _NOTICEABLE:
        drift.append(
            f"The student handles {percent(handled.value)} of recent requests, and {percent(proven['handled'])} of "
            "dev. `etude distill` learns from those that went to the teacher."
        )
    bounded = proven and not proven["paired"] and proven["max_loss"]
    if bounded and agreement and (1 - agreement.interval[1]) * handled.value > bounded:
        drift.append(
            f"By the audits it loses {percent((1 - agreement.value) * handled.value)} of recent requests, which is "
            f"over its bound of {percent(bounded)}. Record recent requests, and start from those."
        )
    fallbacks = dict(Counter(reason for reason in reasons if reason).most_common())
    return Traffic(policy, requests, handled, fallbacks, agreement, proven and proven["handled"], drift)


def _rate(results: list[bool]) -> Rate:
    return grouped_rate([(str(number), result) for number, result in enumerate(results)])
