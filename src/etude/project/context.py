"""What a project is made of, wired together. Each part is built when it is first needed."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from etude.collect.collector import Collector
from etude.collect.recheck import verdicts_hold
from etude.core.environment import Environment
from etude.core.errors import InputError
from etude.core.hashing import digest
from etude.core.progress import Progress
from etude.core.tasks import SPLITS, Task
from etude.envs.function import FUNCTION, FunctionEnvironment, Reward
from etude.envs.function_digest import function_digest
from etude.envs.loading import EnvironmentSpec, validate_tasks
from etude.files.cache import source_digest
from etude.files.writing import STATE
from etude.judge.judge import Judge
from etude.judge.settings import JudgeSettings
from etude.models.provider import ModelProvider
from etude.policies.lineage import Lineage
from etude.project.catalog import catalog
from etude.project.config import FILE, Config, read_config
from etude.project.progress import RecordedProgress
from etude.project.splits import current_deal, guard_tasks, unguarded
from etude.project.teacher import StandIns, TeachersReplies
from etude.store.store import Store
from etude.tasks.deal import Deal
from etude.tasks.loading import load_tasks
from etude.tasks.settings import SplitSettings


class ProjectContext:
    def __init__(self, folder: Path, progress: Progress, config: Config | None = None) -> None:
        self.folder = folder.expanduser().resolve()
        self.progress = RecordedProgress(progress, lambda: vars(self).get("store"))
        self.reward: Reward | None = None
        """The function that grades, where the project was created with one in this process."""
        self._overturned: set[str] = set()
        self.configured = bool(config) or (self.folder / FILE).exists() or not (self.folder / STATE).is_dir()
        """False for a folder that holds imported attempts and no `etude.toml`. What needs no tasks works there."""
        if self.configured:
            self.config = config or read_config(self.folder)

    def close(self) -> None:
        if "judge" in vars(self):
            self.judge.close()
        if "store" in vars(self):
            self.store.close()

    @cached_property
    def config(self) -> Config:
        return read_config(self.folder)

    @property
    def has_tasks(self) -> bool:
        return self.configured and "tasks" in self.config.model_fields_set

    @property
    def shares(self) -> SplitSettings:
        return self.config.tasks.splits if self.configured else SplitSettings()

    @cached_property
    def spec(self) -> EnvironmentSpec:
        return EnvironmentSpec(self.config.tasks.env, self.config.env, self.folder, self.config.judge)

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.config.judge if self.configured else JudgeSettings(), self.folder, self.progress)

    @cached_property
    def store(self) -> Store:
        return Store(self.folder / STATE)

    @cached_property
    def environment(self) -> Environment:
        environment = self.spec.build(self.judge)
        if isinstance(environment, FunctionEnvironment):
            environment.reward = self.reward
        return environment

    def for_grading(self) -> Self:
        """Call it before work that grades. A notebook may have changed what the function uses, and so the grader.

        No digest covers a file or a library's object, so the function must also repeat the verdicts that it has given.
        """
        if self.configured and self.config.tasks.env == FUNCTION:
            self._digest_reward()
            runs = [run.id for run in self.store.runs.all() if run.settings.get("grader") == self.grader]
            if runs and not verdicts_hold(self.store, runs, self.environment, self.tasks + self.guards):
                self._overturned.add(self.grader)
                self._digest_reward()
        return self

    def _digest_reward(self) -> None:
        if isinstance(self.environment, FunctionEnvironment):
            now = function_digest(self.environment.required_reward())
            self.spec = replace(self.spec, options={**self.spec.options, "digest": now})
            for stale in ("_graders", "collector"):
                vars(self).pop(stale, None)

    @cached_property
    def read_tasks(self) -> list[Task]:
        """As the file has them, checked by the environment. Only some may have a split."""
        if "tasks" not in self.config.model_fields_set:
            raise InputError(f'{self.folder / FILE} has no [tasks] table. Add one, with path = "tasks.jsonl"')
        tasks = load_tasks(self.config.tasks, self.folder, self.progress.note)
        if not self._are_taught(tasks):
            validate_tasks(self.environment, tasks)
        return tasks

    @cached_property
    def is_taught(self) -> bool:
        """Whether the teacher's replies stand in for references."""
        return self._are_taught(self.read_tasks)

    def _are_taught(self, tasks: list[Task]) -> bool:
        settings, unanswered = self.config.tasks, all(task.reference is None for task in tasks)
        return settings.answers == "teacher" or bool(
            self.config.teacher and settings.env in ("answer", "call") and unanswered
        )

    @cached_property
    def teachers_replies(self) -> TeachersReplies:
        teacher = self.config.teacher
        return TeachersReplies(self.store, self.environment, teacher.name if teacher else None, self.is_taught)

    @cached_property
    def stand_ins(self) -> StandIns:
        held_out = {task.id for task in self.deal.tasks if task.split in ("dev", "test")}
        said = (self.teachers_replies.to(task) for task in self.read_tasks if task.id not in held_out)
        return StandIns(self.environment, [replies[0] for replies in said if replies])

    def read_again(self) -> None:
        """After `etude.toml` has changed in how replies are graded, or the teacher has said more."""
        kept = {"folder", "progress", "reward", "_overturned", "configured", "store", "judge", "provider"}
        kept |= {"read_tasks", "read_guards", "deal", "dealt"}
        for stale in vars(self).keys() - kept:
            del vars(self)[stale]

    @cached_property
    def shared_tools(self) -> object | None:
        """The `tools` of the tasks, if all have the same."""
        first, *others = (task.fields.get("tools") for task in self.read_tasks)
        return first if all(tools == first for tools in others) else None

    @cached_property
    def deal(self) -> Deal:
        return current_deal(self.folder, self.read_tasks, self.shares.shares(), self.store.groups, self.progress)

    @cached_property
    def dealt(self) -> list[Task]:
        """Each with its split, and in one group with its near copies."""
        return unguarded(self.deal.tasks, self.read_guards, self.progress)

    @cached_property
    def tasks(self) -> list[Task]:
        """Those of `dealt` that can be graded: all, or else those that the teacher has answered in due form."""
        if not self.is_taught:
            return self._cataloged(self.dealt)
        said = ((task, self.teachers_replies.to(task)) for task in self.dealt)
        if tasks := [made for task, replies in said if replies and (made := self.stand_ins.task(task, replies[0]))]:
            if lacking := len(self.dealt) - len(tasks):
                self.progress.note(
                    f"{lacking:,} of {len(self.dealt):,} tasks have no reply of the teacher to grade by."
                )
            return self._cataloged(tasks)
        raise InputError(
            f"{self.config.tasks.path} has no references, and the teacher has given no reply that [env] can grade by. "
            "Run `etude distill`, or add a column of answers"
        )

    @cached_property
    def learnable(self) -> list[Task]:
        """The train tasks that a learner gets. Warns, once, of near copies in dev or test."""
        if warning := self.deal.warning():
            self.progress.warn(warning)
        withheld = self.deal.withheld
        return [task for task in self.split("train") if task.id not in withheld]

    @cached_property
    def read_guards(self) -> list[Task]:
        """As their files have them."""
        return guard_tasks(self.config, self.folder, self.read_tasks)

    @cached_property
    def guards(self) -> list[Task]:
        if (guards := self.read_guards) and self.is_taught:  # they need the teacher's labels for their choices
            guards = [
                self.stand_ins.task(task, self.teachers_replies.recorded(task.reference)) or task for task in guards
            ]
        if guards:
            validate_tasks(self.environment, guards)
            self._cataloged(guards)
        return guards

    def _cataloged(self, tasks: list[Task]) -> list[Task]:
        catalog(self.store.tasks, tasks, self.environment, self.spec.digest())
        return tasks

    @cached_property
    def provider(self) -> ModelProvider:
        return replace(self.config.provider(self.folder, self.progress), budget=self.judge.budget)

    @cached_property
    def _graders(self) -> list[str]:
        """Today's digest, and those under earlier versions of a built-in."""
        files = {path for task in (*self.read_tasks, *self.guards) for path in self.environment.files(task)}
        opinion = [self.judge.version] if self.environment.judged else []
        read = [source_digest(Path(path)) for path in sorted(files)]
        grader, *former = (digest(code, read, *opinion) for code in (self.spec.digest(), *self.spec.former_digests()))
        if self.config.tasks.env == FUNCTION:  # one whose verdicts were overturned is followed by its own digest
            used = {run.settings.get("grader") for run in self.store.runs.all()}
            while grader in self._overturned or digest(grader) in used:
                grader = digest(grader)
        return [grader, *former]

    @property
    def grader(self) -> str:
        """Known even where this process cannot grade."""
        return self._graders[0]

    @cached_property
    def collector(self) -> Collector:
        self._digest_reward()
        grader, *former = self._graders
        return Collector(self.store, self.environment, grader, self.provider, self.progress, former=set(former))

    @property
    def lineage(self) -> Lineage:
        return Lineage(self.store, self.provider)

    def split(self, name: str, *, required: bool = True) -> list[Task]:
        if name not in (*SPLITS, "all"):
            raise InputError(f"a split is train, dev, test or all, not {name!r}")
        tasks = [task for task in self.tasks if name in (task.split, "all")]
        if required and not tasks:
            groups = len({task.group for task in self.tasks})
            raise InputError(
                f"the {name} split is empty: there are {len(self.tasks)} tasks in {groups} groups, and a group is "
                f'never divided or moved. Add new tasks, or give some the split "{name}"'
            )
        return tasks
