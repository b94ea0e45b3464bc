"""Conversations from logs, stored as attempts.

All imports under one name go to one run. What it already holds takes part in the search for duplicates, so the same
logs add nothing, wherever they lie now, and a conversation that has grown takes the place of its beginning.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from etude.clean.duplicates import first_reply, links
from etude.core.attempts import Attempt, Transcript, Verdict
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.core.settings import Settings
from etude.core.tasks import SPLITS, Split
from etude.files.state import STATE
from etude.ingest.settings import SplitSettings
from etude.logs.conversation import Conversation, as_sent, split_group
from etude.logs.loader import load
from etude.logs.settings import ReadSettings
from etude.logs.summary import Inspection
from etude.project.config import FILE, read_config
from etude.store.store import Store

IMPORT = "import"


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
    shares = read_config(folder).tasks.splits if (folder / FILE).is_file() else SplitSettings()
    with (
        closing(Store(folder / STATE)) as store,
        store.runs.working_on(IMPORT, settings.hashed("name pass_reward"), progress.note) as run,
    ):
        shelf = _Shelf(store, run, settings.pass_reward)
        with load(files, reading, progress, known=shelf.conversations()) as loaded:
            outcomes = Counter(map(shelf.put, loaded.conversations()))
        splits, totals = split_conversations(store, run, shares), store.tallies.totals(run)
        sizes = Counter(splits[mark.task_id] for mark in store.attempts.marks(run))
        imported = Imported(
            *(run, loaded.inspection, outcomes.pop("added", 0), outcomes.pop("grown", 0), dict(outcomes)),
            *(totals.attempts, totals.passed, totals.failed, {split: sizes[split] for split in SPLITS}),
        )
        store.runs.finish(run, {key: getattr(imported, key) for key in ("attempts", "passed", "failed", "splits")})
    return imported


def split_conversations(store: Store, run: str, shares: SplitSettings) -> dict[str, Split]:
    """By task id, which for an imported attempt names its group."""
    return store.groups.assign(Counter(mark.task_id for mark in store.attempts.marks(run)), shares.shares())


@dataclass(slots=True)
class _Shelf:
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
