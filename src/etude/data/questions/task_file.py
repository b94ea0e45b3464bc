"""Writing a task file from a corpus. It needs no `etude.toml` if the teacher is named."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean

from etude.core.errors import InputError
from etude.core.hashing import short_id
from etude.core.progress import Progress
from etude.core.sampling import Usage
from etude.core.settings import checked
from etude.core.statistics import ENOUGH_GROUPS
from etude.core.tasks import SPLITS, Split
from etude.corpus.chunks import document_of
from etude.corpus.corpora import Corpora
from etude.corpus.corpus import Corpus
from etude.data.questions.teacher import Teacher
from etude.data.questions.writing import (
    SHORTEST,
    TRIES_PER_CHUNK,
    TRIES_PER_QUESTION,
    Kept,
    QuestionSettings,
    Reason,
    Stop,
    Topic,
    Writing,
    most_calls,
    most_tokens,
    topics,
)
from etude.files.cache import source_digest
from etude.files.writing import STATE, write_text
from etude.models.provider import ModelProvider
from etude.models.settings import ModelSettings
from etude.models.spending import Call, Step
from etude.net.event_loops import complete
from etude.project.config import FILE, Config, read_config
from etude.store.store import Store
from etude.tasks.settings import SplitSettings

_SAMPLED = 100


@dataclass(frozen=True, slots=True)
class Written:
    path: str | None
    """None where no question was kept."""
    teacher: str
    questions: int
    multi_hop: int
    splits: Mapping[Split, int]
    tried: int
    dropped: Mapping[Reason, int]
    errors: int
    stopped: Stop
    tokens: int
    """What counts against the budget: resumed work too, and a guess where the engine gives no count."""
    model_calls: int
    """Made by this invocation."""
    usage: list[Usage]


@dataclass(frozen=True, slots=True)
class Estimate:
    tries: int
    most_tries: int
    estimated_tokens: int

    def __str__(self) -> str:
        return (
            f"{self.tries:,} tries take up to about {self.estimated_tokens:,} of the teacher's tokens. A dropped "
            f"question costs another try, up to {self.most_tries:,} in all; --budget sets a limit."
        )


class Questions:
    """Making one calls no model. `options` are those of `QuestionSettings`."""

    def __init__(self, folder: Path, name: str, progress: Progress, **options: object) -> None:
        self._folder, self._progress = folder.expanduser().resolve(), progress
        self._state = self._folder / STATE / "questions"
        self._settings = settings = checked(QuestionSettings, **options)
        self._corpus = Corpora(self._folder).open(name)
        self._config = read_config(self._folder) if (self._folder / FILE).is_file() else None
        self._splits = _deal(self._folder, self._corpus, self._config)
        self._sampled = list(islice(self._topics(), _SAMPLED))
        costs = [most_tokens(topic, settings.max_tokens) for topic in self._sampled]
        if not costs:
            raise InputError(f"the corpus has no chunk of {SHORTEST} characters to ask about. Ingest more documents")
        most = min(TRIES_PER_QUESTION * settings.count, TRIES_PER_CHUNK * self._corpus.info.chunks)
        tries = min(settings.count, most)
        self.estimate = Estimate(tries, most, round(tries * mean(costs)))
        if (on_dev := Counter(self._splits.values())["dev"]) < ENOUGH_GROUPS:
            progress.warn(
                f"Splits go by document, and dev gets {on_dev} of {len(self._splits)}. With fewer than {ENOUGH_GROUPS} "
                "the gate can prove little. Add documents, or split large ones into several files."
            )

    def write(self, out: Path | None, named: Mapping[str, str | None]) -> Written:
        """`named` may hold the `name`, `base_url` and `api_key_env` of a teacher other than that of `etude.toml`."""
        table, path = _teacher(named, self._config), self._destination(out)
        provider = ModelProvider(table, None, self._folder, self._progress)
        with provider.forecast.command(list):
            teacher, writing, stopped = complete(self._ask(provider))
        if kept := writing.kept:
            self._save(path, "".join(_row(one, table.name) for one in kept))
        splits = Counter(one.topic.split for one in kept)
        return Written(
            path=str(path) if kept else None,
            teacher=table.name,
            questions=len(kept),
            multi_hop=sum(len(one.topic.chunks) > 1 for one in kept),
            splits={split: splits[split] for split in SPLITS},
            tried=writing.tried,
            dropped=writing.dropped,
            errors=len(writing.errors),
            stopped=stopped,
            tokens=teacher.tokens,
            model_calls=provider.budget.calls,
            usage=provider.budget.usage,
        )

    async def _ask(self, provider: ModelProvider) -> tuple[Teacher, Writing, Stop]:
        policy = provider.policy(provider.model)
        journal = self._state / f"replies-1-{short_id(policy, provider.request_options(policy))}.jsonl"
        async with provider.open(policy) as model:
            teacher = Teacher(model, journal, self._settings.max_tokens)
            writing = Writing(self._corpus, teacher, self._settings)
            with self._progress.bar("questions", self._settings.count) as advance:
                stopped = await writing.run(self._topics(), advance, partial(self._announce, provider, teacher))
        return teacher, writing, stopped

    def _announce(self, provider: ModelProvider, teacher: Teacher, tries: int) -> None:
        """As if each try reached the last filter, and was kept."""
        settings, estimate = self._settings, self.estimate
        each, tokens = mean(map(most_calls, self._sampled)), estimate.estimated_tokens / estimate.tries
        most = estimate.most_tries
        if settings.budget:
            tries = min(tries, math.ceil((settings.budget - teacher.tokens) / tokens))
        call = Call(provider.model, round(tokens / each) - settings.max_tokens, settings.max_tokens)
        calls, possible = round(min(tries, most) * each), 0 if settings.budget else round(max(0, most - tries) * each)
        provider.forecast.begin("questions", lambda: [Step("questions", calls, [call], possible=possible)])

    def _topics(self) -> Iterator[Topic]:
        return topics(self._corpus, self._splits, self._settings)

    def _destination(self, out: Path | None) -> Path:
        """Only a file that is still as this command wrote it may be replaced."""
        path = out or self._folder / (self._config.tasks.path if self._config else "tasks.jsonl")
        if path.suffix.lower() != ".jsonl":
            raise InputError(f"questions are written as JSON Lines, which {path} is not. Name a .jsonl file with --out")
        if path.exists() and not (path.is_file() and (self._state / "written" / source_digest(path)).exists()):
            raise InputError(f"{path} holds work of your own, and Etude will not overwrite it. Name another with --out")
        return path

    def _save(self, path: Path, text: str) -> None:
        self._destination(path)  # it may have been edited while the teacher worked
        write_text(self._state / "written" / hashlib.sha256(text.encode()).hexdigest(), "")
        write_text(path, text)


def _teacher(named: Mapping[str, str | None], config: Config | None) -> ModelSettings:
    if named.get("name"):
        return checked(ModelSettings, **named)
    if config is None or any(named.values()):
        raise InputError(f"name the teacher with --model (and --base-url, for a server), or under [teacher] in {FILE}")
    return config.teacher or config.model


def _deal(folder: Path, corpus: Corpus, config: Config | None) -> dict[str, Split]:
    """Each document's split, balanced by chunks. The store remembers it, so that adding documents moves none."""
    sizes = Counter(document_of(stamp.source) for stamp, size in corpus.stamps().items() for _ in range(size))
    shares = (config.tasks.splits if config else SplitSettings()).shares()
    with closing(Store(folder / STATE)) as store:
        return store.groups.assign(sizes, shares)


def _row(kept: Kept, teacher: str) -> str:
    chunks = kept.topic.chunks
    row = {
        "id": short_id(kept.question),
        "prompt": kept.question.text,
        "reference": kept.question.answer,
        "sources": list(dict.fromkeys(chunk.source for chunk in chunks)),
        "chunks": [chunk.id for chunk in chunks],
        "kind": "multi-hop" if len(chunks) > 1 else "lookup",
        "group": document_of(chunks[0].source),
        "split": kept.topic.split,
        "origin": "model-written",
        "teacher": teacher,
    }
    return json.dumps(row, ensure_ascii=False) + "\n"
