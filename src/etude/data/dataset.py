"""Writing pairs to a file that a trainer reads, with a card and the source of every row beside it.

To add a format, write a function and list it in `FORMATS`.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from etude.core.attempts import Attempt, Pair
from etude.core.conversations import counterparts
from etude.core.errors import InputError
from etude.core.messages import Message, for_template, to_chat
from etude.core.words import literal
from etude.data.pairs import PairFilter, renew, why_not_exported
from etude.data.repairs import stored_solutions
from etude.data.targets import verified_targets
from etude.data.trainable import Trainable
from etude.files.writing import STATE, refuse_existing, write_text, writing
from etude.project.context import ProjectContext

Row = tuple[dict[str, Any], Sequence[Attempt]]
"""A line of the file, and the attempts that it shows."""


class Unwritable(Exception):
    """The format has no way to hold the pair. The message says what about it."""


@dataclass(slots=True)
class Exported:
    file: str
    card: str
    sources: str
    """A line for each row, in the same order, that names its task, attempts and pair."""
    format: str
    rows: int = 0
    kinds: dict[str, int] = field(default_factory=Counter)
    statuses: dict[str, int] = field(default_factory=Counter)
    origins: dict[str, int] = field(default_factory=Counter)
    policies: dict[str, int] = field(default_factory=Counter)
    runs: dict[str, int] = field(default_factory=Counter)
    left_out: dict[str, int] = field(default_factory=Counter)
    """Pairs, by reason."""

    def count(self, attempt: Attempt, pair: Pair | None) -> None:
        self.rows += 1
        self.origins[attempt.origin] += 1
        self.policies[attempt.policy or "none"] += 1
        self.runs[attempt.run] += 1
        if pair:
            self.kinds[pair.kind] += 1
            self.statuses[pair.status] += 1


def export_pairs(
    context: ProjectContext,
    path: Path,
    format: str,
    wanted: PairFilter,
    *,
    repairs: bool,
    unpaired: bool,
    overwrite: bool,
) -> Exported:
    """`repairs` and `unpaired` add targets that are in no pair to the format `sft`."""
    format, path = format.strip().lower(), path.expanduser().resolve()
    if format not in FORMATS:
        raise InputError(f"a format is one of {', '.join(FORMATS)}, not {format!r}")
    if unpaired and format != "sft":
        raise InputError("passes without a pair fit only the format sft")
    _refuse_own_files(context, path)
    result = Exported(str(path), f"{path}.card.md", f"{path}.sources", format)
    if not overwrite:
        refuse_existing(path, Path(result.card), Path(result.sources))
    trainable = Trainable(context)
    regraded = renew(context, trainable)
    rows = [_from_pairs(context, trainable, format, wanted, result)]
    if format == "sft":
        runs = [regraded.get(run, run) for run in wanted.runs]
        alone = _in_no_pair(context, trainable, runs, repairs, unpaired)
        rows.append((row, None) for one in alone for row in _targets(one))
    with writing(path) as file, writing(Path(result.sources)) as sources:
        for (line, attempts), pair in (row for part in rows for row in part):
            file.write(json.dumps(line, ensure_ascii=False) + "\n")
            source = {"task_id": attempts[0].task_id, "attempts": [attempt.id for attempt in attempts]}
            sources.write(json.dumps(source | ({"pair": pair.id, "kind": pair.kind} if pair else {})) + "\n")
            result.count(attempts[0], pair)
    write_text(Path(result.card), "\n".join(_card(context, result)) + "\n")
    return result


def _by_conversation(write: Callable[[Pair], Iterator[Row]]) -> Callable[[Pair], Iterator[Row]]:
    """An agent's two attempts give a row for each conversation in which they answered the same differently."""

    def rows(pair: Pair) -> Iterator[Row]:
        if not (sides := list(counterparts(pair.chosen.transcript, pair.rejected.transcript))):
            raise Unwritable("differ only in conversations that the other attempt did not have")
        for better, worse in sides:
            yield from write(Pair(replace(pair.chosen, transcript=better), replace(pair.rejected, transcript=worse)))

    return rows


def _trl(pair: Pair) -> Iterator[Row]:
    yield _asked(pair.chosen) | {"chosen": _turns(pair.chosen), "rejected": _turns(pair.rejected)}, _both(pair)


def _dpo_jsonl(pair: Pair) -> Iterator[Row]:
    chosen, rejected = _plain_replies(pair)
    yield {"prompt": _asked(pair.chosen)["prompt"], "chosen": chosen, "rejected": rejected}, _both(pair)


def _openai(pair: Pair) -> Iterator[Row]:
    asked = pair.chosen.transcript
    given = {"messages": [to_chat(message) for message in asked.prompt]} | _tools(pair.chosen)
    chosen, rejected = ([to_chat(_only_turn(side))] for side in _both(pair))
    if chosen == rejected:
        raise Unwritable("differ only in reasoning")
    yield {"input": given, "preferred_output": chosen, "non_preferred_output": rejected}, _both(pair)


def _sharegpt(pair: Pair) -> Iterator[Row]:
    chosen, rejected = ({"from": "gpt", "value": text} for text in _plain_replies(pair))
    speakers = {"system": "system", "user": "human", "assistant": "gpt", "tool": "observation"}
    said = [{"from": speakers[message.role], "value": message.text} for message in pair.chosen.transcript.prompt]
    yield {"conversations": said, "chosen": chosen, "rejected": rejected}, _both(pair)


