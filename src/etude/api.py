"""The Python interface: the main operations of a project. Reviewing and repairing are commands and pages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any, Self

from etude.collect.collector import Collection, collect_band
from etude.core.attempts import Attempt, Pair
from etude.core.errors import EtudeError, InputError
from etude.core.progress import Progress
from etude.core.sampling import Usage
from etude.core.settings import override
from etude.core.tasks import Task
from etude.data.dataset import Exported, export_pairs
from etude.data.judge import Judged, judge
from etude.data.pairs import Extracted, PairFilter, extract
from etude.envs.function import Reward
from etude.evaluate.check import Checked, check
from etude.evaluate.compare import compare
from etude.evaluate.evaluation import (
    Evaluation,
    Graded,
    check_floor,
    evaluate_file,
    evaluate_split,
    grade_file,
    held_to,
)
from etude.evaluate.gate import GateResult
from etude.evaluate.judges import JudgeChecked, check_judge
from etude.evaluate.stats import RunMetrics, metrics
from etude.export.policy import ExportedPolicy, export_policy
from etude.improve.distill.loop import Terms, distill
from etude.improve.distill.result import Distilled
from etude.improve.loop import Scope, improve, search_for
from etude.improve.result import Improvement
from etude.improve.skill import SkillImprovement, improve_skill
from etude.launch import control
from etude.launch.start import Launched, Request, launch
from etude.methods.method import Options
from etude.methods.skill.versions import Applied, apply_skill
from etude.methods.train import Trained, train
from etude.predict.ask import Asked, ask
from etude.predict.table import Predicted, predict_file, predict_rows
from etude.project.cluster import on_ray
from etude.project.context import ProjectContext
from etude.project.policies import PolicyInfo, describe, list_policies
from etude.project.progress import TerminalProgress
from etude.scaffold.create import Creation, create
from etude.scaffold.init import InitOptions, init
from etude.store.runs import Run

StrPath = str | PathLike[str]
Rows = Iterable[Any]
"""Dicts, a DataFrame or a `datasets.Dataset`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Collected(Collection):
    model_calls: int = field(compare=False)
    """Made by this invocation: the policy's, and the judge's."""
    usage: list[Usage] = field(compare=False)


