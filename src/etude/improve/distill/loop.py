"""Buy the teacher's replies, race the students, test the winner's loss once on dev, and promote it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from etude.core.errors import InputError
from etude.core.policy import Policy
from etude.core.sampling import BudgetSpent
from etude.core.settings import override
from etude.core.statistics import Paired, loss_p
from etude.core.tasks import Task, task_set
from etude.core.words import percent
from etude.evaluate.gate import GateResult
from etude.evaluate.judges import probe_judge
from etude.evaluate.loss_gate import Case, LossGate
from etude.evaluate.tries import ALPHA
from etude.improve.distill.buying import Buyer, Parts
from etude.improve.distill.result import Distilled, Savings, Share, stored_distillation, tradeoff
from etude.improve.distill.students import Students
from etude.improve.distill.targets import gradable, self_agreement, settle_form, with_fallbacks
from etude.improve.race import Race
from etude.methods.method import Options
from etude.models.fallback import Router
from etude.models.spending import Estimate
from etude.project.context import ProjectContext
from etude.rollout.agents import runs_tools
from etude.store.runs import DISTILL

_STUDENTS = ("head", "constrained", "examples", "references")
_MORE_ROWS = "Add rows, or raise --max-loss."
_AGAIN = "The replies so far are kept. Run it again with more --budget, or with none."


@dataclass(frozen=True, slots=True)
class Terms:
    """None takes the value from `etude.toml`."""

    max_loss: float | None = None
    budget: int | None = None
    minutes: float | None = None
    recheck: int | None = None
    dry_run: bool = False
    seed: int = 0


def distill(context: ProjectContext, terms: Terms) -> Distilled:
    provider, max_loss = context.provider, override(context.config.distill, max_loss=terms.max_loss).max_loss
    teacher, names = _teacher(context), _methods(context)
    gate, parts = LossGate(context, teacher, max_loss), Parts.of(context)
    nothing = Distilled(teacher=teacher.model, max_loss=max_loss, paired=gate.paired)
    buyer = Buyer(context, teacher, terms.seed)
    with provider.budget.capped(terms.budget, free=_in_process(context, teacher)):
        order = buyer.order(parts, terms.budget, terms.recheck)
        if buyer.calls(order) and (too_few := gate.too_few(parts.dev)):
            return replace(nothing, advice=[too_few, f"Nothing was asked. {_MORE_ROWS}"])
        if terms.dry_run:
            work = Estimate.of(buyer.steps(order))
            return replace(nothing, teacher_calls=work.total, advice=[work.sentences(), "Nothing was called."])
        try:
            with provider.forecast.command(lambda: buyer.steps(order)):
                bought = buyer.buy(order)
            if len(bought.dev) < len(parts.dev) and (too_few := gate.too_few(bought.dev)):
                result = replace(nothing, advice=[f"The budget pays for a sample only. {too_few}", _AGAIN])
            else:
                settle_form(context, [*parts.rows, *parts.held_back])
                race = Race(context, Options(seed=terms.seed, minutes=terms.minutes), names)
                racing = partial(race.estimate, context.lineage.base, context.learnable, terms.seed)
                with provider.forecast.command(lambda: list(racing()), training=race.trains_weights):
                    result = _distill(context, gate, race, bought, nothing, terms.seed)
        except BudgetSpent as spent:
            result = replace(nothing, advice=[f"It stopped early: {spent}.", _AGAIN])
    return replace(result, teacher_calls=sum(one.calls for one in provider.budget.usage if one.model == teacher.model))


def _distill(
    context: ProjectContext, gate: LossGate, race: Race, parts: Parts, nothing: Distilled, seed: int
) -> Distilled:
    store, lineage, current = context.store, context.lineage, context.lineage.current()
    own, held_back = gradable(context, parts.rows), gradable(context, parts.held_back)
    if not (own and held_back):
        raise InputError("a race needs train tasks in two groups or more, with replies that [env] can grade by")
    held_out = [task for task in context.dealt if task.split != "train"]
    rows = with_fallbacks(context, own, [*held_out, *parts.held_back, *context.guards])
    tasks = {name: task_set(gradable(context, getattr(parts, name))) for name in ("held_back", "dev", "test")}
    settings = {"teacher": gate.teacher.model, "max_loss": gate.max_loss, "tasks": tasks | {"train": task_set(rows)}}
    settings |= {"grader": context.grader, "guards": task_set(context.guards), **race.identity}
    if answer := _answer_that_stands(context, settings, current):
        return replace(answer, self_agreement=self_agreement(context, [*parts.held_back, *parts.rows]))
    if too_few := gate.too_few(parts.dev):
        return replace(nothing, advice=[too_few, _MORE_ROWS])

    with store.runs.working_on(DISTILL, settings, context.progress.note) as run:
        probe_judge(context, rows)
        students = Students(context, gate, rows, parts.held_back, parts.dev)
        found = race.run_on(rows, held_back, seed, students.handled)
        result = replace(nothing, run=run, self_agreement=self_agreement(context, [*parts.held_back, *parts.rows]))
        result = replace(result, **found.standings.as_fields, over=current.id)
        if not (found.candidate and students.handled(found.candidate)):
            result = replace(result, advice=found.advice or [_saves_nothing(result)])
            store.runs.finish(run, result)
            return result
        policy, router = students.with_fallback(found.candidate)
        with context.provider.keeping_weights():
            dev, test = (gate.cases(policy.student, router, getattr(parts, name), name) for name in ("dev", "test"))
            verdict = gate.test(policy, router, dev, rows)
        result = _with_candidate(context, result, verdict, router, dev, test)
        objection = _objection(verdict) or _handles_less(context, gate, current, router, dev)

        with store.transaction():  # last, and in one step: until then, the same command resumes this run
            gate.record(verdict, parts.dev)
            promoted = not objection and lineage.promote(policy, over=current)
            advice = [] if promoted else objection or ["The current policy changed meanwhile. Run this again."]
            result = replace(result, promoted=promoted, advice=advice)
            may_mend = not promoted and any(case.student.outcome == "error" for case in dev)
            store.runs.finish(run, result, "stopped" if may_mend else "done")
    return result


def _teacher(context: ProjectContext) -> Policy:
    settings = context.provider.required_teacher("to name the model that is to be replaced")
    if settings.command:
        raise InputError("[teacher] is a command, which cannot answer in a student's place. Name a model")
    if context.provider.agent:
        raise InputError(
            "an [agent] makes several calls, and a student stands in for single replies. Use `etude improve`"
        )
    if runs_tools(context.environment, context.dealt[0]):
        raise InputError("this environment runs tools, and a student stands in for single replies. Use `etude improve`")
    return context.provider.policy(settings)


def _methods(context: ProjectContext) -> Sequence[str]:
    """A server gives no token probabilities, so only what runs in process can say how sure it is."""
    model, named = context.config.model, context.config.train.methods
    local = not (model.base_url or model.command)
    able = ("head", "references", "sft", "dpo", "grpo") if model.weights and not model.load_adapters else ("head",)
    usual = _STUDENTS if context.is_taught else (*_STUDENTS, "sft")
    if names := [name for name in named or usual if local or name.strip().lower() in able]:
        return names
    raise InputError("a student other than a head runs in process. Name a model with weights under [model]")


def _in_process(context: ProjectContext, teacher: Policy) -> set[str]:
    """The models whose calls a budget does not count."""
    config = context.config
    local = [table.name for table in (config.model, config.judge) if not (table.base_url or table.command)]
    return {*local, config.model.weights or ""} - {teacher.model, ""}


def _answer_that_stands(context: ProjectContext, settings: dict[str, object], current: Policy) -> Distilled | None:
    """That of the same command, unless the current policy has changed since."""
    run = context.store.runs.get(context.store.runs.id_of(DISTILL, settings))
    answer = stored_distillation(run) if run and run.status == "done" else None
    if answer and current.id == (answer.candidate if answer.promoted else answer.over):
        context.progress.note(f"Run {answer.run} has done this already.")
        return answer
    return None


def _with_candidate(
    context: ProjectContext, result: Distilled, verdict: GateResult, router: Router, dev: list[Case], test: list[Case]
) -> Distilled:
    on_dev, on_test = (Share.of(cases, router.rule.threshold) for cases in (dev, test))
    pace = next(rung.seconds_per_1000 for rung in result.ladder if rung.method == result.method)
    savings = Savings.of(context, dev, on_dev.handled or 0, pace)
    curve = tradeoff(test or dev)
    return replace(
        result, candidate=verdict.candidate, gate=verdict, dev=on_dev, test=on_test, tradeoff=curve, savings=savings
    )


def _saves_nothing(result: Distilled) -> str:
    return (
        f"No student can answer any share of the requests within a loss of {percent(result.max_loss)}, so dev was not "
        "used. Add rows, give more --minutes, or raise --max-loss. Requests must share their system text and tools."
    )


def _objection(verdict: GateResult) -> list[str]:
    if verdict.refusals or verdict.decision == "within the bound":
        return [refusal.reason for refusal in verdict.refusals]
    errors = f" {verdict.dev.errors} dev tasks met an error or lack the teacher's reply." * bool(verdict.dev.errors)
    return [f"Dev does not prove the bound.{errors} {_MORE_ROWS} Each further test is stricter."]


def _handles_less(
    context: ProjectContext, gate: LossGate, current: Policy, router: Router, dev: Sequence[Case]
) -> list[str]:
    """Than a current student whose proven bound is as tight."""
    tests = [one for one in context.store.gates.results(current.id) if one["decision"] == "within the bound"]
    if not (current.fallback and tests and tests[-1]["loss"]["max_loss"] <= gate.max_loss):
        return []
    if (old := Router.load(context.provider.learned.verified(current.fallback))).rule.teacher != router.rule.teacher:
        return []
    tasks: list[Task] = [case.task for case in dev]
    pairs = [
        Paired(new.task.group, before.is_handled(old.rule.threshold), new.is_handled(router.rule.threshold))
        for before, new in zip(gate.cases(current.student, old, tasks, "dev, before"), dev, strict=True)
    ]
    return (
        [f"The current policy, {current.id}, handles more of dev within that bound."] if loss_p(pairs) <= ALPHA else []
    )
