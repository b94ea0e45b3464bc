"""The gate's test between any two policies."""

from dataclasses import replace

from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.loop.collection import task_set
from etude.loop.gate import Gate, GateResult, Requirement
from etude.loop.served import OCCASION, is_served, occasion_for
from etude.project.parts import Parts
from etude.project.spending import announcing_comparison
from etude.store.runs import Run

COMPARE = "compare"

_REQUIREMENTS: dict[str, Requirement] = {"better": "better", "not-worse": "not-worse"}


def compare(parts: Parts, first: str, second: str, seed: int, require: str | None = None) -> GateResult:
    if (required := _REQUIREMENTS.get((require or "").strip().lower())) is None and require is not None:
        raise InputError(f"a comparison can require better or not-worse, not {require!r}")
    baseline, candidate = parts.lineage.find(first), parts.lineage.find(second)
    if (baseline.base_url is None) != (candidate.base_url is None):
        baseline, candidate = (parts.engines.in_process(policy) or policy for policy in (baseline, candidate))
    if baseline == candidate:
        raise InputError(f"{first!r} and {second!r} are the same policy, {baseline.id}")
    if baseline.base_url != candidate.base_url:
        parts.progress.warn("The two policies run on different engines, so the test compares the engines too.")
    gate, proving = parts.gate(seed), required != "not-worse"
    if proving:
        gate.announce(baseline)
    with announcing_comparison(parts, baseline, candidate, gate.plan):
        if is_served(parts.engines, baseline, candidate):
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
