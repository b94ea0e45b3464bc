"""The gate's other question: does a student with a fallback lose at most so much against its teacher?

No teacher is asked here. Its stored replies take the student's place wherever the fallback's rule says so.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from etude.core.attempts import Attempt, Verdict
from etude.core.hashing import digest
from etude.core.loss import Losses, effective_size, rows_needed
from etude.core.policy import Policy
from etude.core.statistics import Decision, Paired
from etude.core.tasks import Task, task_set
from etude.core.words import percent
from etude.evaluate.comparison import SideBySide
from etude.evaluate.floor import floors
from etude.evaluate.gate import GateResult, Loss, Refusal, holds_guard
from etude.evaluate.tries import Tries, level
from etude.models.encoder import Vectors, question_of
from etude.models.fallback import Router, Rule
from etude.project.context import ProjectContext
from etude.project.splits import by_file
from etude.rollout.grading import play
from etude.store.policies import Trial
from etude.store.runs import ROUTED

_NO_REPLY = Verdict.error("the teacher gave no reply to grade by")


@dataclass(frozen=True, slots=True)
class Case:
    """One task, as the student and as the teacher did it."""

    task: Task
    student: Attempt
    teacher: Attempt
    confidence: float | None
    """The student's own. None where no threshold would let it answer."""

    @property
    def gain(self) -> float:
        """If the student answers. An error on either side counts against it."""
        return Paired(self.task.group, _result(self.teacher), _result(self.student) or 0).least_gain

    def is_handled(self, threshold: float) -> bool:
        return self.confidence is not None and self.confidence >= threshold


