"""The main job: a race or the rounds of one method on train, one test on dev, and promotion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from pydantic_core import to_jsonable_python

from etude.collect.collector import Collection
from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.core.tasks import Task, hold_back, shuffled, task_set
from etude.data.imports import IMPORT
from etude.evaluate.check import unfit_for_training
from etude.evaluate.gate import Gate
from etude.improve.race import Race
from etude.improve.result import Improvement, Planned, stored_improvement
from etude.improve.search import OneMethod, Search
from etude.methods import METHODS
from etude.methods.method import CollectThenLearn, Options
from etude.models.spending import Estimate, Step
from etude.project.context import ProjectContext
from etude.store.runs import Run

_IMPROVE = "improve"
_AUTO = "auto"
_RACED = (_AUTO, "head", "constrained", "examples", "references")
"""Named alone, each of these is a race of one, as is any method with `--minutes`."""


@dataclass(frozen=True, slots=True)
class Scope:
    """How much of the job to do."""

    check: bool = True
    limit: int | None = None
    """Of the train tasks, and of the test tasks. Dev stays whole, so that a win is proven as any other."""
    gated: bool = True

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise InputError(f"a limit is a number of tasks, not {self.limit}")

    def sample(self, tasks: Sequence[Task]) -> Sequence[Task]:
        return shuffled(tasks)[: self.limit] if self.limit else tasks

    def test(self, context: ProjectContext) -> Sequence[Task]:
        return self.sample(context.split("test", required=False)) if self.gated else []


def improve(
    context: ProjectContext, search: Search, scope: Scope, seed: int, start: Policy | None = None
) -> Improvement:
    """The search builds on `start`, or else on the current policy, which its candidate must beat."""
    work_ahead = partial(expected_steps, context, search, scope, seed, start)
    with context.provider.forecast.command(work_ahead, training=search.trains_weights):
        return _improve(context, search, scope, seed, start)


def _improve(context: ProjectContext, search: Search, scope: Scope, seed: int, start: Policy | None) -> Improvement:
    # A race's winner can be right in form and random in content, which beats a rambling baseline every time.
    gate = replace(Gate.of(context), tests_floor=isinstance(search, Race))
    train, test = scope.sample(fit_to_learn_from(context, scope.check)), scope.test(context)
    store, lineage, current = context.store, context.lineage, context.lineage.current()
    baseline, settings = search.baseline(current), _settings(context, search, scope, gate, current, train, test)
    if start is None and (answer := _answer_that_stands(context, current, settings)):
        return answer
    search.prepare(start := lineage.language_model(start or current), check=scope.check)
    if scope.gated and not ((last := store.runs.get(store.runs.id_of(_IMPROVE, settings))) and last.status == "done"):
        gate.announce(baseline)

    with store.runs.working_on(_IMPROVE, settings, context.progress.note) as run:
        found = search.run(start, train, seed)
        baseline, occasion = _opponent(context, run, current, candidate := found.candidate)
        before, after = (baseline, candidate) if candidate else (current, current)
        with context.provider.keeping_weights():
            verdict = gate.test(baseline, candidate, occasion) if candidate and scope.gated else None
            on_test = gate.report(before, after, test, occasion, verdict.max_tokens if verdict else None)
        unpromoted = Improvement.of(context, gate, run, before, found, verdict, test, on_test)

        # Last, and in one step with the end of the run: until then, the same command resumes this run.
        with store.transaction():
            won = verdict is not None and verdict.decision == "better"
            promoted = won and lineage.promote(after, over=current)
            improvement = replace(unpromoted, promoted=True, advice=[]) if promoted else unpromoted
            store.runs.finish(run, improvement)
    return improvement


def search_for(context: ProjectContext, options: Options) -> Search:
    """Rounds, repairs and unverified rows are choices about SFT, so under `auto` in the file they choose that."""
    settings, about_sft = context.config.train, options.rounds or options.repair or options.unverified
    name = (options.method or (_sft_for_auto(context) if about_sft else settings.method)).strip().lower()
    if name not in (_AUTO, *METHODS):
        raise InputError(f"a method is one of {', '.join([_AUTO, *METHODS])}, not {name!r}")
    if name not in _RACED and options.minutes is None:
        return OneMethod(context, name, METHODS[name](context, replace(options, method=name)))
    if options.rounds or options.unverified:
        raise InputError("--rounds and --unverified do not go with a race, which --minutes bounds. Leave them out")
    return Race(context, options, settings.methods if name == _AUTO else [name])


def _sft_for_auto(context: ProjectContext) -> str:
    return "sft" if (method := context.config.train.method) == _AUTO else method


def fit_to_learn_from(context: ProjectContext, check: bool) -> list[Task]:
    train = context.learnable
    unfit = unfit_for_training(context) if check else set()
    return [task for task in train if task.id not in unfit]


def collect_first(context: ProjectContext, options: Options, check: bool) -> Collection:
    """`improve --collect-only`: the first round's attempts, after which the server that made them may go."""
    search = search_for(context, replace(options, method=options.method or _sft_for_auto(context)))
    method = search.method if isinstance(search, OneMethod) else None
    if not (isinstance(method, CollectThenLearn) and search.trains_weights):
        raise InputError(
            "this method needs the model while it learns, so there is nothing to collect first. Give --method sft"
        )
    context.split("dev")
    start, train = context.lineage.language_model(context.lineage.current()), fit_to_learn_from(context, check)
    method.prepare(start, check=check, later=True)
    return method.collect_first(start, hold_back(train, method.held_back_share)[0])


