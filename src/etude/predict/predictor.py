"""Asking a policy about unlabelled rows, in flat memory: each reply is stored as it ends, under what was asked."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from etude.collect.collector import Collector
from etude.collect.forecast import chains
from etude.core.attempts import Attempt, Transcript, is_stuck
from etude.core.environment import Agent, Opening
from etude.core.errors import EtudeError
from etude.core.hashing import digest
from etude.core.tasks import Task
from etude.evaluate.room import most_tokens, next_limit
from etude.files.cache import source_digest
from etude.models.faults import RefusedError
from etude.net.event_loops import complete
from etude.rollout.agents import ChatAgent, open_agent
from etude.rollout.engine import Chain, Rollout, RolloutRequest
from etude.rollout.grading import Ungraded, shapes_prompt
from etude.store.replies import Prediction

PREDICT = "predict"

_BROKEN_ROWS = 100
_CUT_OFF = {
    "length": "the reply was cut off, and more room did not help",
    "turns": "the model ran out of turns; raise [collect] max_turns",
}


class Predictor:
    """Uses the collector's store, environment and models, but not its grader."""

    def __init__(self, collector: Collector, request: RolloutRequest) -> None:
        self._collector, self._request = collector, request
        self._stored = collector.store.predictions
        self._file_digest = lru_cache(maxsize=1024)(source_digest)

    def find(self, task: Task) -> Prediction | None:
        return self._stored.get(self._request.run, self._key(task))

    def ask(self, tasks: Callable[[], Iterable[Task]]) -> int:
        """About each task that has no answer yet, and once about tasks that ask the same. Returns how many had one."""
        collector, request = self._collector, self._request
        total, done, first = 0, 0, None
        for task in tasks():
            total += 1
            if (found := self.find(task)) and not found.error:
                done += 1
            else:
                first = first or task
        if first is None:
            return done
        forecast = collector.provider.forecast
        step = chains(collector, PREDICT, request.policy, [first], request.plan, total - done)
        with forecast.command(list):
            forecast.begin(PREDICT, (lambda: [step]) if step.count else None)
            with collector.progress.bar(PREDICT, total, done) as advance:
                complete(self._make(tasks(), advance))
        return done

    def _key(self, task: Task) -> str:
        environment = self._collector.environment
        if not shapes_prompt(environment):
            return digest(task.messages)
        files = []
        with suppress(Exception):  # the attempt will meet it too, if it matters without a grader
            files = sorted(self._file_digest(Path(path)) for path in environment.files(task))
        return digest(task.messages, task.fields, files)

    async def _make(self, tasks: Iterable[Task], advance: Callable[[], None]) -> None:
        collector, request = self._collector, self._request
        earlier, watch = self._stored.last_number(), _Watch(collector.progress.warn)
        in_flight: dict[str | None, tuple[Task, bool]] = {}

        def owed() -> Iterator[Chain]:
            for task in tasks:
                found = self._stored.get(request.run, key := self._key(task))
                if key in in_flight or (found and found.number > earlier):
                    advance()
                elif not found or found.error:
                    in_flight[key] = task, found is None
                    yield Chain(replace(task, id=key), 0)

        def save(attempt: Attempt) -> None:
            task, is_new = in_flight.pop(attempt.task_id)
            self._stored.put(request.run, str(attempt.task_id), prediction := _prediction(attempt))
            advance()
            watch.see(task, prediction.error if attempt.transcript.finish == "error" else None, is_new)

        async with open_agent(collector.provider, request.policy, request.plan, for_people=True) as (agent, capacity):
            served, limit = collector.provider.is_served(request.policy), request.plan.decoding.max_tokens
            roomy: Agent = _WithRoom(agent, served, limit) if isinstance(agent, ChatAgent) else agent
            rollout = Rollout(request.run, request.policy.id, request.plan, Ungraded(collector.environment), roomy)
            await rollout.run_all(owed(), capacity, save)


@dataclass(slots=True)
class _WithRoom:
    """Asks again under the gate's rising limits while a reply is cut off, and may yet end."""

    agent: ChatAgent
    served: bool
    limit: int
    """The highest that a reply has needed so far. Later ones start from it."""

    async def act(self, opening: Opening, folder: Path, seed: int) -> Transcript:
        decoding = self.agent.decoding
        limit: int | None = self.limit
        taken, refused = 0, None
        while limit:
            try:
                agent = replace(self.agent, decoding=replace(decoding, max_tokens=limit))
                made = await agent.act(opening, folder, seed)
            except RefusedError:  # as too much for the server's window
                if limit == decoding.max_tokens:
                    raise
                refused = limit
            else:
                if made.finish == "stop":
                    self.limit = max(self.limit, limit)
                window_is_full = not self.served and (made.completion_tokens or limit) < limit
                if made.finish != "length" or window_is_full or is_stuck(made):
                    break
                taken = limit
            limit = next_limit(taken, refused, most_tokens(decoding)) if taken else decoding.max_tokens
        return made


@dataclass(slots=True)
class _Watch:
    """Tells of the first error at once, and stops a run that gives nothing else."""

    warn: Callable[[str], None]
    told: bool = field(default=False, init=False)
    streak: int = field(default=0, init=False)

    def see(self, task: Task, error: str | None, is_new: bool) -> None:
        """Rows that have met an error before do not count, so they cannot block a resume."""
        self.streak = self.streak + is_new if error else 0
        if error and not self.told:
            self.told = True
            self.warn(f"{task.source} met an error, and stays without a prediction: {error}")
        if self.streak == _BROKEN_ROWS:
            raise EtudeError(
                f"{_BROKEN_ROWS} rows in a row ended in an error, the last with: {error}. "
                "The same command goes on from here"
            )


def _prediction(attempt: Attempt) -> Prediction:
    transcript = attempt.transcript
    if attempt.verdict and attempt.outcome != "pass":
        return Prediction(error=_CUT_OFF.get(transcript.finish, attempt.verdict.feedback))
    last = next((turn for turn in reversed(transcript.turns) if turn.role == "assistant"), None)
    calls = [{"name": call.name, "arguments": call.parsed_arguments()} for call in (last.tool_calls if last else ())]
    if any(call["arguments"] is None for call in calls):
        return Prediction(error="the arguments of a tool call are not a JSON object")
    if not (calls or transcript.reply):
        return Prediction(error="the reply is empty")
    spelled = json.dumps(calls, ensure_ascii=False).encode(errors="replace").decode()
    return Prediction(transcript.reply, spelled if calls else None, confidence=transcript.confidence)
