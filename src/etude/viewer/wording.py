"""Findings in plain words."""

from collections.abc import Iterable

from etude.core.attempts import Attempt, Cause, Finish
from etude.core.messages import Message
from etude.core.words import left_out, one_line, percent, points, room
from etude.evaluate.gate import GateResult
from etude.improve.distill.result import Distilled
from etude.improve.result import Improvement
from etude.store.runs import Run
from etude.store.tallies import Totals
from etude.store.tasks import StoredTask
from etude.viewer.overview import Learned

CAUSES: dict[Cause | None, tuple[str, str]] = {
    "wrong": ("Wrong", "The reply was read, and was not right."),
    "format": ("Format", "The grader could not find an answer in the reply."),
    "cut_off": ("Cut off", "The reply reached the limit on tokens or turns."),
    "crash": ("Crashed", "The agent's command failed on every try, by its own fault or its model server's."),
    "guard": ("Guard", "The reply did something that the environment forbids."),
    "timeout": ("Time-out", "The reply's code, or the agent, ran for too long."),
    None: ("Errors", "The machinery failed, not the model. These are in no rate, and a resumed run makes them again."),
}
ORIGINS = {
    "collected": "the model's own attempts",
    "repair": "references and repairs",
    "imported": "imported logs",
    "served": "served replies",
}
ENDINGS: dict[Finish, str] = {
    "length": "It was cut off at the limit on tokens.",
    "turns": "It was cut off at the limit on turns.",
    "failed": "The agent failed, on replies that the model had given it.",
    "timeout": "The agent ran out of time.",
}
_RAREST = 10_000


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def headline(result: Improvement) -> str:
    if result.candidate is None:
        return "Nothing was learned"
    fate, test = "Promoted" if result.promoted else "Not promoted" if result.gate else "Not gated", result.test
    tasks = counted(test.n, "test task") + left_out(test.errors)
    return f"{fate}: {percent(test.before)} to {percent(test.after)} on {tasks}" if test.n else fate


def distilled(result: Distilled) -> str:
    return f"A student of {result.teacher} was {'promoted' if result.promoted else 'not promoted'}"


def passes(totals: Totals) -> str:
    attempts, rate = counted(totals.attempts, "attempt"), percent(totals.first_attempt_rate)
    if totals.samples == totals.attempts:
        return f"{attempts}, {rate} passed"
    if not totals.samples:
        return attempts
    return f"{attempts}. Of {counted(totals.samples, 'graded first attempt')}, {rate} passed"


def decision(gate: GateResult) -> str:
    if gate.refusals:
        return "The candidate won on dev, but was refused."
    return {
        "better": "The candidate is better than its baseline.",
        "worse": "The candidate is worse than its baseline.",
        "within the bound": "The student's loss is within its bound.",
        "not enough evidence": "The gate cannot tell the candidate from its baseline.",
    }[gate.decision]


def evidence(gate: GateResult) -> str:
    if gate.loss:
        return f"The student handles {percent(gate.loss.handled)} of dev. {gate.loss.sentence()}"
    dev, said = gate.dev, []
    if dev.before is not None and dev.after is not None:
        low, high = map(points, dev.interval)
        said.append(
            f"Of {counted(dev.n, 'dev task')} it fixed {len(dev.fixed)} and broke {len(dev.broken)}: "
            f"{points(dev.after - dev.before)} points, and with {100 * dev.confidence:.3g}% confidence between {low} "
            f"and {high}."
        )
    if scores := dev.scores:
        low, high = map(points, scores.interval)
        said.append(
            f"The test is on the mean score, which went from {percent(scores.before)} to {percent(scores.after)}: "
            f"a change of between {low} and {high} points."
        )
    if one_sided := dev.errors - dev.both_erred:
        said.append(f"{counted(one_sided, 'task')} met an error, which counts against the candidate.")
    if dev.both_erred:
        said.append(f"Left out: {counted(dev.both_erred, 'task')} on which both met an error.")
    if gate.decision != "worse":
        said.append(
            f"A candidate that is no better would do this well {_how_often(gate.p_value)}; the gate accepts "
            f"{_how_often(gate.alpha)}."
        )
    if gate.number > 1:
        said.append(f"This is test {gate.number} against that baseline, and each is stricter than the last.")
    for name, sides in gate.guards.items():
        said.append(f"In the guard {name} it fixed {len(sides.fixed)} and broke {len(sides.broken)}.")
    if gate.max_tokens:
        said.append(room(gate.max_tokens))
    return " ".join(said)


def standing(candidate: Learned) -> str:
    if (promotion := candidate.promotion) is None:
        return "built on" if candidate.built_on else "not promoted"
    state = "rolled back" if promotion.rolled_back else "current" if candidate.current else "superseded"
    return state if promotion.proven else f"{state}, unproven"


def title(run: Run) -> str:
    return run.name or (f"{run.kind} on {tasks}" if (tasks := tasks_of(run)) else run.kind)


def tasks_of(run: Run) -> str | None:
    """Its file or its split."""
    named: str | None = run.settings.get("file") or run.settings.get("split")
    return None if named == str(None) else named


def name(task: StoredTask, width: int = 100) -> str:
    return one_line(task.text or task.id or "No task", width)


def speaker(message: Message) -> str:
    if message.role == "user" and message.speaker == "environment":
        return "environment"
    return "tool result" if message.role == "tool" else message.role


def question(attempt: Attempt) -> str:
    """The last thing that a person asked."""
    prompt = attempt.transcript.prompt
    return next((message.text for message in reversed(prompt) if message.speaker == "human"), "")


def as_text(messages: Iterable[Message]) -> str:
    """Turns as one text, for a diff."""
    parts = []
    for message in messages:
        label = "" if message.role == "assistant" else f"[{speaker(message)}] "
        parts += [message.reasoning and f"[reasoning] {message.reasoning}", message.text and label + message.text]
        parts += [f"[call] {call.name}({call.arguments})" for call in message.tool_calls]
    return "\n".join(filter(None, parts))


def _how_often(chance: float) -> str:
    if chance < 1 / _RAREST:
        return f"less than 1 time in {_RAREST:,}"
    return f"1 time in {round(1 / chance):,}" if chance <= 0.1 else f"{round(100 * chance)} times in 100"