def expected_steps(
    context: ProjectContext,
    search: Search,
    scope: Scope,
    seed: int,
    start: Policy | None = None,
    train: Sequence[Task] | None = None,
) -> list[Step]:
    """The model calls of the whole loop, if it comes to a candidate."""
    current = context.lineage.current()
    steps = search.estimate(
        context.lineage.language_model(start or current), scope.sample(train or context.learnable), seed
    )
    gating = Gate.of(context).estimate(search.baseline(current), scope.test(context)) if scope.gated else ()
    return [*steps, *gating]


def plan(context: ProjectContext, search: Search, scope: Scope, seed: int) -> Planned:
    """`improve --dry-run`. No model is asked, and no run is stored."""
    estimate = Estimate.of(expected_steps(context, search, scope, seed))
    return Planned(
        methods=search.names,
        skipped=search.skipped if isinstance(search, Race) else {},
        minutes=search.minutes if isinstance(search, Race) else None,
        tasks={"train": len(scope.sample(context.learnable))}
        | ({"dev": len(context.split("dev")), "test": len(scope.test(context))} if scope.gated else {}),
        model_calls=estimate.total,
        most_model_calls=estimate.most_calls,
        cost=sum(estimate.costs.values()) if estimate.costs else None,
        work=estimate.sentences(search.trains_weights),
    )


def _settings(
    context: ProjectContext,
    search: Search,
    scope: Scope,
    gate: Gate,
    current: Policy,
    train: Sequence[Task],
    test: Sequence[Task],
) -> dict[str, object]:
    tasks = {"train": task_set(train), "dev": task_set(gate.dev), "test": task_set(test)}
    return {
        "policy": current.id,
        "tasks": tasks,
        "grader": context.collector.grader,
        **search.identity,
        **gate.identity,
        **({} if scope.gated else {"gated": False}),
    }


def _answer_that_stands(context: ProjectContext, current: Policy, settings: Mapping[str, object]) -> Improvement | None:
    """That of the same command, if it promoted the current policy. Running it again must not start another."""
    for run, answer in _promotions_of(context, current):
        same = run.id == context.store.runs.id_of(_IMPROVE, {**settings, "policy": run.settings["policy"]})
        if same and not _is_outdated(context, run):
            context.progress.note(
                f"Run {run.id} has done this already, and promoted the current policy. "
                "To build on that policy, give another --seed."
            )
            provider = context.provider
            return replace(answer, adapter=provider.adapter_folder(current), skill=provider.skill_folder(current))
    return None


def _is_outdated(context: ProjectContext, run: Run) -> bool:
    """By what is not among its settings: how its models are asked, and logs that were imported since."""
    runs, policies = context.store.runs, {one.policy.id: one.policy for one in context.store.policies.all()}
    asked = (part.settings for part in runs.parts(run.id) if part.kind in ("collect", "eval"))
    options = context.provider.request_options
    if any(one["request"] != to_jsonable_python(options(policies[one["policy"]])) for one in asked):
        return True
    newest = context.store.attempts.last_made(one.id for one in runs.all() if one.kind == IMPORT)
    return newest is not None and newest >= datetime.fromisoformat(str(run.ended))


def _opponent(context: ProjectContext, run: str, current: Policy, candidate: Policy | None) -> tuple[Policy, str]:
    """The policy to beat, and the occasion on which a served model is asked."""
    if candidate == current:  # learned again from an earlier policy, so its old test is the answer
        previous = context.lineage.previous()
        tests = (answer.run for _, answer in _promotions_of(context, current) if answer.baseline == previous.id)
        return previous, next(tests, run)
    # An adapter runs in process, so what it is measured against must too.
    baseline = context.provider.trainable(current) if candidate and candidate.adapter else current
    undone = sum(
        bool(one.rolled_back) for one in context.lineage.promotions() if candidate and one.policy == candidate.id
    )
    return baseline, f"{run}-{undone}" if undone else run  # after a rollback, a served model must show the gain anew


def _promotions_of(context: ProjectContext, policy: Policy) -> Iterator[tuple[Run, Improvement]]:
    for run in context.store.runs.all():
        if (
            (run.kind, run.status) == (_IMPROVE, "done")
            and run.result["candidate"] == policy.id
            and run.result["promoted"]
        ):
            yield run, stored_improvement(run)
