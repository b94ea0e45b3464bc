"""`etude train`: on attempts that are already collected or imported, or with GRPO on new ones."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from etude.collect.collector import note_uneven
from etude.collect.reuse import Place
from etude.core.attempts import Attempt
from etude.core.errors import InputError
from etude.core.policy import Candidate, NothingToLearn, Policy, Training, TrainSplit
from etude.data.imports import BLITZ, IMPORT
from etude.data.repairs import stored_solutions
from etude.data.trainable import Trainable
from etude.methods.grpo import Grpo
from etude.methods.method import Options, learn
from etude.methods.weights import WeightLearner, train_settings
from etude.project.context import ProjectContext
from etude.store.runs import SERVE, Run
from etude.train.settings import TrainSettings

_IMPORTS = (IMPORT, BLITZ, SERVE)
_MOST_CHARACTERS_PER_TOKEN = 16  # spares tokenising a day's session turn by turn, only to find it too long


@dataclass(frozen=True, slots=True)
class Trained:
    candidate: str
    adapter: str | None
    training: Training


def train(context: ProjectContext, options: Options, run_ids: Sequence[str]) -> Trained:
    settings, tasks = train_settings(context, options), context.learnable
    current = context.lineage.language_model(context.lineage.current())
    context.provider.trainable(current)
    if settings.method == "grpo":
        if run_ids:
            raise InputError("GRPO makes its own attempts while it trains, so it takes no --run")
        candidate = _train_grpo(context, Grpo(context, options), current, options.seed)
    else:
        split = TrainSplit(tasks, _stored_attempts(context, settings, current, run_ids), options.seed)
        [candidate] = learn(context.collector, WeightLearner(settings, context.provider), current, split)
    return Trained(candidate.policy.id, context.provider.adapter_folder(candidate.policy), candidate.training)


def _train_grpo(context: ProjectContext, grpo: Grpo, current: Policy, seed: int) -> Candidate:
    grpo.prepare(current, check=True)
    one_round = (1, current, context.learnable, (), seed)
    with context.provider.forecast.command(lambda: list(grpo.estimate(*one_round)), training=True):
        made = grpo.run_round(*one_round)
    context.progress.note(f"Run {made.collection.run} holds the {made.collection.attempts} attempts.")
    if made.candidate is None:
        raise NothingToLearn(made.why_not)
    return made.candidate


def _stored_attempts(
    context: ProjectContext, settings: TrainSettings, current: Policy, run_ids: Sequence[str]
) -> list[Attempt]:
    """SFT also takes the solutions that the repair queue already has for the runs' unsolved tasks."""
    tasks = context.learnable
    named = {(run := _graded_as_now(context, context.store.runs.find(run_id))).id: run for run_id in run_ids}
    runs = list(named.values()) or context.collector.runs_of(current, tasks)
    if not settings.needs_one_pass:
        note_uneven(context.store, (run.id for run in runs), context.progress)

    trainable, attempts = Trainable(context), []
    chains = _distinct_chains(context, [run for run in runs if run.kind not in _IMPORTS])
    for run in runs:
        if run.kind in _IMPORTS:
            attempts += _imported(context, trainable, settings, run)
        elif own := chains[run.id]:
            attempts += [one for one in context.store.attempts.of_run(run.id) if (one.task_id, one.chain) in own]
    if not (run_ids or settings.unverified):
        attempts += trainable.rated()
    if not attempts and current != context.lineage.current():
        raise InputError(f"policy {current.id} has no attempts to train on. Run `etude collect --policy {current.id}`")
    if not attempts:
        raise InputError("the current policy has no attempts on today's train tasks. Run `etude collect` first")
    if settings.takes_repairs:
        unsolved = {one.task_id for one in attempts} - {one.task_id for one in attempts if one.outcome == "pass"}
        attempts += stored_solutions(context, [task for task in tasks if task.id in unsolved])
    return attempts


def _imported(context: ProjectContext, trainable: Trainable, settings: TrainSettings, run: Run) -> list[Attempt]:
    usable = []
    left_out: Counter[str] = Counter()
    for attempt in context.store.attempts.of_run(run.id):
        if attempt.verdict is None and not settings.unverified:
            left_out["without a reward (to train on those, add --unverified)"] += 1
        elif _characters(attempt) > settings.max_length * _MOST_CHARACTERS_PER_TOKEN:
            left_out["far longer than [train] max_length"] += 1
        elif reason := trainable.why_not(attempt):
            left_out[reason] += 1
        else:
            usable.append(attempt)
    reasons = "; ".join(f"{count} {reason}" for reason, count in left_out.items()) or "none"
    if not usable:
        raise InputError(f"run {run.id} has no conversation to train on. Left out: {reasons}")
    context.progress.note(f"Run {run.id}: {len(usable)} conversations. Left out: {reasons}.")
    return usable


def _characters(attempt: Attempt) -> int:
    said = attempt.transcript.as_sampled
    return max((sum(len(message.text) for message in (*one.prompt, *one.turns)) for one in said), default=0)


def _graded_as_now(context: ProjectContext, run: Run) -> Run:
    if run.kind in _IMPORTS:
        return run
    if "plan" in run.settings and (todays := context.collector.graded_as_now(run, context.split("train"))):
        return todays
    raise InputError(f"run {run.id} has no attempts that today's grader judged. Collect again")


def _distinct_chains(context: ProjectContext, runs: Sequence[Run]) -> dict[str, set[Place]]:
    """Each run's chains on today's train tasks. One that several runs share counts for the last of them."""
    todays = {task.digest for task in context.split("train")}
    heads = (head for run in runs for head in context.store.reuses.heads(run.id) if head.task_digest in todays)
    chains: dict[str, set[Place]] = {run.id: set() for run in runs}
    for head in {head.original: head for head in heads}.values():
        chains[head.run].add((head.task_id, head.chain))
    return chains
