"""The gate's test between any two policies."""

from dataclasses import replace

from etude.collect.forecast import evaluation_step
from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.core.tasks import task_set
from etude.evaluate.gate import Gate, GateResult, Requirement
from etude.evaluate.served import OCCASION, occasion_for
from etude.models.spending import Step
from etude.project.context import ProjectContext
from etude.store.runs import Run

COMPARE = "compare"

_REQUIREMENTS: dict[str, Requirement] = {"better": "better", "not-worse": "not-worse"}


def compare(context: ProjectContext, first: str, second: str, seed: int, require: str | None = None) -> GateResult:
    if (required := _REQUIREMENTS.get((require or "").strip().lower())) is None and require is not None:
        raise InputError(f"a comparison can require better or not-worse, not {require!r}")
    baseline, candidate = context.lineage.find(first), context.lineage.find(second)
    if (baseline.base_url is None) != (candidate.base_url is None):
        baseline, candidate = (context.provider.in_process(policy) or policy for policy in (baseline, candidate))
    if baseline == candidate:
        raise InputError(f"{first!r} and {second!r} are the same policy, {baseline.id}")
    if baseline.base_url != candidate.base_url:
        context.progress.warn("The two policies run on different engines, so the test compares the engines too.")
    gate, proving = Gate.of(context, seed), required != "not-worse"
    if proving:
        gate.announce(baseline)

    def work() -> list[Step]:
        return [evaluation_step(gate.collector, "gate", one, gate.dev, gate.plan) for one in (baseline, candidate)]

    with context.provider.forecast.command(work), context.provider.keeping_weights():
        if context.provider.is_served(baseline, candidate):
            result = _anew(gate, baseline, candidate, proving)
        else:
            result = (gate.test if proving else gate.look_for_loss)(baseline, candidate, COMPARE)
    met = result.decision == "better" if proving else result.decision != "worse"
    return replace(result, require=required, met=met) if required else result


def _anew(gate: Gate, baseline: Policy, candidate: Policy, proving: bool) -> GateResult:
    """On a new occasion, unless the last was cut short or has errors that asking again may still make good."""
    collector, runs = gate.collector, gate.collector.store.runs
    settings = {"baseline": baseline.id, "candidate": candidate.id, "proving": proving} | gate.identity
    settings |= {"tasks": task_set(gate.dev), "grader": collector.grader}

    def is_over(run: Run) -> bool:
        return run.status == "done" and not run.result["may_mend"]

    settings[OCCASION] = occasion_for(collector.store, COMPARE, settings, is_over)
    last = runs.get(runs.id_of(COMPARE, settings))
    with runs.working_on(COMPARE, settings, collector.progress.note) as run:
        result = (gate.test if proving else gate.look_for_loss)(baseline, candidate, run)
        errors = sum(sides.errors for sides in (result.dev, *result.guards.values()))
        before = last.result["errors"] if last and last.status == "done" else 0
        runs.finish(run, {"decision": result.decision, "errors": errors, "may_mend": errors not in (0, before)})
    return result