def _kto(pair: Pair) -> Iterator[Row]:
    """A pass that a judge ranked lower is no bad example, so it gives no row."""
    for side in _both(pair):
        if side is pair.chosen or side.outcome == "fail":
            yield from ((line | {"label": side is pair.chosen}, shown) for line, shown in _targets(side))


def _sft(pair: Pair) -> Iterator[Row]:
    return _targets(pair.chosen)


def _targets(attempt: Attempt) -> Iterator[Row]:
    """Prompt and completion apart, so that a failed reply inside a retry's prompt carries no loss."""
    for one in (replace(attempt, transcript=conversation) for conversation in attempt.transcript.as_sampled):
        yield _asked(one) | {"completion": _turns(one)}, [attempt]


FORMATS: dict[str, Callable[[Pair], Iterator[Row]]] = {
    "trl": _by_conversation(_trl),
    "dpo-jsonl": _by_conversation(_dpo_jsonl),
    "openai": _by_conversation(_openai),
    "sharegpt": _by_conversation(_sharegpt),
    "kto": _kto,
    "sft": _sft,
}


def _both(pair: Pair) -> tuple[Attempt, Attempt]:
    return pair.chosen, pair.rejected


def _asked(attempt: Attempt) -> dict[str, Any]:
    return {"prompt": list(for_template(attempt.transcript.prompt))} | _tools(attempt)


def _tools(attempt: Attempt) -> dict[str, Any]:
    return {"tools": [tool.to_chat() for tool in attempt.transcript.tools]} if attempt.transcript.tools else {}


def _turns(attempt: Attempt) -> list[dict[str, Any]]:
    return list(for_template(attempt.transcript.turns))


def _only_turn(attempt: Attempt) -> Message:
    if len(attempt.transcript.turns) != 1:
        raise Unwritable("have several turns")
    return attempt.transcript.turns[0]


def _plain_replies(pair: Pair) -> list[str]:
    replies, asked = [_only_turn(side) for side in _both(pair)], pair.chosen.transcript
    if asked.tools or any(message.tool_calls for message in (*asked.prompt, *replies)):
        raise Unwritable("use tools")
    return [f"<think>\n{one.reasoning}\n</think>\n\n{one.text}" if one.reasoning else one.text for one in replies]


def _refuse_own_files(context: ProjectContext, path: Path) -> None:
    own = [context.folder / "etude.toml", context.folder / context.config.tasks.path] if context.configured else []
    if path.is_dir() or path.is_relative_to(context.folder / STATE) or path in [file.resolve() for file in own]:
        raise InputError(f"{path} is a folder or one of the project's own files. Name another file")


def _from_pairs(
    context: ProjectContext, trainable: Trainable, format: str, wanted: PairFilter, result: Exported
) -> Iterator[tuple[Row, Pair | None]]:
    for _, pairs in groupby(wanted.pairs(context.store), key=lambda pair: pair.chosen.task_id):
        lines = []  # an attempt can be in several of a task's pairs, and some formats write the sides apart
        for pair in pairs:
            if unfit := why_not_exported(context.store, trainable, pair):
                result.left_out[unfit] += 1
                continue
            try:
                for row in FORMATS[format](pair):
                    if row[0] not in lines:
                        lines.append(row[0])
                        yield row, pair
            except Unwritable as reason:
                result.left_out[f"{reason}, which {format} cannot hold"] += 1


def _in_no_pair(
    context: ProjectContext, trainable: Trainable, runs: Sequence[str], repairs: bool, unpaired: bool
) -> Iterator[Attempt]:
    store = context.store
    if repairs and context.configured:
        queued = {item.task_id for item in store.repairs.items() if not runs or item.run in runs}
        solved = stored_solutions(
            context, [task for task in context.split("train", required=False) if task.id in queued]
        )
        usable = (one for one in solved if one.transcript.conversations or not context.config.agent)
        yield from (one for one in usable if one.task_id not in context.deal.withheld)
    runs = runs or [run.id for run in store.runs.all()]
    for task_id in store.attempts.task_ids(runs) if unpaired else ():
        if not store.pairs.of_task(task_id, context.grader if context.has_tasks else None):
            own = (one for one in store.attempts.of_task(task_id, runs) if one.origin != "repair")
            yield from verified_targets((one for one in own if not trainable.why_not(one)), per_task=1)


def _card(context: ProjectContext, result: Exported) -> Iterator[str]:
    name = Path(result.file).name
    yield f"# {literal(name)}\n"
    yield f"{result.rows} rows in the format `{result.format}`, written by Etude from train tasks."
    if context.configured:
        tasks = context.config.tasks
        yield f"The tasks are those of {literal(tasks.path)}, graded by the environment {literal(tasks.env)}."
    yield (
        "Every chosen reply passed its grader; for an imported one, that is its source's word. A `ranked` pair's order "
        "is a judge's opinion. A `retry` pair's chosen reply was written after feedback that its prompt does not show. "
        f"Line n of {literal(name + '.sources')} names the task and the attempts of row n."
    )
    models = {
        stored.policy.id: f"{stored.policy.id}: {stored.policy.model}"
        + " with an adapter" * bool(stored.policy.adapter)
        for stored in context.store.policies.all()
    }
    tables = {
        "Kind of pair": result.kinds,
        "Status": result.statuses,
        "Origin": result.origins,
        "Policy": {models.get(policy, policy): rows for policy, rows in result.policies.items()},
        "Run": result.runs,
        "Pairs left out": result.left_out,
    }
    for title, counts in tables.items():
        if counts:
            yield f"\n## {title}\n"
            yield from (f"- {literal(key)}: {count}" for key, count in counts.items())
