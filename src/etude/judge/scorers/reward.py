"""A reward model as the judge: the score is the sigmoid of its scalar over its entry's temperature."""

from collections.abc import Iterator, Sequence

from scipy.special import expit

from etude.core.errors import EtudeError
from etude.decide.decider import Reward
from etude.decide.shrinking import first_fitting
from etude.judge.cases import Case, Opinion
from etude.judge.scorers.registered import RegisteredScorer
from etude.judge.shortening import cut, limits, show


class RewardScorer(RegisteredScorer):
    producer = "1"
    readout = "classifier"
    needs_rubric = False

    def _score(self, cases: Sequence[Case]) -> Sequence[Opinion | EtudeError]:
        found = first_fitting(
            map(self._exchanges, cases), lambda some: self.decider.rewards([one for one, _ in some], self.model)
        )
        return [one if isinstance(one, EtudeError) else self._opinion(one, less) for (_, less), one in found]

    def _exchanges(self, case: Case) -> Iterator[tuple[tuple[str, str], bool]]:
        """The last reply and all that came before it, ever shorter, and whether either was cut."""
        last = max((index for index, message in enumerate(case.messages) if message.role == "assistant"), default=None)
        before, whole = case.messages[:last], "" if last is None else case.messages[last].answer
        for limit in limits(case.messages, self.max_chars):
            prompt = show(before, max(limit // 2, limit - len(whole)))
            reply = cut(whole, limit - len(prompt.text))
            bare = len(before) == 1 and not prompt.shortened  # as reward models are trained
            yield (before[0].text if bare else prompt.text, reply), prompt.shortened or reply != whole

    def _opinion(self, reward: Reward, shortened: bool) -> Opinion:
        self.meter.replied(reward.input_tokens, 0)
        value = float(expit(reward.value / self.decider.settings(self.model).temperature))
        return Opinion(value, f"Its reward is {reward.value:.2f}.", reward.input_tokens, shortened)