class Project:
    """A folder with an `etude.toml`, as it is when opened. Use it from one thread at a time.

    An argument left at None takes its value from the file. A policy is named by `current`, `base`, `teacher` or the
    start of its id. Progress goes to standard error unless `quiet`. `ray` is the address of a cluster to work on.
    """

    def __init__(self, folder: StrPath = ".", *, quiet: bool = False) -> None:
        self._context = ProjectContext(Path(folder), Progress() if quiet else TerminalProgress())

    @classmethod
    def init(
        cls,
        folder: StrPath = ".",
        *,
        template: str | None = None,
        source: StrPath | None = None,
        prompt: Sequence[str] = (),
        reference: str | None = None,
        match: str | None = None,
        layout: str | None = None,
        decimal: str | None = None,
        model: str | None = None,
        base_url: str | None = None,
        system: str | None = None,
        quiet: bool = False,
    ) -> Self:
        """Start a project from a template, or from the table in `source`. No file is ever overwritten."""
        path = source if isinstance(source, str | None) else Path(source)
        options = InitOptions(
            template, path, _listed(prompt), reference, model, base_url, False, match, layout, decimal, system
        )
        init(Path(folder), options, Progress())
        return cls(folder, quiet=quiet)

    @classmethod
    def create(
        cls,
        folder: StrPath,
        *,
        tasks: Rows,
        reward: Reward | None = None,
        model: str | None = None,
        base_url: str | None = None,
        prompt: Sequence[str] = (),
        reference: str | None = None,
        match: str | None = None,
        layout: str | None = None,
        decimal: str | None = None,
        settings: Mapping[str, Any] | None = None,
        quiet: bool = False,
    ) -> Self:
        """Start a project from rows, or bring one that was started so up to date, and open it.

        `reward(task, reply)` returns a bool, a number from 0 to 1, or a Verdict. Without it the rows' references grade.
        The arguments from `model` to `decimal` are those of `init`. `settings` has tables of `etude.toml`, or keys such
        as `collect.k`.
        """
        reading = {"match": match, "layout": layout, "decimal": decimal}
        options = InitOptions(None, None, _listed(prompt), reference, model, base_url, False, **reading)
        wanted = Creation(tasks, reward, options, settings or {})
        create(Path(folder), wanted, Progress() if quiet else TerminalProgress())
        project = cls(folder, quiet=quiet)
        project._context.reward = reward
        return project

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._context.close()

    def check(self, *, repeats: int = 2) -> Checked:
        """Grade each reference `repeats` times and each cheat once, and look for duplicates. No model is asked."""
        return check(self._context.for_grading(), repeats)

    def improve(
        self,
        *,
        rounds: int | None = None,
        method: str | None = None,
        repair: str | None = None,
        unverified: bool | None = None,
        minutes: float | None = None,
        limit: int | None = None,
        gate: bool = True,
        check: bool = True,
        ray: str | None = None,
        seed: int = 0,
    ) -> Improvement:
        """Learn on train, by one method or a race of them, gate the best candidate once on dev, and promote a win.

        `limit` takes a sample of train and of test. Without `gate`, neither dev nor test is used.
        """
        context = self._context.for_grading()
        with on_ray(context, ray):
            search = search_for(context, Options(method, rounds, repair, unverified, seed, minutes))
            return improve(context, search, Scope(check, limit, gate), seed)

    def distill(
        self,
        *,
        max_loss: float | None = None,
        budget: int | None = None,
        minutes: float | None = None,
        recheck: int | None = None,
        dry_run: bool = False,
        seed: int = 0,
    ) -> Distilled:
        """Race students on the teacher's replies, and promote the best with a fallback if dev proves its loss small.

        It sends at most `budget` requests. `recheck` asks so many again, to see if the teacher agrees with itself.
        """
        return distill(self._context.for_grading(), Terms(max_loss, budget, minutes, recheck, dry_run, seed))

    def launch(
        self,
        *,
        name: str | None = None,
        settings: Mapping[str, Any] | None = None,
        env_args: Mapping[str, Any] | None = None,
        eval_file: StrPath | None = None,
        ray: str | None = None,
        smoke: bool = False,
        check: bool = True,
        seed: int = 0,
        confirm: Callable[[Launched], bool] | None = None,
    ) -> Launched | None:
        """Validate, and start `improve` detached on a snapshot. None if `confirm`, shown the work ahead, declines."""
        file = None if eval_file is None else Path(eval_file)
        return launch(
            self._context, Request(name, settings or {}, env_args or {}, file, ray, smoke, check, seed), confirm
        )

    def improve_skill(
        self,
        *,
        rounds: int | None = None,
        teacher: bool | None = None,
        repair: str | None = None,
        budget: int | None = None,
        check: bool = True,
        seed: int = 0,
    ) -> SkillImprovement:
        """Edit a copy of the skill's folder, and promote it if it wins. It makes at most `budget` model calls."""
        options = Options("skill", rounds, repair, seed=seed)
        return improve_skill(self._context.for_grading(), options, teacher, budget, check)

    def apply_skill(self, policy: str = "current") -> Applied:
        """Write a policy's skill to the folder that `[model] skill` names. Nothing else ever changes that folder."""
        return apply_skill(self._context, policy)

    def collect(
        self,
        *,
        split: str = "train",
        policy: str = "current",
        k: int | None = None,
        retries: int | None = None,
        band: bool = False,
        ray: str | None = None,
        seed: int = 0,
    ) -> Collected:
        """Make k graded chains of attempts on each task. Called again, it does only what is still owed.

        With `band`, they are further chains, on the tasks that the policy has both passed and failed.
        """
        context = self._context.for_grading()
        tasks, plan = context.split(split), override(context.config.collect, k=k, retries=retries).plan(seed)
        chosen = context.lineage.find(policy)
        with on_ray(context, ray):
            if band:
                first = context.config.collect.plan(seed)
                return _counted(context, lambda: collect_band(context.collector, chosen, tasks, first, plan))
            return _counted(context, lambda: context.collector.collect("collect", chosen, tasks, plan, "collect"))

    def ask(self, question: str, *, policy: str = "current") -> Asked:
        """One reply through the environment's prompt and tools, with the sources that it cites."""
        return ask(self._context, question, policy)

    def predict(self, rows: Rows, *, policy: str = "current", seed: int = 0) -> list[dict[str, Any]]:
        """Each row as a dict, with its `prediction` added. That is None where there is no answer."""
        return predict_rows(self._context, rows, policy, seed)

    def predict_file(
        self, file: StrPath, out: StrPath, *, policy: str = "current", overwrite: bool = False, seed: int = 0
    ) -> Predicted:
        """Write a table's rows to `out`, each with its `prediction`. Called again, it does only what is still owed."""
        return predict_file(self._context, Path(file), Path(out), policy, overwrite, seed)

    def grade(self, replies: StrPath) -> list[Graded]:
        """Grade a table of `task_id` and `reply`, in its order."""
        return grade_file(self._context.for_grading(), Path(replies))

    def judge(self, run: str | None = None) -> Judged:
        """Score a run's attempts, and rank those that passed. By default, those of every run but evaluations."""
        return judge(self._context, run)

    def check_judge(self, file: StrPath) -> JudgeChecked:
        """The judge's agreement with people's labels, beside that of always giving one answer."""
        return check_judge(self._context, Path(file))

    def train(
        self, *, runs: Sequence[str] = (), method: str | None = None, unverified: bool | None = None, seed: int = 0
    ) -> Trained:
        """Train a candidate on the train attempts of `runs`: by default, all that the current policy has collected."""
        return train(self._context.for_grading(), Options(method, unverified=unverified, seed=seed), _listed(runs))

    def eval(
        self,
        policy: str = "current",
        *,
        split: str = "dev",
        tasks: StrPath | None = None,
        k: int = 1,
        fail_under: float | None = None,
        ray: str | None = None,
        seed: int = 0,
    ) -> Evaluation:
        """With k = 1 the policy decodes as at the gate; with more, it samples as in collection.

        `tasks` is a file whose every row is used, in place of a split. `met` says whether pass@1 reached `fail_under`.
        """
        check_floor(fail_under)
        if tasks is None:
            return held_to(evaluate_split(self._context.for_grading(), policy, split, k, ray, seed), fail_under)
        if split not in ("dev", "all"):
            raise InputError("every row of a task file is evaluated, so give either the file or a split")
        return held_to(evaluate_file(self._context, policy, Path(tasks), k, ray, seed), fail_under)

    def compare(self, baseline: str, candidate: str, *, require: str | None = None, seed: int = 0) -> GateResult:
        """The gate's test on dev. It is recorded, and counts as one of the baseline's tests.

        `met` says whether `require` holds. That is `better`, or `not-worse`, which only looks for a loss.
        """
        return compare(self._context.for_grading(), baseline, candidate, seed, require)

    def promote(self, policy: str) -> PolicyInfo:
        """Make a candidate current. It is marked as unproven unless it won its last test against the current policy."""
        lineage = self._context.lineage
        chosen, current = lineage.find(policy), lineage.current()
        if chosen != current and not lineage.promote(chosen, over=current):
            raise EtudeError("the current policy changed just now; see `etude policy list`, and try again")
        return describe(self._context, chosen)

    def rollback(self) -> PolicyInfo:
        """Undo the last promotion, and return the policy that is current again."""
        self._context.lineage.roll_back()
        return self.policy()

    def policy(self, policy: str = "current") -> PolicyInfo:
        return describe(self._context, self._context.lineage.find(policy))

    def policies(self) -> list[PolicyInfo]:
        return list_policies(self._context)

    def export_policy(self, folder: StrPath, *, format: str | None = None, policy: str = "current") -> ExportedPolicy:
        """Write it into a new folder, with a model card: weights as an `adapter`, unless as `merged` or `gguf`."""
        return export_policy(self._context, Path(folder), format, policy)

    def run(self, run: str) -> Run:
        """By its name, or the start of its id."""
        return self._context.store.runs.find(run)

    def logs(self, run: str, *, follow: bool = False) -> Iterator[str]:
        """The lines of a launched run's log; with `follow`, as they come, until it ends."""
        return control.logs(self._context, run, follow)

    def metrics(self, run: str) -> list[RunMetrics]:
        """Pass rates, mean reward parts and training steps so far, of the run and of the runs within it."""
        return metrics(self._context.store, run)

    def wait(self, run: str, *, timeout: float | None = None) -> Run:
        """The run once it has ended, or as it is after `timeout` seconds."""
        return control.wait(self._context.store, run, timeout)

    def stop(self, run: str) -> Run:
        """Finished work is kept."""
        return control.stop(self._context, run)

    def resume(self, run: str) -> Run:
        """Start a launched run again, from its snapshot."""
        return control.resume(self._context, run)

    def runs(self) -> list[Run]:
        """Oldest first."""
        return self._context.store.runs.all()

    def attempts(self, run: str) -> Iterator[Attempt]:
        """A run's attempts, streamed in order of task, chain and retry."""
        return self._context.store.attempts.of_run(self.run(run).id)

    def tasks(self, split: str = "all") -> list[Task]:
        return self._context.split(split, required=False)

    def extract_pairs(
        self, *, runs: Sequence[str] = (), per_task: int = 4, retries: bool = False, across_policies: bool = False
    ) -> Extracted:
        """Pair the attempts on train tasks. Called again, it adds only what is new."""
        return extract(self._context.for_grading(), _listed(runs), per_task, retries, across_policies)

    def pairs(
        self, *, status: Sequence[str] = (), kind: Sequence[str] = (), runs: Sequence[str] = ()
    ) -> Iterator[Pair]:
        """Streamed, in order of task."""
        store = self._context.store
        return PairFilter.of(store, _listed(status), _listed(kind), _listed(runs)).pairs(store)

    def export_pairs(
        self,
        file: StrPath,
        *,
        format: str = "trl",
        status: Sequence[str] = (),
        kind: Sequence[str] = (),
        runs: Sequence[str] = (),
        unpaired: bool = False,
        overwrite: bool = False,
    ) -> Exported:
        """By default all that are not rejected. `sft` holds the repairs too, unless a status or a kind is given."""
        statuses = _listed(status) or ("pending", "approved")
        wanted = PairFilter.of(self._context.store, statuses, _listed(kind), _listed(runs))
        return export_pairs(
            self._context,
            Path(file),
            format,
            wanted,
            repairs=not (status or kind),
            unpaired=unpaired,
            overwrite=overwrite,
        )


def _listed(names: Sequence[str]) -> Sequence[str]:
    """One name may be given bare."""
    return [names] if isinstance(names, str) else names


def _counted(context: ProjectContext, collect: Callable[[], Collection]) -> Collected:
    with (budget := context.provider.budget).capped(None):
        collection = collect()
    totals = {one.name: getattr(collection, one.name) for one in fields(collection)}
    return Collected(**totals, model_calls=budget.calls, usage=budget.usage)
