"""Other programs' records as attempts: logs, and blitz-cli's databases. Importing again adds only what is new."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from etude.clean.duplicates import first_reply, links
from etude.core.attempts import Attempt, Pair, Transcript, Verdict
from etude.core.hashing import digest
from etude.core.messages import Message
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.settings import Settings
from etude.core.tasks import SPLITS, Split
from etude.files.writing import STATE
from etude.logs.conversation import Conversation, as_sent, split_group
from etude.logs.loader import load
from etude.logs.settings import ReadSettings
from etude.logs.summary import Inspection
from etude.project.config import FILE, read_config
from etude.store.blitz import Blitz, BlitzItem, BlitzPair, open_blitz
from etude.store.store import Store
from etude.tasks.settings import SplitSettings

IMPORT = "import"
BLITZ = "blitz"


class ImportSettings(Settings):
    name: str = "logs"
    pass_reward: float = 1


@dataclass(frozen=True, slots=True)
class Imported:
    """`attempts`, `passed`, `failed` and `splits` are totals of the run, earlier imports included."""

    run: str
    read: Inspection
    added: int
    grown: int
    left_out: dict[str, int]
    attempts: int
    passed: int
    failed: int
    splits: dict[Split, int]


def import_logs(
    files: Sequence[Path], folder: Path, reading: ReadSettings, settings: ImportSettings, progress: Progress
) -> Imported:
    """All imports under one name go to one run.

    What it holds takes part in the search for duplicates, so the same logs add nothing, wherever they lie now, and a
    conversation that has grown takes the place of its beginning.
    """
    shares = read_config(folder).tasks.splits if (folder / FILE).is_file() else SplitSettings()
    with (
        closing(Store(folder / STATE)) as store,
        store.runs.working_on(IMPORT, settings.hashed("name pass_reward"), progress.note) as run,
    ):
        importer = _Importer(store, run, settings.pass_reward)
        with load(files, reading, progress, known=importer.conversations()) as loaded:
            outcomes = Counter(map(importer.put, loaded.conversations()))
        splits, totals = split_conversations(store, run, shares), store.tallies.totals(run)
        sizes = Counter(splits[summary.task_id] for summary in store.attempts.summaries(run))
        imported = Imported(
            *(run, loaded.inspection, outcomes.pop("added", 0), outcomes.pop("grown", 0), dict(outcomes)),
            *(totals.attempts, totals.passed, totals.failed, {split: sizes[split] for split in SPLITS}),
        )
        store.runs.finish(run, {key: getattr(imported, key) for key in ("attempts", "passed", "failed", "splits")})
    return imported


def split_conversations(store: Store, run: str, shares: SplitSettings) -> dict[str, Split]:
    """By task id, which for an imported attempt names its group."""
    return store.groups.assign(Counter(summary.task_id for summary in store.attempts.summaries(run)), shares.shares())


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


@dataclass(slots=True)
class _Importer:
    """A run's conversations."""

    store: Store
    run: str
    pass_reward: float
    _stored: dict[int, tuple[str, str]] = field(default_factory=dict)
    """Each attempt's id and group, by the hash of its content."""
    _chains: Counter[str] = field(default_factory=Counter)

    def conversations(self) -> Iterator[Conversation]:
        for attempt in self.store.attempts.of_run(self.run):
            messages, group = attempt.transcript.prompt + attempt.transcript.turns, attempt.task_id or ""
            reward = attempt.verdict.rewards["reward"] if attempt.verdict else None
            self._stored[links(messages, reward)[-1]] = attempt.id, group
            self._chains[group] = attempt.chain + 1
            yield Conversation(messages, reward=reward)

    def put(self, conversation: Conversation) -> str:
        """Returns what became of it."""
        if (transcript := _transcript(conversation)) is None:
            return "ready_document" if conversation.ready else "no_reply"
        beginnings = links(conversation.messages, conversation.reward)
        earlier = [self._stored.pop(link) for link in beginnings if link in self._stored]
        group = earlier[0][1] if earlier else split_group(conversation)
        asked, verdict = digest(transcript.prompt), self._verdict(conversation)
        attempt = Attempt(self.run, group, asked, None, self._chains[group], 0, transcript, verdict, "imported")
        self._chains[group] += 1
        with self.store.transaction():
            for attempt_id, _ in earlier:
                self.store.attempts.remove(attempt_id)
            self.store.attempts.add(attempt)
        return "grown" if earlier else "added"

    def _verdict(self, conversation: Conversation) -> Verdict | None:
        if conversation.reward is None:
            return None
        judge = Verdict.passed if conversation.reward >= self.pass_reward else Verdict.failed
        return judge(rewards={"reward": conversation.reward}, details={"source": conversation.source})


def _transcript(conversation: Conversation) -> Transcript | None:
    messages = tuple(as_sent(conversation.messages))
    first = first_reply(messages)
    return None if first is None else Transcript(messages[:first], messages[first:], conversation.tools)


def _import_attempts(
    store: Store, blitz: Blitz, run_id: str, run: str, policy: Policy, result: BlitzImport
) -> dict[int, str]:
    known, ids = {summary.id for summary in store.attempts.summaries(run)}, {}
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
