"""Which policies the settings name, and the engine that runs each."""

import re
import shlex
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.sampling import Budget, Meter, Model
from etude.files.cache import Stage, StageCache, file_digest, source_digest
from etude.files.skills import Skills, read_skill
from etude.files.writing import STATE
from etude.models.agent import AgentProgram
from etude.models.artifacts import Adapters, Artifacts
from etude.models.command import Command
from etude.models.loading import Checkpoint, hub_revision, template_text
from etude.models.settings import AgentSettings, ModelSettings
from etude.models.spending import Forecast
from etude.models.wrappers import ConstrainedModel, MeteredModel, SkilledModel, TaggedTools, read_constraint

if TYPE_CHECKING:
    from etude.models.fallback import Rule
    from etude.models.local import LocalModel

_RICH_TEMPLATE = re.compile(r"tool|think|channel|\[INST\]|\[.text.\]", re.IGNORECASE)


class _Loaded:
    """Loads a model for each use, unless it has been told to keep the last one, and that is asked for again."""

    def __init__(self) -> None:
        self._keepers = 0
        self._last: tuple[object, LocalModel] | None = None

    @contextmanager
    def keeping(self) -> Iterator[None]:
        self._keepers += 1
        try:
            yield
        finally:
            self._keepers -= 1
            if not self._keepers:
                self._drop()

    @contextmanager
    def use(self, checkpoint: Checkpoint, memory_gb: float | None, exact: bool) -> Iterator["LocalModel"]:
        from etude.models.local import LocalModel

        if self._last and self._last[0] == (checkpoint, exact):
            (_, model), self._last = self._last, None
        else:
            self._drop()
            model = LocalModel.load(checkpoint, memory_gb, exact=exact)
        with self.keeping():
            try:
                yield model
            finally:
                model.stop()
                self._drop()
                self._last = (checkpoint, exact), model

    def _drop(self) -> None:
        if self._last:
            (_, model), self._last = self._last, None
            model.close()


