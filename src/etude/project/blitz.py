"""Taking over a blitz-cli database. Importing it again adds only what is new."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from etude.core.attempts import Attempt, Transcript
from etude.core.hashing import digest
from etude.core.messages import Message
from etude.core.pairs import Pair
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.store.blitz import Blitz, BlitzItem, BlitzPair, open_blitz
from etude.store.store import Store

BLITZ = "blitz"


@dataclass(slots=True)
class BlitzImport:
    """The counts are of the file; `added` has those that were new to the project."""

    runs: list[str] = field(default_factory=list)
    attempts: int = 0
    pairs: int = 0
    queued: int = 0
    added: dict[str, int] = field(default_factory=lambda: dict.fromkeys(("attempts", "pairs", "queued"), 0))
    left_out: dict[str, int] = field(default_factory=Counter)
    """Pairs, by reason."""


def import_blitz(store: Store, path: Path, progress: Progress) -> BlitzImport:
    """All of the file, or nothing."""
    result, ids = BlitzImport(), dict[int, str]()
    with open_blitz(path.expanduser()) as blitz, store.transaction():
        for settings, policy in blitz.runs():
            store.policies.add(policy)
            with store.runs.working_on(BLITZ, {"policy": policy.id, BLITZ: settings}, progress.note) as run:
                result.runs.append(run)
                ids |= _import_attempts(store, blitz, settings["run_id"], run, policy, result)
                for item in blitz.queue(settings["run_id"]):
                    _import_item(store, run, item, result)
                store.runs.finish(run, store.tallies.totals(run))
        for pair in blitz.pairs():
            _import_pair(store, pair, ids, result)
    return result


def _import_attempts(
    store: Store, blitz: Blitz, run_id: str, run: str, policy: Policy, result: BlitzImport
) -> dict[int, str]:
    known, ids = {mark.id for mark in store.attempts.marks(run)}, {}
    for number, attempt, score in blitz.attempts(run_id, run, policy):
        ids[number] = attempt.id
        result.attempts += 1
        if attempt.id not in known:
            store.attempts.add(attempt)
            result.added["attempts"] += 1
        judged = store.scores.newest([attempt.id]).get(attempt.id)
        if score and (judged is None or judged.scorer == score.scorer):
            store.scores.add([score])
    return ids


def _import_item(store: Store, run: str, item: BlitzItem, result: BlitzImport) -> None:
    result.queued += 1
    result.added["queued"] += not list(store.repairs.items(run, item.task_id))
    store.repairs.add(run, item.task_id, digest(item.prompt), {"status": item.status, "source": item.source})
    tries = store.attempts.of_task(item.task_id, [run])
    if item.solution and not any(
        one.origin == "repair" and one.transcript.turns[0].text == item.solution for one in tries
    ):
        transcript = Transcript(item.prompt, (Message("assistant", item.solution),))
        chain = -1 - sum(one.origin == "repair" for one in tries)  # apart from any sample that the run may yet get
        store.attempts.add(Attempt(run, item.task_id, digest(item.prompt), None, chain, 0, transcript, None, "repair"))


def _import_pair(store: Store, theirs: BlitzPair, ids: dict[int, str], result: BlitzImport) -> None:
    """A review that was made here stands."""
    result.pairs += 1
    if not {theirs.chosen, theirs.rejected} <= ids.keys():
        result.left_out["with an attempt that the file lacks"] += 1
        return
    chosen, rejected = (store.attempts.get(ids[number]) for number in (theirs.chosen, theirs.rejected))
    if chosen.outcome != "pass" or chosen.transcript.prompt != rejected.transcript.prompt:
        result.left_out["whose chosen attempt failed, or had another prompt"] += 1
        return
    pair = Pair(chosen, rejected, theirs.kind, theirs.status, theirs.notes)
    if store.pairs.add(pair):
        result.added["pairs"] += 1
    elif store.pairs.find(pair.id).status == "pending":
        store.pairs.set_status(pair.id, pair.status)
