"""GRPO, in which collecting and learning are one run: the trainer makes its attempts while it trains."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from etude.collect.forecast import chains
from etude.collect.watch import ErrorWatch
from etude.core.attempts import Attempt
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.policy import Candidate, NothingToLearn, Policy, Training
from etude.core.progress import Progress
from etude.core.tasks import Task, task_set
from etude.methods.method import Options, Round, held_back_steps
from etude.methods.weights import WeightLearner, held_back_share, prepare_training, train_settings, without_weights
from etude.models.loading import import_bitsandbytes
from etude.models.spending import Step
from etude.project.context import ProjectContext
from etude.rollout.settings import Plan
from etude.train.grpo import rewards
from etude.train.grpo.rewards import GrpoInputs

_BROKEN_TASKS = 8  # far fewer than in collection, since a step that is spent on errors is not made up for


class Grpo:
    stops_without_candidate = trains_weights = True
    trial: int | None = 32

    def __init__(self, context: ProjectContext, options: Options) -> None:
        self._context, self._seed, self._settings = context, options.seed, train_settings(context, options)
        self._learner = WeightLearner(self._settings, context.provider)
        self.rounds, self.held_back_share = self._settings.rounds, held_back_share(self._settings)

    @staticmethod
    def why_not(context: ProjectContext) -> str | None:
        return without_weights(context)

    @property
    def identity(self) -> Mapping[str, object]:
        own = {"collect": self._context.config.collect.plan(self._seed), "learner": self._learner.identity}
        return own | {"rounds": self.rounds, "repair": None, "served": digest([])}

    def baseline(self, current: Policy) -> Policy:
        return self._context.provider.trainable(current)

    def prepare(self, current: Policy, *, check: bool, later: bool = False) -> None:
        prepare_training(self._context, self._settings, current, check, later)

    def estimate(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Iterator[Step]:
        """Each step draws a batch of tasks, so some are drawn more than once."""
        from etude.train.memory import Footprint

        context, start, plan = self._context, self.baseline(policy), self._plan(seed)
        parameters = Footprint.of(context.provider.checkpoint(start), self._settings).parameters
        schedule = self._settings.schedule(parameters, len(train))
        yield chains(context.collector, "collect", start, train, plan, schedule.steps * schedule.batch_size * plan.k)
        yield from held_back_steps(context, start, held_back, 1)

    def run_round(
        self, number: int, policy: Policy, train: Sequence[Task], held_back: Sequence[Task], seed: int
    ) -> Round:
        collector, store = self._context.collector, self._context.store
        start, plan = self.baseline(policy), self._plan(seed)
        settings = {"policy": start.id, "tasks": task_set(train), "grader": collector.grader, "plan": plan}
        settings |= {"learner": self._learner.identity, "rewards": rewards.VERSION} | collector.provider.harness
        with store.runs.working_on("train", settings, collector.progress.note) as run:
            store.policies.add(start)
            try:
                candidate, why_not = self._train(run, start, train, plan), None
            except NothingToLearn as reason:
                candidate, why_not = None, str(reason)
            collection = collector.summary(run, start, len(train))
            collection.require_verdicts()
            if candidate:
                store.policies.add(candidate.policy, candidate.training)
            store.runs.finish(run, {"candidates": [candidate.policy.id] if candidate else []})
        solved = len({one.task_id for one in store.attempts.summaries(run) if one.outcome == "pass"})
        return Round(collection, solved, 0, candidate, None, why_not, collector.first_attempt_rate(run, train))

    def _plan(self, seed: int) -> Plan:
        plan = self._context.config.collect.plan(seed)
        if plan.k < 2 or not plan.decoding.temperature:
            raise InputError(
                "GRPO compares a task's attempts, so [collect] needs k of 2 or more and a temperature above 0"
            )
        return replace(plan, retries=0)

    def _train(self, run: str, start: Policy, tasks: Sequence[Task], plan: Plan) -> Candidate:
        context, provider, save = self._context, self._context.provider, self._saver(run)
        alone = self._settings.processes == 1  # another process builds its own
        environment = (lambda: context.environment) if alone else context.spec.build
        others = (lambda: provider) if alone else partial(context.config.provider, context.folder, Progress())
        skill = provider.skills.get(start.skill) if start.skill else None
        inputs = GrpoInputs(run, start, sorted(tasks, key=lambda task: task.id), plan, environment, others, skill)

        def train(artifacts: Path, work: Path) -> Training:
            import_bitsandbytes()
            from etude.train.grpo.trainer import fit

            training = fit(provider.checkpoint(start), inputs, self._settings, save, artifacts, work, provider)
            (artifacts / "run.txt").write_text(f"{run}\n", encoding="utf-8")
            return training

        return self._learner.train_once(start, run, plan.seed, train)

    def _saver(self, run: str) -> Callable[[Attempt], None]:
        """A resumed trainer hands over again what it made after its last checkpoint."""
        store = self._context.store
        made = list(store.attempts.summaries(run))
        self._context.provider.forecast.resume("collect", run, len(made))
        saved = {one.id for one in made if one.outcome != "error"}
        watch = ErrorWatch.of(store, run, self._context.progress, _BROKEN_TASKS)

        def save(attempt: Attempt) -> None:
            if attempt.id not in saved:
                store.attempts.add(attempt)
                watch.see(attempt)
            if attempt.outcome != "error":
                saved.add(attempt.id)

        return save
