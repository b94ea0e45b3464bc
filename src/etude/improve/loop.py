"""The main job: collect, learn, gate, promote.

Wiring `improve`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import TypeAdapter

from etude.collect.collector import Collection, task_set
from etude.collect.solutions import Source
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.policy import Policy
from etude.core.tasks import Task
from etude.data.repairs import checked_source, repairer
from etude.data.trainable import Trainable
from etude.evaluate.breakdown import Breakdown
from etude.evaluate.check import unfit_for_training
from etude.evaluate.comparison import Comparison
from etude.evaluate.gate import Gate, GateResult
from etude.improve.advice import advise
from etude.methods.estimate import announcing_training
from etude.methods.grpo import PracticeRounds
from etude.methods.method import Round, Rounds, best
from etude.methods.train import environment_maker
from etude.methods.weights import WeightLearner
from etude.policies.lineage import Lineage
from etude.project.context import ProjectContext
from etude.store.database import reading_records
from etude.store.runs import Run
from etude.store.store import Store
from etude.train.settings import TrainSettings


@dataclass(frozen=True, slots=True)
class Improvement(Breakdown):
    """Its breakdown is the candidate's, on test."""

    run: str
    promoted: bool
    baseline: str
    candidate: str | None
    """None when nothing was learned."""
    adapter: str | None
    """The folder of the candidate's adapter."""
    rounds: list[Round]
    gate: GateResult | None
    test: Comparison
    """The baseline against the candidate, promoted or not; against itself when there is none. It decides nothing."""
    advice: list[str]
    """Why nothing was promoted, and what to try."""
    judged: bool
    """Whether the verdicts are a judge's opinion."""
    skill: str | None
    """The folder of the candidate's skill."""


_IMPROVEMENT = TypeAdapter(Improvement)


@reading_records()
def stored_improvement(run: Run) -> Improvement:
    """Of an `improve` or a launch that is done."""
    return _IMPROVEMENT.validate_python(run.result)


def improve(
    lineage: Lineage, rounds: Rounds, gate: Gate, train: Sequence[Task], test: Sequence[Task], seed: int
) -> Improvement:
    collector, store, provider = gate.collector, lineage.store, lineage.provider
    current = lineage.current()
    baseline = rounds.baseline(current)
    settings = {
        "policy": current.id,
        "tasks": {"train": task_set(train), "dev": task_set(gate.dev), "test": task_set(test)},
        "grader": collector.grader,
        "collect": rounds.collect.plan(seed),
        "learner": rounds.learner.identity,
        "rounds": rounds.count,
        "repair": rounds.repair,
        **gate.identity,
        "served": digest([(attempt.id, attempt.outcome) for attempt in rounds.served]),
    }
    repeated = (last := store.runs.get(store.runs.id_of("improve", settings))) and last.status == "done"
    with store.runs.working_on("improve", settings, collector.progress.note) as run:
        if not repeated:
            gate.announce(baseline)

        played = rounds.play(current, train, seed)
        candidate = best(played)
        undone = sum(bool(one.rolled_back) for one in lineage.promotions() if candidate and one.policy == candidate.id)
        occasion = f"{run}-{undone}" if undone else run  # after a rollback, a served model must show the gain anew
        if candidate == current:  # learned again from an earlier skill, so its old test is the answer
            baseline = lineage.previous()
            occasion = _run_that_promoted(store, current, baseline) or run
        verdict = gate.test(baseline, candidate, occasion) if candidate else None
        before, after = (baseline, candidate) if candidate else (current, current)
        on_test = gate.report(before, after, test, occasion, verdict.max_tokens if verdict else None)
        breakdown = gate.break_down(test, on_test.runs)
        advice = advise(played, verdict, lambda number: gate.reach(baseline, number))

        # Last, and in one step with the end of the run: until then, the same command resumes this run instead of
        # starting to improve on its candidate.
        with store.transaction():
            won = verdict is not None and verdict.decision == "better"
            promoted = won and lineage.promote(after, over=current)
            improvement = Improvement(
                run=run,
                promoted=promoted,
                baseline=before.id,
                candidate=candidate.id if candidate else None,
                adapter=provider.adapter_folder(candidate) if candidate else None,
                skill=provider.skill_folder(candidate) if candidate else None,
                rounds=played,
                gate=verdict,
                test=on_test,
                advice=[] if promoted else advice,
                judged=collector.environment.judged,
                **breakdown.parts,
            )
            store.runs.finish(run, improvement)
    return improvement


def _run_that_promoted(store: Store, policy: Policy, over: Policy) -> str | None:
    done = (stored_improvement(run) for run in store.runs.all() if (run.kind, run.status) == ("improve", "done"))
    return next(
        (one.run for one in done if (one.promoted, one.candidate, one.baseline) == (True, policy.id, over.id)), None
    )


def improve_project(context: ProjectContext, settings: TrainSettings, check: bool, seed: int) -> Improvement:
    with announcing_training(context, settings, seed):
        rounds, train = _prepare(context, settings, check, seed, later=False)
        return improve(context.lineage, rounds, Gate.of(context), train, context.split("test", required=False), seed)


def collect_for_improve(context: ProjectContext, settings: TrainSettings, check: bool, seed: int) -> Collection:
    if settings.method == "grpo":
        raise InputError("GRPO makes its attempts while it trains, so there is nothing to collect first")
    rounds, train = _prepare(context, settings, check, seed, later=True)
    return rounds.collect_first(context.lineage.current(), train, seed)


def to_learn_from(context: ProjectContext, settings: TrainSettings, check: bool) -> tuple[list[Task], Source | None]:
    """The sound train tasks, and where solutions to the unsolved ones come from."""
    train = context.learnable
    source = checked_source(settings.repair) if settings.takes_repairs else None
    if source == "teacher":
        context.provider.required_teacher("to repair tasks")
    elif settings.repair == "teacher":
        context.progress.warn("Repairs feed verified SFT only, so the teacher is not asked.")
    if check:
        unfit = unfit_for_training(context)
        train = [task for task in train if task.id not in unfit]
    return train, source


def _prepare(
    context: ProjectContext, settings: TrainSettings, check: bool, seed: int, later: bool
) -> tuple[Rounds, list[Task]]:
    gate, (train, source) = Gate.of(context), to_learn_from(context, settings, check)
    if check:
        from etude.train.fit import check_ready

        check_ready(context.provider, context.lineage.current(), settings, later=later)
    learner, collect = WeightLearner(settings, context.provider), context.config.collect
    usual = (context.collector, learner, collect, gate.plan, settings.rounds, repairer(context, seed), source)
    if settings.method == "grpo":
        return PracticeRounds(*usual, environment=environment_maker(context, settings)), train
    return Rounds(*usual, served=() if settings.unverified else Trainable(context).rated()), train
