"""The main job: rounds of a method on train, one test on dev, and promotion."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from pydantic_core import to_jsonable_python

from etude.collect.collector import Collection
from etude.core.errors import InputError
from etude.core.hashing import derive_seed
from etude.core.policy import Policy
from etude.core.tasks import Task, hold_back, task_set
from etude.data.imports import IMPORT
from etude.evaluate.check import unfit_for_training
from etude.evaluate.gate import Gate
from etude.improve.result import Improvement, stored_improvement
from etude.methods import METHODS
from etude.methods.method import CollectThenLearn, Method, Options, Round, held_back_rate
from etude.models.spending import Step
from etude.project.context import ProjectContext
from etude.store.runs import Run

_IMPROVE = "improve"


def improve(
    context: ProjectContext, method: Method, check: bool, seed: int, start: Policy | None = None
) -> Improvement:
    """The rounds build on `start`, or else on the current policy, which their best candidate must beat."""

    def work_ahead() -> list[Step]:
        return expected_steps(context, method, start or context.lineage.current(), context.learnable, seed)

    with context.provider.forecast.command(work_ahead, training=method.trains_weights):
        return _improve(context, method, check, seed, start)


def _improve(context: ProjectContext, method: Method, check: bool, seed: int, start: Policy | None) -> Improvement:
    gate, train, test = Gate.of(context), fit_to_learn_from(context, check), context.split("test", required=False)
    store, current = context.store, context.lineage.current()
    baseline, settings = method.baseline(current), _settings(context, method, gate, current, train, test)
    if start is None and (answer := _answer_that_stands(context, current, settings)):
        return answer
    method.prepare(current, check=check)
    if (last := store.runs.get(store.runs.id_of(_IMPROVE, settings))) is None or last.status != "done":
        gate.announce(baseline)

    with store.runs.working_on(_IMPROVE, settings, context.progress.note) as run:
        rounds = _run_rounds(context, method, start or current, train, seed)
        candidate = _best(rounds)
        baseline, occasion = _opponent(context, run, current, baseline, candidate)
        before, after = (baseline, candidate) if candidate else (current, current)
        with context.provider.keeping_weights():
            verdict = gate.test(baseline, candidate, occasion) if candidate else None
            on_test = gate.report(before, after, test, occasion, verdict.max_tokens if verdict else None)
        unpromoted = Improvement.of(context, gate, run, before, candidate, rounds, verdict, on_test)

        # Last, and in one step with the end of the run: until then, the same command resumes this run.
        with store.transaction():
            won = verdict is not None and verdict.decision == "better"
            promoted = won and context.lineage.promote(after, over=current)
            improvement = replace(unpromoted, promoted=True, advice=[]) if promoted else unpromoted
            store.runs.finish(run, improvement)
    return improvement


def method_for(context: ProjectContext, options: Options) -> Method:
    if (name := options.method or context.config.train.method) not in METHODS:
        raise InputError(f"a method is one of {', '.join(METHODS)}, not {name!r}")
    return METHODS[name](context, options)


def fit_to_learn_from(context: ProjectContext, check: bool) -> list[Task]:
    train = context.learnable
    unfit = unfit_for_training(context) if check else set()
    return [task for task in train if task.id not in unfit]


def collect_first(context: ProjectContext, method: Method, check: bool) -> Collection:
    """`improve --collect-only`: the first round's attempts, after which the server that made them may go."""
    if not (method.trains_weights and isinstance(method, CollectThenLearn)):
        raise InputError("this method needs the model while it learns, so there is nothing to collect first")
    context.split("dev")
    current, train = context.lineage.current(), fit_to_learn_from(context, check)
    method.prepare(current, check=check, later=True)
    return method.collect_first(current, hold_back(train, method.held_back_share)[0])


def expected_steps(
    context: ProjectContext, method: Method, start: Policy, train: Sequence[Task], seed: int
) -> list[Step]:
    """The model calls of the whole loop, if each round gives a candidate."""
    steps, (tasks, held_back) = list[Step](), hold_back(train, method.held_back_share)
    for number in range(1, method.rounds + 1):
        policy = start if number == 1 else method.baseline(start)
        steps += method.estimate(number, policy, tasks, held_back, _seed_of(number, seed))
    baseline = method.baseline(context.lineage.current())
    return [*steps, *Gate.of(context).estimate(baseline, context.split("test", required=False))]


def _run_rounds(
    context: ProjectContext, method: Method, policy: Policy, train: Sequence[Task], seed: int
) -> list[Round]:
    """Each builds on the last candidate."""
    rounds, (tasks, held_back) = [], hold_back(train, method.held_back_share)
    for number in range(1, method.rounds + 1):
        made = method.run_round(number, policy, tasks, held_back, _seed_of(number, seed))
        if made.candidate and held_back and made.held_back is None:
            made = replace(made, held_back=held_back_rate(context, made.candidate.policy, held_back))
        rounds.append(made)
        if made.candidate:
            policy = made.candidate.policy
        elif method.stops_without_candidate:
            break
    return rounds


def _seed_of(number: int, seed: int) -> int:
    """The first round takes the seed as it is, so that it finds what `etude collect` has already made."""
    return seed if number == 1 else derive_seed(seed, number)


def _best(rounds: Sequence[Round]) -> Policy | None:
    """By the held-back rate. A tie goes to the later round, which has learned from more."""
    rated = [(one.held_back.value if one.held_back else 0, one.candidate) for one in rounds if one.candidate]
    return max(reversed(rated), key=lambda pair: pair[0])[1].policy if rated else None


def _settings(
    context: ProjectContext, method: Method, gate: Gate, current: Policy, train: Sequence[Task], test: Sequence[Task]
) -> dict[str, object]:
    tasks = {"train": task_set(train), "dev": task_set(gate.dev), "test": task_set(test)}
    return {
        "policy": current.id,
        "tasks": tasks,
        "grader": context.collector.grader,
        **method.identity,
        **gate.identity,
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


def _opponent(
    context: ProjectContext, run: str, current: Policy, baseline: Policy, candidate: Policy | None
) -> tuple[Policy, str]:
    """The policy to beat, and the occasion on which a served model is asked."""
    if candidate == current:  # learned again from an earlier skill, so its old test is the answer
        previous = context.lineage.previous()
        tests = (answer.run for _, answer in _promotions_of(context, current) if answer.baseline == previous.id)
        return previous, next(tests, run)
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