class LossGate:
    def __init__(self, context: ProjectContext, teacher: Policy, max_loss: float) -> None:
        self._context, self.teacher, self.max_loss, self.paired = context, teacher, max_loss, not context.is_taught
        self._vectors: dict[tuple[object, str], Vectors] = {}

    def alpha(self, dev: Sequence[Task]) -> float:
        """Of the next test. All students of one teacher count as tries against it."""
        return level(Tries(self._context.collector, self.teacher, dev).next_number())

    def too_few(self, dev: Sequence[Task]) -> str | None:
        """Why not even a student that loses nothing could pass."""
        alpha, size = self.alpha(dev), effective_size(task.group for task in dev)
        least, usual = (rows_needed(self.max_loss, alpha, self.paired, share) for share in (0, 0.5))
        if size >= least:
            return None
        alike = f", which count as {size:.0f}, since a group's tasks are alike" if size < len(dev) - 0.5 else ""
        return (
            f"Dev has {len(dev):,} tasks{alike}. To prove a loss of at most {percent(self.max_loss)} it needs "
            f"{least:,} even if the student never errs, and {usual:,} if it loses half of that."
        )

    def cases(self, student: Policy, router: Router, tasks: Sequence[Task], label: str) -> list[Case]:
        """A task whose reference the teacher failed to give is asked too, and lost if the student answers it."""
        context, gradable = self._context, [self._gradable[task.id] for task in tasks if task.id in self._gradable]
        plan, rest = context.config.gate.plan(context.config.collect), [t for t in tasks if t.id not in self._gradable]
        made: dict[str | None, Attempt] = {}
        for collector, some in ((context.collector, gradable), (context.collector.ungraded(), rest)):
            if some:
                run = collector.collect("eval", student, some, plan, label).run
                made |= {one.task_id: one for one in context.store.attempts.of_run(run)}
        for task in (task for task in rest if made[task.id].outcome == "pass"):
            made[task.id] = replace(made[task.id], verdict=Verdict.failed(_NO_REPLY.feedback))

        cases = []
        for task, vector in zip(tasks, self.embed(router, tasks), strict=True):
            request, own = context.teachers_replies.request(task), made[task.id]
            speaks = not router.objection(request.prompt, request.tools, vector)
            confidence = _confidence(router.rule, own) if speaks else None
            cases.append(Case(task, own, self._teachers(task, own), confidence))
        return cases

    def embed(self, router: Router, tasks: Sequence[Task]) -> list[Vectors]:
        keys = [(router.encoder, question_of(self._context.teachers_replies.request(task).prompt)) for task in tasks]
        if owed := [key for key in dict.fromkeys(keys) if key not in self._vectors]:
            self._vectors.update(zip(owed, router.encoder.embed([question for _, question in owed]), strict=True))
        return [self._vectors[key] for key in keys]

    def test(self, policy: Policy, router: Router, dev: Sequence[Case], train: Sequence[Task]) -> GateResult:
        """It counts as a try only once it has been recorded."""
        context, tasks, threshold = self._context, [case.task for case in dev], router.rule.threshold
        number = Tries(context.collector, self.teacher, tasks).next_number()
        losses = Losses.of([(case.task.group, case.gain * case.is_handled(threshold)) for case in dev], self.paired)
        handled = fmean(case.is_handled(threshold) for case in dev)
        alpha, p_value = level(number), losses.p_value(self.max_loss)
        loss = Loss(self.max_loss, losses.net, losses.bound(alpha), handled, self.paired)
        guards, refusals = {}, []
        if p_value <= alpha:
            refusals.append(self._beats_floor(loss, dev, train))
            for name, guard in by_file(context.config, context.guards).items():
                sides = self.sides(policy, threshold, self.cases(policy.student, router, guard, name))
                guards[name] = sides.comparison(0.95)
                refusals.append(holds_guard(name, sides, "pass"))
        decision: Decision = "within the bound" if p_value <= alpha and not any(refusals) else "not enough evidence"
        test = (decision, p_value, alpha, number, self.sides(policy, threshold, dev).comparison(1 - 2 * alpha))
        found = GateResult(self.teacher.id, policy.id, *test, context.environment.judged)
        return replace(found, guards=guards, refusals=[one for one in refusals if one], loss=loss)

    def record(self, result: GateResult, dev: Sequence[Task]) -> None:
        trial = Trial(result.baseline, result.candidate, task_set(dev), *result.dev.runs)
        self._context.store.gates.record(trial, result.number, result.decision, result)

    def sides(self, policy: Policy, threshold: float, cases: Sequence[Case]) -> SideBySide:
        """The teacher beside the policy, as two stored runs. They are copies, so they have no token counts."""
        store, tasks, runs = self._context.store, [case.task for case in cases], []
        routed = [case.student if case.is_handled(threshold) else case.teacher for case in cases]
        for side, attempts in ((self.teacher, [case.teacher for case in cases]), (policy, routed)):
            store.policies.add(side)
            content = digest([(one.task_digest, one.transcript.written, one.outcome) for one in attempts])
            settings = {"policy": side.id, "split": tasks[0].split, "attempts": content}
            with store.runs.working_on(ROUTED, settings, self._context.progress.note) as run:
                store.attempts.put(_copy(one, run, side) for one in attempts)
                store.runs.finish(run, None)
            runs.append(run)
        return SideBySide.stored(store, runs, tasks)

    @cached_property
    def _gradable(self) -> Mapping[str, Task]:
        return {task.id: task for task in (*self._context.tasks, *self._context.guards)}

    def _teachers(self, task: Task, like: Attempt) -> Attempt:
        """Its reply is graded only against a reference that is not its own."""
        context, is_guard = self._context, task.split is None
        said = context.teachers_replies.stored(task) if is_guard else context.teachers_replies.to(task)
        transcript = replace(context.teachers_replies.request(task), turns=tuple(said[:1]))
        verdict = Verdict.passed() if said and task.id in self._gradable else _NO_REPLY
        if said and (self.paired or is_guard):
            transcript, verdict = play(context.environment, task, said[:1])
        return replace(like, transcript=transcript, verdict=verdict)

    def _beats_floor(self, loss: Loss, dev: Sequence[Case], train: Sequence[Task]) -> Refusal | None:
        """Anything at all stays within the bound on a small enough share, so the share itself must be earned."""
        graded = [case for case in dev if case.task.id in self._gradable]
        tasks, teachers = (
            [self._gradable[case.task.id] for case in graded],
            [_result(one.teacher) or 0 for one in graded],
        )
        found = floors(self._context.environment, train, tasks, "pass")
        rate, name = max(((fmean(one.scores), one.policy) for one in found), default=(0, "answering at random"))
        if loss.bound < loss.handled * (fmean(teachers) - rate):
            return None
        return Refusal(
            "commonest",
            f"The student handles {percent(loss.handled)} of dev, and {name} on as many requests might lose no more. "
            "Add train rows, or raise --max-loss.",
        )


def _result(attempt: Attempt) -> float | None:
    return None if attempt.outcome == "error" else float(attempt.outcome == "pass")


def _confidence(rule: Rule, attempt: Attempt) -> float | None:
    """An attempt that broke might have been sure, and wrong."""
    made = attempt.transcript
    if made.finish == "error" or not made.turns:
        return 1.0
    unsure = replace(rule, threshold=0).doubt(made.turns[-1], made.cut_off, made.confidence, bool(made.tools))
    return None if unsure else made.confidence


def _copy(attempt: Attempt, run: str, policy: Policy) -> Attempt:
    transcript = replace(attempt.transcript, prompt_tokens=None, completion_tokens=None)
    return replace(attempt, run=run, policy=policy.id, transcript=transcript)
