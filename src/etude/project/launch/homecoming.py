"""The gate and the promotion of a Ray job, decided again in the project's own store."""

from dataclasses import replace

from etude.loop.improve import Improvement
from etude.project.launch.record import Launch
from etude.project.parts import Parts

_OVERTAKEN = "It won in the Ray job, but since the launch the current policy has changed or has faced other tests."


def decide_at_home(parts: Parts, order: Launch, improvement: Improvement) -> Improvement:
    """From the job's attempts alone. Only here is it known how many tests the baseline has faced by now."""
    if improvement.candidate is None or improvement.gate is None:
        return improvement
    lineage, gate = parts.lineage, parts.gate()
    baseline, candidate = lineage.find(improvement.baseline), lineage.find(improvement.candidate)
    result = gate.record(baseline, candidate, improvement.gate)
    with parts.store.transaction():
        current = lineage.current()
        if result.decision == "better" and current.id == order.policy:
            lineage.promote(candidate, over=current)
        promoted = result.decision == "better" and lineage.current() == candidate
        advice = [] if promoted else improvement.advice or [_OVERTAKEN]
        adapter, skill = parts.engines.adapter_folder(candidate), parts.engines.skill_folder(candidate)
        improvement = replace(improvement, promoted=promoted, gate=result, adapter=adapter, skill=skill, advice=advice)
        parts.store.runs.finish(improvement.run, improvement)
    return improvement
