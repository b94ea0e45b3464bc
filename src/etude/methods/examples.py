"""Few-shot prompting by retrieval: the nearest verified train rows precede each question."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from etude.collect.forecast import chains, grading_steps
from etude.core.attempts import Attempt
from etude.core.policy import Candidate, NothingToLearn, Policy
from etude.core.tasks import Task
from etude.data.targets import verified_targets
from etude.methods.fitted import Fitted, encoder_for, training_on
from etude.methods.method import without_requests
from etude.methods.references import has_references, verified_references
from etude.models.encoder import question_of
from etude.models.examples import Example, Index
from etude.models.spending import Step
from etude.models.wrappers import without_examples
from etude.project.context import ProjectContext

_MOST_SAMPLED = 128


class NearestExamples(Fitted):
    """The rows are the references or, where there are none, the model's own passes on some of the tasks."""

    @staticmethod
    def why_not(context: ProjectContext) -> str | None:
        return "[model] is a command" if context.config.model.command else without_requests(context)

    def estimate(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Iterable[Step]:
        if has_references(self.context):
            return grading_steps(self.context.collector, train, len(self.context.learnable))
        plan, count = self.context.config.collect.plan(seed), min(len(train), _MOST_SAMPLED)
        return [chains(self.context.collector, "collect", policy, train, plan, count * plan.k)]

    def fit(self, number: int, policy: Policy, train: Sequence[Task], further: Sequence[Task]) -> Candidate:
        groups = {task.id: task.group for task in (*train, *further)}
        if not (rows := verified_references(self.context, [*train, *further]) or self._own_passes(policy, train)):
            raise NothingToLearn("No attempt passed, so there is no verified example to show.")
        examples = [_example(row, groups[str(row.task_id)]) for row in rows]
        encoder = encoder_for(self.context, questions := [question_of(one.messages) for one in examples])
        stored = self.context.provider.learned.write(Index(encoder, examples, self.embed(encoder, questions)).save)
        return Candidate(replace(policy, examples=stored), training_on("examples", policy, rows))

    def _own_passes(self, policy: Policy, train: Sequence[Task]) -> list[Attempt]:
        collector, plan = self.context.collector, self.context.config.collect.plan(self.seed)
        made = collector.collect("collect", policy, train[:_MOST_SAMPLED], plan, "collect", until_pass=True)
        made.require_verdicts()
        return verified_targets(collector.store.attempts.of_run(made.run), 1)


def _example(row: Attempt, group: str) -> Example:
    asked = (message for message in without_examples(row.transcript.prompt) if message.role != "system")
    turns = (replace(one, text=one.answer) if one.role == "assistant" else one for one in row.transcript.turns)
    return Example((*asked, *turns), group)