@dataclass(frozen=True)
class ModelProvider:
    model: ModelSettings
    teacher: ModelSettings | None
    root: Path
    """The project's folder. Model folders are named relative to it."""
    progress: Progress
    agent: AgentSettings | None = field(default=None, kw_only=True)
    user: ModelSettings | None = field(default=None, kw_only=True)
    """The model that plays the user."""
    folders: Mapping[str, Path] = field(default_factory=dict, kw_only=True)
    """Where the folders of models and skills are, by name, on a machine that they were copied to."""
    _resolved: dict[str, Policy] = field(default_factory=dict, init=False)
    """A name stands for one revision from its first use on, even if the hub moves in the middle of a run."""
    _own_skills: dict[str, str] = field(default_factory=dict, init=False)
    _loaded: _Loaded = field(default_factory=_Loaded, init=False)
    budget: Budget = field(default_factory=Budget, kw_only=True)
    """Every call to a model that is opened here counts against it."""

    @cached_property
    def forecast(self) -> Forecast:
        return Forecast(self.budget, self.progress)

    @cached_property
    def program(self) -> AgentProgram | None:
        """The user's own agent, through which every attempt is made."""
        return AgentProgram(self.agent, self.root) if self.agent else None

    @cached_property
    def harness(self) -> dict[str, object]:
        """For an id: who else has a part in an attempt. Empty where the model is alone."""
        user = self.user and self.policy(self.user)
        own = {"agent": self.program and self.program.digest, "user": user and [user.id, self._own_options(user)]}
        return {name: part for name, part in own.items() if part}

    @property
    def adapters(self) -> Adapters:
        return Adapters(self.root / STATE / "adapters")

    @property
    def learned(self) -> Artifacts:
        """Indexes of examples, constraints, heads and the rules of fallbacks."""
        return Artifacts(self.root / STATE / "learned")

    @property
    def skills(self) -> Skills:
        return Skills(self.root / STATE / "skills")

    @property
    def cache(self) -> StageCache:
        return StageCache(self.root / STATE / "cache")

    @property
    def tables(self) -> list[ModelSettings]:
        return [table for table in (self.model, self.teacher, self.user) if table]

    def at_once(self, capacity: int) -> int:
        """How many attempts run together on a model of that capacity."""
        return min(capacity, self.agent.concurrency) if self.agent else capacity

    def policy(self, settings: ModelSettings) -> Policy:
        """The model that a table names, as it is now."""
        skill = self.own_skill(settings)
        if settings.command:
            revision = Command(settings, self.root).revision()
            return Policy(settings.name, revision, skill=skill, command=shlex.join(settings.command))
        if settings.base_url:
            return Policy(settings.name, base_url=settings.base_url.rstrip("/"), skill=skill)
        return replace(self._weights(settings.name), skill=skill)

    def place(self, name: str) -> Path:
        """Of a folder that the settings name."""
        return self.folders.get(name) or self.root / Path(name).expanduser()

    def own_skill(self, settings: ModelSettings) -> str | None:
        """The digest of the folder that a table names, as it was when first asked for. A copy of it is kept."""
        if settings.skill and settings.skill not in self._own_skills:
            folder = self.place(settings.skill)
            if self.root.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"the skill {folder} holds the project and its references. Give it a folder of its own"
                )
            self._own_skills[settings.skill] = self.skills.add(read_skill(folder))
        return self._own_skills.get(settings.skill or "")

    def forget_skills(self) -> None:
        """After their folders were changed."""
        self._own_skills.clear()

    def required_teacher(self, purpose: str) -> ModelSettings:
        if self.teacher is None:
            raise InputError(f"etude.toml has no [teacher] table. Add one, with the keys of [model], {purpose}")
        return self.teacher

    def in_process(self, policy: Policy) -> Policy | None:
        """The policy itself or, for a served one, its `weights`. None if there are none."""
        if policy.base_url is None:
            return None if policy.command else policy
        weights = self._settings(policy).weights
        return policy.on(self._weights(weights)) if weights else None

    def trainable(self, policy: Policy) -> Policy:
        if local := self.in_process(policy):
            return local
        if policy.command:
            raise InputError("[model] is a command, so Etude has no weights to train. Try `etude skill improve`")
        raise InputError(
            f"{policy.model!r} runs on a server, so Etude has no weights to train. "
            'Name them in etude.toml: [model] weights = "org/model" or a folder'
        )

    def on_vllm(self, policy: Policy) -> bool:
        """With `load_adapters`, the server runs its weights and their adapters too, and so both sides of the gate."""
        model = self.model
        return (
            not policy.head
            and model.load_adapters
            and self._configured(policy) is model
            and policy.model in (model.name, model.weights)
        )

    def is_served(self, *policies: Policy) -> bool:
        """Whether any of them, or the simulated user, can change behind its name: a model on a server, or a command."""
        others = [self.teacher_of(policy) for policy in policies if policy.fallback]
        others += [self.policy(self.user)] if self.user else []
        return any(policy.base_url or policy.command or self.on_vllm(policy) for policy in (*policies, *others))

    def rule(self, policy: Policy) -> "Rule":
        """Of one with a fallback."""
        from etude.models.fallback import Rule

        return Rule.load(self.learned.folder(str(policy.fallback)))

    def teacher_of(self, policy: Policy) -> Policy:
        """The one that a student hands over to. It may have moved, but its bound holds against no other model."""
        name = self.rule(policy).teacher
        if (teacher := self.required_teacher(f"for {name!r}, which policy {policy.id} falls back on")).name != name:
            raise InputError(
                f"policy {policy.id} was distilled from {name!r}, and [teacher] now names {teacher.name!r}. "
                "Name that one again, or run `etude distill`"
            )
        return self.policy(teacher)

    def request_options(self, policy: Policy) -> object:
        """What changes a policy's attempts, and is no part of it."""
        return [self._own_options(policy), self.harness] if self.harness else self._own_options(policy)

    def _own_options(self, policy: Policy) -> object:
        if policy.head:
            return None
        if policy.command:
            return self.command(policy).settings.skills_folder
        settings = self._settings(policy)
        if policy.base_url is None and not self.on_vllm(policy):
            return ({"four_bit": True} if settings.four_bit else {}) | self.chat_identity(policy) or None
        body = settings.job_body | settings.extra_body
        sent = body if settings.tool_calls == "native" else [body, settings.tool_calls]
        return sent if policy.base_url else [settings.base_url, sent]

    def chat_identity(self, policy: Policy) -> dict[str, object]:
        """For an id: how messages become tokens in this process, as far as that is not the plainest way.

        Release 0.1.0 misread templates with tools, reasoning or content parts, so its work on those must not be reused.
        """
        template = template_text(self._folder(policy.model) or policy.model, policy.revision)
        return self._settings(policy).chat_identity | ({"chat": 2} if _RICH_TEMPLATE.search(template) else {})

    def adapter_folder(self, policy: Policy) -> str | None:
        return str(self.adapters.folder(policy.adapter)) if policy.adapter else None

    def skill_folder(self, policy: Policy) -> str | None:
        return str(self.skills.folder(policy.skill)) if policy.skill else None

    def stored_folders(self, policy: Policy) -> list[Path]:
        """Those in the project's state that hold what it has learned."""
        own = filter(None, (self.adapter_folder(policy), self.skill_folder(policy)))
        return [*map(Path, own), *map(self.learned.folder, policy.learned)]

    def command(self, policy: Policy) -> Command:
        """Only one that `etude.toml` names today is ever run."""
        for table in self.tables:
            if (table.name, shlex.join(table.command or ())) == (policy.model, policy.command):
                return Command(table, self.root)
        raise InputError(f"policy {policy.id} runs `{policy.command}`, which etude.toml no longer names")

    def checkpoint(self, policy: Policy) -> Checkpoint:
        settings, folder = self._settings(policy), self._folder(policy.model)
        if folder and not self._is_unchanged(folder, policy.revision):
            raise InputError(
                f"the weights in {folder} have changed since policy {policy.id} was made from them. "
                "Restore them, or go back to the base model with `etude policy rollback`"
            )
        return Checkpoint(
            location=str(folder or policy.model),
            revision=None if folder else policy.revision,
            adapter=self.adapters.verified(policy.adapter) if policy.adapter else None,
            device=settings.device,
            four_bit=settings.four_bit,
            trust_remote_code=settings.trust_remote_code and policy.model in (settings.name, settings.weights),
            template_options=settings.chat_template_kwargs,
            tool_tags=settings.tool_calls == "tags",
        )

    def meter(self, policy: Policy) -> Meter:
        return Meter(policy.model, self.budget)

    def table(self, policy: Policy) -> ModelSettings:
        """The settings under which it is called: a server's `weights` run in this process."""
        if policy.command:
            return self.command(policy).settings
        settings = self._settings(policy)
        base_url = settings.base_url if self.on_vllm(policy) else policy.base_url
        return settings.model_copy(update={"name": policy.model, "base_url": base_url, "command": None})

    @asynccontextmanager
    async def open(self, policy: Policy, *, exact: bool = True) -> AsyncIterator[Model]:
        """Its model and adapter, within one wrapper for each further thing that it has learned.

        Weights are loaded for the block alone, so that only one model is in memory at a time. Unless `exact`,
        they may be in a faster number format than the one that ships.
        """
        if policy.fallback:
            from etude.models.fallback import FallbackModel, Router

            router = Router.load(self.learned.verified(policy.fallback))
            async with self.open(self.teacher_of(policy)) as teacher, self.open(policy.student) as student:
                yield FallbackModel(student, teacher, router)
            return
        if policy.head:
            from etude.models.head import Head, HeadModel

            yield HeadModel(Head.load(self.learned.verified(policy.head)))
            return
        async with self._open(policy, exact) as model:
            if policy.constraint:
                model = ConstrainedModel(model, read_constraint(self.learned.verified(policy.constraint)))
            if policy.skill:
                model = SkilledModel(model, self.skills.get(policy.skill))
            if policy.examples:
                from etude.models.examples import Index, ModelWithExamples

                model = ModelWithExamples(model, Index.load(self.learned.verified(policy.examples)))
            yield model

    @asynccontextmanager
    async def _open(self, policy: Policy, exact: bool) -> AsyncIterator[Model]:
        settings, meter = self._settings(policy), self.meter(policy)
        if settings.chat_identity != self._configured(policy).chat_identity:
            self.progress.warn(
                "The adapter keeps the chat_template_kwargs and tool_calls that it was trained with. "
                "To use those of etude.toml, go back to the base model with `etude policy rollback`, and improve again."
            )
        if policy.command:
            yield MeteredModel(self.command(policy), meter)
        elif self.on_vllm(policy):
            from etude.models.server import VllmModel

            adapter = self.adapters.verified(policy.adapter) if policy.adapter else None
            async with VllmModel(settings, self.progress, adapter, meter) as loaded:
                yield TaggedTools(loaded, native=settings.tool_calls == "native")
        elif policy.base_url:
            from etude.models.server import ServerModel

            async with ServerModel(settings, self.progress, meter=meter) as served:
                yield TaggedTools(served, native=settings.tool_calls == "native")
        else:
            with self._loaded.use(self.checkpoint(policy), settings.memory_gb, exact) as local:
                yield MeteredModel(local, meter)

    def keeping_weights(self) -> AbstractContextManager[None]:
        """Within the block, the weights that were opened last stay in memory until others are. Train outside it."""
        return self._loaded.keeping()

    def _settings(self, policy: Policy) -> ModelSettings:
        """An adapter keeps the prompts that it was trained on, which are those that the gate tested."""
        trained = self.adapters.chat_settings(policy.adapter) if policy.adapter else None
        return self._configured(policy) if trained is None else self._configured(policy).with_chat(trained)

    def _configured(self, policy: Policy) -> ModelSettings:
        tables = self.tables
        if policy.base_url is None:
            return next((table for table in tables if policy.model in (table.name, table.weights)), self.model)
        on_server = [table for table in tables if (table.base_url or "").rstrip("/") == policy.base_url]
        if named := next((table for table in on_server if table.name == policy.model), None):
            return named
        if on_server:
            return on_server[0].model_copy(update={"name": policy.model, "weights": None})
        # No key goes to a server that it was not meant for.
        return ModelSettings(name=policy.model, base_url=policy.base_url)

    def _weights(self, name: str) -> Policy:
        if name not in self._resolved:
            folder = self._folder(name)
            self._resolved[name] = Policy(name, self._folder_revision(folder) if folder else hub_revision(name))
        return self._resolved[name]

    def _folder(self, name: str) -> Path | None:
        folder = self.place(name)
        if folder.is_dir() and not (folder / "config.json").is_file():
            raise InputError(f"{folder} has no config.json, so it is not a Hugging Face model folder")
        return folder if folder.is_dir() else None

    def _is_unchanged(self, folder: Path, revision: str | None) -> bool:
        """A policy of release 0.1.0 has the digest of the exact bytes, line ends included."""
        return revision == self._folder_revision(folder) or revision == self._folder_revision(folder, file_digest)

    def _folder_revision(self, folder: Path, digest_of: Callable[[Path], str] = source_digest) -> str:
        """Weights take long to hash, so the digest is kept for as long as no file's size or times change."""
        files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
        stats = [(str(path), (stat := path.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path in files]

        def produce(artifacts: Path, _work: Path) -> None:
            (artifacts / "revision").write_text(digest({path.name: digest_of(path) for path in files}))

        stage = Stage("revision", "1", stats, "exact" if digest_of is file_digest else None)
        return self.cache.run(stage, produce, lambda done: (done / "revision").read_text()).value
